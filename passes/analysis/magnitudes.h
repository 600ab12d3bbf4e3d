// Estimates which float32 values a 16-bit type cannot hold, from the constants that go into them.
// An ordinary activation is taken to be near 1.
#pragma once

#include <limits>
#include <vector>

#include "ir/graph/graph.h"

namespace ingot {

/// The extreme magnitudes among finite values that are not zero.
struct Range {
  float smallest = std::numeric_limits<float>::infinity();
  float largest = 0;

  void include(float value);
};

/// `values` is float32.
Range range_of(const Tensor& values);

class Magnitudes {
 public:
  Magnitudes(const Graph& graph, DType half);

  /// Of the constants that a Constant or a View holds, a fill among them.
  const Range& constants(NodeId id) const { return nodes_[id].constants; }
  bool is_large(NodeId id) const { return nodes_[id].large; }
  /// Whether all of its values would be subnormal.
  bool is_tiny(NodeId id) const { return nodes_[id].size > 0 && nodes_[id].size < smallest; }
  /// Whether it follows an input that may hold anything, such as a mask or a time. An input that
  /// goes into a product is an activation instead.
  bool is_unbounded(NodeId id) const { return nodes_[id].unbounded || nodes_[id].integer; }
  /// Whether `operand` is a bound of a Min or Max that no 16-bit value reaches.
  bool is_idle_bound(const Node& node, NodeId operand) const;

  const float smallest, largest;  ///< The normal numbers of the 16-bit type.

 private:
  struct Estimate {
    Range constants;
    double size = 1;
    /// How much larger it may well be. A sum of n terms is divided by n, and audio by 32,768.
    double slack = 1;
    bool large = false, unbounded = false;
    bool integer = false;    ///< An integer's value, give or take what was added.
    bool statistic = false;  ///< Made from a sum.
  };

  Estimate estimate(NodeId id, bool is_activation) const;
  Estimate hull(const Node& node) const;
  Estimate of_product(const Node& node) const;
  Estimate of_map(const Node& node) const;
  Estimate of_scaling(const Node& node) const;
  std::vector<bool> find_activations() const;

  const Graph& graph_;
  std::vector<Estimate> nodes_;
};

}  // namespace ingot
