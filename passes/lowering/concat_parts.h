// Where the parts of a Concat that is written in parts are stored, and where they are read. See
// "Joined channels" in docs/architecture.md.
#pragma once

#include "passes/lowering/lowering.h"

namespace ingot {

/// The axis along which such a Concat joins the node to others, if one does.
std::optional<int> joined_axis(const Lowering& lowering, NodeId part);

/// Where the element of `part` at `coords` belongs in all of those.
std::vector<Place> places_in_concats(Lowering& lowering, NodeId part, const Coords& coords);

/// Lets the readers of a stored part take it from a Concat, if that holds it in their order and in
/// whole lines.
void share_with_concat(Lowering& lowering, NodeId part);

}  // namespace ingot
