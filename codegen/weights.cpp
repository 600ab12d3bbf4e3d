// Packs the weights one at a time, straight into the file, so that they are never all copied.
#include <ostream>

#include "codegen/emit.h"
#include "ir/interpreter.h"

namespace ingot {

void write_weights(const Program& program, std::ostream& out) {
  size_t written = 0;
  const auto write = [&](const void* bytes, size_t count) {
    out.write(static_cast<const char*>(bytes), static_cast<std::streamsize>(count));
    written += count;
  };
  const auto pad_to = [&](size_t offset) {
    write(std::vector<char>(offset - written).data(), offset - written);
  };

  for (const Buffer& buffer : program.buffers) {
    if (buffer.kind != Buffer::Kind::Weight) continue;
    pad_to(buffer.offset);
    std::vector<Tensor> parts;
    parts.reserve(buffer.packings.size());
    for (const auto& [source, shape, map] : buffer.packings) {
      const bool unchanged = shape == source.shape && map == IndexMap{variables(shape), {}};
      parts.push_back(unchanged ? source
                                : apply_view(source, shape, map, Scalar::of(buffer.dtype, 0)));
    }
    const size_t run = parts.size() > 1 ? buffer.run * size_of(buffer.dtype) : buffer.bytes();
    for (size_t start = 0; start < parts[0].byte_size(); start += run) {
      for (const Tensor& part : parts) write(part.data() + start, run);
    }
  }
  pad_to(program.weight_bytes);
}

}  // namespace ingot
