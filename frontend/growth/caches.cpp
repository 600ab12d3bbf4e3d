// Concat along a growing axis, which is how an exported decoder extends its cache.
#include <algorithm>

#include "frontend/growth/growth.h"

namespace ingot::frontend {
namespace {

struct Source {
  NodeId node;
  Coords coords;

  bool operator==(const Source&) const = default;
};

/// Where elements come from, through views, casts that keep all of `precision`, and stacking.
Source trace(Value x, Coords coords, DType precision) {
  for (NodeId id = x.id;;) {
    const Node& node = x.builder->node(id);
    NodeId from = -1;
    if (node.op == Op::View && node.maps[0].guards.empty()) {
      coords = substitute(node.maps[0].coords, coords);
      from = node.inputs[0];
    } else if (node.op == Op::Map && node.scalar == ScalarOp::Cast) {
      if (node.dtype == precision || (is_half(precision) && node.dtype == DType::F32))
        from = node.inputs[0];
    } else if (node.op == Op::Concat && coords[node.axis].is_constant()) {
      for (const NodeId piece : node.inputs) {
        from = piece;
        const int64_t length = x.builder->node(piece).shape[node.axis];
        if (coords[node.axis].constant() < length) break;
        coords[node.axis] = coords[node.axis] - length;
      }
    }
    if (from < 0) return {id, std::move(coords)};
    id = from;
  }
}

/// The same name in two graphs must mean the same part in the same layout.
std::string state_name(const std::string& past, const Coords& part, const Shape& shape) {
  if (part == variables(shape)) return past;
  std::vector<std::string> coords;
  for (const Index& index : part) coords.push_back(to_string(index));
  return past + "[" + join(coords, ", ") + "]";
}

}  // namespace

std::optional<Operand> Growth::extend_cache(const Operand& past, Value fresh, int axis) {
  auto [source, part] = trace(past.value, variables(past.value.shape()), fresh.dtype());
  const auto found = pasts_.find(source);
  if (found == pasts_.end()) return std::nullopt;
  const auto& [input_name, input] = found->second;
  const int source_axis = input.growing_axes[0];
  const auto uses_axis = [&](const Index& index) { return index.uses(axis); };
  require(part[source_axis] == Index::variable(axis, most_) &&
              std::ranges::count_if(part, uses_axis) == 1 && past.growing_axes.size() == 1,
          "it extends only some of the rows of ", quote(input_name));
  const int64_t rows = real_.dim(0);
  require(fresh.dim(axis) == rows, "it adds ", fresh.dim(axis), " rows to ", quote(input_name),
          " for ", rows, " tokens");
  require(input.value.dtype() == fresh.dtype() ||
              (is_half(fresh.dtype()) && input.value.dtype() == DType::F32),
          "it changes the type of ", quote(input_name));

  Shape shape = fresh.shape();
  shape[axis] += most_;
  part[source_axis] = Index::variable(axis, shape[axis]);
  const std::string name = state_name(input_name, part, shape);
  // Attention wants each row whole, even of keys that the model keeps transposed.
  const int row_axis = axis > 0 && axis == fresh.rank() - 1 ? axis - 1 : axis;
  const DType dtype = fresh.dtype() == DType::F32 ? storage_ : fresh.dtype();
  Value updates = cast(builder_.move_axis(fresh, axis, row_axis), dtype);
  // The rows of padding are read with a weight of zero, so they must be finite.
  if (rows > 1) updates = select(along(real_, row_axis, updates.rank()), updates, 0.0);
  if (const auto known = caches_.find(name); known != caches_.end()) {
    require(known->second.next.node().inputs[1] == updates.id, "it extends ", quote(input_name),
            " a second time, with other rows");
    return known->second.all;
  }

  Shape stored = updates.shape();
  stored[row_axis] += most_;
  const Value positions = along(arange(builder_, DType::I64, rows), row_axis, updates.rank());
  const Value next = builder_.scatter(builder_.input("cache " + name, dtype, stored), updates,
                                      variables(updates.shape()), {row_axis}, {positions + length_},
                                      ScalarOp::Select);
  const Operand all =
      growing(builder_.move_axis(cast(next, fresh.dtype()), row_axis, axis), {axis});
  caches_[name] = {input_name, std::move(part), next, all};
  return all;
}

Operand Growth::join(const Operand& first, const Operand& second, int axis) {
  const Value a = held(first), b = held(second), both = builder_.concat({a, b}, axis);
  std::vector<Affine> sizes;
  for (int i = 0; i < a.rank(); ++i) {
    require(i == axis || size(first, i) == size(second, i),
            "the sizes of its inputs differ for some lengths of cache");
    sizes.push_back(i == axis ? size(first, i) + size(second, i) : size(first, i));
  }
  if (!grows(first, axis) || b.dim(axis) == 0 || grows(second, axis))
    return with_sizes(both, sizes);
  if (const std::optional<Operand> cache = extend_cache(first, b, axis)) return *cache;

  const Value row = along(arange(builder_, DType::I64, both.dim(axis)), axis, a.rank()) -
                    value_of(size(first, axis));
  const Value nearest = clamp(row, 0, static_cast<double>(b.dim(axis) - 1));
  return with_sizes(select(row < 0.0, pad_axis(a, axis, 0, b.dim(axis), 0),
                           take_along(b, builder_.broadcast(nearest, both.shape()), axis)),
                    sizes);
}

void Growth::require_carried(const std::string& past, const Operand& present) const {
  const auto input = std::ranges::find_if(pasts_, [&](const auto& entry) {
                       return entry.second.first == past;
                     })->second.second;
  Shape shape = input.value.shape();
  shape[input.growing_axes[0]] += real_.dim(0);
  require(present.growing_axes == input.growing_axes && held(present).shape() == shape,
          "it is not ", quote(past), " with one more row for each token");
  for (const auto& [name, cache] : caches_) {
    if (cache.past != past) continue;
    const Value all = cache.all.value;
    require(trace(present.value, cache.part, all.dtype()) ==
                trace(all, variables(all.shape()), all.dtype()),
            "it is not what the model makes of ", quote(past), " and the new rows");
  }
}

}  // namespace ingot::frontend
