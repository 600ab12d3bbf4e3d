// Shows that a model treats every size of one dimension alike. docs/shapes.md gives the argument.
#pragma once

#include <array>

#include "frontend/importer/import.h"

namespace ingot {

/// Primes, so that no other factor of a shape can be mistaken for them.
inline constexpr std::array<int64_t, 2> kProbeSizes{65537, 1048583};

/// Imports the model with `dimension` as a range, from 1 to the last probe. Throws InputError,
/// which names the node, unless every size and every value that is made from one is linear in it.
void require_even_sizes(const LoadedModel& model, ImportOptions options,
                        const std::string& dimension);

/// Imports, but evaluates no tensor that is as large as a probe, so that the graph shows all that
/// is done with those.
Graph import_probe(const LoadedModel& model, const ImportOptions& options);

}  // namespace ingot
