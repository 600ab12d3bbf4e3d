#include "ir/graph/tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

#include "ir/error.h"
#include "ir/graph/elements.h"

namespace ingot {
namespace {

template <class T>
Scalar scalar_from(DType dtype, T value) {
  if (is_float(dtype)) return {dtype, rt::convert<double>(value), 0};
  return {dtype, 0, rt::convert<int64_t>(value)};
}

template <class From>
Scalar converted(DType dtype, From value) {
  return with_type(dtype, [&]<class T>() { return scalar_from(dtype, rt::convert<T>(value)); });
}

template <class From>
Tensor tensor_from(DType dtype, Shape shape, const std::vector<From>& values) {
  if (element_count(shape) != std::ssize(values)) {
    throw InputError(std::to_string(values.size()) + " values cannot fill a tensor of shape " +
                     to_string(shape));
  }
  Tensor tensor = Tensor::zeros(dtype, std::move(shape));
  with_type(dtype, [&]<class T>() {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      store_element(tensor.mutable_data(), i, rt::convert<T>(values[i]));
    }
  });
  return tensor;
}

template <class To>
std::vector<To> values_of(const Tensor& tensor) {
  std::vector<To> values(tensor.count());
  with_type(tensor.dtype, [&]<class T>() {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = rt::convert<To>(load_element<T>(tensor.data(), i));
    }
  });
  return values;
}

/// Only a hint. With small pages, faults and TLB misses take most of the time of repacking weights.
void prefer_huge_pages(void* memory, size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, memory, bytes) != nullptr) {
    madvise(memory, bytes - bytes % kHugePage, MADV_HUGEPAGE);
  }
}

}  // namespace

int64_t element_count(const Shape& shape) {
  // Leaves room to count bytes, and to add and scale indices, in 64 bits.
  constexpr int64_t kLimit = int64_t{1} << 56;
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) throw InputError("shape " + to_string(shape) + " has a negative size");
    empty |= size == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kLimit) {
      throw InputError("shape " + to_string(shape) + " has too many elements");
    }
  }
  return empty ? 0 : count;
}

std::vector<int64_t> row_major_strides(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text.empty() ? "scalar" : text;
}

Scalar Scalar::of(DType dtype, double value) { return converted(dtype, value); }

Scalar Scalar::of_integer(DType dtype, int64_t value) { return converted(dtype, value); }

Scalar Scalar::lowest(DType dtype) {
  if (is_float(dtype)) return of(dtype, -std::numeric_limits<double>::infinity());
  return with_type(dtype,
                   [&]<class T>() { return scalar_from(dtype, std::numeric_limits<T>::min()); });
}

Scalar Scalar::highest(DType dtype) {
  if (is_float(dtype)) return of(dtype, std::numeric_limits<double>::infinity());
  return with_type(dtype,
                   [&]<class T>() { return scalar_from(dtype, std::numeric_limits<T>::max()); });
}

double Scalar::as_double() const {
  if (is_float(dtype)) return real;
  if (dtype == DType::U64) return static_cast<double>(static_cast<uint64_t>(integer));
  return static_cast<double>(integer);
}

bool Scalar::operator==(const Scalar& other) const {
  if (dtype != other.dtype) return false;
  if (!is_float(dtype)) return integer == other.integer;
  return std::bit_cast<uint64_t>(real) == std::bit_cast<uint64_t>(other.real);
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor{dtype, std::move(shape), nullptr};
  // Unlike new, calloc does not touch the pages of a large block.
  void* memory = std::calloc(std::max<size_t>(tensor.byte_size(), 1), 1);
  if (memory == nullptr) {
    throw MachineError(std::string("not enough memory for a ") + name_of(dtype) +
                       " tensor of shape " + to_string(tensor.shape));
  }
  prefer_huge_pages(memory, tensor.byte_size());
  tensor.bytes = std::shared_ptr<std::byte>(static_cast<std::byte*>(memory),
                                            [](std::byte* block) { std::free(block); });
  return tensor;
}

Tensor Tensor::of(const Scalar& value) {
  Tensor tensor = zeros(value.dtype, {});
  tensor.set(0, value);
  return tensor;
}

Tensor Tensor::of_integers(DType dtype, Shape shape, const std::vector<int64_t>& values) {
  return tensor_from(dtype, std::move(shape), values);
}

Tensor Tensor::of_doubles(DType dtype, Shape shape, const std::vector<double>& values) {
  return tensor_from(dtype, std::move(shape), values);
}

Scalar Tensor::at(int64_t position) const {
  return with_type(
      dtype, [&]<class T>() { return scalar_from(dtype, load_element<T>(data(), position)); });
}

void Tensor::set(int64_t position, const Scalar& value) {
  with_type(dtype, [&]<class T>() {
    const T element = is_float(value.dtype) ? rt::convert<T>(value.real)
                      : value.dtype == DType::U64
                          ? rt::convert<T>(static_cast<uint64_t>(value.integer))
                          : rt::convert<T>(value.integer);
    store_element(mutable_data(), position, element);
  });
}

std::vector<int64_t> Tensor::integers() const { return values_of<int64_t>(*this); }

std::vector<double> Tensor::doubles() const { return values_of<double>(*this); }

}  // namespace ingot
