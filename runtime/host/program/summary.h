// Describes the model and its results. Each function writes to `json` unless it is null.
#pragma once

#include <vector>

#include "runtime/host/array.h"
#include "runtime/host/plan.h"
#include "runtime/host/text.h"

namespace ingot::rt {

void report_info(const Model& model, JsonWriter* json);
void report_outputs(const std::vector<Array>& outputs, JsonWriter* json);
/// Adds "dims", an object of the plan's sizes.
void write_dims(JsonWriter& json, const Model& model, const Plan& plan);

}  // namespace ingot::rt
