// Passes over a Program that keep what is needed next in a GPU's L2 cache.
#pragma once

#include "ir/program/program.h"

namespace ingot {

/// Lets a long kernel start where the one before it ended: sets Step::backwards, in turn, for the
/// steps that move too much for the cache to hold.
void alternate_directions(Program& program);

/// Lets weights that would not stay until the next run leave the cache before anything else.
void mark_passing_weights(Program& program);

}  // namespace ingot
