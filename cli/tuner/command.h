// What --tune and --tuning add to `ingot compile`.
#pragma once

#include "cli/build/build.h"
#include "cli/tuner/options.h"
#include "cli/tuner/tuning_file.h"

namespace ingot {

/// Checks the GPU before the long work starts, and returns the stored
/// choices. `target` takes the file's multiprocessor count, so that every machine builds alike.
Choices prepare_tuning(const TuningOptions& wanted, Target& target);

/// Tunes the problems of an optimized graph that `stored` lacks, and writes the files. Returns the
/// stored and the new choices. `log` gathers the measurements of all variants.
Choices tune_graph(const TuningOptions& wanted, const Graph& graph, const PipelineOptions& options,
                   const Provenance& provenance, Choices stored, std::string& log);

}  // namespace ingot
