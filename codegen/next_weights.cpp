#include "codegen/next_weights.h"

#include <algorithm>
#include <format>

namespace ingot {
namespace {

/// A taller product works for long enough on its first weights to hide the wait for the others.
constexpr int64_t kMostRows = 1024;
/// Steps between two products, beyond which the cache may lose the weights again.
constexpr size_t kMostBetween = 3;

bool waits_for_weights(const Step& step, bool is_rung) {
  const auto* product = std::get_if<ProductKernel>(&step.kernel);
  if (product == nullptr || !product->constant_b || product->chosen.choices > 0) return false;
  return step.choice.name == "contract_gemv" ||
         ((step.choice.name == "contract_mma" || step.choice.name == "contract_wgmma") &&
          !is_rung && product->batch * product->m <= kMostRows);
}

/// One that keeps the memory busy would only delay the loads that are needed sooner.
bool leaves_memory_idle(const Step& step) {
  return step.choice.name == "contract_wgmma" &&
         !std::get<ProductKernel>(step.kernel).streams_weights();
}

/// Such a product has all its own weights long before it can use them.
bool idles_during_attention(const std::vector<Step>& steps, size_t step) {
  if (steps[step].choice.name != "contract_gemv") return false;
  for (size_t back = 1; back <= std::min(step, kMostBetween); ++back) {
    const Step& before = steps[step - back];
    if (std::holds_alternative<AttentionKernel>(before.kernel)) return true;
    if (std::holds_alternative<ProductKernel>(before.kernel)) break;
  }
  return false;
}

}  // namespace

std::string next_weights_of(const Program& program, size_t step, bool is_rung) {
  const std::vector<Step>& steps = program.steps;
  const auto prefetches = [&](size_t i) {
    return steps[i].choice.name == "attention_decode" || waits_for_weights(steps[i], is_rung);
  };
  // From sm_90 on, the other templates start early enough to fetch their own.
  const bool overlaps = program.target.architecture >= 90;
  const bool spreads = overlaps && idles_during_attention(steps, step);
  if (!prefetches(step) || (overlaps && !spreads && !leaves_memory_idle(steps[step]))) return "";
  size_t next = step + 1;
  while (next < steps.size() && next - step <= kMostBetween && !prefetches(next)) ++next;
  if (next == steps.size() || !waits_for_weights(steps[next], is_rung)) return "{}";
  const Body& load = std::get<ProductKernel>(steps[next].kernel).b.body;
  const Buffer& weights = program.buffers[load.code[load.result].place.buffer];
  if (weights.kind != Buffer::Kind::Weight) return "{}";
  return std::format("{}_weights(context, {}, {})", spreads ? "spread" : "next", weights.offset,
                     weights.bytes());
}

}  // namespace ingot
