// How a kernel's launcher reports what cudaGetLastError() would not.
#pragma once

namespace ingot::rt {

/// Thrown to the executor, which names the step.
struct LaunchFailure {
  const char* function;
  const char* cause;
  int status;
};

}  // namespace ingot::rt
