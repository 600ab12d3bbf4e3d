// Turns "this node at these coordinates" into scalar code, inlining whatever is not in memory.
#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "passes/lowering/indexed_data.h"
#include "passes/lowering/lowering.h"

namespace ingot {

class BodyBuilder {
 public:
  /// Members of `group` are computed even if they are in memory.
  BodyBuilder(Lowering& lowering, int lanes, int group = -1);

  /// `variable` counts packets: gives the element that the current lane holds.
  Index element(int variable, int64_t elements) const;
  /// The node is the template's sum number `number`.
  void bind(NodeId id, int number, double scale = 1);
  /// Each step of a reduction folds these columns. In all, they take each value in its range once.
  void set_columns(Coords columns) { columns_ = std::move(columns); }
  /// Lanes outside this repeat columns that another step folds.
  void count_only(const Guard& guard) { counted_ = {guard}; }
  /// With one lane, constants are packed so that neighbouring columns are neighbours in memory.
  void read_along_columns() { fastest_ = body_.lanes > 1 ? kLane : kColumn; }
  /// Members of this group that are the same all along a row become RowValues.
  void leave_to_row(int group) { row_group_ = group; }
  /// The node is at these offsets in shared memory, which also holds what lies beyond its borders.
  void find_on_chip(NodeId id, std::function<Index(const Coords&)> offset) {
    on_chip_ = id;
    chip_offset_ = std::move(offset);
  }
  /// Asked first where a node's element is, if it should be packed in an order of its own.
  using Packer = std::function<std::optional<Place>(NodeId, const Coords&)>;
  void pack_with(Packer packer) { packer_ = std::move(packer); }
  /// The sum is a softmax's result: never negative, and with last digits that mean nothing.
  void takes_weight() { takes_weight_ = true; }
  void assume(const Guard& guard, bool holds) { assumed_[normalize(guard)] = holds; }

  /// Memory is read only where `predicate`, if given, is true.
  ValueId value(NodeId id, const Coords& coords, ValueId predicate = -1);
  /// The node at map.coords, or `fill` where a guard fails.
  ValueId value(NodeId id, const IndexMap& map, const Scalar& fill, ValueId predicate = -1);
  ValueId add(Instruction instruction);
  ValueId literal(const Scalar& value);
  ValueId position(const Index& index, DType dtype);
  ValueId load(Place place, ValueId predicate = -1, bool is_volatile = false);
  ValueId apply(ScalarOp op, DType dtype, std::vector<ValueId> operands);
  ValueId fold(Instruction::Kind kind, ScalarOp op, DType dtype, ValueId operand);
  /// Whether all guards and `predicate` hold; -1 if they always do.
  ValueId all_of(const std::vector<Guard>& guards, ValueId predicate = -1);
  /// Where a Gather reads or a Scatter writes.
  Place indexed_place(const Node& node, const IndexedData& data, const Coords& coords,
                      ValueId predicate);
  void store(Place place, ValueId value, bool per_column = false);

  const Instruction& operator[](ValueId id) const { return body_.code[id]; }
  /// False if a reduction was needed at a place that changes within the row.
  bool reductions_fit() const { return reductions_fit_; }
  /// False if one of the template's sums was needed at two places.
  bool sums_fit() const { return sums_fit_; }
  const std::vector<std::pair<NodeId, Coords>>& row_values() const { return row_values_; }
  /// The nodes that were computed rather than loaded.
  std::vector<NodeId> nodes() const;
  Body finish(ValueId result = -1);

 private:
  Guard normalize(const Guard& guard) const;
  bool is_row_value(NodeId id) const;
  /// `predicate` may be -1, for true.
  ValueId both(ValueId predicate, ValueId test);
  ValueId rounded(ValueId id);
  /// What quantising a float32 and casting it back gives.
  ValueId level_as_float(ValueId x, DType level);
  /// A float of any type, exactly as a store would leave it.
  ValueId settled(ValueId id);
  /// Whether the node narrows dequantised values for more 16-bit arithmetic, which is not rounded
  /// between its steps either.
  bool only_marks_type(NodeId id) const;
  /// Whether a stored node is a float32 copy of what its kernel also stores in half the bytes.
  bool widens_stored_value(NodeId id) const;
  /// Whether the node divides by a constant of an ordinary size, only to be quantised.
  bool divides_for_quantizer(NodeId id) const;
  ValueId compute(NodeId id, const Coords& coords, ValueId predicate);
  ValueId constant(NodeId id, const Coords& coords, ValueId predicate);
  ValueId checked(const Node& node, ValueId index, int64_t extent, ValueId predicate);
  ValueId concat(const Node& node, const Coords& coords, ValueId predicate);
  /// A Scatter of one row that CacheWrites has delayed.
  ValueId with_new_row(const Node& node, const Coords& coords, ValueId predicate);
  ValueId folded_element(NodeId id, const Coords& coords, const Index& column);
  ValueId reduction(NodeId id, const Coords& coords);

  Lowering& lowering_;
  int group_, row_group_ = -1, fastest_ = kLane;
  NodeId on_chip_ = -1;
  std::function<Index(const Coords&)> chip_offset_;
  Packer packer_;
  Body body_;
  Coords columns_;
  std::vector<Guard> counted_;
  bool reductions_fit_ = true, sums_fit_ = true, takes_weight_ = false;
  std::map<NodeId, ValueId> bound_;
  std::map<NodeId, Coords> bound_at_;
  std::vector<std::pair<NodeId, Coords>> row_values_;
  std::map<Guard, bool> assumed_;
  std::map<Guard, ValueId> tests_;
  std::map<std::pair<ValueId, ValueId>, ValueId> conjunctions_;
  std::map<std::tuple<NodeId, ValueId, Coords>, ValueId> known_;
  std::vector<NodeId> computed_;
};

}  // namespace ingot
