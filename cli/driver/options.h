// Which model to compile, and for which sizes. cli/commands makes these from the flags.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "frontend/decoder/encoder_options.h"
#include "frontend/importer/dimensions.h"
#include "ir/program/bundle.h"
#include "passes/quantization/calibration.h"

namespace ingot {

struct DimSizes {
  std::string name;
  std::vector<int64_t> sizes = {};      ///< Each gets static kernels.
  std::optional<SizeRange> range = {};  ///< It has at least two sizes.

  bool is_fixed() const { return !range && sizes.size() == 1; }
  bool operator==(const DimSizes&) const = default;
};

inline bool operator==(const VaryingDimension& a, const VaryingDimension& b) {
  return a.name == b.name && a.range == b.range;
}

/// A range, or just one size, for each dimension.
using Region = std::vector<VaryingDimension>;

bool is_static(const Region& region);
std::vector<DimValue> top_of(const Region& region);
/// "batch=8 sequence=1..64".
std::string to_string(const Region& region);

struct StateOption {
  std::string input, output;
  /// A number that fills the state, or a file to read. Zeros if unset.
  std::optional<std::variant<double, std::filesystem::path>> initial;
};

struct QuantizeOptions {
  QuantizedType type = QuantizedType::Int8;
  std::string samples, file;  ///< --calibrate and --calibration.
  std::vector<std::string> keep_fp32;
};

struct ModelOptions {
  std::string path;
  ImportOptions import;  ///< Without `dims` and `ranges`; see import_at().
  std::vector<DimSizes> dims;
  std::vector<StateOption> states;
  std::string sample_folder;  ///< Where import.sample came from, or empty.
  std::string any_size;
  bool exact_shapes = false;
  int64_t max_length = 0, prompt_chunk = 0;  ///< Zero if not given.
  int64_t slots = 1;
  size_t rungs = 0;  ///< The most for all ranges. Zero leaves it to the compiler.
  bool is_tuned = false;
  std::optional<QuantizeOptions> quantization = {};
  std::optional<EncoderOptions> encoder = {};

  bool is_decoder() const { return max_length > 0; }
  bool has_ranges() const;
  /// Whether they ask for just one shape, and no state.
  bool is_plain() const;
  /// Each dimension at the top of its range, or else at its first size.
  std::vector<DimValue> first_sizes() const;
  /// For an import with these sizes.
  ImportOptions import_at(const std::vector<DimValue>& sizes) const;
  ImportOptions import_for(const Region& rung) const;
};

}  // namespace ingot
