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

Outputs max_pool(const Call& call) {
  const Value x = call.input(0);
  const Window window = pool_window(call, x);
  const Value maxima = call.builder().reduce(
      ScalarOp::Max, windows_of(x, window, Scalar::lowest(x.dtype())), kernel_axes(x), false);
  call.ignore({"storage_order"});  // It concerns only the positions.
  if (!call.wants_output(1)) return maxima;
  return {maxima, positions_of_maxima(call, x, window, maxima)};
}

/// How many taps of each window count. Those that overhang the declared padding never do.
Value divisors(Value x, const Window& window, bool counts_padding) {
  std::vector<double> counts{1};
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t low = counts_padding ? -window.before[axis] : 0;
    const int64_t high = window.input[axis] + (counts_padding ? window.after[axis] : 0);
    const auto taps_before = [&](int64_t distance) {
      return std::clamp<int64_t>(divide_up(distance, window.dilations[axis]), 0,
                                 window.kernel[axis]);
    };
    std::vector<double> longer;
    for (const double count : counts) {
      for (int64_t i = 0; i < window.output[axis]; ++i) {
        const int64_t start = i * window.strides[axis] - window.before[axis];
        longer.push_back(count *
                         static_cast<double>(taps_before(high - start) - taps_before(low - start)));
      }
    }
    counts = std::move(longer);
  }
  if (!counts.empty() && std::ranges::count(counts, counts[0]) == std::ssize(counts)) {
    return like(x, counts[0]);
  }
  return x.builder->constant(Tensor::of_doubles(x.dtype(), window.output, counts));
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
  const Shape wanted = call.has_input(2) ? call.known_integers(2, "its output shape") : shape;
  require(wanted.size() == shape.size(), "its output shape has the wrong length");
  Shape margin;
  for (size_t i = 0; i < shape.size(); ++i) margin.push_back(wanted[i] - shape[i]);
  if (wanted != shape) {
    call.notice("its indices are read as the ONNX standard's tests read them, as positions in " +
                to_string(shape) + "; ONNX Runtime reads them as positions in the output");
  }
  const Scalar zero = Scalar::of(x.dtype(), 0);
  const Value flat = builder.scatter(builder.full({element_count(shape)}, zero), x, {Index(0)}, {0},
                                     {call.input(1)}, ScalarOp::Select);
  return builder.pad(reshape(flat, shape), Shape(shape.size(), 0), margin, zero);
}

}  // namespace

Value average_pool(const Call& call, Value x) {
  const Window window = pool_window(call, x);
  const Value total = window_sums(widen(x), window);
  return cast(total / divisors(total, window, call.flag("count_include_pad")), x.dtype());
}

Operators pooling_operators() {
  return {
      {"AveragePool", import_average_pool},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", global_max_pool},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace ingot::frontend
