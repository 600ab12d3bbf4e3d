// Failures that reach the user, each with the exit status that it stands for.
#pragma once

#include <stdexcept>

namespace ingot {

/// The model, a file or an argument is wrong or unsupported: exit status 2.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The machine lacks something: exit status 3.
struct MachineError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace ingot
