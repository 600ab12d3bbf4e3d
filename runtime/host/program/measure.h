// --bench and --profile. Both follow a first run, and write to `json` unless it is null.
#pragma once

#include "runtime/host/executor.h"
#include "runtime/host/text.h"

namespace ingot::rt {

void report_latency(const Model& model, Executor& executor, JsonWriter* json);
void report_profile(const Model& model, Executor& executor, double seconds, JsonWriter* json);

}  // namespace ingot::rt
