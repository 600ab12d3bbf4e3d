#include "ir/graph/canonical.h"

#include <algorithm>
#include <ranges>

#include "ir/error.h"
#include "ir/index/length.h"

namespace ingot {
namespace {

/// Leaves one guard for each index, and none that always holds. False if they can never all hold.
bool tidy_guards(IndexMap& map) {
  std::vector<Guard> tidy;
  for (const Guard& guard : map.guards) {
    const auto same = std::ranges::find_if(tidy, [&](const Guard& other) {
      return other.index.terms().size() == guard.index.terms().size() &&
             (other.index - guard.index).is_constant();
    });
    if (same == tidy.end()) {
      tidy.push_back(guard);
    } else {
      const int64_t shift = same->index.constant() - guard.index.constant();
      same->low = std::max(same->low, guard.low + shift);
      same->high = std::min(same->high, guard.high + shift);
    }
  }
  std::erase_if(tidy, [](const Guard& guard) { return guard.always(); });
  map.guards = std::move(tidy);
  return std::ranges::none_of(map.guards, &Guard::never);
}

std::optional<Value> canonicalize_view(Builder& builder, Node& node) {
  IndexMap& map = node.maps[0];
  if (node.fill.dtype != node.dtype) node.fill = Scalar::of(node.dtype, node.fill.as_double());
  if (!tidy_guards(map) || builder.node(node.inputs[0]).count() == 0)
    return builder.full(node.shape, node.fill);
  while (builder.node(node.inputs[0]).op == Op::View) {
    const Node& inner = builder.node(node.inputs[0]);
    std::optional<IndexMap> composed = compose_if_short(inner.maps[0], map);
    if (!composed) break;
    if (composed->guards.size() > map.guards.size()) {
      if (!map.guards.empty() && inner.fill != node.fill) break;
      node.fill = inner.fill;
    }
    map = std::move(*composed);
    node.inputs[0] = inner.inputs[0];
    if (!tidy_guards(map)) return builder.full(node.shape, node.fill);
  }
  if (!map.guards.empty()) return std::nullopt;

  node.fill = Scalar::of(node.dtype, 0);
  const Node& source = builder.node(node.inputs[0]);
  if (source.op == Op::Iota)
    return builder.iota(node.dtype, node.shape, source.maps[0].coords[0].substitute(map.coords));
  const Index position = flatten(variables(node.shape), node.shape);
  if (source.count() != node.count() || flatten(map.coords, source.shape) != position)
    return std::nullopt;
  if (source.shape == node.shape) return Value{&builder, node.inputs[0]};
  // A broadcast scalar keeps its form at every size, so that passes need to know only one.
  if (source.op != Op::Constant || source.rank() == 0) return std::nullopt;
  Node reshaped = source;
  reshaped.shape = reshaped.value.shape = node.shape;
  return builder.add(std::move(reshaped));
}

/// Whether a window's places and its channels are divided up together, as after DepthToSpace or
/// SpaceToDepth. A product could then load no two terms at once, and would copy every window.
bool tangles_windows(const IndexMap& map, const Node& product) {
  return std::ranges::any_of(map.coords, [&](const Index& index) {
    const auto used = [&](int first, size_t count) {
      return std::ranges::count_if(std::views::iota(first, first + static_cast<int>(count)),
                                   [&](int id) { return index.uses(id); });
    };
    return !index.is_affine() && used(0, product.shape.size()) > 0 &&
           used(product.rank(), product.reduced.size()) > 1;
  });
}

std::optional<Value> canonicalize_contract(Builder& builder, Node& node) {
  const Scalar zero = Scalar::of(node.dtype, 0);
  if (element_count(node.reduced) == 0) return builder.full(node.shape, zero);
  for (int side = 0; side < 2; ++side) {
    while (builder.node(node.inputs[side]).op == Op::View) {
      const Node& view = builder.node(node.inputs[side]);
      if (!view.maps[0].guards.empty() && view.fill != Scalar::of(view.dtype, 0)) break;
      std::optional<IndexMap> composed = compose_if_short(view.maps[0], node.maps[side]);
      if (!composed ||
          (tangles_windows(*composed, node) && !tangles_windows(node.maps[side], node)))
        break;
      node.maps[side] = std::move(*composed);
      node.inputs[side] = view.inputs[0];
    }
    if (!tidy_guards(node.maps[side]) || builder.node(node.inputs[side]).count() == 0)
      return builder.full(node.shape, zero);
  }
  return std::nullopt;
}

}  // namespace

Scalar identity_of(ScalarOp op, DType dtype) {
  if (op == ScalarOp::Min) return Scalar::highest(dtype);
  if (op == ScalarOp::Max) return Scalar::lowest(dtype);
  return Scalar::of(dtype, op == ScalarOp::Mul ? 1 : 0);
}

std::optional<Value> canonicalize(Builder& builder, Node& node) {
  const bool empty = node.count() == 0;
  if (node.op == Op::Input || node.op == Op::Constant) return std::nullopt;
  if (empty) return builder.constant(Tensor::zeros(node.dtype, node.shape));
  if (node.op == Op::Iota) return std::nullopt;

  const Value first{&builder, node.inputs.at(0)};
  switch (node.op) {
    case Op::Map:
      if (node.scalar <= ScalarOp::Bitcast && first.dtype() == node.dtype) return first;
      break;
    case Op::View:
      return canonicalize_view(builder, node);
    case Op::Concat:
      std::erase_if(node.inputs, [&](NodeId part) { return builder.node(part).count() == 0; });
      if (node.inputs.size() == 1) return Value{&builder, node.inputs[0]};
      break;
    case Op::Gather:
      if (first.node().count() == 0) throw InputError("cannot gather from an empty tensor");
      if (node.indexed_axes.empty()) return builder.view(first, node.shape, node.maps[0]);
      break;
    case Op::Scatter:
      if (builder.node(node.inputs[1]).count() == 0) return first;
      break;
    case Op::Reduce:
      if (first.node().count() == 0)
        return builder.full(node.shape, identity_of(node.scalar, node.dtype));
      if (element_count(node.reduced) == 1) return builder.reshape(first, node.shape);
      break;
    case Op::ArgReduce:
      if (first.node().count() == 0) throw InputError("an empty axis has no extreme element");
      break;
    case Op::Contract:
      return canonicalize_contract(builder, node);
    default:
      break;
  }
  return std::nullopt;
}

}  // namespace ingot
