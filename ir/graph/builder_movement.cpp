// Builder functions that move elements without computing on them.
#include <algorithm>
#include <numeric>

#include "ir/error.h"
#include "ir/graph/builder.h"
#include "ir/index/affine.h"

namespace ingot {
namespace {

/// Completes a Gather or Scatter whose indices range over `space`.
Value add_indexed(Builder& builder, Node node, const Shape& space, Coords coords,
                  std::vector<int> indexed_axes, const std::vector<Value>& indices) {
  const int rank = builder.node(node.inputs[0]).rank();
  if (std::ssize(coords) != rank || indexed_axes.size() != indices.size()) {
    throw InputError("the indices do not match a tensor of rank " + std::to_string(rank));
  }
  for (size_t i = 0; i < indices.size(); ++i) {
    if (is_float(indices[i].dtype()) || indices[i].dtype() == DType::Bool) {
      throw InputError(std::string("indices must be integers, not ") + name_of(indices[i].dtype()));
    }
    indexed_axes[i] = normalize_axis(indexed_axes[i], rank);
    coords[indexed_axes[i]] = 0;
    node.inputs.push_back(builder.broadcast(indices[i], space).id);
  }
  const Shape& extents = builder.node(node.inputs[0]).shape;
  for (int axis = 0; axis < rank && element_count(space) > 0; ++axis) {
    if (coords[axis].is_affine() &&
        (coords[axis].min() < 0 || coords[axis].max() >= extents[axis])) {
      throw InputError("indices of shape " + to_string(space) +
                       " reach outside a tensor of shape " + to_string(extents));
    }
  }
  node.maps = {IndexMap{std::move(coords), {}}};
  node.indexed_axes = std::move(indexed_axes);
  return builder.add(std::move(node));
}

}  // namespace

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw InputError("axis " + std::to_string(axis) + " is out of range for a tensor of rank " +
                     std::to_string(rank));
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = shape[shape.size() - shorter.size() + i];
    if (size == 1) size = shorter[i];
    if (shorter[i] != 1 && shorter[i] != size) {
      throw InputError("shapes " + to_string(a) + " and " + to_string(b) + " do not broadcast");
    }
  }
  return shape;
}

Value Builder::view(Value x, Shape shape, IndexMap map, std::optional<Scalar> fill) {
  if (std::ssize(map.coords) != x.rank()) {
    throw InputError("expected a tensor of rank " + std::to_string(map.coords.size()) +
                     ", not one of shape " + to_string(x.shape()));
  }
  Node node = make_node(Op::View, x.dtype(), std::move(shape), {x.id});
  node.maps = {std::move(map)};
  node.fill = fill.value_or(Scalar::of(x.dtype(), 0));
  return add(std::move(node));
}

Value Builder::reshape(Value x, const Shape& shape) {
  if (element_count(shape) != x.node().count()) {
    throw InputError("cannot reshape " + to_string(x.shape()) + " to " + to_string(shape));
  }
  if (shape == x.shape()) return x;
  if (x.node().count() == 0) return constant(Tensor::zeros(x.dtype(), shape));
  return view(x, shape, {unflatten(flatten(variables(shape), shape), x.shape()), {}});
}

Value Builder::transpose(Value x, const std::vector<int64_t>& permutation) {
  if (std::ssize(permutation) != x.rank()) {
    throw InputError("a permutation of " + std::to_string(permutation.size()) +
                     " axes does not fit shape " + to_string(x.shape()));
  }
  Shape shape;
  Coords coords(x.rank());
  std::vector<bool> taken(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int from = normalize_axis(permutation[axis], x.rank());
    if (taken[from]) throw InputError("axis " + std::to_string(from) + " is given twice");
    taken[from] = true;
    shape.push_back(x.dim(from));
    coords[from] = Index::variable(axis, shape.back());
  }
  return view(x, std::move(shape), {std::move(coords), {}});
}

Value Builder::move_axis(Value x, int64_t from, int64_t to) {
  const int moved = normalize_axis(from, x.rank());
  std::vector<int64_t> permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  permutation.erase(permutation.begin() + moved);
  permutation.insert(permutation.begin() + normalize_axis(to, x.rank()), moved);
  return transpose(x, permutation);
}

Value Builder::broadcast(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (broadcast_shapes(x.shape(), shape) != shape) {
    throw InputError("cannot broadcast " + to_string(x.shape()) + " to " + to_string(shape));
  }
  return view(x, shape, {variables(x.shape(), static_cast<int>(shape.size()) - x.rank()), {}});
}

