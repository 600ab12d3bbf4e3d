// Operators that run along an axis whose size varies: convolutions, pools and recurrent layers.
#include <algorithm>

#include "frontend/ops/window.h"
#include "frontend/sizes/rules.h"

namespace ingot::frontend {
namespace {

/// A sliding window along one spatial axis, at the true size.
struct Slide {
  Slide(const Call& call, const Window& window, size_t i, Value size)
      : stride(static_cast<double>(window.strides[i])),
        span(static_cast<double>(window.span(i))),
        size(size) {
    const std::string mode = call.text("auto_pad", "NOTSET");
    const bool is_explicit = mode == "NOTSET" || mode.empty();
    before = like(size, is_explicit ? static_cast<double>(window.before[i]) : 0);
    after = like(size, is_explicit ? static_cast<double>(window.after[i]) : 0);
    if (mode.starts_with("SAME")) {
      const Value total =
          integer_scalar(max(((size + (stride - 1)) / stride - 1.0) * stride + span - size, 0.0));
      before = integer_scalar(mode == "SAME_LOWER" ? total - total / 2.0 : total / 2.0);
      after = integer_scalar(total - before);
      count = integer_scalar((size + (stride - 1)) / stride);
      return;
    }
    const bool rounds_up = call.flag("ceil_mode");
    count = max(size + before + after - span + (rounds_up ? 2 * stride - 1 : stride), 0.0) / stride;
    // No window may start beyond the input.
    count = integer_scalar(rounds_up ? min(count, (size + before + (stride - 1)) / stride) : count);
  }

  /// Whether the last window may have taps beyond the true end.
  bool overhangs() const { return !is_proved((count - 1.0) * stride + span - before <= size); }

  /// How many taps of each of so many windows an average counts.
  Value taps(const Window& window, size_t i, int64_t windows, bool counts_padding) const {
    const auto dilation = static_cast<double>(window.dilations[i]);
    const Value start = arange(*size.builder, DType::I64, windows) * stride - before;
    const auto taps_before = [&](Value end) {
      return min(max(end - start + (dilation - 1), 0.0) / dilation,
                 static_cast<double>(window.kernel[i]));
    };
    return counts_padding ? taps_before(size + after) - taps_before(-before)
                          : taps_before(size) - taps_before(like(size, 0));
  }

  double stride, span;
  Value size, before, after, count;
};

/// An operand made ready for the operator's own function, which slides over all of its capacity.
class Sliding {
 public:
  /// `outside` is what the operator reads beyond the ends.
  Sliding(const Call& call, const Sized& operand, const Shape& kernel, Value outside)
      : call_(call),
        window_(call, spatial_shape(operand.value), kernel),
        x_(operand),
        axes_(x_.axes) {
    for (size_t i = 0; i < window_.rank(); ++i) {
      const int axis = 2 + static_cast<int>(i);
      if (!axes_[axis].count) continue;
      const Slide slide(call, window_, i, *axes_[axis].count);
      if (slide.stride == 1 && slide.span == 1 && is_proved(equal(slide.count, slide.size)))
        continue;
      x_ = x_.packed(axis);
      if (slide.overhangs()) fill(axis, outside);
      if (!constant_integer(slide.before)) shift(axis, slide, outside);
      x_.value = provided(x_.value, (slide.count >= 1.0) | equal(slide.size, 0.0),
                          "has a window that is larger than its padded input in this run");
      axes_[axis] = extent_for(call, slide.count, INT64_MAX, true);
      slides_.emplace(axis, slide);
    }
  }

  Value input() const { return x_.value; }

  Sized result(Value y, bool keeps_channels) const {
    Extents axes = axes_;
    if (!keeps_channels) axes[1] = {y.dim(1)};
    for (int axis = 2; axis < y.rank(); ++axis) {
      if (slides_.contains(axis)) y = with_capacity(y, axis, axes[axis].capacity);
      if (!axes[axis].count) axes[axis] = {y.dim(axis)};
    }
    return {y, axes};
  }

  /// An average that was taken at the capacity has counted taps that lie beyond the true end.
  Value with_true_divisors(Value average) const {
    const bool counts_padding = call_.flag("count_include_pad");
    Value y = widen(average);
    for (const auto& [axis, slide] : slides_) {
      if (!slide.overhangs() || (counts_padding && !call_.flag("ceil_mode"))) continue;
      const Slide whole(call_, window_, axis - 2, Extent{x_.value.dim(axis)}.size(call_.builder()));
      const auto taps = [&](const Slide& of) {
        return cast(max(of.taps(window_, axis - 2, y.dim(axis), counts_padding), 1.0), y.dtype());
      };
      y = y * along(taps(whole) / taps(slide), axis, y.rank());
    }
    return cast(y, average.dtype());
  }

