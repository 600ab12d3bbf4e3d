// Places the weights of several Programs in one file, which holds equal bytes once.
#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "ir/program/program.h"

namespace ingot {

class SharedWeights {
 public:
  /// Moves the program's weights to their places in the file. One that is there already takes
  /// over the earlier sources, which frees its own.
  void place(Program& program);

 private:
  using Digest = std::pair<uint64_t, uint64_t>;
  /// How a weight is made, with each source known by its contents.
  using Recipe =
      std::tuple<DType, int64_t, std::vector<std::tuple<Digest, Shape, Shape, IndexMap>>>;

  struct Piece {
    Buffer buffer;
    std::optional<Digest> packed;
  };

  static Digest packed_digest(const Buffer& buffer);
  static Recipe recipe_of(const Buffer& buffer);
  size_t piece_for(const Buffer& buffer);

  std::vector<Piece> pieces_;
  std::map<Recipe, size_t> by_recipe_;
  size_t earlier_pieces_ = 0;  ///< How many the programs before this one made.
  size_t end_ = 0;
};

}  // namespace ingot
