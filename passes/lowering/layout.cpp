#include "passes/lowering/layout.h"

#include <algorithm>
#include <numeric>

#include "passes/lowering/body_builder.h"
#include "passes/lowering/concat_parts.h"

namespace ingot {
namespace {

/// The least distance after which `index` changes, or 0 if it never does.
int64_t period(const Index& index, std::span<const int64_t> pace) {
  int64_t least = 0;
  for (const Index::Term& term : index.terms()) {
    const Atom& atom = *term.atom;
    int64_t own = atom.kind == Atom::Kind::Variable ? pace[atom.id] : period(atom.dividend, pace);
    if (atom.kind == Atom::Kind::Quotient) own *= atom.number;
    if (least == 0 || own < least) least = own;
  }
  return least;
}

std::vector<int64_t> periods_of(const Coords& coords, std::span<const int64_t> pace) {
  std::vector<int64_t> periods;
  for (const Index& index : coords) periods.push_back(period(index, pace));
  return periods;
}

/// The order for a value that a thread computes at the points from `first` to `last`.
AxisOrder order_of(const Coords& first, const Coords& last, const Pace& pace,
                   int64_t outermost_from) {
  std::vector<int64_t> periods = periods_of(first, pace), moving = periods;
  std::erase(moving, 0);
  std::ranges::sort(moving);
  // An axis that one thread covers whole is the second fastest, as it is when several share it.
  for (size_t axis = 0; axis < first.size() && !moving.empty(); ++axis) {
    if (periods[axis] == 0 && first[axis] != last[axis])
      periods[axis] = moving.size() > 1 ? moving[1] : moving[0] + 1;
  }
  AxisOrder order = by_stride(natural_order(static_cast<int>(first.size())), periods);
  std::ranges::stable_partition(order, [&](int axis) {
    return periods[axis] >= outermost_from && !first[axis].uses(kColumn);
  });
  return order;
}

/// As steps_of(), but an axis that enlarges the source gets the step that it takes now and then.
std::vector<int64_t> eventual_steps(const Index& offset, int first, int count) {
  constexpr int64_t kLargestFactor = 64;
  std::vector<int64_t> point(first + count), steps = steps_of(offset, first, count);
  const int64_t origin = offset.evaluate(point);
  for (int axis = 0; axis < count; ++axis) {
    int64_t& at = point[first + axis];
    for (at = 2; steps[axis] == 0 && at <= kLargestFactor && offset.uses(first + axis); at *= 2)
      steps[axis] = std::abs(offset.evaluate(point) - origin);
    at = 0;
  }
  return steps;
}

/// The steps of a load. An axis that only its indices follow jumps as far as one of those does.
std::vector<int64_t> steps_of_load(const Body& body, const Instruction& load, int axes) {
  std::vector<int64_t> steps = eventual_steps(load.place.offset, kBodyVariables, axes);
  if (load.place.indices.empty() || std::ranges::count(steps, 1) == 0) return steps;
  const Body chosen{.code = body.code, .row_values = load.place.indices};
  const std::vector<bool> live = chosen.live();
  for (size_t id = 0; id < live.size(); ++id) {
    for (int axis = 0; live[id] && axis < axes; ++axis) {
      if (steps[axis] == 0 && body.code[id].place.offset.uses(kBodyVariables + axis))
        steps[axis] = std::ranges::max(load.place.strides);
    }
  }
  return steps;
}

int fastest_axis(const Shape& shape, const AxisOrder& order) {
  const auto found =
      std::find_if(order.rbegin(), order.rend(), [&](int a) { return shape[a] > 1; });
  return found == order.rend() ? -1 : *found;
}

/// A product that reads the node wants it as a plain matrix. That costs the writer nothing as long
/// as the fastest axis stays.
AxisOrder order_for_readers(const Lowering& lowering, NodeId id, AxisOrder order) {
  const Shape& shape = lowering.graph[id].shape;
  for (const NodeId user : lowering.users[id]) {
    const Node& product = lowering.graph[user];
    const int group = lowering.plan.group_of[user];
    const bool is_tiled = lowering.plan.is_addend[user] ||
                          (group >= 0 && lowering.plan.groups[group].kind == Group::Kind::Product);
    if (!is_tiled || product.op != Op::Contract || product.inputs[0] != id) continue;
    const Shape space = product.space();
    const AxisOrder wanted =
        by_stride(natural_order(static_cast<int>(shape.size())),
                  periods_of(product.maps[0].coords, row_major_strides(space)));
    if (fastest_axis(shape, wanted) == fastest_axis(shape, order)) return wanted;
  }
  return order;
}

/// `order_for` takes a member, and its first and last coordinates.
template <class OrderFor>
void store_all(Lowering& lowering, BodyBuilder& builder, const std::vector<NodeId>& members,
               const std::vector<Coords>& points, OrderFor order_for) {
  const Node& anchor = lowering.graph[members[0]];
  // Nothing gets a buffer until all is computed, or later members would load it.
  std::map<NodeId, std::vector<std::pair<Coords, ValueId>>> pending;
  for (const Coords& point : points) {
    for (const NodeId id : members) {
      Coords coords = id == members[0] ? Coords(point.begin(), point.begin() + anchor.rank())
                                       : substitute(lowering.plan.coords[id], point);
      const ValueId value = builder.value(id, coords);
      pending[id].emplace_back(std::move(coords), value);
    }
  }
  for (const auto& [id, results] : pending) {
    const bool per_column = lowering.graph[id].count() != anchor.count();
    for (const auto& [coords, value] : results) {
      for (const Place& place : places_in_concats(lowering, id, coords))
        builder.store(place, value, per_column);
    }
    if (lowering.find(id)) continue;
    const Storage& storage = lowering.allocate(
        id, order_for_readers(lowering, id,
                              order_for(id, results.front().first, results.back().first)));
    for (const auto& [coords, value] : results) {
      builder.store(storage.at(coords), value, per_column);
    }
    share_with_concat(lowering, id);
  }
}

}  // namespace

AxisOrder natural_order(int rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder with_last(AxisOrder order, int axis) {
  if (std::erase(order, axis) > 0) order.push_back(axis);
  return order;
}

Coords unselect(const Coords& values, const AxisOrder& order) {
  Coords coords(order.size());
  for (size_t i = 0; i < order.size(); ++i) coords[order[i]] = values[i];
  return coords;
}

void spread(const Index& position, const Shape& shape, const AxisOrder& axes, Coords& coords) {
  const Coords digits = unflatten(position, select(shape, axes));
  for (size_t i = 0; i < axes.size(); ++i) coords[axes[i]] = digits[i];
}

std::vector<int64_t> steps_of(const Index& offset, int first, int count) {
  std::vector<int64_t> point(first + count), steps;
  const int64_t origin = offset.evaluate(point);
  for (int id = first; id < first + count; ++id) {
    point[id] = 1;
    steps.push_back(std::abs(offset.evaluate(point) - origin));
    point[id] = 0;
  }
  return steps;
}

AxisOrder by_stride(AxisOrder axes, const std::vector<int64_t>& strides) {
  AxisOrder moving;
  std::ranges::copy_if(axes, std::back_inserter(moving), [&](int a) { return strides[a] != 0; });
  std::ranges::stable_sort(moving, [&](int a, int b) { return strides[a] > strides[b]; });
  auto next = moving.begin();
  for (int& axis : axes) {
    if (strides[axis] != 0) axis = *next++;
  }
  return axes;
}

MainRead main_read(const Program& program, const Body& body, int axes) {
  MainRead main{std::vector<int64_t>(axes)};
  std::pair<int64_t, int64_t> best{-1, -1};
  const Instruction* largest = nullptr;
  for (const Instruction& load : body.code) {
    if (load.kind != Instruction::Kind::Load) continue;
    const Buffer& buffer = program.buffers[load.place.buffer];
    // Weights can be repacked to suit, unless they are tables.
    const bool fixed = buffer.kind != Buffer::Kind::Weight || !load.place.indices.empty();
    if (const std::pair<int64_t, int64_t> rank{fixed, buffer.count}; rank > best) {
      best = rank;
      largest = &load;
    }
  }
  if (largest == nullptr) return main;
  main = {steps_of_load(body, *largest, axes),
          size_of(program.buffers[largest->place.buffer].dtype), !largest->place.indices.empty()};
  const auto fastest = std::ranges::find(main.strides, 1) - main.strides.begin();
  for (const Instruction& load : body.code) {
    if (load.kind == Instruction::Kind::Load && fastest < axes &&
        eventual_steps(load.place.offset, kBodyVariables, axes)[fastest] == 1)
      ++main.alike;
  }
  return main;
}

int lanes_for(int64_t extent, int64_t most) {
  int lanes = 1;
  while (lanes * 2 <= most && extent % (lanes * 2) == 0) lanes *= 2;
  return lanes;
}

Index evenly_spread(const Index& piece, int64_t extent, int64_t length) {
  return extent == length ? Index() : piece * (extent - length) / ((extent - 1) / length);
}

int widest_packet(const Target& target, size_t element_bytes) {
  return (target.is_gpu() ? 16 : 32) /
         std::max<int>(static_cast<int>(element_bytes), target.is_gpu() ? 2 : 4);
}

void store_members(Lowering& lowering, BodyBuilder& builder, const std::vector<NodeId>& members,
                   const std::vector<Coords>& points, const Pace& pace, int64_t outermost_from) {
  store_all(lowering, builder, members, points,
            [&](NodeId, const Coords& first, const Coords& last) {
              return order_of(first, last, pace, outermost_from);
            });
}

void store_members_like(Lowering& lowering, BodyBuilder& builder,
                        const std::vector<NodeId>& members, const std::vector<Coords>& points,
                        const std::vector<int64_t>& strides) {
  store_all(lowering, builder, members, points, [&](NodeId id, const Coords&, const Coords&) {
    return by_stride(natural_order(lowering.graph[id].rank()),
                     periods_of(lowering.plan.coords[id], strides));
  });
}

}  // namespace ingot
