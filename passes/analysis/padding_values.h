// What an element is known to hold at one position of a dimension that is padded with zeros.
#pragma once

#include <set>

#include "ir/graph/graph.h"

namespace ingot {

/// Where a graph keeps the dimension.
class PaddedDimension {
 public:
  PaddedDimension(const Graph& graph, int dimension) : graph_(graph), dimension_(dimension) {}

  const Graph& graph() const { return graph_; }
  /// The axis on which an Input node has it, or -1.
  int axis_of(NodeId input) const;
  /// Whether each element of the node is the dimension's true size.
  bool is_size(NodeId id) const;
  /// If the node is `position < size`: that position, at `coords`.
  std::optional<Index> tested_position(NodeId id, const Coords& coords) const;

 private:
  const Graph& graph_;
  int dimension_;
};

struct PaddingValue {
  enum class Kind : uint8_t {
    Unknown,
    Number,
    Ordinary,  ///< An activation or a bias, which no mask has lowered.
    Hidden,    ///< At least 65,504 below those.
  };

  Kind kind = Kind::Unknown;
  Scalar number = {};

  bool is(double value) const { return kind == Kind::Number && number.as_double() == value; }
  bool is_hidden() const;
  bool is_ordinary() const;
};

class PaddingValues {
 public:
  enum class Place : uint8_t {
    Beyond,  ///< Past the run's size, where the inputs hold anything.
    Added,   ///< Within that, but past the request's own size. The inputs are zero.
    First,   ///< Position zero, where the input `mask` is one.
  };

  /// `peaks` are the Reduce nodes that are known to be no less than an ordinary value.
  PaddingValues(const PaddedDimension& dimension, const std::set<NodeId>& peaks, Place place,
                Index position, NodeId mask = -1)
      : dimension_(dimension),
        graph_(dimension.graph()),
        peaks_(peaks),
        place_(place),
        position_(std::move(position)),
        mask_(mask) {}

  PaddingValue of(NodeId id, const Coords& coords);

 private:
  PaddingValue of_input(NodeId id, const Coords& coords) const;
  PaddingValue of_map(NodeId id, const Coords& coords);
  std::optional<bool> compared_positions(const Node& node, const Coords& coords) const;
  bool is_below_its_peak(NodeId id, const Coords& coords);

  const PaddedDimension& dimension_;
  const Graph& graph_;
  const std::set<NodeId>& peaks_;
  Place place_;
  Index position_;
  NodeId mask_;
  int visits_ = 0;
};

}  // namespace ingot
