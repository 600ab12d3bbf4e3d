#include "frontend/decoder/one_row.h"

#include <algorithm>
#include <map>

#include "ir/index/affine.h"

namespace ingot::frontend {
namespace {

/// More than any cast, bias or cap after the output layer.
constexpr int kDeepest = 12;

class RowTaker {
 public:
  explicit RowTaker(Value row) : builder_(*row.builder), row_(reshape(row, {1})) {}

  Value take(Value x, int axis, int depth) {
    const auto [known, is_new] = taken_.try_emplace({x.id, axis});
    if (is_new) {
      const std::optional<Value> earlier = depth > 0 ? recompute(x, axis, depth) : std::nullopt;
      known->second = earlier ? *earlier : builder_.take(x, row_, axis);
    }
    return known->second;
  }

 private:
  std::optional<Value> recompute(Value x, int axis, int depth) {
    Node node = x.node();
    if (node.op != Op::Map && node.op != Op::View && node.op != Op::Contract) return std::nullopt;
    const Index position = Index::variable(axis, x.dim(axis));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input{&builder_, node.inputs[i]};
      if (node.op == Op::Map) {
        node.inputs[i] = take(input, axis, depth - 1).id;
        continue;
      }
      IndexMap& map = node.maps[i];
      if (!map_uses(map, axis)) continue;
      const auto from =
          static_cast<int>(std::ranges::find(map.coords, position) - map.coords.begin());
      if (from == input.rank() || input.dim(from) != x.dim(axis)) return std::nullopt;
      map.coords[from] = 0;
      if (map_uses(map, axis)) return std::nullopt;
      node.inputs[i] = take(input, from, node.op == Op::View ? depth - 1 : 0).id;
    }
    node.shape[axis] = 1;
    return builder_.add(std::move(node));
  }

  Builder& builder_;
  Value row_;
  std::map<std::pair<NodeId, int>, Value> taken_;
};

}  // namespace

Value one_row(Value x, int axis, Value row) { return RowTaker(row).take(x, axis, kDeepest); }

}  // namespace ingot::frontend
