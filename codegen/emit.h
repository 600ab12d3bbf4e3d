// Prints a Program as the generated part of a source tree.
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "ir/program.h"

namespace ingot {

struct ModelIdentity {
  std::string name, hash, compiler_version;
};

struct SourceFile {
  std::string path, text;
};

/// "model.cpp", which defines rt::model(), and "kernels_N.cu" (".cpp" for the CPU), which can be
/// compiled side by side. They include "runtime/...", relative to the root of the tree.
std::vector<SourceFile> emit_sources(const Program& program, const ModelIdentity& identity);

/// Writes exactly program.weight_bytes bytes.
void write_weights(const Program& program, std::ostream& out);

}  // namespace ingot
