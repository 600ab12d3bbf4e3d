// Pools, each a Reduce over a View of the windows.
#include <algorithm>

#include "frontend/ops/window.h"

namespace ingot::frontend {
namespace {

Window pool_window(const Call& call, Value x) {
  return Window::sliding(call, spatial_shape(x), call.integers("kernel_shape"));
}

/// Shaped [batch, channels, output..., kernel...].
Value windows_of(Value x, const Window& window, const Scalar& fill) {
  const Shape shape = joined(joined(part(x.shape(), 0, 2), window.output), window.kernel);
  const Coords at = variables(shape);
  return x.builder->view(x, shape, window.read(part(at, 0, 2), part(at, 2), part(at, x.rank())),
                         fill);
}

Integers kernel_axes(Value x) { return range(x.rank(), 2 * x.rank() - 2); }

Value window_sums(Value x, const Window& window) {
  return sum(windows_of(x, window, Scalar::of(x.dtype(), 0)), kernel_axes(x), false);
}

/// The flat position in x of each window's first maximum.
Value positions_of_maxima(const Call& call, Value x, const Window& window, Value maxima) {
  Builder& builder = call.builder();
  const Coords at = variables(x.shape());
  const Scalar nowhere = Scalar::highest(DType::I64);
  const Value values = windows_of(x, window, Scalar::lowest(x.dtype()));
  Value is_best = equal(values, reshape(maxima, joined(maxima.shape(), Shape(window.rank(), 1))));
  if (is_float(x.dtype())) is_best = is_best | map(ScalarOp::IsNan, values);
  const Value flat = builder.iota(DType::I64, x.shape(), flatten(at, x.shape()));
  const Value candidates =
      select(is_best, windows_of(flat, window, nowhere), builder.full({}, nowhere));
  const Value first = builder.reduce(ScalarOp::Min, candidates, kernel_axes(x), false);
  if (!call.flag("storage_order")) return first;

  Coords reversed = at;
  Shape reversed_shape = x.shape();
  std::reverse(reversed.begin() + 2, reversed.end());
  std::reverse(reversed_shape.begin() + 2, reversed_shape.end());
  const Value column_major = builder.iota(DType::I64, x.shape(), flatten(reversed, reversed_shape));
  return builder.take(reshape(column_major, {x.node().count()}), first, 0);
}

Outputs import_max_pool(const Call& call) {
  const Value x = call.input(0), maxima = max_pool(call, x);
  call.ignore({"storage_order"});  // It concerns only the positions.
  if (!call.wants_output(1)) return maxima;
  return {maxima, positions_of_maxima(call, x, pool_window(call, x), maxima)};
}

/// How many taps of each window count. Those that overhang the declared padding never do.
Value divisors(Value x, const Window& window, bool counts_padding) {
  Value counts = like(x, 1);
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t low = counts_padding ? -window.before[axis] : 0;
    const int64_t high = window.input[axis] + (counts_padding ? window.after[axis] : 0);
    const int64_t outputs = window.output[axis], dilation = window.dilations[axis];
    const auto kernel = static_cast<double>(window.kernel[axis]);
    const Index start = Index::variable(0, outputs) * window.strides[axis] - window.before[axis];
    if (Guard{start, low, high - window.span(axis) + 1}.always()) {
      counts = counts * kernel;
      continue;
    }
    const auto taps_before = [&](int64_t end) {
      const Index taps = (Index(end + dilation - 1) - start) / dilation;
      return clamp(x.builder->iota(DType::I64, {outputs}, taps), 0, kernel);
    };
    const Value taps = cast(taps_before(high) - taps_before(low), x.dtype());
    counts = counts * along(taps, static_cast<int>(axis), static_cast<int>(window.rank()));
  }
  return counts;
}

Outputs import_average_pool(const Call& call) { return average_pool(call, call.input(0)); }

Value power(Value x, double exponent) { return map(ScalarOp::Pow, x, like(x, exponent)); }

Outputs lp_pool(const Call& call) {
  const auto p = static_cast<double>(call.integer("p", 2));
  const Value total =
      window_sums(power(abs(widen(call.input(0))), p), pool_window(call, call.input(0)));
  return cast(power(total, 1 / p), call.input(0).dtype());
}

Integers spatial_axes(Value x) { return range(2, 2 + std::ssize(spatial_shape(x))); }

Outputs global_max_pool(const Call& call) {
  const Value x = call.input(0);
  return call.builder().reduce(ScalarOp::Max, x, spatial_axes(x), true);
}

Outputs global_average_pool(const Call& call) {
  const Value x = call.input(0);
  return cast(mean(widen(x), spatial_axes(x), true), x.dtype());
}

Outputs global_lp_pool(const Call& call) {
  const Value x = call.input(0);
  const auto p = static_cast<double>(call.integer("p", 2));
  return cast(power(sum(power(abs(widen(x)), p), spatial_axes(x), true), 1 / p), x.dtype());
}

Outputs max_unpool(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call.input(0);
  const Window window(call, spatial_shape(x), call.integers("kernel_shape"));
  Shape shape = part(x.shape(), 0, 2);
  for (size_t i = 0; i < window.rank(); ++i) {
    shape.push_back((window.input[i] - 1) * window.strides[i] + window.kernel[i] -
                    window.before[i] - window.after[i]);
  }
  if (call.has_input(2)) shape = call.known_integers(2, "its output shape");
  require(std::ssize(shape) == x.rank(), "its output shape has the wrong length");
  require(call.input(1).shape() == x.shape(), "it needs an index for each element");
  const Value zeros = builder.full({element_count(shape)}, Scalar::of(x.dtype(), 0));
  return reshape(builder.scatter(zeros, x, {Index(0)}, {0}, {call.input(1)}, ScalarOp::Select),
                 shape);
}

}  // namespace

Value max_pool(const Call& call, Value x) {
  const Value windows = windows_of(x, pool_window(call, x), Scalar::lowest(x.dtype()));
  return call.builder().reduce(ScalarOp::Max, windows, kernel_axes(x), false);
}

Value average_pool(const Call& call, Value x) {
  const Window window = pool_window(call, x);
  const Value total = window_sums(widen(x), window);
  const Value counts = divisors(total, window, call.flag("count_include_pad"));
  // A division takes as long as a small window's sum, and rounding to 16 bits hides the difference.
  return cast(is_half(x.dtype()) ? total * (like(counts, 1) / counts) : total / counts, x.dtype());
}

Operators pooling_operators() {
  return {
      {"AveragePool", import_average_pool},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", global_max_pool},
      {"LpPool", lp_pool},
      {"MaxPool", import_max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace ingot::frontend
