// The stages that `compile` and `check` share.
#pragma once

#include <string>

#include "cli/toolchain.h"
#include "codegen/emit.h"
#include "frontend/import.h"

namespace ingot {

/// What a tree says about the model that it came from.
struct Provenance {
  ModelIdentity identity;
  std::vector<size_t> input_file_numbers;
};

/// Imports, with progress and the importer's notices.
ImportResult read_model(const std::string& path, const ImportOptions& options);
Provenance provenance_of(const std::string& path, const ImportResult& imported);

/// Builds in a scratch folder. `output` changes only if all goes well.
void build_executable(const Program& program, const Provenance& provenance,
                      const Toolchain& toolchain, const std::string& output);

/// "1 kernel", "2 kernels".
std::string counted(size_t count, const std::string& noun);

}  // namespace ingot
