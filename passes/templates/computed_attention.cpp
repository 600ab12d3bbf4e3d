#include "passes/templates/computed_attention.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "passes/fusion/plan.h"

namespace ingot {
namespace {

/// Whether the body is the same for each run of `heads` values of kBatch.
bool is_shared(const Body& body, int64_t batch, int heads) {
  constexpr int kHead = kBodyVariables;
  constexpr int64_t kAnySize = INT32_MAX;
  const Coords point{Index::variable(kBatch, batch / heads) * heads + Index::variable(kHead, heads),
                     Index::variable(kRow, kAnySize), Index::variable(kColumn, kAnySize),
                     Index::variable(kLane, body.lanes)};
  return std::ranges::none_of(body.code, [&](const Instruction& code) {
    return code.place.offset.substitute(point).uses(kHead) ||
           code.guard.index.substitute(point).uses(kHead);
  });
}

/// How many heads have the same keys and values, up to the eight that a block can take.
int heads_together(const AttentionKernel& kernel) {
  for (int heads = 8; heads > 1; --heads) {
    if (kernel.batch % heads == 0 && is_shared(kernel.k.body, kernel.batch, heads) &&
        is_shared(kernel.v.body, kernel.batch, heads) &&
        is_shared(kernel.key_limit, kernel.batch, heads)) {
      return heads;
    }
  }
  return 1;
}

/// The configurations of the direct template, by how near they come to filling the GPU with warps.
std::vector<TemplateChoice> direct_candidates(const PipelineOptions& options,
                                              const AttentionKernel& kernel) {
  constexpr int64_t kTileKeys = 16;
  const Target& target = options.target;
  const bool floats = kernel.element == DType::F32, is_prompt = kernel.queries > kDecodeQueries;
  const int heads = is_prompt ? 1 : heads_together(kernel);
  const int64_t strips = kernel.batch / heads * ceil_div(kernel.queries, is_prompt ? 16 : 1);
  const int64_t widest = std::max(kernel.depth, kernel.value_depth);
  if (floats && (target.is_turing() || widest > kDeepestFloatHead)) return {};
  // A block for each head reads the keys again, but keeps more multiprocessors at work.
  if (!is_prompt && (heads == 1 || 8 * strips < target.multiprocessors)) return {};

  struct Shape {
    int warps, strips, splits;
  };
  const std::vector<Shape> shapes =
      is_prompt ? std::vector<Shape>{{4, 4, 1}, {4, 2, 1}, {4, 1, 1}}
                : std::vector<Shape>{{2, 1, 1}, {4, 1, 1}, {8, 1, 1}, {8, 1, 2}};
  const double wanted = std::min(static_cast<double>(target.multiprocessors) *
                                     (is_prompt ? 6 : 14) / static_cast<double>(strips),
                                 static_cast<double>(ceil_div(kernel.keys, kTileKeys)));
  Ranked ranked;
  for (const auto& [warps, own_strips, splits] : shapes) {
    const int sharers = warps / own_strips * splits;
    const int64_t merged_bytes = int64_t{4} * sharers * heads * (kernel.value_depth + 4);
    // Each warp has 16 rows of queries. A prompt's partial results have as many rows.
    const int64_t bytes = int64_t{warps} * 16 * round_up(kernel.depth, 32) * (floats ? 4 : 2) +
                          (sharers > 1 ? merged_bytes * own_strips * (is_prompt ? 16 : 1) : 0);
    if ((splits > 1 && target.architecture < 90) ||
        std::max(2 * merged_bytes, bytes) > target.shared_memory)
      continue;
    ranked.emplace_back(
        std::abs(std::log(sharers / wanted)),
        TemplateChoice{"attention_direct",
                       "DirectAttentionConfig",
                       {{"warps", warps},
                        {"strips", own_strips},
                        {"splits", splits},
                        {"heads", heads},
                        {"split_tf32", floats && options.precision != Precision::Tf32}}});
  }
  return by_cost(std::move(ranked));
}

}  // namespace

std::vector<TemplateChoice> computed_attention_candidates(const PipelineOptions& options,
                                                          const AttentionKernel& kernel) {
  const Target& target = options.target;
  std::vector<TemplateChoice> all = direct_candidates(options, kernel);
  if (kernel.queries > kDecodeQueries && !all.empty()) return all;
  const int64_t packets = kernel.keys * std::max(kernel.depth, kernel.value_depth) / 8;
  const int64_t room =
      target.architecture >= 90 ? target.multiprocessors / (kernel.batch * kernel.queries) : 1;
  const int best = static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(std::min(room, packets / 512), 1, 8)));
  // Without clusters, a larger block is the only way to have more keys on their way at once.
  const int first_threads = !target.has_clusters() && packets >= 2048 &&
                                    kernel.batch * kernel.queries <= target.multiprocessors
                                ? 512
                                : 256;
  const auto offer = [&](int threads, int splits) {
    const TemplateChoice choice{
        "attention_decode", "DecodeConfig", {{"threads", threads}, {"splits", splits}}};
    if (splits > 0 && std::ranges::count(all, choice.fields, &TemplateChoice::fields) == 0)
      all.push_back(choice);
  };
  // With few keys, fewer blocks meet sooner, and leave more room for the next kernel.
  if (packets <= 8192) offer(512, best / 2);
  for (const int splits : {best, best / 2, best > 1 && best < 8 ? best * 2 : 0}) {
    for (const int threads : {first_threads, 768 - first_threads, 128}) offer(threads, splits);
  }
  return all;
}

}  // namespace ingot
