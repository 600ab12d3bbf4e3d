#include "codegen/next_weights.h"

#include <algorithm>

namespace ingot {
namespace {

/// A taller product works for long enough on its first weights to hide the wait for the others.
constexpr int64_t kMostRows = 1024;
/// Steps between two products, beyond which the cache may lose the weights again.
constexpr size_t kMostBetween = 3;
/// Attention over more than this keeps the memory busy by itself.
constexpr size_t kMostKeyBytes = 2 << 20;

/// Null unless the step is a product of its own constant weights, in a template that can prefetch.
const ProductKernel* plain_product(const Step& step) {
  const auto* product = std::get_if<ProductKernel>(&step.kernel);
  const std::string& name = step.choice.name;
  const bool can = name == "contract_gemv" || name == "contract_mma" || name == "contract_wgmma";
  return can && product != nullptr && product->constant_b && product->chosen.choices == 0 ? product
                                                                                          : nullptr;
}

bool waits_for_weights(const Step& step) {
  const ProductKernel* product = plain_product(step);
  return product != nullptr && product->batch * product->m <= kMostRows;
}

bool may_prefetch(const Step& step) {
  return step.choice.name == "attention_decode" || waits_for_weights(step);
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

/// A matrix-vector product keeps the memory busy from its first moment. Only the gap before it is
/// worth filling, which is longer during attention.
size_t part_worth_fetching(const Program& program, size_t step, size_t next) {
  if (program.target.architecture >= 90 || program.steps[next].choice.name != "contract_gemv")
    return 1;
  return std::holds_alternative<AttentionKernel>(program.steps[step].kernel) ? 2 : 5;
}

/// What decode attention reads of a small cache among the model's inputs. Of a state, only a run
/// knows how much is in use.
Prefetch old_keys(const Program& program, const Step& step) {
  const auto* attention = std::get_if<AttentionKernel>(&step.kernel);
  if (program.target.architecture >= 90 || attention == nullptr ||
      step.choice.field("appends") == 0 || attention->key_limit.result >= 0)
    return {};
  size_t first = SIZE_MAX, end = 0, wanted = 0;
  for (const Body* body : {&attention->k.body, &attention->v.body}) {
    const Place& old = body->code[body->code[body->result].operands[2]].place;
    const Buffer& buffer = program.buffers[old.buffer];
    const auto byte_at = [&](int64_t element) {
      return buffer.offset + std::clamp<int64_t>(element, 0, buffer.count) * size_of(buffer.dtype);
    };
    first = std::min(first, byte_at(old.offset.min()));
    end = std::max(end, byte_at(old.offset.max() + 1));
    wanted += byte_at(old.offset.max() + 1) - byte_at(old.offset.min());
  }
  if (end - first > std::min(kMostKeyBytes, wanted + wanted / 8)) return {};
  return {first, end - first, Prefetch::Kind::Keys};
}

Prefetch weights_after(const Program& program, size_t step, bool spreads) {
  const std::vector<Step>& steps = program.steps;
  size_t next = step + 1;
  while (next < steps.size() && next - step <= kMostBetween && !may_prefetch(steps[next])) ++next;
  if (next == steps.size()) return {};
  if (!waits_for_weights(steps[next])) return old_keys(program, steps[next]);
  const Buffer& weights = program.buffers[std::get<ProductKernel>(steps[next].kernel).b.buffer()];
  if (weights.kind != Buffer::Kind::Weight) return {};
  return {weights.offset, weights.bytes() / part_worth_fetching(program, step, next),
          spreads ? Prefetch::Kind::SpreadWeights : Prefetch::Kind::Weights};
}

}  // namespace

std::optional<Prefetch> next_weights_of(const Program& program, size_t step, bool is_rung) {
  const Step& own = program.steps[step];
  // From sm_90 on, the other templates start early enough to fetch their own.
  const bool overlaps = program.target.architecture >= 90;
  const bool spreads = overlaps && idles_during_attention(program.steps, step);
  if (overlaps && !spreads && own.choice.name != "contract_wgmma") return {};
  const ProductKernel* product = plain_product(own);
  // One that keeps the memory busy would only delay the loads that are needed sooner.
  if (may_prefetch(own) && (!overlaps || spreads || !product->streams_weights()))
    return weights_after(program, step, spreads);
  return is_rung && product != nullptr ? std::optional(Prefetch{}) : std::nullopt;
}

}  // namespace ingot
