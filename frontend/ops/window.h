// The geometry of a sliding window, which convolutions and pools share.
#pragma once

#include "frontend/ops/formulas.h"

namespace ingot::frontend {

/// Each member has one value for each spatial axis.
struct Window {
  /// Reads the strides, dilations and explicit pads, and leaves `output` empty.
  Window(const Call& call, Shape input, Shape kernel);
  /// Also settles "auto_pad", "ceil_mode" and `output`.
  static Window sliding(const Call& call, Shape input, Shape kernel);

  size_t rank() const { return input.size(); }
  /// From the first tap to the last.
  int64_t span(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  /// Appends the input's spatial coordinates for a window's position and a tap inside it.
  IndexMap read(Coords leading, const Coords& position, const Coords& tap) const;

  Shape input;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;
  Shape output;
};

/// The sizes after the batch and channel axes, of which there must be some.
Shape spatial_shape(Value x);
/// The spatial shape of the weights, which "kernel_shape" may repeat.
Shape kernel_of(const Call& call, Value weight);

/// Adds the guard 0 <= index < size unless it always holds.
void guard(IndexMap& map, const Index& index, int64_t size);

}  // namespace ingot::frontend
