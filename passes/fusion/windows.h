// Finds the convolutions that are worth computing in patches: first layers, and those whose only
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

/// A convolution of at most this many channels is a first layer.
constexpr int kPixelChannels = 4;

struct FirstLayer {
  rt::ImageOperand shape{};
  int y_axis = -1, x_axis = -1;  ///< Of its input.
};

std::optional<FirstLayer> match_first_layer(const Graph& graph, const Group& group);

}  // namespace ingot
