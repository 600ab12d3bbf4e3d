// Gathers, scatters and sorting.
#include <algorithm>
#include <cmath>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

Outputs gather(const Call& call) {
  const Value data = call.input(0);
  return call.builder().take(data, call.input(1), call.axis(data.rank(), 0));
}

Outputs gather_elements(const Call& call) {
  const Value data = call.input(0);
  return take_along(data, call.input(1), call.axis(data.rank(), 0));
}

/// Where GatherND reads and ScatterND writes: the last axis of the indices holds coordinates.
struct Addressing {
  Shape shape;
  Coords coords;
  std::vector<int> axes;
  std::vector<Value> indices;
};

Addressing address_slices(Value data, Value indices, int64_t batch_axes) {
  const int64_t depth = indices.dim(-1);
  require(batch_axes >= 0 && batch_axes < indices.rank() && depth >= 1 &&
              batch_axes + depth <= data.rank(),
          "the indices do not fit the rank of the data");
  const Shape outer = part(indices.shape(), 0, indices.rank() - 1);
  const Shape inner = part(data.shape(), batch_axes + depth);
  require(part(outer, 0, batch_axes) == part(data.shape(), 0, batch_axes),
          "the batch sizes of the data and the indices differ");
  Addressing result;
  result.shape = joined(outer, inner);
  const Coords at = variables(result.shape);
  result.coords = joined(joined(part(at, 0, batch_axes), Coords(depth)), part(at, outer.size()));
  for (int64_t i = 0; i < depth; ++i) {
    result.axes.push_back(static_cast<int>(batch_axes + i));
    result.indices.push_back(reshape(pick(indices, -1, i), joined(outer, Shape(inner.size(), 1))));
  }
  return result;
}

Outputs gather_nd(const Call& call) {
  const Value data = call.input(0);
  const Addressing at = address_slices(data, call.input(1), call.integer("batch_dims", 0));
  return call.builder().gather(data, at.shape, at.coords, at.axes, at.indices);
}

/// Combines updates into data, at the places that the node's indices give.
using Scatterer = std::function<Value(Value data, Value updates, ScalarOp combine)>;

/// Integers round down. The data counts as one more update.
Value scatter_mean(Value data, Value updates, const Scatterer& scatter) {
  Builder& builder = *data.builder;
  const DType dtype = data.dtype();
  require(dtype != DType::Bool, "bools have no mean");
  const auto total = [&](const auto& term) {
    return scatter(term(data), term(updates), ScalarOp::Add);
  };
  const Value count =
      total([&](Value x) { return builder.full(x.shape(), Scalar::of(DType::I64, 1)); });
  if (is_float(dtype)) {
    // A power of two keeps a sum of finite values finite, at no cost in digits.
    const double shrink = dtype == DType::F64 ? 0x1p-32 : 1;
    const auto scaled = [&](double factor) {
      return total([&](Value x) { return cast(x, DType::F64) * factor; }) /
             cast(count, DType::F64) / factor;
    };
    const Value plain = scaled(1);
    return cast(select(abs(plain) < HUGE_VAL, plain, scaled(shrink)), dtype);
  }
  // Summed in two halves, so that 64-bit values cannot overflow.
  const DType wide = is_unsigned(dtype) ? DType::U64 : DType::I64;
  const Value n = cast(count, wide), half = like(n, 0x1p32);
  const Value high =
      total([&](Value x) { return map(ScalarOp::ShiftRight, cast(x, wide), like(n, 32)); });
  const Value low = total([&](Value x) { return cast(x, wide) & (half - 1.0); });
  const Value rest = map(ScalarOp::Mod, high, n);
  return cast((high - rest) / n * half + (rest * half + low) / n, dtype);
}

Value scatter_reduced(const Call& call, const Scatterer& scatter) {
  const Value data = call.input(0), updates = call.input(2);
  const std::string name = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "mean") return scatter_mean(data, updates, scatter);
  const std::map<std::string, ScalarOp> ops{{"none", ScalarOp::Select},
                                            {"add", ScalarOp::Add},
                                            {"mul", ScalarOp::Mul},
                                            {"max", ScalarOp::Max},
                                            {"min", ScalarOp::Min}};
  return scatter(data, updates, ops.at(name));
}

