#include "cli/tuner/weights.h"

#include <fstream>

#include "codegen/emit.h"
#include "runtime/host/files.h"

namespace ingot {

WeightPool::WeightPool(std::filesystem::path file) : file_(std::move(file)) {
  if (!std::ofstream(file_)) rt::fail_to_write(file_);
}

WeightPool::Piece& WeightPool::piece_for(const Buffer& buffer) {
  std::vector<PackingKey> packings;
  packings.reserve(buffer.packings.size());
  for (const auto& [source, shape, map] : buffer.packings) {
    packings.emplace_back(source.data(), source.shape, shape, map);
  }
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] =
      pieces_.try_emplace({buffer.dtype, buffer.count, buffer.run, std::move(packings)});
  Piece& piece = entry->second;
  if (is_new) {
    piece.buffer = buffer;
    piece.buffer.offset = end_;
    end_ += buffer.footprint();
  }
  return piece;
}

void WeightPool::place(Program& program) {
  program.weight_bytes = 0;
  for (Buffer& buffer : program.buffers) {
    if (buffer.kind != Buffer::Kind::Weight) continue;
    buffer.offset = piece_for(buffer).buffer.offset;
    program.weight_bytes = std::max(program.weight_bytes, buffer.offset + buffer.footprint());
  }
}

void WeightPool::fill(const Program& program) {
  for (const Buffer& buffer : program.buffers) {
    if (buffer.kind != Buffer::Kind::Weight) continue;
    rt::DeferredSignals::throw_if_pending();
    Piece& piece = piece_for(buffer);
    const std::scoped_lock lock(piece.writing);
    if (piece.written) continue;
    Program alone;
    alone.buffers = {buffer};
    alone.buffers[0].offset = 0;
    alone.weight_bytes = buffer.footprint();
    std::fstream out(file_, std::ios::binary | std::ios::in | std::ios::out);
    out.seekp(static_cast<std::streamoff>(buffer.offset));
    write_weights(std::move(alone), out);
    out.close();
    if (!out) rt::fail_to_write(file_);
    piece.written = true;
  }
}

}  // namespace ingot
