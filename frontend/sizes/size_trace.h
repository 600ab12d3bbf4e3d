// Shows that a model treats every size of one dimension alike, from imports at a few sizes.
// docs/shapes.md gives the argument.
#pragma once

#include <array>

#include "frontend/importer/import.h"

namespace ingot {

/// The two large ones are primes, so that no other factor of a shape can be mistaken for them.
inline constexpr std::array<int64_t, 4> kProbeSizes{1, 2, 65537, 1048583};

struct TracedValue {
  Shape shape;
  std::optional<std::vector<double>> known;  ///< Set if it is small and depends on no input.
};

/// One ONNX operator as it was imported.
struct TracedNode {
  std::string type, label;
  std::vector<TracedValue> inputs, outputs;
};

struct SizeTrace {
  Graph graph;
  std::vector<TracedNode> nodes;
};

/// Imports, but evaluates no tensor that is as large as the large probes, so that the graph shows
/// all that is done with those. Throws InputError as an import does.
SizeTrace trace_import(const LoadedModel& model, const ImportOptions& options);

/// `traces` are at kProbeSizes. Says which node could treat some size unlike the others, or gives
/// "" if every shape, and every value made from one, is a linear function of the size.
std::string find_uneven_node(const std::vector<SizeTrace>& traces);

}  // namespace ingot
