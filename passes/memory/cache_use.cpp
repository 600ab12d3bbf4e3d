#include "passes/memory/cache_use.h"

#include "passes/memory/memory.h"

namespace ingot {
namespace {

/// Less than this stays in the cache whatever the order.
constexpr size_t kLeastBytes = 12 << 20;
/// Hopper's cache does not keep more weights than this from one run to the next.
constexpr size_t kMostCachedWeights = 40 << 20;

bool can_turn(const Step& step) {
  if (const auto* product = std::get_if<ProductKernel>(&step.kernel))
    return !product->a.computed && !product->b.computed;
  // Under a mask that may be causal, the longest jobs must come first.
  if (const auto* attention = std::get_if<AttentionKernel>(&step.kernel)) {
    return step.choice.name == "attention_wgmma" && attention->band_high >= attention->keys &&
           attention->span_sharers == 0;
  }
  return std::holds_alternative<PointwiseKernel>(step.kernel) ||
         std::holds_alternative<RowsKernel>(step.kernel);
}

}  // namespace

void alternate_directions(Program& program) {
  bool backwards = true;
  for (Step& step : program.steps) {
    size_t bytes = 0;
    for (const auto& buffers : {step.reads(), step.writes()}) {
      for (const BufferId id : buffers) {
        const Buffer& buffer = program.buffers[id];
        if (buffer.kind == Buffer::Kind::Temporary || buffer.kind == Buffer::Kind::Interface)
          bytes += buffer.bytes();
      }
    }
    if (bytes < kLeastBytes) continue;
    backwards = !backwards && can_turn(step);
    if (can_turn(step)) step.backwards = backwards;
  }
}

void mark_passing_weights(Program& program) {
  const std::vector<int> readers = reader_counts(program);
  std::vector<ProductKernel*> products;
  size_t bytes = 0;
  for (Step& step : program.steps) {
    auto* product = std::get_if<ProductKernel>(&step.kernel);
    if (step.choice.name != "contract_wgmma" || !product->constant_b) continue;
    const BufferId weights = product->b.buffer();
    if (readers[weights] > 1) continue;
    bytes += program.buffers[weights].bytes();
    // Small products get their weights from the cache, where the kernel before has put them.
    if (product->streams_weights() || step.choice.field("blocks") > 0) products.push_back(product);
  }
  for (ProductKernel* product : products) product->b_passes = bytes > kMostCachedWeights;
}

}  // namespace ingot
