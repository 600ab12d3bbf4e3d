// Finds the convolutions that are worth computing in patches: thin layers, and those whose only
// reader is a depthwise convolution or a pool.
#pragma once

#include "passes/fusion/plan.h"

namespace ingot {

struct WindowsMatch {
  NodeId image = -1;  ///< What the convolution's epilogue ends in.
  rt::ImageOperand shape{};
  Scalar border;  ///< What the windows read outside the image.
  /// The variables of the windows' anchor, or -1 for those of extent 1. Those of the taps come
  /// after its axes.
  int image_axis = -1, channel_axis = -1, y_axis = -1, x_axis = -1, y_tap = -1, x_tap = -1;
};

/// For the groups `product` and the one after it.
std::optional<WindowsMatch> match_windows(const Graph& graph, const FusionPlan& plan,
                                          const std::vector<std::vector<NodeId>>& users,
                                          int product);

/// A convolution whose pixels are too short for the copy engine: those of a first layer, with up to
/// four channels, or one to three packets.
struct ThinLayer {
  rt::ImageOperand shape{};
  int y_axis = -1, x_axis = -1;  ///< Of its input.
};

std::optional<ThinLayer> match_thin_layer(const Graph& graph, const Group& group);

}  // namespace ingot
