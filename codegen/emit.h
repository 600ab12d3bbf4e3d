// Prints a Bundle as the generated part of a source tree.
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "ir/program/bundle.h"

namespace ingot {

struct ModelIdentity {
  std::string name, hash, compiler_version;
};

struct SourceFile {
  std::string path, text;
};

/// "model.cpp", which defines rt::model(), and "kernels_N.cu" (".cpp" for the CPU), which can be
/// compiled side by side. They include "runtime/...", relative to the root of the tree.
std::vector<SourceFile> emit_sources(const Bundle& bundle, const ModelIdentity& identity);

/// Writes exactly bundle.weight_bytes bytes.
void write_weights(const Bundle& bundle, std::ostream& out);

}  // namespace ingot
