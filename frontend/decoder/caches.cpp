#include "frontend/decoder/caches.h"

#include <algorithm>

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

Sized Caches::add_past(const std::string& name, Value declared, int axis) {
  pasts_.emplace(declared.id, Past{name, declared, axis});
  Extents axes = extents_of(declared);
  axes[axis] = length_;
  return {declared, axes};
}

Extents Caches::lengthened(Value x, int axis) const {
  Extents axes = extents_of(x);
  axes[axis] = end_to_end(builder_, {{real_.dim(0)}, length_});
  return axes;
}

std::optional<Sized> Caches::extend(const Sized& past, const Sized& rows, int axis) {
  const Value fresh = rows.value;
  const int64_t most = length_.capacity;
  if (!past.axes[axis].count || !Operand(rows).sizes.empty() || fresh.dim(axis) == 0)
    return std::nullopt;
  auto [source, part] = trace(past.value, variables(past.value.shape()), fresh.dtype());
  const auto found = pasts_.find(source);
  if (found == pasts_.end()) return std::nullopt;
  const auto& [input_name, input, source_axis] = found->second;
  const auto uses_axis = [&](const Index& index) { return index.uses(axis); };
  require(part[source_axis] == Index::variable(axis, most) &&
              std::ranges::count_if(part, uses_axis) == 1 && past.axes[axis].same_size(length_),
          "it extends only some of the rows of ", quote(input_name));
  const int64_t tokens = real_.dim(0);
  require(fresh.dim(axis) == tokens, "it adds ", fresh.dim(axis), " rows to ", quote(input_name),
          " for ", tokens, " tokens");
  require(input.dtype() == fresh.dtype() || (is_half(fresh.dtype()) && input.dtype() == DType::F32),
          "it changes the type of ", quote(input_name));

  Shape shape = fresh.shape();
  shape[axis] += most;
  part[source_axis] = Index::variable(axis, shape[axis]);
  const std::string name = state_name(input_name, part, shape);
  // Attention wants each row whole, even of keys that the model keeps transposed.
  const int row_axis = axis > 0 && axis == fresh.rank() - 1 ? axis - 1 : axis;
  const DType dtype = fresh.dtype() == DType::F32 ? storage_ : fresh.dtype();
  Value updates = cast(builder_.move_axis(fresh, axis, row_axis), dtype);
  // The rows of padding are read with a weight of zero, so they must be finite.
  if (tokens > 1) updates = select(along(real_, row_axis, updates.rank()), updates, 0.0);
  if (const auto known = caches_.find(name); known != caches_.end()) {
    require(known->second.next.node().inputs[1] == updates.id, "it extends ", quote(input_name),
            " a second time, with other rows");
    return known->second.all;
  }

  Shape stored = updates.shape();
  stored[row_axis] += most;
  const Value positions = along(arange(builder_, DType::I64, tokens), row_axis, updates.rank());
  const Value next = builder_.scatter(builder_.input("cache " + name, dtype, stored), updates,
                                      variables(updates.shape()), {row_axis},
                                      {positions + *length_.count}, ScalarOp::Select);
  const Sized all(builder_.move_axis(cast(next, fresh.dtype()), row_axis, axis),
                  lengthened(fresh, axis));
  caches_.emplace(name, Cache{input_name, std::move(part), next, all});
  return all;
}

void Caches::require_carried(const std::string& past, const Sized& present) const {
  const Past& input = std::ranges::find_if(pasts_, [&](const auto& entry) {
                        return entry.second.name == past;
                      })->second;
  require(std::ranges::equal(present.axes, lengthened(input.value, input.axis), &Extent::same_size),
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
