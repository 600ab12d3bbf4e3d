#include "runtime/host/compare.h"

#include <cstdio>

namespace ingot::rt {
namespace {

double largest_finite(const Array& array) {
  long double largest = 0;
  for (size_t i = 0; i < array.count(); ++i) {
    const long double size = __builtin_fabsl(array.at(i));
    if (size > largest && __builtin_isfinite(size) != 0) largest = size;
  }
  return static_cast<double>(largest);
}

Tolerance resolved(Tolerance given, const Array& reference, DType actual,
                   const std::string& precision) {
  const DType expected = reference.dtype;
  const auto either_is = [&](DType type) { return expected == type || actual == type; };
  Tolerance usual{1e-3, 1e-4};
  if (either_is(DType::F16) || precision != "model") usual = {1e-2, 1e-2};
  if (either_is(DType::BF16) || precision == "bf16") usual = {5e-2, 5e-2};
  if (given.of_largest > 0) usual.absolute = given.of_largest * largest_finite(reference);
  if (!has_fractions(expected) || !has_fractions(actual)) {
    usual = {0, 0};
    given.relative = 0;
  }
  return {given.relative < 0 ? usual.relative : given.relative,
          given.absolute < 0 ? usual.absolute : given.absolute};
}

/// Tracks the largest of a series of errors, and where it is.
struct LargestError {
  long double error = 0;
  size_t at = 0;

  void offer(long double candidate, size_t position) {
    if (candidate <= error) return;
    error = candidate;
    at = position;
  }
};

}  // namespace

Comparison compare(const Array& expected, const Array& actual, Tolerance tolerance,
                   const std::string& precision) {
  Comparison result;
  result.name = actual.name;
  result.tolerance = tolerance = resolved(tolerance, expected, actual.dtype, precision);
  if (expected.shape != actual.shape) {
    result.mismatch = text("expected the shape %s, got %s", shape_text(expected.shape).c_str(),
                           shape_text(actual.shape).c_str());
    return result;
  }
  result.count = actual.count();
  LargestError absolute;
  LargestError relative;
  LargestError excess;
  for (size_t i = 0; i < result.count; ++i) {
    const long double want = expected.at(i);
    const long double got = actual.at(i);
    if (want == got || (__builtin_isnan(want) != 0 && __builtin_isnan(got) != 0)) continue;
    const bool finite = __builtin_isfinite(want) != 0 && __builtin_isfinite(got) != 0;
    const long double error = finite ? __builtin_fabsl(got - want) : __builtin_infl();
    const long double scale = finite ? __builtin_fabsl(want) : 1;
    const long double allowed = finite ? tolerance.absolute + tolerance.relative * scale : 0;
    absolute.offer(error, i);
    if (scale > 0) relative.offer(error / scale, i);
    excess.offer(error - allowed, i);
    if (error > allowed) ++result.out_of_tolerance;
  }
  result.max_absolute = static_cast<double>(absolute.error);
  result.max_relative = static_cast<double>(relative.error);
  result.max_absolute_at = position_text(actual.shape, absolute.at);
  result.max_relative_at = position_text(actual.shape, relative.at);
  if (result.out_of_tolerance > 0) {
    result.worst_at = position_text(actual.shape, excess.at);
    result.worst_expected = value_text(expected.dtype, expected.at(excess.at));
    result.worst_actual = value_text(actual.dtype, actual.at(excess.at));
  }
  return result;
}

bool all_passed(const std::vector<Comparison>& comparisons) {
  bool passed = true;
  for (const Comparison& comparison : comparisons) passed = passed && comparison.passed();
  return passed;
}

std::string describe(const Comparison& comparison) {
  const Comparison& c = comparison;
  if (!c.mismatch.empty()) return printable(c.mismatch);
  if (c.max_absolute == 0) return text("%zu values, all equal", c.count);
  std::string line = text(
      "%zu of %zu values out of tolerance (rtol %g, atol %g); largest error %.3g at %s, "
      "relative %.3g at %s",
      c.out_of_tolerance, c.count, c.tolerance.relative, c.tolerance.absolute, c.max_absolute,
      c.max_absolute_at.c_str(), c.max_relative, c.max_relative_at.c_str());
  if (c.out_of_tolerance > 0) {
    line += text("; at %s expected %s, got %s", c.worst_at.c_str(), c.worst_expected.c_str(),
                 c.worst_actual.c_str());
  }
  return line;
}

void print_comparisons(const std::vector<Comparison>& comparisons) {
  for (const Comparison& comparison : comparisons) {
    printf("%s %s: %s\n", comparison.passed() ? "ok  " : "FAIL", printable(comparison.name).c_str(),
           describe(comparison).c_str());
  }
}

void write_comparisons(JsonWriter& json, const std::vector<Comparison>& comparisons) {
  json.boolean("passed", all_passed(comparisons));
  json.open("comparisons", '[');
  for (const Comparison& comparison : comparisons) {
    json.open(nullptr, '{');
    json.string("name", comparison.name);
    json.boolean("passed", comparison.passed());
    json.string("message", describe(comparison));
    if (comparison.mismatch.empty()) {
      json.number("values", static_cast<double>(comparison.count));
      json.number("out_of_tolerance", static_cast<double>(comparison.out_of_tolerance));
      json.number("max_abs_error", comparison.max_absolute);
      json.string("max_abs_error_at", comparison.max_absolute_at);
      json.number("max_rel_error", comparison.max_relative);
      json.string("max_rel_error_at", comparison.max_relative_at);
      json.number("rtol", comparison.tolerance.relative);
      json.number("atol", comparison.tolerance.absolute);
    }
    json.close();
  }
  json.close();
}

}  // namespace ingot::rt
