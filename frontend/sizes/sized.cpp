#include "frontend/sizes/sized.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "frontend/importer/scope.h"

namespace ingot::frontend {
namespace {

constexpr int64_t kOpenCapacity = 4096, kBoundedCapacity = 1 << 20;
constexpr const char* kMismatch = "was given tensors whose sizes do not match in this run";

Sized with_extent(Sized x, int axis, const Extent& to, bool stretches) {
  const Extent from = std::exchange(x.axes[axis], to);
  Builder& builder = *x.value.builder;
  if (from.same_size(to)) return {with_capacity(x.value, axis, to.capacity), x.axes};
  const Value size = from.size(builder);
  Value fits = equal(size, to.size(builder));
  Value positions = arange(builder, DType::I64, to.capacity);
  if (stretches) {
    fits = fits | equal(size, 1.0);
    positions = select(~equal(size, 1.0), positions, 0.0);
  }
  const Value source = with_capacity(x.value, axis, to.capacity);
  return {builder.take(source, positions + builder.check(fits, kMismatch), axis), x.axes};
}

Monomial product_of(Builder& builder, const Extents& axes) {
  Monomial product;
  for (const Extent& extent : axes) product.multiply(extent.size(builder));
  return product;
}

/// How many separate runs of elements a tensor is, if only one axis has a count.
std::optional<int64_t> runs_of(const Extents& axes) {
  const auto varies = [](const Extent& extent) { return extent.count.has_value(); };
  if (std::ranges::count_if(axes, varies) != 1) return std::nullopt;
  return element_count(capacities({axes.begin(), std::ranges::find_if(axes, varies)}));
}

Value gathered_in_order(const Sized& x, const Sized& result, Value zero) {
  Builder& builder = *x.value.builder;
  const int rank = result.value.rank();
  Value position = zero;
  for (int axis = 0; axis < rank; ++axis) {
    position = position * result.axes[axis].size(builder) +
               along(arange(builder, DType::I64, result.value.dim(axis)), axis, rank);
  }
  std::vector<int> axes;
  std::vector<Value> indices;
  for (int axis = x.value.rank(); axis-- > 0;) {
    const Value size = max(x.axes[axis].size(builder), 1.0);
    axes.push_back(axis);
    indices.push_back(map(ScalarOp::Rem, position, size));
    position = position / size;
  }
  return builder.gather(x.value, result.value.shape(), Coords(axes.size()), axes, indices);
}

}  // namespace

Value Extent::size(Builder& builder) const {
  return count ? *count : builder.full({}, Scalar::of_integer(DType::I64, capacity));
}

bool Extent::same_size(const Extent& other) const {
  if (count && other.count) return count->id == other.count->id;
  return !count && !other.count && capacity == other.capacity;
}

Sized::Sized(const Operand& operand) {
  Operand whole = operand;
  whole.sizes.clear();
  value = whole.tensor();
  for (const int64_t capacity : value.shape()) axes.push_back({capacity});
  for (const auto& [axis, count] : operand.sizes) axes[axis].count = count;
}

Sized::Sized(Value value, Extents axes) : value(value), axes(std::move(axes)) {
  require(value.shape() == capacities(this->axes),
          "it changes an axis whose size depends on data, which is not supported");
}

Sized::operator Operand() const {
  Operand operand(value);
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (const auto& count = axes[axis].count) operand.sizes[axis] = *count;
  }
  return operand;
}

Value Sized::present() const {
  Value all = mask(*value.builder, {}, {});
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (const auto& count = axes[axis].count)
      all = all &
            along(arange(*value.builder, DType::I64, value.dim(axis)) < *count, axis, value.rank());
  }
  return all;
}

Value Sized::filled(Scalar padding) const {
  const Value kept = present();
  return kept.rank() == 0 ? value : select(kept, value, value.builder->full({}, padding));
}

Value Sized::shape() const {
  std::vector<Value> sizes;
  for (const Extent& extent : axes) sizes.push_back(extent.size(*value.builder));
  return sizes.empty() ? integer_constant(*value.builder, {}) : stack(sizes, 0);
}

Value Sized::dense() const {
  const Extent all{value.node().count(), total_size(*value.builder, axes)};
  return reshape(reshaped(*this, {all}).value, value.shape());
}

Shape capacities(const Extents& axes) {
  Shape shape;
  for (const Extent& extent : axes) shape.push_back(extent.capacity);
  return shape;
}

Value total_size(Builder& builder, const Extents& axes) {
  return product_of(builder, axes).divided_by(builder, {}).value();
}

