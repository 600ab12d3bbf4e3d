#include <cstdlib>
#include <cstring>

#include "runtime/host/tensor_formats.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

/// In the order of DType.
constexpr const char* NpyCodes[]{"b1", "i1", "u1", "i2", "u2", "i4", "u4",
                                 "i8", "u8", "f2", "",   "f4", "f8"};

/// The header is a Python dictionary. Returns the text from the value of `key` on.
const char* header_value(const std::string& header, const char* key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string::npos) fail(BadInput, "its header has no '%s'", key);
  const char* value = header.c_str() + colon + 1;
  return value + strspn(value, " ");
}

DType header_type(const char* descr) {
  const bool simple = (descr[0] == '\'' || descr[0] == '"') && strspn(descr + 1, "<>|=") == 1;
  const std::string code = simple ? std::string(descr + 2, strcspn(descr + 2, "'\"")) : "record";
  for (int type = 0; type <= static_cast<int>(DType::F64); ++type) {
    if (!code.empty() && code == NpyCodes[type]) return static_cast<DType>(type);
  }
  fail(BadInput, "its type (%s) is not supported; save booleans, integers or floats", code.c_str());
}

std::vector<int64_t> header_shape(const char* tuple) {
  std::vector<int64_t> shape;
  if (*tuple++ != '(') fail(BadInput, "its shape is malformed");
  while (*(tuple += strspn(tuple, " ,L")) != ')') {
    char* end = nullptr;
    shape.push_back(strtoll(tuple, &end, 10));
    if (end == tuple || shape.size() > 64) fail(BadInput, "its shape is malformed");
    tuple = end;
  }
  return shape;
}

void swap_byte_order(Array& array) {
  const size_t width = size_of(array.dtype);
  for (size_t at = 0; at < array.bytes.size(); at += width) {
    for (size_t i = 0; i < width / 2; ++i) {
      std::swap(array.bytes[at + i], array.bytes[at + width - 1 - i]);
    }
  }
}

void copy_from_column_major(const char* source, Array& array) {
  const size_t width = size_of(array.dtype);
  for (size_t from = 0; from < array.count(); ++from) {
    size_t to = 0;
    size_t rest = from;
    for (const int64_t size : array.shape) {
      to = to * size + rest % size;
      rest /= size;
    }
    memcpy(&array.bytes[to * width], source + from * width, width);
  }
}

}  // namespace

std::string_view slice(std::string_view bytes, size_t offset, size_t length) {
  if (offset > bytes.size() || length > bytes.size() - offset) {
    fail(BadInput, "it is truncated or damaged");
  }
  return {bytes.data() + offset, length};
}

uint64_t little_endian(std::string_view bytes, size_t offset, size_t length) {
  uint64_t value = 0;
  memcpy(&value, slice(bytes, offset, length).data(), length);
  return value;
}

void append_little_endian(std::string& bytes, uint64_t value, size_t length) {
  bytes.append(reinterpret_cast<const char*>(&value), length);
}

Array decode_npy(std::string_view bytes) {
  if (!bytes.starts_with(NpyMagic)) fail(BadInput, "it is not a .npy file");
  const uint64_t version = little_endian(bytes, 6, 1);
  if (version < 1 || version > 3) fail(BadInput, "it is .npy version %lu, not 1 to 3", version);
  const size_t length_size = version == 1 ? 2 : 4;
  const std::string header(slice(bytes, 8 + length_size, little_endian(bytes, 8, length_size)));
  bytes.remove_prefix(8 + length_size + header.size());

  const char* descr = header_value(header, "descr");
  Array array{"", header_type(descr), header_shape(header_value(header, "shape")), ""};
  const size_t size = byte_count(array.dtype, array.shape);
  if (size > bytes.size()) {
    fail(BadInput, "it is truncated: %s needs %zu bytes, and it has %zu",
         type_text(array.dtype, array.shape).c_str(), size, bytes.size());
  }
  array.bytes.assign(bytes.data(), size);
  if (*header_value(header, "fortran_order") == 'T') copy_from_column_major(bytes.data(), array);
  if (descr[1] == '>') swap_byte_order(array);
  return array;
}

std::string encode_npy(const Array& array) {
  if (array.dtype == DType::BF16) return encode_npy(converted(array, DType::F32));
  if (is_narrow(array.dtype)) return encode_npy(converted(array, widened_type(array.dtype)));
  std::string header =
      text("{'descr': '%c%s', 'fortran_order': False, 'shape': (",
           size_of(array.dtype) == 1 ? '|' : '<', NpyCodes[static_cast<int>(array.dtype)]);
  for (const int64_t size : array.shape) header += text("%ld, ", size);
  header += ")}";
  header.append(63 - (10 + header.size()) % 64, ' ');
  header += '\n';
  std::string bytes(NpyMagic);
  append_little_endian(bytes, 1, 2);
  append_little_endian(bytes, header.size(), 2);
  bytes += header;
  bytes += array.bytes;
  return bytes;
}

}  // namespace ingot::rt
