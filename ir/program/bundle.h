// What one executable holds: a Program for each variant, over one arena and one file of weights.
#pragma once

#include <map>

#include "ir/program/program.h"

namespace ingot {

struct DimValue {
  std::string name;
  int64_t size = 0;

  bool operator==(const DimValue&) const = default;
};

/// "batch=8 sequence=64".
std::string to_string(const std::vector<DimValue>& dims);

struct Variant {
  std::vector<DimValue> dims;  ///< A rung's are its capacities.
  Program program;
  /// Empty, or what generation runs it for. Such variants come last, and have ports of their own.
  std::string entry = {};
  bool has_own_kernels = false;  ///< Though it is a rung, they are compiled for its sizes alone.
};

/// A dimension that takes every size in a range, and some listed ones.
struct OfferedRange {
  std::string name;
  SizeRange range;
  std::vector<int64_t> listed = {};
};

/// The one buffer of all variants in which a state has this shape.
struct SharedState {
  Port port;  ///< Its input, in the first of them.
  std::string output;
  size_t offset = 0;
  int64_t initial = -1;  ///< Its first value's offset in the weights, or -1 for zeros.
  bool internal = false;
  bool of_entry = false;  ///< Only entries have it, so nothing saves or shows it.
};

struct Bundle {
  /// Moves the programs' buffers so that state is shared, and the rest of their arenas overlap.
  /// Their weights must already have their places in the one file.
  explicit Bundle(std::vector<Variant> programs);
  Bundle(Program only);  // NOLINT(google-explicit-constructor)

  std::vector<Variant> variants;
  std::vector<SharedState> states;
  std::vector<std::string> fault_sites;
  size_t weight_bytes = 0, arena_bytes = 0;
  /// Facts for the runtime and for --info.
  std::map<std::string, std::string> properties;
  /// The dimension along whose Port::row_axis rows are proved independent; or why there is none.
  std::string row_dimension, row_obstacle;
  std::vector<OfferedRange> ranges;

  const Target& target() const { return variants[0].program.target; }
  bool uses_cublaslt() const;
  size_t step_count() const;
  /// A position in `states`, or -1.
  int state_of(const Program& program, const Port& port) const;
  /// The first variant that differs from this one in the row dimension and the ranges alone.
  size_t family_of(const Variant& variant) const;
  /// A position in `ranges`, or -1.
  int range_named(const std::string& name) const;
};

}  // namespace ingot