int64_t open_capacity(const Call& call) {
  const int64_t given = call.scope().context().options.capacity;
  return given > 0 ? given : kOpenCapacity;
}

Extent extent_for(const Call& call, Value count, int64_t most, bool rearranged) {
  count = integer_scalar(count);
  if (const auto known = constant_integer(count)) {
    require(*known >= 0, "a size is ", *known);
    return {*known};
  }
  const Interval range = interval_of(count);
  if (range.low < 0)
    count = max(count + call.builder().check(count >= 0.0, "was given a negative size"), 0.0);
  const double needed = std::max(0.0, std::min(range.high, static_cast<double>(most)));
  const int64_t given = call.scope().context().options.capacity;
  const int64_t limit = given > 0 || needed > kMaxExtent ? open_capacity(call) : kBoundedCapacity;
  if (needed > static_cast<double>(limit) && !rearranged)
    return squeezed_into(call, {limit + 1, count}, limit);
  if (needed == 0) return {0};
  return {static_cast<int64_t>(needed), integer_scalar(min(count, needed))};
}

Extent squeezed_into(const Call& call, const Extent& extent, int64_t capacity) {
  const Value size = extent.size(call.builder());
  if (extent.capacity <= capacity) return {capacity, size};
  call.notice(message("a size that depends on data gets room for ", capacity,
                      "; a run that needs more fails, and --capacity N changes it"));
  const Value zero =
      call.builder().check(size <= static_cast<double>(capacity),
                           message("needs room for more than ", capacity,
                                   " elements along an axis; compile with a larger --capacity"));
  return {capacity, integer_scalar(min(size + zero, static_cast<double>(capacity)))};
}

Value with_capacity(Value x, int axis, int64_t capacity) {
  return pad_axis(x, axis, 0, capacity - x.dim(axis), 0);
}

Sized conformed(Sized x, const Extents& axes) {
  require(x.axes.size() == axes.size(), "its inputs' ranks do not match");
  for (int axis = 0; axis < std::ssize(axes); ++axis) x = with_extent(x, axis, axes[axis], false);
  return x;
}

Extents broadcast_extents(const std::vector<Extents>& all) {
  Extents result;
  for (const Extents& axes : all) {
    if (axes.size() > result.size())
      result.insert(result.begin(), axes.size() - result.size(), {1});
    for (size_t i = 0; i < axes.size(); ++i) {
      Extent& both = result[result.size() - axes.size() + i];
      const Extent& other = axes[i];
      if (other.is_one()) continue;
      if (both.is_one() || !other.count) {
        both = other;
      } else if (both.same_size(other)) {
        both.capacity = std::min(both.capacity, other.capacity);
      } else if (both.count) {
        both = {std::max(both.capacity, other.capacity),
                integer_scalar(select(equal(*both.count, 1.0), *other.count, *both.count))};
      }
    }
  }
  return result;
}

Sized stretched(Sized x, const Extents& axes) {
  const size_t first = axes.size() - x.axes.size();
  for (int axis = 0; axis < std::ssize(x.axes); ++axis) {
    if (!x.axes[axis].is_one()) x = with_extent(x, axis, axes[first + axis], true);
  }
  return x;
}

Sized reshaped(const Sized& x, const Extents& axes) {
  Builder& builder = *x.value.builder;
  const Shape shape = capacities(axes);
  Extents before = x.axes, after = axes;
  std::erase_if(before, [](const Extent& extent) { return extent.is_one(); });
  std::erase_if(after, [](const Extent& extent) { return extent.is_one(); });
  if (std::ranges::equal(before, after, [](const Extent& a, const Extent& b) {
        return a.same_size(b) && a.capacity == b.capacity;
      })) {
    return {reshape(x.value, shape), axes};
  }
  Sized result(builder.full(shape, Scalar::of(x.value.dtype(), 0)), axes);
  if (x.value.node().count() == 0 || result.value.node().count() == 0) return result;

  const bool proved = product_of(builder, x.axes) == product_of(builder, axes);
  if (const auto runs = runs_of(x.axes); proved && runs && runs == runs_of(axes)) {
    const Value lines = reshape(x.value, {*runs, x.value.node().count() / *runs});
    return {reshape(with_capacity(lines, 1, element_count(shape) / *runs), shape), axes};
  }
  const Value fits = proved ? mask(builder, {}, {})
                            : equal(total_size(builder, x.axes), total_size(builder, axes));
  result.value = gathered_in_order(x, result, builder.check(fits, kMismatch));
  return result;
}

}  // namespace ingot::frontend
