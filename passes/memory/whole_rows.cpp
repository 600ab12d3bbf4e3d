#include "passes/memory/whole_rows.h"

#include <algorithm>
#include <utility>

#include "ir/program/boxes.h"
#include "passes/memory/memory.h"
#include "passes/templates/whole_row_tiles.h"

namespace ingot {
namespace {

/// Null unless it folds the product's rows, and does no harm on rows beyond the last.
const RowsKernel* rows_of(const Step& step, const ProductKernel& product) {
  const auto* k = std::get_if<RowsKernel>(&step.kernel);
  if (k == nullptr || k->across_rows || !k->body.folds() || k->body.lanes != kBoxLanes ||
      k->rows != product.m || k->columns * kBoxLanes != product.n)
    return nullptr;
  return std::ranges::none_of(k->body.code, &Instruction::depends_on_data) ? k : nullptr;
}

/// Whether the rows need the `result`, each element where it is, and nothing else that is
/// `written`.
bool read_from_registers(RowsKernel& rows, const Place& result,
                         const std::vector<BufferId>& written) {
  const Index packet = Index::variable(kBatch, rows.columns / kBoxThreads);
  const std::vector<bool> live = rows.body.live();
  bool reads = false;
  for (size_t id = 0; id < live.size(); ++id) {
    Place& place = rows.body.code[id].place;
    if (!live[id] || std::ranges::count(written, place.buffer) == 0) continue;
    if (place != result) return false;
    place = {kOnChip, packet * kBoxLanes + Index::variable(kLane, kBoxLanes)};
    reads = true;
  }
  return reads;
}

/// Leaves `later` with nothing to do.
bool join(const Program& program, const PipelineOptions& options, const std::vector<int>& readers,
          Step& step, Step& later) {
  const auto* product = std::get_if<ProductKernel>(&step.kernel);
  if (product == nullptr || step.choice.name != "contract_wgmma" || !can_hand_on_results(*product))
    return false;
  const RowsKernel* rows = rows_of(later, *product);
  if (rows == nullptr) return false;
  const std::vector<BufferId> reads = later.reads();
  const auto between = std::ranges::find_if(product->epilogue.stores, [&](const Store& store) {
    return std::ranges::count(reads, store.place.buffer) > 0;
  });
  if (between == product->epilogue.stores.end()) return false;
  const Buffer& buffer = program.buffers[between->place.buffer];
  if (!is_half(buffer.dtype) || !between->place.indices.empty()) return false;

  ProductKernel fused = *product;
  RowsKernel& folds = fused.whole_rows.emplace(buffer.dtype, *rows).folds;
  folds.team = kBoxThreads;
  if (!read_from_registers(folds, between->place, step.writes())) return false;
  fused.epilogue.stores.push_back(*between);
  fused.epilogue.stores.back().place = {kOnChip, Index::variable(kLane, kBoxLanes)};
  const bool stored = readers[between->place.buffer] > 1 || buffer.kind != Buffer::Kind::Temporary;
  std::optional<TemplateChoice> choice =
      choose_whole_rows(options, program, fused, stored, step, later);
  if (!choice) return false;

  step.kernel = std::move(fused);
  step.choice = std::move(*choice);
  step.role += "_rows";
  step.origins.insert(step.origins.end(), later.origins.begin(), later.origins.end());
  later = {};
  return true;
}

}  // namespace

void fold_whole_rows(Program& program, const PipelineOptions& options) {
  const std::vector<int> readers = reader_counts(program);
  bool found = false;
  for (size_t i = 1; i < program.steps.size(); ++i)
    found |= join(program, options, readers, program.steps[i - 1], program.steps[i]);
  if (found) prune_stores(program);
}

}  // namespace ingot
