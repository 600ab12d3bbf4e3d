// Convolutions, each one Contract whose operand 0 is the activation.
#include <algorithm>

#include "frontend/ops/window.h"

namespace ingot::frontend {
namespace {

/// The variables of a convolution. The group axis exists only if there are several groups.
struct Space {
  Space(int64_t batch_size, int64_t groups, int64_t filters, int64_t channels, const Window& window)
      : shape(joined(groups > 1 ? Shape{batch_size, groups, filters} : Shape{batch_size, filters},
                     window.output)),
        reduced(joined({channels}, window.kernel)),
        result(joined({batch_size, groups * filters}, window.output)) {
    const Coords outer = variables(shape);
    const Coords inner = variables(reduced, static_cast<int>(shape.size()));
    const size_t first_spatial = shape.size() - window.rank();
    batch = outer[0];
    group = groups > 1 ? outer[1] : 0;
    filter = outer[first_spatial - 1];
    position = part(outer, first_spatial);
    channel = inner[0];
    tap = part(inner, 1);
  }

  Value contract(Value x, const IndexMap& x_map, Value weight, const Coords& weight_coords) const {
    return reshape(x.builder->contract(x, x_map, weight, {weight_coords, {}}, shape, reduced),
                   result);
  }

  Shape shape;
  Shape reduced;
  Shape result;
  Index batch, group, filter, channel;
  Coords position, tap;
};

int64_t group_count(const Call& call, Value weight) {
  const int64_t groups = call.integer("group", 1);
  require(groups > 0 && groups < kMaxExtent && weight.dim(0) % groups == 0,
          "the weights do not divide into ", groups, " groups");
  return groups;
}

Value add_bias(const Call& call, Value y) {
  if (!call.has_input(2)) return y;
  require(call.input(2).node().count() == y.dim(1), "the bias needs a value for each filter");
  return y + along(call.input(2), 1, y.rank());
}

/// Here `output` is the larger image, and the pads crop it.
Window transposed_window(const Call& call, Value x, Value weight) {
  Window window(call, spatial_shape(x), kernel_of(call, weight));
  const std::string mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const Integers extra = call.integers("output_padding", window.rank(), 0);
  Integers wanted = call.integers("output_shape");
  if (wanted.size() == window.rank() + 2) wanted = part(wanted, 2);
  require(wanted.empty() || wanted.size() == window.rank(), "'output_shape' has the wrong length");
  for (size_t i = 0; i < window.rank(); ++i) {
    const int64_t full = (window.input[i] - 1) * window.strides[i] + window.span(i) + extra[i];
    if (wanted.empty() && !mode.starts_with("SAME")) {
      if (mode == "VALID") window.before[i] = window.after[i] = 0;
      window.output.push_back(full - window.before[i] - window.after[i]);
      continue;
    }
    window.output.push_back(wanted.empty() ? std::min(window.input[i] * window.strides[i], full)
                                           : wanted[i]);
    const int64_t total = std::max<int64_t>(full - window.output[i], 0);
    window.before[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
  }
  return window;
}

/// Appends the position of the window whose tap lands on `position`, guarded by there being one.
IndexMap read_transposed(const Window& window, const Shape& windows, Coords leading,
                         const Coords& position, const Coords& tap) {
  IndexMap map{std::move(leading), {}};
  for (size_t i = 0; i < window.rank(); ++i) {
    const Index start = position[i] + window.before[i] - tap[i] * window.dilations[i];
    map.coords.push_back(start / window.strides[i]);
    guard(map, start % window.strides[i], 1);
    guard(map, map.coords.back(), windows[i]);
  }
  return map;
}

/// An ordinary convolution gives each block of `strides` outputs at once, its places in the block
/// being further filters. That multiplies none of the zeros that lie between the inputs. The
/// strides must divide the kernel, since filling it up with zeros would spread a NaN.
Value transpose_in_blocks(Value x, Value weight, const Window& window, int64_t groups) {
  const int64_t channels = x.dim(1) / groups, filters = weight.dim(1);
  const size_t rank = window.rank();
  Shape first, blocks, taps;
  for (size_t i = 0; i < rank; ++i) {
    const int64_t stride = window.strides[i];
    first.push_back((Index(window.before[i]) / stride).constant());
    blocks.push_back((Index(window.before[i] + window.output[i] - 1) / stride).constant() -
                     first[i] + 1);
    taps.push_back(window.kernel[i] / stride);
  }
  const Shape shape = joined(joined({x.dim(0), groups}, blocks), joined(window.strides, {filters}));
  const Shape reduced = joined({channels}, taps);
  const Shape result = joined({x.dim(0), groups * filters}, window.output);
  const Coords at = variables(shape), sum = variables(reduced, static_cast<int>(shape.size()));
  const Coords out = variables(result);
  const Index channel = at[1] * channels + sum[0];
  IndexMap read{{at[0], channel}, {}}, weigh{{channel, at.back()}, {}};
  Coords place(shape.size());
  place[0] = out[0];
  place[1] = out[1] / filters;
  place.back() = out[1] % filters;
  for (size_t i = 0; i < rank; ++i) {
    const int64_t stride = window.strides[i];
    const Index back = Index(taps[i] - 1) - sum[1 + i];
    read.coords.push_back(at[2 + i] + first[i] - back);
    guard(read, read.coords.back(), window.input[i]);
    weigh.coords.push_back(at[2 + rank + i] + back * stride);
    const Index position = out[2 + i] + (window.before[i] - first[i] * stride);
    place[2 + i] = position / stride;
    place[2 + rank + i] = position % stride;
  }
  Builder& builder = *x.builder;
  return builder.view(builder.contract(x, read, weight, weigh, shape, reduced), result,
                      {place, {}});
}

/// One product gives each input's whole window, and each output adds up the few that reach it.
Value transpose_by_overlap(Value x, Value weight, const Window& window, int64_t groups) {
  Builder& builder = *x.builder;
  const int64_t channels = x.dim(1) / groups, filters = weight.dim(1);
  const size_t rank = window.rank();
  const Shape shape =
      joined(joined({x.dim(0), groups}, window.input), joined(window.kernel, {filters}));
  const Coords at = variables(shape);
  const Index channel =
      at[1] * channels + Index::variable(static_cast<int>(shape.size()), channels);
  const Value windows = builder.contract(
      x, {joined({at[0], channel}, part(at, 2, 2 + rank)), {}}, weight,
      {joined({channel, at.back()}, part(at, 2 + rank, 2 + 2 * rank)), {}}, shape, {channels});

  Shape overlaps;
  for (size_t i = 0; i < rank; ++i)
    overlaps.push_back(divide_up(window.kernel[i], window.strides[i]));
  const int64_t count = element_count(overlaps);
  const Shape spread = joined(joined({x.dim(0), groups * filters}, window.output), {count});
  const Coords out = variables(spread), back = unflatten(out.back(), overlaps);
  IndexMap read{Coords(shape.size()), {}};
  read.coords[0] = out[0];
  read.coords[1] = out[1] / filters;
  read.coords.back() = out[1] % filters;
  for (size_t i = 0; i < rank; ++i) {
    const Index position = out[2 + i] + window.before[i];
    read.coords[2 + i] = position / window.strides[i] - back[i];
    read.coords[2 + rank + i] = position % window.strides[i] + back[i] * window.strides[i];
    guard(read, read.coords[2 + i], window.input[i]);
    guard(read, read.coords[2 + rank + i], window.kernel[i]);
  }
  const Value terms = builder.view(windows, spread, read);
  // A few terms stay pointwise, which fuses better than a reduction.
  constexpr int64_t kMostPointwiseTerms = 9;
  if (count > kMostPointwiseTerms) return cast(sum(widen(terms), {-1}, false), x.dtype());
  Value total = widen(pick(terms, -1, 0));
  for (int64_t i = 1; i < count; ++i) total = total + widen(pick(terms, -1, i));
  return cast(total, x.dtype());
}

Outputs conv_transpose(const Call& call) {
  const Value x = call.input(0);
  const Value weight = call.input(1);
  const Window window = transposed_window(call, x, weight);
  const int64_t groups = group_count(call, weight);
  require(x.dim(1) == weight.dim(0), "the input has ", x.dim(1),
          " channels, but the weights expect ", weight.dim(0));
  const int64_t channels = x.dim(1) / groups;
  const bool dilated = std::ranges::any_of(window.dilations, [](int64_t d) { return d > 1; });
  // Narrow groups, as in a depthwise layer, would not fill a product's tiles either way.
  if (!dilated && (groups == 1 || weight.dim(1) >= 8) && element_count(window.output) > 0) {
    const auto divides = [](int64_t kernel, int64_t stride) { return kernel % stride == 0; };
    const auto method = std::ranges::equal(window.kernel, window.strides, divides)
                            ? transpose_in_blocks
                            : transpose_by_overlap;
    return add_bias(call, method(x, weight, window, groups));
  }
  const Space at(x.dim(0), groups, weight.dim(1), channels, window);
  const Index channel = at.group * channels + at.channel;
  const IndexMap read =
      read_transposed(window, window.input, {at.batch, channel}, at.position, at.tap);
  return add_bias(call, at.contract(x, read, weight, joined({channel, at.filter}, at.tap)));
}

Outputs col2im(const Call& call) {
  const Value columns = widen(call.input(0, 3));
  const Window window = Window::sliding(call, call.known_integers(1, "its image shape"),
                                        call.known_integers(2, "its block shape"));
  const int64_t channels = columns.dim(1) / element_count(window.kernel);
  const Shape image = joined({columns.dim(0), channels}, window.input);
  const Value blocks =
      reshape(columns, joined(joined(part(image, 0, 2), window.kernel), window.output));
  const Shape shape = joined(image, window.kernel);
  const Coords at = variables(shape);
  const Coords tap = part(at, image.size());
  const IndexMap read =
      read_transposed(window, window.output, joined(part(at, 0, 2), tap), part(at, 2), tap);
  const Value total = sum(call.builder().view(blocks, shape, read),
                          range(std::ssize(image), std::ssize(shape)), false);
  return cast(total, call.input(0).dtype());
}

Outputs import_conv(const Call& call) { return conv(call); }

}  // namespace

Value convolve(const Call& call, Value x, Value weight) {
  const Window window = Window::sliding(call, spatial_shape(x), kernel_of(call, weight));
  const int64_t groups = group_count(call, weight);
  const int64_t filters = weight.dim(0) / groups, channels = weight.dim(1);
  require(x.dim(1) == channels * groups, "the input has ", x.dim(1),
          " channels, but the weights expect ", channels * groups);
  const Space at(x.dim(0), groups, filters, channels, window);
  const IndexMap read =
      window.read({at.batch, at.group * channels + at.channel}, at.position, at.tap);
  return at.contract(x, read, weight, joined({at.group * filters + at.filter, at.channel}, at.tap));
}

Value conv(const Call& call) {
  return add_bias(call, convolve(call, call.input(0), call.input(1)));
}

Operators convolution_operators() {
  return {{"Col2Im", col2im}, {"Conv", import_conv}, {"ConvTranspose", conv_transpose}};
}

}  // namespace ingot::frontend
