#include "frontend/ops/window.h"

#include <algorithm>

namespace ingot::frontend {

Window::Window(const Call& call, Shape input_shape, Shape kernel_shape)
    : input(std::move(input_shape)),
      kernel(std::move(kernel_shape)),
      strides(call.integers("strides", rank(), 1)),
      dilations(call.integers("dilations", rank(), 1)),
      before(part(call.integers("pads", 2 * rank(), 0), 0, rank())),
      after(part(call.integers("pads", 2 * rank(), 0), rank())) {
  require(kernel.size() == rank(), "the kernel has ", kernel.size(),
          " spatial axes, but the input has ", rank());
  for (const int64_t value : joined(joined(kernel, strides), dilations)) {
    require(value > 0 && value < kMaxExtent, "a kernel size, stride or dilation is ", value);
  }
  for (const int64_t value : joined(before, after)) {
    require(value >= 0 && value < kMaxExtent, "a padding is ", value);
  }
}

Window Window::sliding(const Call& call, Shape input, Shape kernel) {
  Window window(call, std::move(input), std::move(kernel));
  const std::string mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (size_t i = 0; i < window.rank(); ++i) {
    const int64_t size = window.input[i], stride = window.strides[i];
    if (mode != "NOTSET") {
      const int64_t needed = (divide_up(size, stride) - 1) * stride + window.span(i) - size;
      const int64_t total = mode == "VALID" ? 0 : std::max<int64_t>(needed, 0);
      window.before[i] = mode == "SAME_LOWER" ? total - total / 2 : total / 2;
      window.after[i] = total - window.before[i];
    }
    const int64_t room = size + window.before[i] + window.after[i] - window.span(i);
    int64_t count = room < 0 ? 0 : room / stride + 1;
    if (call.flag("ceil_mode")) {
      // No window may start beyond the input.
      count = std::min(divide_up(room, stride) + 1, divide_up(size + window.before[i], stride));
    }
    require(count > 0 || size == 0, "the window ", window.kernel,
            " is larger than the padded input ", window.input);
    window.output.push_back(std::max<int64_t>(count, 0));
  }
  return window;
}

IndexMap Window::read(Coords leading, const Coords& position, const Coords& tap) const {
  IndexMap map{std::move(leading), {}};
  for (size_t i = 0; i < rank(); ++i) {
    map.coords.push_back(position[i] * strides[i] + tap[i] * dilations[i] - before[i]);
    guard(map, map.coords.back(), input[i]);
  }
  return map;
}

Shape spatial_shape(Value x) {
  require(x.rank() >= 3, "the shape ", x.shape(), " has no spatial axes");
  return part(x.shape(), 2);
}

Shape kernel_of(const Call& call, Value weight) {
  const Integers declared = call.integers("kernel_shape");
  require(declared.empty() || declared == spatial_shape(weight),
          "'kernel_shape' differs from the shape of the weights");
  return spatial_shape(weight);
}

void guard(IndexMap& map, const Index& index, int64_t size) {
  const Guard range{index, 0, size};
  if (!range.always()) map.guards.push_back(range);
}

}  // namespace ingot::frontend
