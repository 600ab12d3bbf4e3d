// A tensor in the host's memory.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/dtype.h"

namespace ingot::rt {

struct Array {
  std::string name;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  std::string bytes;  ///< Row-major and little-endian.

  size_t count() const { return bytes.size() / size_of(dtype); }
  /// A long double holds every value of every type exactly.
  long double at(size_t position) const;
  void set(size_t position, long double value);
};

/// Fails if a size is negative or the product overflows.
size_t byte_count(DType dtype, const std::vector<int64_t>& shape);
/// "1x3x224x224", or "scalar".
std::string shape_text(const std::vector<int64_t>& shape);
/// "float32 1x3x224x224".
std::string type_text(DType dtype, const std::vector<int64_t>& shape);
/// "[0, 2, 17]", for a row-major position.
std::string position_text(const std::vector<int64_t>& shape, size_t position);
std::string value_text(DType dtype, long double value);

/// Floats are rounded. Fails, naming the array, if an integer does not fit.
Array converted(const Array& array, DType dtype);

struct ValueRange {
  long double lowest = 0, highest = 0, mean = 0;  ///< Of the values that are not NaN.
  size_t highest_at = 0, nans = 0, infinities = 0;
};

ValueRange value_range(const Array& array);

/// The same values for the same seed. Floats lie in [-1, 1) and integers in [0, index_limit); with
/// no limit they are 0 or 1, and the first is 1, so that a mask never hides everything.
Array random_array(DType dtype, const std::vector<int64_t>& shape, int64_t index_limit,
                   uint64_t seed);

}  // namespace ingot::rt
