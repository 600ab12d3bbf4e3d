// Which kernels may put their result where an operand was.
#pragma once

#include "ir/program/program.h"

namespace ingot {

/// Whether each element of `read` is loaded only by the thread that then stores the same element
/// of `written`.
bool reads_where_it_writes(const Step& step, BufferId read, BufferId written);

/// Likewise, where the two are as large and the step fills `written` by itself.
bool may_overwrite(const Program& program, const Step& step, BufferId read, BufferId written);

}  // namespace ingot
