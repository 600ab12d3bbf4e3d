// The stages that `compile` and `check` share.
#pragma once

#include <string>

#include "cli/build/toolchain.h"
#include "codegen/tree.h"
#include "frontend/importer/import.h"
#include "passes/quantization/calibration.h"

namespace ingot {

/// What a tree says about the model that it came from.
struct Provenance {
  ModelIdentity identity;
  std::vector<size_t> input_file_numbers;
  FloatReasons float_reasons = {};
};

/// Imports, with progress and the importer's notices.
ImportResult read_model(const std::string& path, const ImportOptions& options);
Provenance provenance_of(const std::string& path, const ImportResult& imported);

/// Refuses, before the long work starts, a place that the program may not take. `is_named` says
/// that the user chose it. `tree` is the folder of --emit, or empty.
void reserve_program(const std::string& output, bool is_named, const std::string& tree);

/// Writes the tree and, given a toolchain, builds it. Unless `output` is empty, it gets a copy of
/// the program, with the library beside it. An earlier tree changes only if all goes well.
void emit_tree(const std::filesystem::path& folder, const Bundle& bundle,
               const Provenance& provenance, const Toolchain* toolchain, const std::string& output,
               const TreeExtras& extras);

/// Builds in a scratch folder. `output`, and a library beside it, change only if all goes well.
void build_executable(const Bundle& bundle, const Provenance& provenance,
                      const Toolchain& toolchain, const std::string& output,
                      const TreeExtras& extras = {});

/// "1 kernel", "2 kernels".
std::string counted(size_t count, const std::string& noun);

}  // namespace ingot
