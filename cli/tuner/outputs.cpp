#include "cli/tuner/outputs.h"

#include <algorithm>
#include <cmath>

namespace ingot {

double relative_distance(const rt::Array& expected, const rt::Array& actual) {
  if (expected.dtype != actual.dtype || expected.shape != actual.shape) return INFINITY;
  if (expected.bytes == actual.bytes) return 0;
  double error = 0;
  double norm = 0;
  for (size_t i = 0, count = expected.count(); i < count; ++i) {
    const auto want = static_cast<double>(expected.at(i));
    const auto got = static_cast<double>(actual.at(i));
    if (std::isfinite(want) && std::isfinite(got)) {
      error += (got - want) * (got - want);
      norm += want * want;
    } else if (want != got && !(std::isnan(want) && std::isnan(got))) {
      return INFINITY;
    }
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

double allowed_distance(const Program& program) {
  const auto uses = [&](DType type) {
    return std::ranges::count(program.buffers, type, &Buffer::dtype) > 0;
  };
  if (uses(DType::BF16) || program.precision == Precision::Bf16) return 1e-1;
  return uses(DType::F16) || program.precision != Precision::Model ? 5e-2 : 1e-3;
}

}  // namespace ingot
