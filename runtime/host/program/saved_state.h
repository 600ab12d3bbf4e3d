// --load-state and --save-state: an .npz file with the format's version, the model's hash, and
// each state under its input's name.
#pragma once

#include <vector>

#include "runtime/host/array.h"
#include "runtime/host/runner.h"

namespace ingot::rt {

/// One array for each of Model::states.
std::vector<Array> load_state(const Model& model, const std::string& path);
void save_state(Runner& runner, const std::string& path);

}  // namespace ingot::rt
