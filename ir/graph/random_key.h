// What random operators draw from: a uint64 hash of the seed and of the run's number.
//
// It is an Input node that is none of the graph's inputs. The runtime writes it before each run,
// and the interpreter takes zero, which is the first run with the default seed.
#pragma once

#include "ir/graph/graph.h"

namespace ingot {

inline Node random_key_node() {
  Node node = make_node(Op::Input, DType::U64, {}, {});
  node.axis = -1;  // Unlike any other Input.
  node.origin = "random key";
  return node;
}

inline bool is_random_key(const Node& node) { return node.op == Op::Input && node.axis < 0; }

}  // namespace ingot