Outputs scatter_nd(const Call& call) {
  Builder& builder = call.builder();
  const Shape shape = call.input(0).shape();
  Value indices = call.input(1);
  // An index with no coordinates stands for the whole tensor.
  const Shape addressed = indices.dim(-1) == 0 ? joined({1}, shape) : shape;
  if (indices.dim(-1) == 0) indices = pad_axis(indices, -1, 0, 1, 0);
  const Addressing at = address_slices(reshape(call.input(0), addressed), indices, 0);
  require(call.input(2).shape() == at.shape, "the updates must have the shape ", at.shape);
  return scatter_reduced(call, [&](Value data, Value updates, ScalarOp combine) {
    return reshape(
        builder.scatter(reshape(data, addressed), updates, at.coords, at.axes, at.indices, combine),
        shape);
  });
}

Value scatter_along(Value data, Value indices, Value updates, int axis, ScalarOp combine) {
  require(updates.rank() == data.rank(), "the updates must have the rank of the data");
  for (int i = 0; i < data.rank(); ++i) {
    require(i == axis || updates.dim(i) <= data.dim(i), "the updates are larger than the data");
  }
  Coords coords = variables(updates.shape());
  coords[axis] = 0;
  return data.builder->scatter(data, updates, coords, {axis}, {indices}, combine);
}

Outputs scatter_elements(const Call& call) {
  require(call.input(1).shape() == call.input(2).shape(),
          "the indices and updates differ in shape");
  return scatter_reduced(call, [&](Value data, Value updates, ScalarOp combine) {
    return scatter_along(data, call.input(1), updates, call.axis(data.rank(), 0), combine);
  });
}

Outputs tensor_scatter(const Call& call) {
  const Value cache = call.input(0);
  const Value update = call.input(1, cache.rank());
  const int axis = call.axis(cache.rank(), -2);
  require(axis > 0, "'axis' cannot be the batch axis");
  Value positions = along(arange(call.builder(), DType::I64, update.dim(axis)), axis, cache.rank());
  if (call.has_input(2)) positions = positions + along(call.input(2), 0, cache.rank());
  if (call.choice("mode", {"linear", "circular"}) == "circular") {
    positions =
        map(ScalarOp::Mod, positions, like(positions, static_cast<double>(cache.dim(axis))));
  }
  return scatter_along(cache, positions, update, axis, ScalarOp::Select);
}

Outputs top_k(const Call& call) {
  call.ignore({"sorted"});  // Sorted is one of the orders allowed.
  const Value x = call.input(0);
  const int axis = call.axis(x.rank(), -1);
  const int64_t k = call.has("k") ? call.integer("k") : call.known_integer(1, "its 'k'");
  require(k >= 0 && k <= x.dim(axis), "k is ", k, ", but the axis has ", x.dim(axis), " elements");
  const ScalarOp first = call.flag("largest", true) ? ScalarOp::Max : ScalarOp::Min;
  const Value positions = slice(call.builder().sort_positions(first, x, axis), axis, 0, k);
  return {take_along(x, positions, axis), positions};
}

Outputs reverse_sequence(const Call& call) {
  const Value x = call.input(0);
  const int time = normalize_axis(call.integer("time_axis", 0), x.rank());
  const int batch = normalize_axis(call.integer("batch_axis", 1), x.rank());
  const Value lengths = along(call.input(1), batch, x.rank());
  const Value step = along(arange(call.builder(), lengths.dtype(), x.dim(time)), time, x.rank());
  const Value reversed = select(step < lengths, lengths - step - 1.0, step);
  // A negative length is reported, as one that is too long is.
  const Value source =
      select(lengths < 0.0, like(step, static_cast<double>(x.dim(time))), reversed);
  return take_along(x, call.builder().broadcast(source, x.shape()), time);
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
      {"TopK", top_k},
      {"com.microsoft.GatherND", gather_nd},
  };
}

}  // namespace ingot::frontend
