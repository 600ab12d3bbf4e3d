#include "frontend/ops/formulas.h"

#include <algorithm>

namespace ingot::frontend {

Integers range(int64_t begin, int64_t end) {
  Integers values;
  for (int64_t i = begin; i < end; ++i) values.push_back(i);
  return values;
}

Integers normalize_axes(const Integers& axes, int rank) {
  Integers result;
  for (const int64_t given : axes) {
    const int axis = normalize_axis(given, rank);
    require(std::ranges::count(result, axis) == 0, "axis ", axis, " is given twice");
    result.push_back(axis);
  }
  return result;
}

Value integer_constant(Builder& builder, const Integers& values) {
  return builder.constant(Tensor::of_integers(DType::I64, {std::ssize(values)}, values));
}

Value arange(Builder& builder, DType dtype, int64_t count) {
  return builder.iota(dtype, {count}, Index::variable(0, count));
}

Value along(Value vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape[normalize_axis(axis, rank)] = vector.node().count();
  return reshape(vector, shape);
}

Value mask(Builder& builder, const Shape& shape, std::vector<Guard> guards) {
  std::erase_if(guards, [](const Guard& guard) { return guard.always(); });
  const Value yes = builder.constant(Tensor::of(Scalar::of(DType::Bool, 1)));
  return builder.view(yes, shape, {{}, std::move(guards)});
}

Value pick(Value x, int64_t axis, int64_t position) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + normalize_axis(axis, x.rank()));
  return reshape(slice(x, axis, position, 1), shape);
}

Value unsqueeze(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Value stack(const std::vector<Value>& parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to stack");
  std::vector<Value> layers;
  layers.reserve(parts.size());
  for (const Value x : parts) layers.push_back(unsqueeze(x, axis));
  return parts[0].builder->concat(layers, axis);
}

Value flip(Value x, int64_t axis) {
  return x.dim(axis) == 0 ? x : slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
}

Value swap_last_axes(Value x) { return x.builder->move_axis(x, -1, -2); }

Value pad_axis(Value x, int axis, int64_t before, int64_t after, double fill) {
  axis = normalize_axis(axis, x.rank());
  Shape befores(x.rank(), 0);
  Shape afters(x.rank(), 0);
  befores[axis] = before;
  afters[axis] = after;
  return x.builder->pad(x, befores, afters, Scalar::of(x.dtype(), fill));
}

Value take_along(Value data, Value indices, int axis) {
  require(indices.rank() == data.rank(), "the indices must have the rank of the data");
  for (int i = 0; i < data.rank(); ++i) {
    require(i == axis || indices.dim(i) <= data.dim(i), "the indices are larger than the data");
  }
  Coords coords = variables(indices.shape());
  coords[axis] = 0;
  return data.builder->gather(data, indices.shape(), coords, {axis}, {indices});
}

Value sum(Value x, const Integers& axes, bool keep_dims) {
  return axes.empty() ? x : x.builder->reduce(ScalarOp::Add, x, axes, keep_dims);
}

Value mean(Value x, const Integers& axes, bool keep_dims) {
  double count = 1;
  for (const int64_t axis : axes) count *= static_cast<double>(x.dim(axis));
  return sum(x, axes, keep_dims) / count;
}

Normalized normalize_rms(Value x, const Integers& axes, double epsilon) {
  const Value wide = widen(x);
  const Value inverse = map(ScalarOp::Rsqrt, mean(wide * wide, axes, true) + epsilon);
  return {wide * inverse, {}, inverse};
}

Normalized standardize(Value x, const Integers& axes, double epsilon) {
  const Value centre = mean(widen(x), axes, true);
  Normalized result = normalize_rms(widen(x) - centre, axes, epsilon);
  result.mean = centre;
  return result;
}

}  // namespace ingot::frontend
