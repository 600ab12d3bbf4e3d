// Tensor formats, from and to bytes in memory. A decoder throws Failure on anything malformed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/host/array.h"

namespace ingot::rt {

constexpr std::string_view NpyMagic = "\x93NUMPY";

Array decode_npy(std::string_view bytes);
/// Types that numpy lacks are widened: floats to float32, and integers to 8 bits.
std::string encode_npy(const Array& array);

std::vector<Array> decode_npz(std::string_view bytes);
std::string encode_npz(const std::vector<Array>& arrays);

Array decode_tensor_proto(std::string_view bytes);

/// Expands a DEFLATE stream (RFC 1951) that must give exactly `size` bytes.
std::string inflate(std::string_view stream, size_t size);

/// `length` bytes at `offset`; fails if they are not all there.
std::string_view slice(std::string_view bytes, size_t offset, size_t length);
uint64_t little_endian(std::string_view bytes, size_t offset, size_t length);
void append_little_endian(std::string& bytes, uint64_t value, size_t length);

}  // namespace ingot::rt
