// State: a value that a run reads, and replaces for the next.
#pragma once

#include <set>

#include "ir/program/program.h"
#include "passes/pipeline.h"

namespace ingot {

/// Gives the two ports of each of options.states one buffer. Throws InputError for a pair that
/// cannot be one.
void keep_states(Program& program, const PipelineOptions& options);

/// Throws as keep_states() would for the types and shapes, before the long work starts.
void check_states(const Graph& graph, const std::vector<StatePair>& pairs);

/// Makes `steps` leave in `old_value`, which they only read, what they left in `new_value`, which
/// they then no longer use. Plain copies from the one towards the other go, and readers of the old
/// value move ahead of what overwrites it. The temporaries in `kept` hold other values afterwards,
/// and so stay apart. Returns false, with nothing changed, if no order is safe.
bool update_in_place(std::vector<Step>& steps, std::vector<Buffer>& buffers, BufferId old_value,
                     BufferId new_value, const std::set<BufferId>& kept = {});

/// The step to add where update_in_place() fails.
Step copy_step(const std::vector<Buffer>& buffers, BufferId from, BufferId to,
               const PipelineOptions& options);

}  // namespace ingot
