// Compares a result with the one that was expected.
#pragma once

#include <string>
#include <vector>

#include "runtime/host/array.h"
#include "runtime/host/text.h"

namespace ingot::rt {

/// A float passes if |actual - expected| <= absolute + relative * |expected|. Integers get only
/// the absolute part. A negative member stands for the default, which follows the types.
struct Tolerance {
  double relative = -1, absolute = -1;
  /// If above 0, the default absolute part is this share of the largest expected magnitude.
  double of_largest = 0;
};

struct Comparison {
  std::string name;
  std::string mismatch;  ///< Set if the values could not be compared at all.
  Tolerance tolerance;
  size_t count = 0, out_of_tolerance = 0;
  /// Infinite for NaN or an infinity against anything else.
  double max_absolute = 0, max_relative = 0;
  std::string max_absolute_at, max_relative_at;
  /// The value that is furthest out of tolerance, if any is.
  std::string worst_at, worst_expected, worst_actual;

  bool passed() const { return mismatch.empty() && out_of_tolerance == 0; }
};

/// `precision` is what the program was compiled with: "model", "tf32", "fp16" or "bf16".
Comparison compare(const Array& expected, const Array& actual, Tolerance tolerance,
                   const std::string& precision = "model");

bool all_passed(const std::vector<Comparison>& comparisons);
/// One line, safe to print, without the name.
std::string describe(const Comparison& comparison);
void print_comparisons(const std::vector<Comparison>& comparisons);
/// Adds "passed" and "comparisons".
void write_comparisons(JsonWriter& json, const std::vector<Comparison>& comparisons);

}  // namespace ingot::rt
