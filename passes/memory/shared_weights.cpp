#include "passes/memory/shared_weights.h"

#include <xxhash.h>

#include <memory>

namespace ingot {

SharedWeights::Digest SharedWeights::packed_digest(const Buffer& buffer) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_128bits_reset(state.get());
  buffer.pack([&](const std::byte* bytes, size_t count) {
    XXH3_128bits_update(state.get(), bytes, count);
  });
  const XXH128_hash_t hash = XXH3_128bits_digest(state.get());
  return {hash.low64, hash.high64};
}

SharedWeights::Recipe SharedWeights::recipe_of(const Buffer& buffer) {
  Recipe recipe{buffer.dtype, buffer.run, {}};
  for (const auto& [source, shape, map] : buffer.packings) {
    const XXH128_hash_t hash = XXH3_128bits(source.data(), source.byte_size());
    std::get<2>(recipe).emplace_back(Digest{hash.low64, hash.high64}, source.shape, shape, map);
  }
  return recipe;
}

size_t SharedWeights::piece_for(const Buffer& buffer) {
  const auto [known, is_new] = by_recipe_.try_emplace(recipe_of(buffer), pieces_.size());
  if (!is_new) return known->second;

  // Other recipes may give the same bytes. Packing takes time, so only likely ones are tried.
  std::optional<Digest> packed;
  for (size_t i = 0; i < earlier_pieces_; ++i) {
    Piece& piece = pieces_[i];
    if (piece.buffer.dtype != buffer.dtype || piece.buffer.count != buffer.count) continue;
    if (!packed) packed = packed_digest(buffer);
    if (!piece.packed) piece.packed = packed_digest(piece.buffer);
    if (piece.packed == packed) return known->second = i;
  }
  pieces_.push_back({buffer, packed});
  pieces_.back().buffer.offset = end_;
  end_ += buffer.footprint();
  return known->second;
}

void SharedWeights::place(Program& program) {
  earlier_pieces_ = pieces_.size();
  for (Buffer& buffer : program.buffers) {
    if (buffer.kind != Buffer::Kind::Weight) continue;
    const size_t piece = piece_for(buffer);
    buffer = pieces_[piece].buffer;
  }
  program.weight_bytes = end_;
}

}  // namespace ingot
