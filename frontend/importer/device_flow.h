// Loops and branches that run on the device.
#pragma once

#include <functional>

#include "frontend/sizes/sized.h"
#include "ir/graph/loop.h"

namespace ingot::frontend {

/// From the step's number and the carried values to what an ONNX Loop's body gives: whether to go
/// on, the next carried values, then values to stack. It is called again if a carried value
/// needs more room.
using BodyImport = std::function<Outputs(Value step, const Outputs& carried)>;

/// The last carried values, then the stacks. `trips` is an int64 scalar and `starts` a Bool one.
Outputs loop_on_device(const Call& call, Value trips, Value starts, const Outputs& carried,
                       const BodyImport& body);

/// Runs one of two branches. `yes` and `no` are what they gave in the trial.
Outputs branch_on_device(const Call& call, Value condition, const Trial& trial, const Outputs& yes,
                         const Outputs& no);
/// The same result from branches that were both computed.
Outputs select_between(const Call& call, Value condition, const Outputs& yes, const Outputs& no);

}  // namespace ingot::frontend
