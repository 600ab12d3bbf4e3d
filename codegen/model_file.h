// Prints model.cpp: the tables from which the runtime learns about a Bundle.
#pragma once

#include "codegen/emit.h"

namespace ingot {

/// The steps of all variants are numbered in turn. Step N is launched by a function step_N, which
/// is defined elsewhere, and its kernel is kernel_names[N].
std::string model_file(const Bundle& bundle, const ModelIdentity& identity,
                       const std::vector<std::string>& kernel_names);

/// "a, b, c", with "..." for what follows the first `most`.
std::string joined(const std::vector<std::string>& parts, size_t most = SIZE_MAX);

}  // namespace ingot
