// Loops that run on the device: building them, and their meaning.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph/builder.h"

namespace ingot {

using Values = std::vector<Value>;

/// From the carried values to the next ones, of the same types and shapes. It is called once, and
/// may read any value that was made before.
using LoopStep = std::function<Values(const Values&)>;

/// The carried values after `steps` steps.
Values repeat(int64_t steps, const Values& initial, const LoopStep& step);
/// The carried values once the first of them, a Bool scalar, is false.
Values repeat_while(const Values& initial, const LoopStep& step);

/// Code that was built to see what it gives, and that a step can then have without building it
/// again. To build it twice at each level of a nest would take exponential time.
class Trial {
 public:
  /// The trial's nodes are those made from now on, inside Enclosures.
  explicit Trial(Builder& builder);

  /// Copies the nodes that lead to `results`, with `arguments` in place of `placeholders`.
  Values replay(Values results, const Values& placeholders = {},
                const Values& arguments = {}) const;

 private:
  Builder& builder_;
  NodeId first_;
};

/// The graph with `change` applied to the body of each of its own loops.
Graph change_loop_bodies(Graph graph, const std::function<Graph(const Graph&)>& change);

Tensor interpret_loop(const Node& loop, std::vector<Tensor> inputs);
Tensor result_of_loop(const Node& result, const Tensor& loop);

}  // namespace ingot