 private:
  void fill(int axis, Value outside) {
    if (const std::optional<Tensor> known = call_.builder().evaluate(outside)) {
      x_.value = x_.filled(known->at(0), {axis});
      return;
    }
    const auto [position, extent] = x_.track(axis);
    x_.value =
        select(presence(call_.builder(), extent, x_.value.shape(), position)[0], x_.value, outside);
  }

  /// "SAME" pads least where the stride divides the size. The rest comes from moving the elements.
  void shift(int axis, const Slide& slide, Value outside) {
    Builder& builder = call_.builder();
    const auto stride = static_cast<int64_t>(slide.stride);
    const int64_t room = (divide_up(x_.value.dim(axis), stride) + 1) * stride;
    const Slide least(call_, window_, axis - 2, Extent{room}.size(builder));
    const Value source =
        arange(builder, DType::I64, room) - integer_scalar(slide.before - least.before);
    x_ = taken(x_, axis, source, {room});
    x_.value = select(along((source >= 0.0) & (source < slide.size), axis, x_.value.rank()),
                      x_.value, outside);
  }

  const Call& call_;
  Window window_;
  Sized x_;
  Extents axes_;  ///< Of the result.
  std::map<int, Slide> slides_;
};

/// `weights` and `zero_point` number inputs.
template <size_t weights, size_t zero_point = SIZE_MAX>
Outputs convolution(const Call& call) {
  if (call.flag("channels_last")) return follow_sizes(call, Reach::Elementwise);
  const Sized x = Sized::in_place(call.operand(0));
  require(x.value.rank() < 2 || !x.axes[1].count, "the number of its channels cannot vary");
  const Value zero =
      call.has_input(zero_point) ? reshape(call.input(zero_point), {}) : like(x.value, 0);
  const Sliding sliding(call, x, spatial_shape(call.input(weights)), zero);
  std::map<size_t, Operand> operands{{0, sliding.input()}};
  if (call.node().op_type == "FusedConv" && call.has_input(3)) {
    const Value y = convolve(call, sliding.input(), call.input(1));
    Value residual =
        conformed(Sized::in_place(call.operand(3)), sliding.result(y, false).axes).value;
    for (int axis = 2; axis < y.rank(); ++axis)
      residual = with_capacity(residual, axis, y.dim(axis));
    operands[3] = residual;
  }
  return {sliding.result(import_at_capacity(call, operands)[0].tensor(), false)};
}

Outputs transposed_convolution(const Call& call) {
  Sized x = Sized::in_place(call.operand(0));
  const Window window(call, spatial_shape(x.value), spatial_shape(call.input(1)));
  require(!x.axes[1].count, "the number of its channels cannot vary");
  const Integers extra = call.integers("output_padding", window.rank(), 0);
  for (size_t i = 0; i < window.rank(); ++i) {
    const int axis = 2 + static_cast<int>(i);
    require(!x.axes[axis].count || !call.has("output_shape"),
            "its padding would vary; export it with 'pads' rather than 'output_shape'");
    x = x.packed(axis);
    if (window.span(i) + extra[i] > window.strides[i])
      x.value = x.filled(Scalar::of(x.value.dtype(), 0), {axis});
  }
  const Value y = import_at_capacity(call, {{0, x.value}})[0].tensor();
  x.axes[1] = {y.dim(1)};
  for (int axis = 2; axis < y.rank(); ++axis) {
    Extent& extent = x.axes[axis];
    if (extent.count) {
      const Value missing = static_cast<double>(extent.capacity) - *extent.count;
      const auto stride = static_cast<double>(window.strides[axis - 2]);
      extent.count = integer_scalar(max(static_cast<double>(y.dim(axis)) - missing * stride, 0.0));
    }
    extent.capacity = y.dim(axis);
  }
  return {Sized(y, x.axes)};
}

/// Flat positions among the capacities, as positions among the true sizes.
Value among_true_sizes(Value positions, const Sized& x) {
  Value result = like(positions, 0), stride = like(positions, 1);
  for (int axis = x.value.rank(); axis-- > 0;) {
    const Value room = like(positions, static_cast<double>(x.value.dim(axis)));
    result = result + map(ScalarOp::Rem, positions, room) * stride;
    positions = positions / room;
    stride = integer_scalar(stride * x.axes[axis].size(*positions.builder));
  }
  return result;
}

Outputs pool(const Call& call) {
  const std::string& name = call.node().op_type;
  const Sized x = call.wants_output(1) ? Sized(call.operand(0)) : Sized::in_place(call.operand(0));
  const DType dtype = x.value.dtype();
  const Value outside =
      call.builder().full({}, name == "MaxPool" ? Scalar::lowest(dtype) : Scalar::of(dtype, 0));
  const Sliding sliding(call, x, call.integers("kernel_shape"), outside);
  const Outputs pooled = import_at_capacity(call, {{0, sliding.input()}});
  const Value y = pooled[0].tensor();
  Outputs outputs{sliding.result(name == "AveragePool" ? sliding.with_true_divisors(y) : y, true)};
  if (!call.wants_output(1)) return outputs;
  require(!call.flag("storage_order") && sliding.input().shape() == x.value.shape(),
          "where a size varies, its positions need explicit 'pads' and no 'storage_order'");
  outputs.push_back(sliding.result(among_true_sizes(pooled.at(1).tensor(), x), true));
  return outputs;
}

Outputs stft(const Call& call) {
  const Sized x = call.operand(0);
  Sized y = import_at_capacity(call, {{0, x.value}})[0];
  require(x.axes.size() == 2 || !x.axes[2].count, "the number of its components cannot vary");
  const auto step = static_cast<double>(call.known_integer(1, "its frame step"));
  const auto length = static_cast<double>(
      call.has_input(3) ? call.known_integer(3, "its frame length") : call.input(2).dim(0));
  y.axes[0] = x.axes[0];
  if (const auto& count = x.axes[1].count)
    y.axes[1].count = integer_scalar(max(*count + (step - length), 0.0) / step);
  return {y};
}

/// The true length becomes every sequence's length.
Outputs recurrent(const Call& call) {
  Builder& builder = call.builder();
  Sized x = Sized::in_place(call.operand(0));
  const int time = call.flag("layout") ? 1 : 0, batch = 1 - time;
  require(x.axes.size() == 3 && !x.axes[2].count,
          "only its batch and its number of steps may vary");
  x = x.packed(time);
  for (const size_t i : {4, 5, 6}) {
    if (call.has_input(i)) x = x.packed(batch);
  }
  const Extent steps = x.axes[time], rows = x.axes[batch];
  // One scale then serves all of the input, and one all of each step's hidden state.
  const bool is_quantized = call.node().op_type == "DynamicQuantizeLSTM";
  require(!is_quantized || !rows.count, "its batch cannot vary; give that --dim a list of sizes");
  std::map<size_t, Operand> operands{{0, is_quantized ? x.filled(0) : x.value}};
  if (steps.count || call.has_input(4)) {
    Value lengths = cast(steps.size(builder), DType::I32);
    if (call.has_input(4)) lengths = min(lengths, conformed(call.operand(4), {rows}).value);
    operands[4] = builder.broadcast(lengths, {rows.capacity});
  }
  for (const size_t i : {5, 6}) {
    if (!call.has_input(i)) continue;
    Extents axes = extents_of(call.operand(i));
    require(axes.size() == 3, "its initial state must have 3 dimensions");
    axes[batch] = rows;
    operands[i] = conformed(call.operand(i), axes).value;
  }
  Outputs outputs = import_at_capacity(call, operands);
  for (size_t i = 0; i < outputs.size(); ++i) {
    Sized y = outputs[i];
    if (i == 0) y.axes[time] = steps;
    y.axes[i == 0 && time == 0 ? 2 : batch] = rows;
    outputs[i] = y;
  }
  return outputs;
}

}  // namespace

SizeRules window_size_rules() {
  return {{{"AveragePool", "LpPool", "MaxPool"}, pool},
          {{"Conv", "com.microsoft.FusedConv"}, convolution<1>},
          {{"ConvInteger"}, convolution<1, 2>},
          {{"ConvTranspose"}, transposed_convolution},
          {{"GRU", "LSTM", "RNN", "com.microsoft.DynamicQuantizeLSTM"}, recurrent},
          {{"QLinearConv"}, convolution<3, 2>},
          {{"STFT"}, stft}};
}

}  // namespace ingot::frontend
