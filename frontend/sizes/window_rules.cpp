// Operators that run along an axis whose size depends on data, as in speech synthesis.
#include <algorithm>

#include "frontend/importer/operators.h"
#include "frontend/ops/window.h"
#include "frontend/sizes/rules.h"

namespace ingot::frontend {
namespace {

/// `from` as floor((size * factor + offset) / divisor), in this capacity.
Extent resized(const Extent& from, int64_t capacity, int64_t factor, int64_t offset,
               int64_t divisor = 1) {
  if (!from.count) return {capacity};
  // The same count shows later operators that the sizes match, with no check in the run.
  if (factor == 1 && offset == 0 && divisor == 1) return from;
  const Value scaled = *from.count * static_cast<double>(factor) + static_cast<double>(offset);
  return {capacity, integer_scalar(max(scaled, 0.0) / static_cast<double>(divisor))};
}

Outputs convolution(const Call& call) {
  const Sized x = call.operand(0);
  const Window window(call, spatial_shape(x.value), spatial_shape(call.input(1)));
  require(!x.axes[1].count, "the number of channels cannot depend on data");
  const Value y = import_at_capacity(call, {{0, x.filled(0)}})[0].tensor();
  const bool pads_itself = call.text("auto_pad", "NOTSET").starts_with("SAME");
  const bool is_valid = call.text("auto_pad", "NOTSET") == "VALID";
  Extents axes{x.axes[0], {y.dim(1)}};
  for (size_t i = 0; i < window.rank(); ++i) {
    const Extent& from = x.axes[2 + i];
    const int64_t stride = window.strides[i], room = y.shape()[2 + i];
    require(!from.count || (!call.has("output_shape") && (!pads_itself || stride == 1)),
            "its padding would depend on data; export it with explicit 'pads'");
    if (call.node().op_type == "ConvTranspose" || stride == 1) {
      axes.push_back(resized(from, room, stride, room - from.capacity * stride));
    } else {
      const int64_t pads = is_valid ? 0 : window.before[i] + window.after[i];
      axes.push_back(resized(from, room, 1, pads - window.span(i) + stride, stride));
    }
  }
  return {Sized(y, axes)};
}

/// `length` elements along an axis from position `first` on, which beyond the true ends are the
/// ends again or, if `reflects`, their mirror images.
Value continued(Value x, int axis, const Extent& extent, int64_t first, int64_t length,
                bool reflects) {
  Builder& builder = *x.builder;
  const Value last = extent.size(builder) - 1.0;
  Value at = arange(builder, DType::I64, length) + static_cast<double>(first);
  if (reflects) at = last - abs(last - abs(at));
  return builder.take(x, max(min(at, last), 0.0), axis);
}

Outputs padding(const Call& call) {
  const Sized x = call.operand(0);
  const std::string mode = call.text("mode", "constant");
  const Value fill =
      call.has_input(2)
          ? reshape(call.input(2), {})
          : call.builder().full({}, Scalar::of(x.value.dtype(), call.real("value", 0)));
  Value y = import_at_capacity(call, {{0, select(x.present(), x.value, fill)}})[0].tensor();
  const Shape shape = y.shape();
  const Integers pads = call.attribute_or_input("pads", 1).value_or(Integers{});
  const Integers padded = normalize_axes(
      call.attribute_or_input("axes", 3).value_or(range(0, x.value.rank())), x.value.rank());
  const auto varies = [&](int64_t axis) { return x.axes[axis].count.has_value(); };
  bool moves_an_end = false;
  for (size_t i = 0; i < pads.size(); ++i)
    moves_an_end = moves_an_end || (pads[i] != 0 && varies(padded[i % padded.size()]));
  if (mode != "constant" && moves_an_end) {
    require(mode != "wrap" && std::ranges::min(pads) >= 0,
            "it cannot wrap or crop along an axis whose size depends on data");
    y = x.value;
    for (size_t i = 0; i < padded.size(); ++i) {
      const auto axis = static_cast<int>(padded[i]);
      if (shape[axis] != y.dim(axis))
        y = continued(y, axis, x.axes[axis], -pads[i], shape[axis], mode == "reflect");
    }
  }
  Extents axes;
  for (int axis = 0; axis < y.rank(); ++axis)
    axes.push_back(resized(x.axes[axis], shape[axis], 1, shape[axis] - x.value.dim(axis)));
  return {Sized(y, axes)};
}

/// With scales, and the usual transforms, an output's place in the input is the same at any size.
Outputs resize(const Call& call) {
  const Sized x = call.operand(0);
  const size_t given = call.opset() < 11 ? 1 : 2;
  require(call.has("scales") || (call.has_input(given) && call.input(given).node().count() > 0),
          "where a size depends on data, it needs 'scales' rather than 'sizes'");
  const std::vector<double> listed = call.has("scales")
                                         ? call.reals("scales")
                                         : call.known(call.input(given), "its 'scales'").doubles();
  const Integers scaled = normalize_axes(
      call.has("axes") ? call.integers("axes") : range(0, x.value.rank()), x.value.rank());
  require(listed.size() == scaled.size(), "'scales' needs ", scaled.size(), " values");
  const std::string transform = call.text("coordinate_transformation_mode", "half_pixel");
  Value source = x.value;
  Extents axes = x.axes;
  for (size_t i = 0; i < scaled.size(); ++i) {
    const auto axis = static_cast<int>(scaled[i]);
    Extent& extent = axes[axis];
    if (!extent.count || listed[i] == 1) continue;
    require(
        (transform == "half_pixel" || transform == "asymmetric") && !call.flag("exclude_outside"),
        "where a size depends on data, it supports only 'half_pixel' and 'asymmetric'");
    source = continued(source, axis, extent, 0, extent.capacity, false);
    extent.count = integer_scalar(cast(cast(*extent.count, DType::F32) * listed[i], DType::I64));
  }
  const Value y = import_at_capacity(call, {{0, source}})[0].tensor();
  for (int axis = 0; axis < y.rank(); ++axis) axes[axis].capacity = y.dim(axis);
  return {Sized(y, axes)};
}

Outputs stft(const Call& call) {
  const Sized x = call.operand(0);
  const Value y = import_at_capacity(call, {{0, x.value}})[0].tensor();
  require(x.axes.size() == 2 || !x.axes[2].count, "the number of components cannot depend on data");
  const int64_t step = call.known_integer(1, "its frame step");
  const int64_t length =
      call.has_input(3) ? call.known_integer(3, "its frame length") : call.input(2).dim(0);
  return {Sized(
      y,
      {x.axes[0], resized(x.axes[1], y.dim(1), 1, step - length, step), {y.dim(2)}, {y.dim(3)}})};
}

/// The true length becomes every sequence's length.
Outputs recurrent(const Call& call) {
  const Sized x = call.operand(0);
  const int time = call.flag("layout") ? 1 : 0;
  require(x.axes.size() == 3 && !x.axes[1 - time].count && !x.axes[2].count,
          "only its number of steps may depend on data");
  Value lengths = cast(x.axes[time].size(call.builder()), DType::I32);
  if (call.has_input(4)) lengths = min(lengths, call.input(4));
  std::vector<Operand> operands = call.operands();
  operands.resize(std::max<size_t>(operands.size(), 5));
  operands[0] = x.filled(0);
  operands[4] = call.builder().broadcast(lengths, {x.axes[1 - time].capacity});
  Outputs outputs = find_operator(call.node())->import(call.with_operands(operands));
  Sized y = outputs[0];
  y.axes[time] = x.axes[time];
  outputs[0] = y;
  return outputs;
}

}  // namespace

SizeRules window_size_rules() {
  return {{{"Conv", "ConvTranspose"}, convolution},
          {{"GRU", "LSTM", "RNN"}, recurrent},
          {{"Pad"}, padding},
          {{"Resize", "Upsample"}, resize},
          {{"STFT"}, stft}};
}

}  // namespace ingot::frontend
