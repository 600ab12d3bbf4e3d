// Which model to compile, and for which sizes. cli/commands makes these from the flags.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "frontend/importer/import.h"
#include "ir/program/bundle.h"

namespace ingot {

struct DimSizes {
  std::string name;
  std::vector<int64_t> sizes;
};

struct StateOption {
  std::string input, output;
  /// A number that fills the state, or a file to read. Zeros if unset.
  std::optional<std::variant<double, std::filesystem::path>> initial;
};

struct ModelOptions {
  std::string path;
  ImportOptions import;  ///< Without `dims`; see import_at().
  std::vector<DimSizes> dims;
  std::vector<StateOption> states;
  std::string sample_folder;  ///< Where import.sample came from, or empty.
  std::string any_size;
  bool exact_shapes = false;
  int64_t max_length = 0, prompt_chunk = 0;  ///< Zero if not given.

  bool is_decoder() const { return max_length > 0; }
  /// Whether they ask for just one shape, and no state.
  bool is_plain() const;
  /// Each dimension at its first size.
  std::vector<DimValue> first_sizes() const;
  /// For an import with these sizes.
  ImportOptions import_at(const std::vector<DimValue>& sizes) const;
};

}  // namespace ingot
