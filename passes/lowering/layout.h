// Chooses the order in which kernels walk axes and buffers hold them. Channels-last is no special
// case: a product writes its columns fastest, and other kernels follow what they read.
#pragma once

#include <array>

#include "passes/lowering/lowering.h"

namespace ingot {

class BodyBuilder;

AxisOrder natural_order(int rank);
/// Moves `axis` to the end, unless it is negative.
AxisOrder with_last(AxisOrder order, int axis);

template <class T>
std::vector<T> select(const std::vector<T>& values, const AxisOrder& axes) {
  std::vector<T> result;
  result.reserve(axes.size());
  for (const int axis : axes) result.push_back(values[axis]);
  return result;
}

/// Undoes select() by a permutation.
Coords unselect(const Coords& values, const AxisOrder& order);

/// Sets coords[axes] to the digits of `position`, the last axis fastest.
void spread(const Index& position, const Shape& shape, const AxisOrder& axes, Coords& coords);

/// How far `offset` moves for one step of each variable first, first + 1, ...
std::vector<int64_t> steps_of(const Index& offset, int first, int count);

/// Sorts `axes` by falling stride. Those with a stride of zero keep their places.
AxisOrder by_stride(AxisOrder axes, const std::vector<int64_t>& strides);

/// The largest buffer that a body reads, and its steps along variables kBodyVariables, ...
struct MainRead {
  std::vector<int64_t> strides;
  size_t element_bytes = 0;  ///< Zero if nothing is read.
  bool is_lookup = false;    ///< Run-time indices choose the place.
  int alike = 0;  ///< The loads that run along the same axis as this one does, itself included.
};

MainRead main_read(const Program& program, const Body& body, int axes);

/// The largest power of two that divides `extent` and is at most `most`.
int lanes_for(int64_t extent, int64_t most);
/// How many elements of this size a thread should move at once.
int widest_packet(const Target& target, size_t element_bytes);

/// Two of AVX2's vectors, which need not wait for each other. For axes that are a multiple of it.
constexpr int kWidestCpuLanes = 16;

/// Where a piece of `length` starts, if as few as cover `extent` are spread evenly over it.
Index evenly_spread(const Index& piece, int64_t extent, int64_t length);

/// For each variable of a body, how far one step of it goes in the kernel's order of work.
using Pace = std::array<int64_t, kBodyVariables>;

/// Computes and stores every member where the anchor is at each point; unread stores are pruned
/// later. A point has the anchor's coordinates, then the column. Axes that do not follow the column
/// and whose pace is `outermost_from` or more are stored outside all that do.
void store_members(Lowering& lowering, BodyBuilder& builder, const std::vector<NodeId>& members,
                   const std::vector<Coords>& points, const Pace& pace,
                   int64_t outermost_from = INT64_MAX);
/// Likewise, in the layout in which the anchor would have these strides.
void store_members_like(Lowering& lowering, BodyBuilder& builder,
                        const std::vector<NodeId>& members, const std::vector<Coords>& points,
                        const std::vector<int64_t>& strides);

}  // namespace ingot
