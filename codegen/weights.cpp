// Packs the weights one at a time, straight into the file, so that they are never all copied.
#include <map>
#include <ostream>

#include "codegen/emit.h"

namespace ingot {

void write_weights(const Bundle& bundle, std::ostream& out) {
  std::map<size_t, const Buffer*> by_offset;
  for (const Variant& variant : bundle.variants) {
    for (const Buffer& buffer : variant.program.buffers) {
      if (buffer.kind == Buffer::Kind::Weight) by_offset.emplace(buffer.offset, &buffer);
    }
  }
  size_t written = 0;
  const auto write = [&](const std::byte* bytes, size_t count) {
    out.write(reinterpret_cast<const char*>(bytes), static_cast<std::streamsize>(count));
    written += count;
  };
  const auto pad_to = [&](size_t offset) {
    write(std::vector<std::byte>(offset - written).data(), offset - written);
  };
  for (const auto& [offset, buffer] : by_offset) {
    pad_to(offset);
    buffer->pack(write);
  }
  pad_to(bundle.weight_bytes);
}

}  // namespace ingot
