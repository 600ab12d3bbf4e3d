#include "ir/program/boxes.h"

#include <utility>

namespace ingot {
namespace {

constexpr int64_t kAlignment = 16;

std::optional<BoxedMatrix> as_matrix(const Program& program, const ProductKernel& kernel,
                                     const Place& place, size_t number) {
  const rt::MatrixOperand layout{place.offset.coefficient(kRow), place.offset.coefficient(kBatch)};
  const int64_t base = place.offset.constant();
  if (!place.indices.empty() || place.offset != plain_offset(kernel, layout, base) ||
      layout.row_stride < kernel.n || layout.batch_stride < 0)
    return {};
  const auto bytes = static_cast<int64_t>(size_of(program.buffers[place.buffer].dtype));
  for (const int64_t elements : {base, kernel.n, layout.row_stride, layout.batch_stride}) {
    if (elements * bytes % kAlignment != 0) return {};
  }
  return BoxedMatrix{number, place.buffer, layout, base};
}

}  // namespace

std::optional<BoxedMatrix> residual_of(const Program& program, const ProductKernel& kernel,
                                       DType dtype) {
  const Body& body = kernel.epilogue;
  const std::vector<bool> live = body.live();
  for (size_t id = 0; id < live.size(); ++id) {
    const Instruction& code = body.code[id];
    if (!live[id] || code.kind != Instruction::Kind::Load || !code.operands.empty() ||
        program.buffers[code.place.buffer].dtype != dtype)
      continue;
    if (const auto matrix = as_matrix(program, kernel, code.place, id)) return matrix;
  }
  return {};
}

bool can_hand_on_results(const ProductKernel& kernel) {
  return kernel.batch == 1 && kernel.parts == 1 && kernel.constant_b &&
         kernel.chosen.choices == 0 && kernel.epilogue.lanes == kBoxLanes &&
         !kernel.epilogue.folds() && kernel.row_values.body.row_values.empty() &&
         !kernel.whole_heads;
}

Index plain_offset(const ProductKernel& kernel, rt::MatrixOperand layout, int64_t base) {
  const int lanes = kernel.epilogue.lanes;
  return Index::variable(kBatch, kernel.batch) * layout.batch_stride +
         Index::variable(kRow, kernel.m) * layout.row_stride +
         Index::variable(kColumn, kernel.n / lanes) * lanes + Index::variable(kLane, lanes) + base;
}

std::optional<BoxedMatrices> boxed_matrices(const Program& program, const ProductKernel& kernel,
                                            int tile_n) {
  const Body& body = kernel.epilogue;
  if (body.lanes != kBoxLanes) return {};
  for (size_t number = 0; number < body.stores.size(); ++number) {
    const Place& place = body.stores[number].place;
    const DType dtype = program.buffers[place.buffer].dtype;
    const auto bytes = static_cast<int>(size_of(dtype));
    if (bytes > 2 || tile_n / kernel.parts * bytes % kBoxRowBytes != 0) continue;
    if (const auto result = as_matrix(program, kernel, place, number))
      return BoxedMatrices{*result, residual_of(program, kernel, dtype)};
  }
  return {};
}

void settle_boxes(const Program& program, std::vector<Step>& steps) {
  for (Step& step : steps) {
    if (auto* loop = std::get_if<LoopKernel>(&step.kernel)) settle_boxes(program, loop->steps);
    TemplateChoice other = std::exchange(step.without_boxes, {});
    if (step.choice.field("boxes") > 0 &&
        !boxed_matrices(program, std::get<ProductKernel>(step.kernel), step.choice.field("tile_n")))
      step.choice = std::move(other);
  }
}

}  // namespace ingot
