// Prints the functor of a step, in the form that docs/kernels.md gives for its template.
#pragma once

#include "codegen/body_printer.h"

namespace ingot {

/// A number that a shared functor is given when it is launched.
struct GivenNumber {
  int64_t value = 0;
  Blank kind = Blank::Value;
};

struct Functor {
  std::string members;  ///< What stands between the struct's braces.
  std::vector<BufferId> buffers;
  std::vector<int> fault_sites;
  std::optional<bool> backwards;     ///< A value, so that steps of both directions share a kernel.
  std::vector<int64_t> blanks = {};  ///< In an outline: the number that each stands for.
  std::vector<GivenNumber> numbers = {};
};

Functor print_functor(const Program& program, const Step& step);
/// The same with a Blank for each number that may differ between layers, or also between sizes.
Functor print_outline(const Program& program, const Step& step, bool with_sizes);

}  // namespace ingot
