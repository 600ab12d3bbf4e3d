// --bench and --profile. Each writes to `json` unless it is null.
#pragma once

#include "runtime/host/program/inputs.h"
#include "runtime/host/runner.h"
#include "runtime/host/text.h"

namespace ingot::rt {

void report_latency(Runner& runner, const Inputs& inputs, double seconds, JsonWriter* json);
/// Each variant's, on random inputs. A long ladder's get less time each.
void report_latencies(Runner& runner, double seconds, JsonWriter* json);
/// Of the variant that the arena holds the inputs of.
void report_profile(Runner& runner, size_t variant, double seconds, JsonWriter* json);

}  // namespace ingot::rt
