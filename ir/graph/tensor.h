// Shapes, single values and constant tensors.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/dtype.h"

namespace ingot {

using Shape = std::vector<int64_t>;

/// Throws InputError if a size is negative or the product overflows.
int64_t element_count(const Shape& shape);
std::vector<int64_t> row_major_strides(const Shape& shape);
/// "1x3x224x224", or "scalar".
std::string to_string(const Shape& shape);

/// One value of any type. Floats use `real`; the rest use `integer` (uint64 as its bit pattern).
struct Scalar {
  DType dtype = DType::F32;
  double real = 0;
  int64_t integer = 0;

  /// Converts as a Cast would, so `real` is exactly representable in `dtype`.
  static Scalar of(DType dtype, double value);
  static Scalar of_integer(DType dtype, int64_t value);
  /// Minus or plus infinity for floats, the extreme value otherwise.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);

  double as_double() const;
  /// Bitwise, so NaN equals itself and -0 differs from 0.
  bool operator==(const Scalar& other) const;
};

/// Immutable row-major data. Copies share the bytes, which may be part of a mapped file.
struct Tensor {
  DType dtype = DType::F32;
  Shape shape;
  std::shared_ptr<const std::byte> bytes;

  /// Zero-filled; write through mutable_data() before sharing it.
  static Tensor zeros(DType dtype, Shape shape);
  static Tensor of(const Scalar& value);
  static Tensor of_integers(DType dtype, Shape shape, const std::vector<int64_t>& values);
  static Tensor of_doubles(DType dtype, Shape shape, const std::vector<double>& values);

  int64_t count() const { return element_count(shape); }
  size_t byte_size() const { return static_cast<size_t>(count()) * size_of(dtype); }
  const std::byte* data() const { return bytes.get(); }
  std::byte* mutable_data() { return const_cast<std::byte*>(bytes.get()); }
  Scalar at(int64_t position) const;
  void set(int64_t position, const Scalar& value);
  std::vector<int64_t> integers() const;
  std::vector<double> doubles() const;
};

}  // namespace ingot
