// What a profile needs to set a step beside its roofline.
#pragma once

#include "ir/program/program.h"

namespace ingot {

/// Each buffer counts once, as far as the step can reach; a table only as far as the step writes.
double bytes_moved(const Program& program, const Step& step);

/// For one multiprocessor, by NVIDIA's dense rates with float32 sums.
int operations_per_cycle(const Target& target, const Step& step);

}  // namespace ingot
