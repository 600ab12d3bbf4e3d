// What a kernel computes at one point of its iteration space: straight-line scalar code.
#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace ingot {

using BufferId = int;
using ValueId = int;

/// The variables of a Body. A point is a packet: kLane runs over its elements.
constexpr int kBatch = 0, kRow = 1, kColumn = 2, kLane = 3, kBodyVariables = 4;

/// Stands for a buffer where a template keeps the values in shared memory.
constexpr BufferId kOnChip = -2;

/// An element of a buffer: at `offset`, plus each run-time value times its stride.
struct Place {
  BufferId buffer = -1;
  Index offset;
  std::vector<ValueId> indices;
  std::vector<int64_t> strides;

  bool operator==(const Place&) const = default;
};

/// Values of 16-bit float types are held in float32, and rounded only by a Cast or a store.
struct Instruction {
  enum class Kind : uint8_t {
    Literal,      ///< `literal`
    Position,     ///< guard.index
    Test,         ///< Whether `guard` holds.
    Argument,     ///< The template's sum number `number`.
    RowValue,     ///< Number `number` of those that a product computes once for each row.
    Load,         ///< `place`; zero unless the operand, if there is one, is true.
    Apply,        ///< `op` of the operands.
    Gelu,         ///< x * (1 + erf(x * literal)) / 2, for the operand x. A GPU's approximation.
    OnePlusTanh,  ///< Likewise.
    ToScale,      ///< The operand over `literal`, exact wherever that decides a quantiser's level.
    CheckIndex,   ///< The first operand, wrapped into [0, guard.high), or fault site `number`.
    Reduce,       ///< `op` over all columns of the operands, in turn.
    Running,      ///< `op` over the columns so far.
  };

  Kind kind = Kind::Literal;
  DType dtype = DType::F32;
  ScalarOp op = ScalarOp::Cast;
  std::vector<ValueId> operands;
  Scalar literal;
  Guard guard{};
  Place place;
  int number = 0;
  /// For a Load of a buffer that this body also stores: it must not leave its loop.
  bool is_volatile = false;

  bool operator==(const Instruction&) const = default;
  /// Whether what it has loaded decides where it goes, or whether it reports a fault.
  bool depends_on_data() const {
    return kind == Kind::CheckIndex || is_volatile || !place.indices.empty();
  }
  /// The operands and the place's indices.
  std::vector<ValueId> dependencies() const {
    std::vector<ValueId> all = operands;
    all.insert(all.end(), place.indices.begin(), place.indices.end());
    return all;
  }
};

struct Store {
  Place place;
  ValueId value = -1;
  /// In a row kernel: once for each column, not once for the row.
  bool per_column = false;
  bool quantizes = false;  ///< The value is a float32, of which the store makes a level.
};

struct Body {
  int lanes = 1;
  std::vector<Instruction> code;
  std::vector<Store> stores;
  ValueId result = -1;
  std::vector<ValueId> row_values;  ///< Results that another body takes as RowValues.

  /// Whether it has a reduction.
  bool folds() const;
  /// Which instructions the stores and the results need.
  std::vector<bool> live() const;
  /// Whether each instruction differs between lanes. Reductions do if lanes lie `across_rows`.
  std::vector<bool> varying(bool across_rows) const;
  /// Whether the lanes of `place` are one aligned packet, given that its indices do not vary.
  bool is_packet(const Place& place) const;
};

}  // namespace ingot
