// ONNX's TensorProto, read straight from protobuf's wire format.
#include "runtime/host/narrow.h"
#include "runtime/host/tensor_formats.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

enum ProtoField : uint8_t {
  Dims = 1,
  DataType = 2,
  FloatData = 4,
  Int32Data = 5,
  Int64Data = 7,
  Name = 8,
  RawData = 9,
  DoubleData = 10,
  Uint64Data = 11,
  ExternalData = 13,
};
enum WireType : uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint64_t byte = little_endian(bytes, 0, 1);
    bytes.remove_prefix(1);
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  fail(BadInput, "it is not an ONNX TensorProto");
}

/// A repeated field's payload reads the same whether or not it is packed.
std::string_view take_payload(std::string_view& bytes, uint64_t wire_type) {
  size_t length = 0;
  if (wire_type == Varint) {
    std::string_view rest = bytes;
    take_varint(rest);
    length = bytes.size() - rest.size();
  } else if (wire_type == Delimited) {
    length = take_varint(bytes);
  } else if (wire_type == Fixed32 || wire_type == Fixed64) {
    length = wire_type == Fixed32 ? 4 : 8;
  } else {
    fail(BadInput, "it is not an ONNX TensorProto");
  }
  const std::string_view payload = slice(bytes, 0, length);
  bytes.remove_prefix(length);
  return payload;
}

DType proto_type(uint64_t code) {
  // In the order of DType.
  constexpr uint64_t Codes[]{9,  3,  2,  5,  4,  6,  12, 7,  13, 10, 16, 1,
                             11, 17, 18, 19, 20, 24, 23, 22, 21, 26, 25};
  for (int type = 0; type <= static_cast<int>(kLastDType); ++type) {
    if (Codes[type] == code) return static_cast<DType>(type);
  }
  if (code == 0) fail(BadInput, "it is not an ONNX TensorProto");
  fail(BadInput, "its element type (ONNX's number %lu) is not supported", code);
}

}  // namespace

Array decode_tensor_proto(std::string_view bytes) {
  Array array;
  uint64_t type_code = 0;
  std::string varints;
  while (!bytes.empty()) {
    const uint64_t tag = take_varint(bytes);
    const uint64_t field = tag >> 3;
    std::string_view payload = take_payload(bytes, tag & 7);
    while (field == Dims && !payload.empty()) {
      array.shape.push_back(static_cast<int64_t>(take_varint(payload)));
    }
    if (field == DataType && (tag & 7) == Varint) type_code = take_varint(payload);
    if (field == Name) array.name = payload;
    if (field == RawData || field == FloatData || field == DoubleData) array.bytes += payload;
    if (field == Int32Data || field == Int64Data || field == Uint64Data) varints += payload;
    if (field == ExternalData) fail(BadInput, "its data is in another file; save it as .npy");
  }
  array.dtype = proto_type(type_code);
  // 16-bit floats are stored as their bit patterns, so they too are simply narrowed.
  for (std::string_view rest = varints; !rest.empty();) {
    append_little_endian(array.bytes, take_varint(rest), size_of(array.dtype));
  }
  const size_t unpacked = byte_count(array.dtype, array.shape);
  const size_t per_byte = is_narrow(array.dtype) ? 8 / bits_of(array.dtype) : 1;
  const size_t size = (unpacked + per_byte - 1) / per_byte;
  if (array.bytes.size() != size) {
    fail(BadInput, "%s needs %zu bytes, and it has %zu",
         type_text(array.dtype, array.shape).c_str(), size, array.bytes.size());
  }
  if (per_byte > 1) {
    const std::string packed = std::move(array.bytes);
    array.bytes = std::string(unpacked, '\0');
    unpack_narrow(array.dtype, packed.data(), unpacked, array.bytes.data());
  }
  return array;
}

}  // namespace ingot::rt
