// Tiles of 16-byte packets in shared memory, and their copies from global memory.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt::portable {

/// Unless `present`, the packet is zeros and is not read.
struct PacketSource {
  const void* address;
  bool present;
};

/// The XOR spreads one packet of eight neighbouring rows over all banks.
template <int RowCount, int RowBytes>
struct SwizzledTile {
  static constexpr int Rows = RowCount, Packets = RowBytes / 16;
  static_assert(RowBytes == 64 || RowBytes % 128 == 0);

  static INGOT_DEVICE int offset(int step, int row, int packet) {
    const unsigned low = step % 8 + row;
    return step / 8 * 8 * RowBytes + low * RowBytes +
           (packet ^ (RowBytes == 64 ? low / 2 % 4 : low % 8)) * 16;
  }
};

/// Rows of 16-bit values in shared memory, padded with zeros to a multiple of 16. One more packet
/// between rows spreads ldmatrix over all banks.
template <int RowCount, int Depth>
struct PaddedTile {
  static constexpr int Rows = RowCount, Steps = (Depth + 15) / 16, Packets = 2 * Steps;
  static constexpr int Pitch = Steps * 32 + 16;
  static constexpr int Bytes = Rows * Pitch;

  static INGOT_DEVICE int offset(int step, int row, int packet) {
    return (step + row) * Pitch + packet * 16;
  }

  /// For a TileCopy of the rows from `first`, of `total`, through address(row, d). Unless the
  /// caller knows that they all lie `Inside`, those from `end` on are zeros.
  template <bool Inside, int64_t RowStride, class Address>
  static INGOT_DEVICE auto source(int total, int first, int end, Address address) {
    return [=](int step, int row, int packet) {
      const int d = 8 * packet, safe_d = Depth % 16 == 0 ? d : op_min(d, Depth - 8);
      return PacketSource{Inside ? address(first + row, safe_d) + step * RowStride
                                 : address(op_min(first + row + step, total - 1), safe_d),
                          (Inside || first + row + step < end) && (Depth % 16 == 0 || d < Depth)};
    };
  }
};

/// A Tile has `Rows` rows of `Packets` packets, and says at what offset(step, row, packet) a packet
/// of row `step + row` lies, where `step` is a constant. cp.async needs no land(). Turing has none,
/// so there the packets wait in registers from start() to land().
template <class Tile, int Threads>
struct TileCopy {
  static constexpr int Total = Tile::Rows * Tile::Packets, Count = (Total + Threads - 1) / Threads;
  /// That the packets take while they are on their way.
  static constexpr int Registers = Turing ? 4 * Count : 0;

  Packet<uint32_t, 4> held[Turing ? Count : 1];

  /// `source(step, row, packet)` gives a PacketSource. Unless `wanted`, nothing is read. That is a
  /// predicate, since a branch would keep the copies from mingling with the arithmetic.
  template <class Source>
  INGOT_DEVICE void start(char* tile, Source source, bool wanted = true) {
    for_each_packet([&](int i, int step, int row, int packet) {
      const PacketSource from = source(step, row, packet);
      if constexpr (Turing) {
        held[i] = load_if(from.address, wanted && from.present);
      } else {
        copy_async(tile + Tile::offset(step, row, packet), from.address, from.present, wanted);
      }
    });
  }

  INGOT_DEVICE void land(char* tile) const {
    if constexpr (Turing) {
      for_each_packet([&](int i, int step, int row, int packet) {
        store_packet(reinterpret_cast<uint32_t*>(tile + Tile::offset(step, row, packet)), held[i]);
      });
    }
  }

 private:
  template <class Visit>
  static INGOT_DEVICE void for_each_packet(Visit visit) {
    // Then each thread keeps to one column, and most of its index arithmetic is shared.
    constexpr bool WholeRows = Threads % Tile::Packets == 0;
    INGOT_UNROLL
    for (int i = 0; i < Count; ++i) {
      const unsigned index = (WholeRows ? 0 : i * Threads) + thread_index();
      const int step = WholeRows ? i * Threads / Tile::Packets : 0;
      const int row = index / Tile::Packets, packet = index % Tile::Packets;
      if ((i + 1) * Threads > Total && i * Threads + thread_index() >= Total) break;
      visit(i, step, row, packet);
    }
  }
};

}  // namespace ingot::rt::portable