Value Builder::slice(Value x, int64_t axis, int64_t start, int64_t count, int64_t step) {
  const int along = normalize_axis(axis, x.rank());
  const auto inside = [&](__int128 position) { return position >= 0 && position < x.dim(along); };
  if (count < 0 ||
      (count > 0 && !(inside(start) && inside(start + static_cast<__int128>(count - 1) * step)))) {
    throw InputError("a slice of " + std::to_string(count) + " elements from " +
                     std::to_string(start) + " does not fit axis " + std::to_string(along) +
                     " of shape " + to_string(x.shape()));
  }
  Shape shape = x.shape();
  shape[along] = count;
  Coords coords = variables(shape);
  coords[along] = coords[along] * step + start;
  return view(x, std::move(shape), {std::move(coords), {}});
}

Value Builder::pad(Value x, const Shape& before, const Shape& after, Scalar fill) {
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) {
    throw InputError("the padding needs two amounts for each axis of shape " +
                     to_string(x.shape()));
  }
  Shape shape = x.shape();
  IndexMap map;
  for (int axis = 0; axis < x.rank(); ++axis) {
    constexpr int64_t kLimit = int64_t{1} << 56;
    if (std::min(before[axis], after[axis]) < -kLimit ||
        std::max(before[axis], after[axis]) > kLimit) {
      throw InputError("the padding of axis " + std::to_string(axis) + " is too large");
    }
    shape[axis] += before[axis] + after[axis];
    map.coords.push_back(Index::variable(axis, shape[axis]) - before[axis]);
    map.guards.push_back({map.coords.back(), 0, x.dim(axis)});
  }
  return view(x, std::move(shape), std::move(map), fill);
}

Value Builder::concat(const std::vector<Value>& parts, int64_t axis) {
  if (parts.empty()) throw InputError("there is nothing to concatenate");
  Node node = make_node(Op::Concat, parts[0].dtype(), parts[0].shape(), {});
  node.axis = normalize_axis(axis, node.rank());
  node.shape[node.axis] = 0;
  for (const Value& part : parts) {
    Shape expected = node.shape;
    if (part.rank() == node.rank()) expected[node.axis] = part.dim(node.axis);
    if (part.shape() != expected || part.dtype() != node.dtype) {
      throw InputError(std::string("cannot concatenate ") + name_of(node.dtype) + " " +
                       to_string(parts[0].shape()) + " and " + name_of(part.dtype()) + " " +
                       to_string(part.shape()) + " along axis " + std::to_string(node.axis));
    }
    node.shape[node.axis] += part.dim(node.axis);
    node.inputs.push_back(part.id);
  }
  return add(std::move(node));
}

Value Builder::gather(Value data, const Shape& shape, Coords coords, std::vector<int> indexed_axes,
                      std::vector<Value> indices) {
  return add_indexed(*this, make_node(Op::Gather, data.dtype(), shape, {data.id}), shape,
                     std::move(coords), std::move(indexed_axes), indices);
}

Value Builder::take(Value data, Value indices, int64_t axis) {
  const int along = normalize_axis(axis, data.rank());
  Shape shape = data.shape();
  shape.insert(shape.erase(shape.begin() + along), indices.shape().begin(), indices.shape().end());
  const Coords index_coords = variables(indices.shape(), along);
  Coords coords = variables(shape);
  coords.insert(coords.erase(coords.begin() + along, coords.begin() + along + indices.rank()),
                Index(0));

  if (const std::optional<Tensor> known = evaluate(indices); known && !is_float(known->dtype)) {
    if (const std::optional<Index> affine =
            affine_form(resolve_indices(*known, data.dim(along)), known->shape)) {
      coords[along] = affine->substitute(index_coords);
      return view(data, std::move(shape), {std::move(coords), {}});
    }
  }
  return gather(data, shape, std::move(coords), {along},
                {view(indices, shape, {index_coords, {}})});
}

Value Builder::scatter(Value data, Value updates, Coords coords, std::vector<int> indexed_axes,
                       std::vector<Value> indices, ScalarOp combine) {
  if (data.dtype() != updates.dtype()) {
    throw InputError(std::string("cannot scatter ") + name_of(updates.dtype()) + " updates into " +
                     name_of(data.dtype()) + " data");
  }
  Node node = make_node(Op::Scatter, data.dtype(), data.shape(), {data.id, updates.id});
  node.scalar = combine;
  return add_indexed(*this, std::move(node), updates.shape(), std::move(coords),
                     std::move(indexed_axes), indices);
}

}  // namespace ingot
