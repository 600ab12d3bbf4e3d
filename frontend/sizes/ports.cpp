#include "frontend/sizes/ports.h"

#include <algorithm>

namespace ingot::frontend {
namespace {

std::optional<SizeFormula> formula_of(Value size, int& budget) {
  using Kind = SizeFormula::Kind;
  static const std::map<ScalarOp, Kind> kKinds{
      {ScalarOp::Add, Kind::Add}, {ScalarOp::Sub, Kind::Sub}, {ScalarOp::Mul, Kind::Mul},
      {ScalarOp::Div, Kind::Div}, {ScalarOp::Min, Kind::Min}, {ScalarOp::Max, Kind::Max}};
  if (const auto number = constant_integer(size)) return SizeFormula{Kind::Number, *number};
  if (const auto dimension = dimension_of(size)) return SizeFormula{Kind::Dimension, *dimension};
  const Node& node = size.node();
  if (node.op != Op::Map || !kKinds.contains(node.scalar) || --budget < 0) return std::nullopt;
  SizeFormula formula{kKinds.at(node.scalar)};
  for (const NodeId input : node.inputs) {
    const std::optional<SizeFormula> operand = formula_of({size.builder, input}, budget);
    if (!operand) return std::nullopt;
    formula.operands.push_back(*operand);
  }
  const SizeFormula& last = formula.operands.back();
  if (formula.kind == Kind::Div && (last.kind != Kind::Number || last.number <= 0))
    return std::nullopt;
  return formula;
}

}  // namespace

Extents declare_dimensions(Builder& builder, const std::vector<VaryingDimension>& dimensions) {
  builder.varying().dimensions = dimensions;
  const Value sizes = builder.input(kTrueSizes, DType::I64, {std::ssize(dimensions)});
  Extents extents;
  for (const auto& [name, range] : dimensions) {
    Extent& extent = extents.emplace_back(range.high);
    if (range.low < range.high)
      extent.count = integer_scalar(pick(sizes, 0, std::ssize(extents) - 1));
  }
  return extents;
}

Sized spread_out(Value dense, const Extents& axes) {
  Builder& builder = *dense.builder;
  const Shape& shape = dense.shape();
  // The fixed axes at the end stay whole, so that they can be read as packets.
  int outer = dense.rank();
  while (outer > 0 && !axes[outer - 1].count) --outer;
  if (outer == 0 || element_count(part(shape, 0, outer - 1)) == 1 || dense.node().count() == 0)
    return {dense, axes};

  const int64_t lines = element_count(part(shape, 0, outer));
  const DType dtype = lines <= INT32_MAX ? DType::I32 : DType::I64;
  // No size is above its capacity, so even the padding's positions lie inside the input.
  Value line = along(arange(builder, dtype, shape[0]), 0, dense.rank());
  for (int axis = 1; axis < outer; ++axis) {
    line = line * cast(axes[axis].size(builder), dtype) +
           along(arange(builder, dtype, shape[axis]), axis, dense.rank());
  }
  const Value source = reshape(dense, joined({lines}, part(shape, outer)));
  return {
      builder.gather(source, shape, joined({Index(0)}, part(variables(shape), outer)), {0}, {line}),
      axes};
}

std::optional<std::vector<SizeFormula>> shape_formulas(const Sized& x) {
  constexpr int kMostOperations = 1024;
  std::vector<SizeFormula> formulas;
  for (const Extent& extent : x.axes) {
    int budget = kMostOperations;
    const std::optional<SizeFormula> formula = formula_of(extent.size(*x.value.builder), budget);
    if (!formula) return std::nullopt;
    formulas.push_back(*formula);
  }
  return formulas;
}

}  // namespace ingot::frontend
