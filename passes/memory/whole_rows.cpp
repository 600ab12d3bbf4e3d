#include "passes/memory/whole_rows.h"

#include <algorithm>
#include <utility>

#include "ir/program/boxes.h"
#include "passes/memory/memory.h"
#include "passes/templates/whole_row_tiles.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;

/// Null unless its weights are in the order for boxes, and a row's sums are all in one product.
const ProductKernel* boxable_product(const Step& step) {
  const auto* k = std::get_if<ProductKernel>(&step.kernel);
  if (k == nullptr || step.choice.name != "contract_wgmma") return nullptr;
  return k->batch == 1 && k->parts == 1 && k->constant_b && k->epilogue.lanes == kBoxLanes &&
                 !k->epilogue.folds() && k->row_values.body.row_values.empty()
             ? k
             : nullptr;
}

/// Null unless it folds the product's rows, and does no harm on rows beyond the last.
const RowsKernel* rows_of(const Step& step, const ProductKernel& product) {
  const auto* k = std::get_if<RowsKernel>(&step.kernel);
  if (k == nullptr || k->across_rows || !k->body.folds() || k->body.lanes != kBoxLanes ||
      k->rows != product.m || k->columns * kBoxLanes != product.n)
    return nullptr;
  const auto depends_on_data = [](const Instruction& code) {
    return code.kind == Kind::CheckIndex || code.is_volatile || !code.place.indices.empty();
  };
  return std::ranges::none_of(k->body.code, depends_on_data) ? k : nullptr;
}

class RowFolding {
 public:
  RowFolding(Program& program, const PipelineOptions& options)
      : program_(program), options_(options), readers_(reader_counts(program)) {}

  /// Leaves `later` with nothing to do.
  bool join(Step& step, Step& later) const {
    const ProductKernel* product = boxable_product(step);
    const RowsKernel* rows = product != nullptr ? rows_of(later, *product) : nullptr;
    if (rows == nullptr) return false;
    const auto boxed = boxed_matrices(program_, *product, static_cast<int>(product->n));
    if (!boxed || size_of(boxed->dtype) != 2) return false;

    ProductKernel fused = *product;
    fused.whole_rows = *rows;
    fused.whole_rows.team = kBoxThreads;
    Store& result = fused.epilogue.stores[boxed->result.number];
    if (fused.epilogue.code[result.value].dtype != boxed->dtype ||
        !read_from_boxes(fused, result.place, step.writes()))
      return false;
    if (readers_[result.place.buffer] == 1 &&
        program_.buffers[result.place.buffer].kind == Buffer::Kind::Temporary)
      replace_in_boxes(fused, result);
    std::optional<TemplateChoice> choice =
        choose_whole_rows(options_, program_, fused, step, later);
    if (!choice) return false;

    step.kernel = std::move(fused);
    step.choice = std::move(*choice);
    step.without_boxes = {};
    step.role += "_rows";
    step.origins.insert(step.origins.end(), later.origins.begin(), later.origins.end());
    later = {};
    return true;
  }

 private:
  /// From a thread's place in the first box, which holds the first columns of its row.
  Place on_chip(const ProductKernel& kernel) const {
    const Index box = Index::variable(kColumn, kernel.n / kBoxLanes) / kBoxThreads;
    return {kOnChip, box * (kBoxRows * kBoxRowBytes / 2) + Index::variable(kLane, kBoxLanes)};
  }

  /// Whether the rows need the `result`, each element where it is, and nothing else that is
  /// `written`.
  bool read_from_boxes(ProductKernel& kernel, const Place& result,
                       const std::vector<BufferId>& written) const {
    Body& body = kernel.whole_rows.body;
    const std::vector<bool> live = body.live();
    bool reads = false;
    for (size_t id = 0; id < live.size(); ++id) {
      Place& place = body.code[id].place;
      if (!live[id] || std::ranges::count(written, place.buffer) == 0) continue;
      if (place != result) return false;
      place = on_chip(kernel);
      reads = true;
    }
    return reads;
  }

  /// A result that only the rows read need not leave. One of theirs may take its place.
  void replace_in_boxes(ProductKernel& kernel, Store& result) const {
    for (Store& store : kernel.whole_rows.body.stores) {
      if (store.per_column && store.place == Place{store.place.buffer, result.place.offset} &&
          program_.buffers[store.place.buffer].dtype ==
              program_.buffers[result.place.buffer].dtype) {
        result.place.buffer = std::exchange(store.place, on_chip(kernel)).buffer;
        return;
      }
    }
    result.place = {kOnChip, Index::variable(kLane, kBoxLanes)};
  }

  Program& program_;
  const PipelineOptions& options_;
  std::vector<int> readers_;
};

}  // namespace

void fold_whole_rows(Program& program, const PipelineOptions& options) {
  const RowFolding folding(program, options);
  bool found = false;
  for (size_t i = 1; i < program.steps.size(); ++i)
    found |= folding.join(program.steps[i - 1], program.steps[i]);
  if (found) prune_stores(program);
}

}  // namespace ingot
