// One weights file for all of the tuner's programs, which holds each packing of a constant once.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <tuple>
#include <vector>

#include "ir/program/program.h"

namespace ingot {

/// Threads may share it.
class WeightPool {
 public:
  explicit WeightPool(std::filesystem::path file);

  const std::filesystem::path& file() const { return file_; }
  /// Points the program's weights at their places in the file.
  void place(Program& program);
  /// Writes those of a placed program's weights that the file still lacks.
  void fill(const Program& program);

 private:
  using PackingKey = std::tuple<const std::byte*, Shape, Shape, IndexMap>;
  using Key = std::tuple<DType, int64_t, int64_t, std::vector<PackingKey>>;

  struct Piece {
    Buffer buffer;  ///< Keeps the addresses in its key from being used again.
    std::mutex writing;
    bool written = false;
  };

  Piece& piece_for(const Buffer& buffer);

  std::filesystem::path file_;
  std::mutex mutex_;
  std::map<Key, Piece> pieces_;
  size_t end_ = 0;
};

}  // namespace ingot
