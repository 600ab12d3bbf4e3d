// DEFLATE decompression (RFC 1951), here because a compiled program links no library.
#include "runtime/host/tensor_formats.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

constexpr int LongestCode = 15, EndOfBlock = 256, LiteralSymbols = 288, DistanceSymbols = 32;

void require_intact(bool condition) {
  if (!condition) fail(BadInput, "its compressed data is damaged");
}

/// A canonical Huffman code: the codes of one length are consecutive numbers, in symbol order.
struct PrefixCode {
  int codes_of_length[LongestCode + 1]{};
  uint16_t symbols[LiteralSymbols]{};

  PrefixCode(const uint8_t* lengths, int count) {
    int used = 0;
    for (int length = 1; length <= LongestCode; ++length) {
      for (int symbol = 0; symbol < count; ++symbol) {
        if (lengths[symbol] != length) continue;
        symbols[used++] = symbol;
        ++codes_of_length[length];
      }
    }
  }
};

class Inflater {
 public:
  Inflater(std::string_view stream, size_t size) : stream_(stream), size_(size) {}

  std::string run() {
    for (bool last = false; !last;) {
      last = bits(1) == 1;
      const int kind = bits(2);
      require_intact(kind != 3);
      if (kind == 0) stored_block();
      if (kind == 1) fixed_block();
      if (kind == 2) dynamic_block();
    }
    require_intact(out_.size() == size_);
    return std::move(out_);
  }

 private:
  int bit() {
    require_intact(position_ / 8 < stream_.size());
    const int value = static_cast<uint8_t>(stream_[position_ / 8]) >> position_ % 8 & 1;
    ++position_;
    return value;
  }

  int bits(int count) {
    int value = 0;
    for (int i = 0; i < count; ++i) value |= bit() << i;
    return value;
  }

  int symbol(const PrefixCode& code) {
    int rank = 0;  // Among the codes of this length and the prefixes of longer ones.
    int shorter = 0;
    for (int length = 1;; ++length) {
      require_intact(length <= LongestCode);
      rank = 2 * rank + bit();
      if (rank < code.codes_of_length[length]) return code.symbols[shorter + rank];
      rank -= code.codes_of_length[length];
      shorter += code.codes_of_length[length];
    }
  }

  /// Lengths and distances come in groups of `group` symbols, each with one more extra bit.
  size_t magnitude(int index, int group) {
    if (index < group) return index;
    const int extra = index / group - 1;
    return (static_cast<size_t>(group + index % group) << extra) + bits(extra);
  }

  void stored_block() {
    position_ = (position_ + 7) / 8 * 8;
    const size_t length = bits(16);
    require_intact((length ^ bits(16)) == 0xFFFF && out_.size() + length <= size_);
    out_ += slice(stream_, position_ / 8, length);
    position_ += 8 * length;
  }

  void fixed_block() {
    uint8_t lengths[LiteralSymbols + DistanceSymbols];
    int at = 0;
    constexpr int Runs[][2]{{144, 8}, {256, 9}, {280, 7}, {288, 8}, {320, 5}};
    for (const auto& [end, length] : Runs) {
      while (at < end) lengths[at++] = length;
    }
    coded_block({lengths, LiteralSymbols}, {lengths + LiteralSymbols, DistanceSymbols});
  }

  void dynamic_block() {
    const int literals = 257 + bits(5);
    const int distances = 1 + bits(5);
    const int header_symbols = 4 + bits(4);
    constexpr int Order[]{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
    uint8_t header_lengths[19]{};
    for (int i = 0; i < header_symbols; ++i) header_lengths[Order[i]] = bits(3);
    const PrefixCode header_code(header_lengths, 19);

    uint8_t lengths[LiteralSymbols + DistanceSymbols]{};
    for (int at = 0; at < literals + distances;) {
      const int item = symbol(header_code);
      int length = item < 16 ? item : 0;
      int repeats = 1;
      if (item == 16) {
        require_intact(at > 0);
        length = lengths[at - 1];
        repeats = 3 + bits(2);
      } else if (item > 16) {
        repeats = item == 17 ? 3 + bits(3) : 11 + bits(7);
      }
      require_intact(at + repeats <= literals + distances);
      while (repeats-- > 0) lengths[at++] = length;
    }
    coded_block({lengths, literals}, {lengths + literals, distances});
  }

  void coded_block(const PrefixCode& literals, const PrefixCode& distances) {
    for (int item = symbol(literals); item != EndOfBlock; item = symbol(literals)) {
      if (item < EndOfBlock) {
        out_ += static_cast<char>(item);
      } else {
        require_intact(item <= 285);
        const size_t length = item == 285 ? 258 : 3 + magnitude(item - 257, 4);
        const size_t distance = 1 + magnitude(symbol(distances), 2);
        require_intact(distance <= out_.size());
        for (size_t i = 0; i < length; ++i) out_ += out_[out_.size() - distance];
      }
      require_intact(out_.size() <= size_);
    }
  }

  std::string_view stream_;
  size_t size_;
  size_t position_ = 0;  ///< In bits.
  std::string out_;
};

}  // namespace

std::string inflate(std::string_view stream, size_t size) { return Inflater(stream, size).run(); }

}  // namespace ingot::rt
