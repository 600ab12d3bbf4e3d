// Describes the model and its results. Each function writes to `json` unless it is null.
#pragma once

#include <vector>

#include "runtime/host/array.h"
#include "runtime/host/text.h"
#include "runtime/model.h"

namespace ingot::rt {

void report_info(const Model& model, JsonWriter* json);
void report_outputs(const std::vector<Array>& outputs, JsonWriter* json);

}  // namespace ingot::rt
