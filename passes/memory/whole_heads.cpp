#include "passes/memory/whole_heads.h"

#include <algorithm>
#include <utility>

#include "ir/program/boxes.h"
#include "passes/memory/memory.h"
#include "passes/templates/whole_head_tiles.h"

namespace ingot {
namespace {

/// Steps that prepare a mask may come between the two.
constexpr size_t kMostBetween = 8;

/// Whether it multiplies two matrices into one, and does no harm on rows beyond the last.
bool is_plain_product(const Step& step) {
  const auto* k = std::get_if<ProductKernel>(&step.kernel);
  if (k == nullptr || step.choice.name != "contract_wgmma" || !can_hand_on_results(*k) ||
      !is_half(k->element) || k->front || k->own_weight.result >= 0 ||
      std::holds_alternative<rt::ImageOperand>(k->a.layout) ||
      !std::holds_alternative<rt::MatrixOperand>(k->b.layout) || k->epilogue.stores.size() != 1)
    return false;
  const Place& place = k->epilogue.stores[0].place;
  return place.indices.empty() && place.offset == plain_offset(*k, {k->n, 0}, 0) &&
         std::ranges::none_of(k->epilogue.code, &Instruction::depends_on_data);
}

/// Nothing unless each row of the product's result is one token's queries, keys and values, either
/// one kind after the other or one head after the other.
std::optional<WholeHeads> heads_in(const ProductKernel& product, const AttentionKernel& attention) {
  const int64_t depth = attention.depth, length = attention.queries;
  if (attention.element != product.element || attention.value_depth != depth ||
      attention.keys != length || product.n % (3 * depth) != 0 || product.m % length != 0)
    return {};
  WholeHeads heads{attention, product.n / (3 * depth), depth};
  if (attention.batch != product.m / length * heads.count) return {};
  std::ranges::transform(std::array{&attention.q, &attention.k, &attention.v}, heads.starts.begin(),
                         &Operand::base);
  std::array starts = heads.starts;
  std::ranges::sort(starts);
  if (starts == std::array{int64_t{0}, depth, 2 * depth}) {
    heads.stride = 3 * depth;
  } else if (starts != std::array{int64_t{0}, product.n / 3, product.n / 3 * 2}) {
    return {};
  }
  const Index b = Index::variable(kBatch, attention.batch);
  for (Operand* operand : {&heads.attention.q, &heads.attention.k, &heads.attention.v}) {
    const int lanes = operand->body.lanes;
    const Place expected{product.epilogue.stores[0].place.buffer,
                         (b / heads.count * length + Index::variable(kRow, length)) * product.n +
                             b % heads.count * heads.stride + operand->base +
                             Index::variable(kColumn, depth / lanes) * lanes +
                             Index::variable(kLane, lanes)};
    if (operand->body.code[operand->body.result].place != expected) return {};
    *operand = {};
  }
  return heads;
}

/// The attention takes over the product, which is left with nothing to do.
bool join(const PipelineOptions& options, Step& step, Step& later) {
  const Footprint footprint(step);
  if (!std::all_of(&step + 1, &later, [&](const Step& other) {
        return footprint.is_independent_of(Footprint(other));
      }))
    return false;
  ProductKernel fused = std::get<ProductKernel>(step.kernel);
  fused.whole_heads = heads_in(fused, std::get<AttentionKernel>(later.kernel));
  if (!fused.whole_heads) return false;
  const BufferId between =
      std::exchange(fused.epilogue.stores[0].place, {kOnChip, Index::variable(kLane, kBoxLanes)})
          .buffer;
  Step joined{
      fused, {}, step.role + "_attention", step.origins, step.operations + later.operations};
  if (std::ranges::count(joined.reads(), between) > 0) return false;
  std::optional<TemplateChoice> choice =
      choose_whole_heads(options, fused, step.choice, later.choice);
  if (!choice) return false;

  joined.choice = std::move(*choice);
  joined.origins.insert(joined.origins.end(), later.origins.begin(), later.origins.end());
  later = std::move(joined);
  step = {};
  return true;
}

}  // namespace

void attend_in_products(Program& program, const PipelineOptions& options) {
  const std::vector<int> readers = reader_counts(program);
  std::vector<Step>& steps = program.steps;
  bool found = false;
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto* attention = std::get_if<AttentionKernel>(&steps[i].kernel);
    if (attention == nullptr || steps[i].choice.name != "attention_wgmma" ||
        attention->key_limit.result >= 0 || attention->rounded_weight.result >= 0)
      continue;
    const BufferId between = attention->q.buffer();
    if (readers[between] > 1 || program.buffers[between].kind != Buffer::Kind::Temporary) continue;
    for (size_t back = 1; back <= std::min(i, kMostBetween + 1); ++back) {
      Step& step = steps[i - back];
      if (!is_plain_product(step) || step.writes() != std::vector{between}) continue;
      found |= join(options, step, steps[i]);
      break;
    }
  }
  if (found) prune_stores(program);
}

}  // namespace ingot
