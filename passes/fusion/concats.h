// A Concat of channels that a convolution reads needs no copy, if the kernels that compute its
// parts write them straight into its buffer.
#pragma once

#include "passes/fusion/plan.h"

namespace ingot {

using Users = std::vector<std::vector<NodeId>>;

/// Whether node `id` is such a Concat.
bool joins_channels(const Graph& graph, const Users& users, NodeId id);

/// Its parts that no kernel with an epilogue computes.
std::vector<NodeId> unwritten_parts(const Graph& graph, const FusionPlan& plan, NodeId concat);

/// Whether it is written in parts, and by no kernel of its own.
bool is_written_in_parts(const Graph& graph, const FusionPlan& plan, const Users& users, NodeId id);

}  // namespace ingot
