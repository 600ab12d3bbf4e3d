// The stages that `compile` and `check` share.
#pragma once

#include <string>

#include "cli/build/toolchain.h"
#include "codegen/tree.h"
#include "frontend/importer/import.h"

namespace ingot {

/// What a tree says about the model that it came from.
struct Provenance {
  ModelIdentity identity;
  std::vector<size_t> input_file_numbers;
};

/// Imports, with progress and the importer's notices.
ImportResult read_model(const std::string& path, const ImportOptions& options);
Provenance provenance_of(const std::string& path, const ImportResult& imported);

/// Writes the sources and weights.bin.
void write_tree(const std::filesystem::path& folder, const Bundle& bundle,
                const Provenance& provenance, const TreeExtras& extras);

/// Copies a built tree's program to `output`, and its library beside that.
void copy_products(const std::filesystem::path& tree, const TreeExtras& extras,
                   const std::string& output);

/// Builds in a scratch folder. `output`, and a library beside it, change only if all goes well.
void build_executable(const Bundle& bundle, const Provenance& provenance,
                      const Toolchain& toolchain, const std::string& output,
                      const TreeExtras& extras = {});

/// "1 kernel", "2 kernels".
std::string counted(size_t count, const std::string& noun);

}  // namespace ingot
