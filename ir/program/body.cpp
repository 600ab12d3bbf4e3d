#include "ir/program/body.h"

#include <algorithm>

namespace ingot {

bool Body::folds() const {
  return std::ranges::count(code, Instruction::Kind::Reduce, &Instruction::kind) > 0;
}

std::vector<bool> Body::live() const {
  std::vector<bool> needed(code.size());
  if (result >= 0) needed[result] = true;
  for (const ValueId id : row_values) needed[id] = true;
  for (const Store& store : stores) {
    needed[store.value] = true;
    for (const ValueId index : store.place.indices) needed[index] = true;
  }
  for (size_t id = code.size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const ValueId operand : code[id].dependencies()) needed[operand] = true;
  }
  return needed;
}

std::vector<bool> Body::varying(bool across_rows) const {
  std::vector<bool> varies(code.size());
  for (size_t id = 0; id < code.size() && lanes > 1; ++id) {
    const Instruction& instruction = code[id];
    if (instruction.kind == Instruction::Kind::Reduce) {
      varies[id] = across_rows;
    } else {
      varies[id] =
          instruction.kind == Instruction::Kind::Argument || instruction.guard.index.uses(kLane) ||
          instruction.place.offset.uses(kLane) ||
          std::ranges::any_of(instruction.dependencies(), [&](ValueId v) { return varies[v]; });
    }
  }
  return varies;
}

bool Body::is_packet(const Place& place) const {
  const Index first = place.offset - Index::variable(kLane, lanes);
  return !first.uses(kLane) && first.is_multiple_of(lanes) &&
         std::ranges::all_of(place.strides, [&](int64_t stride) { return stride % lanes == 0; });
}

}  // namespace ingot
