#include "codegen/next_weights.h"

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

}  // namespace

std::string next_weights_of(const Program& program, size_t step, bool is_rung) {
  const std::vector<Step>& steps = program.steps;
  const auto prefetches = [&](size_t i) {
    return steps[i].choice.name == "attention_decode" || waits_for_weights(steps[i], is_rung);
  };
  // From sm_90 on, the other templates start early enough to fetch their own.
  const bool overlaps = program.target.architecture >= 90;
  if (!prefetches(step) || (overlaps && steps[step].choice.name != "contract_wgmma")) return "";
  size_t next = step + 1;
  while (next < steps.size() && next - step <= kMostBetween && !prefetches(next)) ++next;
  if (next == steps.size() || !waits_for_weights(steps[next], is_rung)) return "{}";
  const Body& load = std::get<ProductKernel>(steps[next].kernel).b.body;
  const Buffer& weights = program.buffers[load.code[load.result].place.buffer];
  if (weights.kind != Buffer::Kind::Weight) return "{}";
  return std::format("next_weights(context, {}, {})", weights.offset, weights.bytes());
}

}  // namespace ingot
