// A run on tensors that are Arrays, for the program and the server.
#pragma once

#include <vector>

#include "runtime/host/array.h"
#include "runtime/host/runner.h"

namespace ingot::rt {

struct RunResult {
  std::vector<Array> outputs;  ///< All of them, but only the wanted ones have bytes.
  int fault = 0;
};

/// Runs once and waits. `inputs` is as for Runner::enqueue. `wanted` has a flag for each output.
RunResult run_to_arrays(Runner& runner, const Plan& plan, const std::vector<const void*>& inputs,
                        const std::string& wanted);

}  // namespace ingot::rt
