// Finds make, g++ and nvcc, and builds emitted trees with them.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "ir/program/target.h"

namespace ingot {

class Toolchain {
 public:
  /// Throws MachineError, saying what to install, if a tool that `target` needs is missing.
  explicit Toolchain(const Target& target);

  /// `goal` is "all", or "objects/code" for the executable without its weights. `variables` are
  /// NAME=VALUE, and override the Makefile's.
  void build(const std::filesystem::path& tree, const std::string& goal,
             const std::vector<std::string>& variables = {}) const;

 private:
  void use(const char* variable, const std::filesystem::path& tool);

  std::filesystem::path make_;
  std::map<std::string, std::string> environment_;
};

}  // namespace ingot
