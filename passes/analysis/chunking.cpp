#include "passes/analysis/chunking.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/error.h"
#include "ir/graph/text.h"
#include "passes/analysis/fingerprint.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

/// A mask is compared at this many keys once, and then at a few for each other head and layer.
constexpr int64_t kManyKeys = 4096, kFewKeys = 8;
/// A small graph is compared at more places, as many as it fits into this many nodes.
constexpr int64_t kSpareNodes = 3000;
/// A key this far below the token's own has no weight.
constexpr double kHidden = -5000;

[[noreturn]] void refuse(const Node& culprit) {
  throw InputError(describe_origin(culprit) +
                   " depends on the number of tokens in a run, or on a token's place among them, "
                   "so a prompt cannot be cut into chunks");
}

/// What a softmax's scores are masked or biased by.
std::vector<NodeId> score_terms(const Graph& graph, const AttentionMatch& match) {
  std::vector<NodeId> terms;
  for (const NodeId id : match.interior) {
    if (id == match.scores) continue;
    std::ranges::copy_if(graph[id].inputs, std::back_inserter(terms), [&](NodeId input) {
      return !std::ranges::binary_search(match.interior, input);
    });
  }
  return terms;
}

/// A softmax ignores what is added to a whole row, so logits count from that of the token's own
/// key.
void compare_heads(const Graph& graph, Fingerprint& chunk, Fingerprint& single, int64_t position) {
  std::set<std::vector<NodeId>> compared;
  for (size_t i = 0; i < chunk.heads().size(); ++i) {
    const Fingerprint::Head &ours = chunk.heads()[i], &theirs = single.heads()[i];
    const DType dtype = graph[ours.match->scores].dtype;
    const double rounding = dtype == DType::BF16 ? 0x1p-7 : dtype == DType::F16 ? 0x1p-10 : 0x1p-22;
    const double our_base = chunk.logit(ours, position, 0),
                 their_base = single.logit(theirs, position, 0);
    const bool is_new = compared.insert(score_terms(graph, *ours.match)).second;
    for (const int64_t key : spread_sample(position + 1, is_new ? kManyKeys : kFewKeys, i)) {
      const double a = chunk.logit(ours, key, 1) - our_base,
                   b = single.logit(theirs, key, 1) - their_base;
      const double size =
          std::min(std::abs(a), std::abs(b)) + std::abs(our_base) + std::abs(their_base);
      if (std::max(a, b) > kHidden && std::abs(a - b) > 2 * rounding * size)
        refuse(graph[ours.match->logits.node]);
    }
  }
}

}  // namespace

void require_same_as_single_tokens(const Graph& chunk, const Graph& single, int64_t max_length) {
  const DecoderFacts together(simplify(chunk)), alone(simplify(single));
  const int64_t tokens = chunk[chunk.inputs[0].node].shape[1], most = max_length - tokens;
  // The first and the last rows, an odd one and a middle one, after short and long pasts.
  std::vector<std::pair<int64_t, int64_t>> places{
      {0, tokens - 1}, {most, 0}, {most / 2 + 1, 1}, {std::min(tokens, most), tokens / 2}};
  const std::vector<int64_t> lengths =
      spread_sample(most + 1, kSpareNodes / together.graph.size(), 0);
  const std::vector<int64_t> rows = spread_sample(tokens, std::ssize(lengths), 0);
  for (size_t i = 0; i < lengths.size(); ++i)
    places.emplace_back(lengths[i], rows[i % rows.size()]);
  uint64_t seed = 0;
  for (const auto& [length, row] : places) {
    Fingerprint ours(together, length, row, ++seed), theirs(alone, length + row, 0, seed);
    if (ours.hash() != theirs.hash() || ours.heads().size() != theirs.heads().size())
      refuse(together.graph[ours.first_difference(theirs)]);
    compare_heads(together.graph, ours, theirs, length + row);
  }
}

}  // namespace ingot
