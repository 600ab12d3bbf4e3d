#include "frontend/onnx/stored_tensor.h"

#include <onnx/onnx_pb.h>

#include <bit>
#include <charconv>
#include <cstring>

#include "frontend/importer/message.h"
#include "runtime/host/narrow.h"

namespace ingot::frontend {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX data is little-endian");

using Bytes = std::shared_ptr<const std::byte>;
using Proto = std::shared_ptr<const onnx::TensorProto>;

uint64_t parse_size(const std::string& text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size(),
          "its external data has the bad offset or length ", quote(text));
  return value;
}

void check_size(uint64_t stored, uint64_t needed) {
  require(stored == needed, "it holds ", stored, " bytes, but its type and shape need ", needed);
}

Bytes external_bytes(const onnx::TensorProto& proto, uint64_t size, ModelFiles& files) {
  std::string location;
  uint64_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_size(entry.value());
    if (entry.key() == "length") check_size(parse_size(entry.value()), size);
  }
  return files.map(location, offset, size);
}

/// The low `width` bytes of each entry of a typed field.
template <typename Field>
Bytes field_bytes(const Proto& owner, const Field& field, size_t width, uint64_t size) {
  check_size(field.size() * width, size);
  if (width == sizeof(field[0])) return {owner, reinterpret_cast<const std::byte*>(field.data())};
  Tensor packed = Tensor::zeros(DType::U8, {static_cast<int64_t>(size)});
  for (int i = 0; i < field.size(); ++i) {
    std::memcpy(packed.mutable_data() + i * width, &field[i], width);
  }
  return packed.bytes;
}

Bytes stored_bytes(const Proto& proto, ElementType type, uint64_t size, ModelFiles& files) {
  if (proto->data_location() == onnx::TensorProto::EXTERNAL) {
    return external_bytes(*proto, size, files);
  }
  if (!proto->raw_data().empty()) {
    check_size(proto->raw_data().size(), size);
    return {proto, reinterpret_cast<const std::byte*>(proto->raw_data().data())};
  }
  const size_t width = size_of(supported_dtype(type));
  switch (type) {
    case ElementType::Float:
      return field_bytes(proto, proto->float_data(), width, size);
    case ElementType::Double:
      return field_bytes(proto, proto->double_data(), width, size);
    case ElementType::Int64:
      return field_bytes(proto, proto->int64_data(), width, size);
    case ElementType::UInt32:
    case ElementType::UInt64:
      return field_bytes(proto, proto->uint64_data(), width, size);
    default:
      return field_bytes(proto, proto->int32_data(), width, size);
  }
}

Tensor decode_dense(const Proto& proto, ElementType type, ModelFiles& files) {
  const DType dtype = supported_dtype(type);
  const Shape shape(proto->dims().begin(), proto->dims().end());
  const int64_t count = element_count(shape);
  if (count == 0) return Tensor::zeros(dtype, shape);
  require(count < int64_t{1} << 56, "its shape ", shape, " is too large");

  const uint64_t size = (count * bits_of(dtype) + 7) / 8;
  const Bytes bytes = stored_bytes(proto, type, size, files);
  if (bits_of(dtype) < 8) {
    Tensor unpacked = Tensor::zeros(dtype, shape);
    rt::unpack_narrow(dtype, bytes.get(), count, unpacked.mutable_data());
    return unpacked;
  }
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.get()) % size_of(dtype) == 0;
  if (is_aligned && dtype != DType::Bool) return {dtype, shape, bytes};

  Tensor copy = Tensor::zeros(dtype, shape);
  std::byte* data = copy.mutable_data();
  std::memcpy(data, bytes.get(), size);
  if (dtype == DType::Bool) {
    for (uint64_t i = 0; i < size; ++i) data[i] = std::byte{data[i] != std::byte{0}};
  }
  return copy;
}

/// An index is a flat position, or a row of coordinates.
Tensor densify(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const Shape extents = indices.shape.size() == 1 ? Shape{element_count(shape)} : shape;
  require(indices.count() == values.count() * std::ssize(extents),
          "its sparse indices do not match its values");
  Tensor dense = Tensor::zeros(values.dtype, shape);
  for (int64_t i = 0, next = 0; i < values.count(); ++i) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      const int64_t index = indices.at(next++).integer;
      require(index >= 0 && index < extent, "its sparse index ", index, " is out of range");
      position = position * extent + index;
    }
    dense.set(position, values.at(i));
  }
  return dense;
}

}  // namespace

Tensor decode_tensor(const StoredTensor& stored, ModelFiles& files) {
  Tensor values = decode_dense(stored.proto, stored.type, files);
  if (!stored.sparse_indices) return values;
  return densify(values, decode_tensor(*stored.sparse_indices, files), stored.shape);
}

}  // namespace ingot::frontend
