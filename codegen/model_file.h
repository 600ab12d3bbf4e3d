// Prints model.cpp: the tables from which the runtime learns about a Bundle.
#pragma once

#include "codegen/emit.h"

namespace ingot {

struct StepLaunch {
  std::string kernel;
  std::string function;                 ///< It is defined elsewhere.
  std::vector<int64_t> arguments = {};  ///< As in rt::StepInfo.
};

/// `launches` has one for each step of each variant, in turn.
std::string model_file(const Bundle& bundle, const ModelIdentity& identity,
                       const std::vector<StepLaunch>& launches);

/// "a, b, c", with "..." for what follows the first `most`.
std::string joined(const std::vector<std::string>& parts, size_t most = SIZE_MAX);

}  // namespace ingot
