// Prints the loops of a row kernel: one for each stage of reductions, and one for the results.
#pragma once

#include "codegen/body_printer.h"

namespace ingot {

/// Statements over `row`, `active` and `team`. A body with a result stores it as packets of
/// `Element` at `out`. A row `in_registers` needs all its loops unrolled.
std::string print_row_loops(const RowsKernel& kernel, FunctorFields& fields,
                            const char* batch = "choice", bool in_registers = false);

/// The values of a product's rows: the members of `fetched`, the statements that load them, and
/// those that compute from them.
struct RowPhases {
  std::string members, fetch, compute;
};

RowPhases print_row_phases(const RowsKernel& kernel, FunctorFields& fields);

}  // namespace ingot
