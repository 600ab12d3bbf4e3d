// Picks a token on the CPU. One file of a program includes this.
#pragma once

#include "runtime/sampling.h"

namespace ingot::rt {
namespace sampling {

inline void narrow_search(const SamplingJob& job, int pass, Search& search) {
  uint64_t bins[Bins]{}, total = 0;
  for (int token = 0; token < job.count; ++token) {
    const int level = search.level(job, logit(job, token)), bin = search.bin_of(pass, level);
    if (bin >= 0) bins[bin] += Search::weight(pass, level);
  }
  for (const uint64_t weight : bins) total += weight;
  uint64_t rest = search.goal(job, pass, total);
  int bin = 0;
  while (bin + 1 < Bins && rest > bins[bin]) rest -= bins[bin++];
  search.advance(pass, bin, rest);
}

}  // namespace sampling

// NOLINTNEXTLINE(misc-definitions-in-headers)
void launch_sampling(const SamplingJob& job, const Context& context) {
  using namespace sampling;
  uint64_t best = 0;
  for (int token = 0; token < job.count; ++token)
    best = op_max(best, rank_of(logit(job, token), token));
  if (job.rule.temperature > 0) {
    Search search{score_of(best)};
    for (int pass = 0; pass < Passes; ++pass) {
      if (needs(job, pass)) narrow_search(job, pass, search);
    }
    best = 0;
    for (int token = 0; token < job.count; ++token)
      best = op_max(best, search.contend(job, token, logit(job, token)));
  }
  announce(job, best, context.fault);
}

}  // namespace ingot::rt
