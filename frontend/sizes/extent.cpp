#include "frontend/sizes/extent.h"

#include <algorithm>

namespace ingot::frontend {
namespace {

bool lies_in_factors(const Extent& extent) {
  return extent.is_scattered() && !extent.lies_in_pieces;
}

Extent packed_extent(int64_t capacity, Value size) {
  size = integer_scalar(size);
  return constant_integer(size) == capacity ? Extent{capacity} : Extent{capacity, size};
}

/// The fewest factors: a fixed one is part of the packed one before it.
void append_factors(Builder& builder, const Extent& extent, Extents& factors) {
  if (lies_in_factors(extent)) {
    for (const Extent& factor : extent.parts) append_factors(builder, factor, factors);
  } else if (!extent.count && !factors.empty() && !factors.back().is_scattered()) {
    Extent& last = factors.back();
    last = packed_extent(element_count({last.capacity, extent.capacity}),
                         last.size(builder) * extent.size(builder));
  } else if (!extent.is_one()) {
    factors.push_back(extent);
  }
}

/// The fewest pieces: a fixed one is part of the packed one after it.
void append_pieces(Builder& builder, const Extent& extent, Extents& pieces) {
  if (extent.lies_in_pieces) {
    for (const Extent& piece : extent.parts) append_pieces(builder, piece, pieces);
  } else if (!extent.is_scattered() && !pieces.empty() && !pieces.back().count) {
    Extent& last = pieces.back();
    last =
        packed_extent(last.capacity + extent.capacity, last.size(builder) + extent.size(builder));
  } else if (extent.capacity > 0) {
    pieces.push_back(extent);
  }
}

/// The innermost factors whose sizes multiply to `size`, of which the outermost may be split.
std::optional<Extent> take_factors(Builder& builder, Extents& factors, Value size) {
  Extents taken;
  while (constant_integer(size) != 1) {
    if (factors.empty()) return std::nullopt;
    Extent& last = factors.back();
    const int64_t fixed = constant_integer(size).value_or(0);
    if (const std::optional<Value> rest = exact_quotient(size, last.size(builder))) {
      taken.insert(taken.begin(), last);
      factors.pop_back();
      size = *rest;
      continue;
    }
    const std::optional<Value> outer = exact_quotient(last.size(builder), size);
    if (fixed <= 0 || !outer || last.is_scattered() || last.capacity % fixed != 0)
      return std::nullopt;
    last = packed_extent(last.capacity / fixed, *outer);
    taken.insert(taken.begin(), {fixed});
    break;
  }
  return merged(builder, taken);
}

Value sizes_of(Builder& builder, const Extents& pieces) {
  std::vector<Value> counts;
  for (const Extent& piece : pieces) counts.push_back(piece.size(builder));
  return stack(counts, 0);
}

/// An element lies further on than its rank by the padding of the pieces that end before it.
Value place_among_many(const Extents& pieces, Value rank) {
  Builder& builder = *rank.builder;
  const Value sizes = cast(sizes_of(builder, pieces), rank.dtype());
  const Value gaps = cast(integer_constant(builder, capacities(pieces)), rank.dtype()) - sizes;
  const Value is_before = builder.scan(ScalarOp::Add, sizes, 0) <= unsqueeze(rank, rank.rank());
  return rank + builder.reduce(ScalarOp::Add, select(is_before, gaps, 0.0), {-1}, false);
}

}  // namespace

Value Extent::size(Builder& builder) const {
  return count ? *count : builder.full({}, Scalar::of_integer(DType::I64, capacity));
}

bool Extent::same_size(const Extent& other) const {
  if (!count || !other.count) return !count && !other.count && capacity == other.capacity;
  return count->id == other.count->id || is_proved(equal(*count, *other.count));
}

bool Extent::same_places(const Extent& other) const {
  const auto same_part = [](const Extent& a, const Extent& b) {
    return a.capacity == b.capacity && a.same_places(b);
  };
  return lies_in_pieces == other.lies_in_pieces && same_size(other) &&
         std::ranges::equal(parts, other.parts, same_part);
}

Shape capacities(const Extents& axes) {
  Shape shape;
  for (const Extent& extent : axes) shape.push_back(extent.capacity);
  return shape;
}

Value total_size(Builder& builder, const Extents& axes) {
  Value product = Extent{1}.size(builder);
  for (const Extent& extent : axes) product = product * extent.size(builder);
  return integer_scalar(product);
}

Extent merged(Builder& builder, const Extents& axes) {
  const int64_t capacity = element_count(capacities(axes));
  if (capacity == 0) return {0};
  Extents factors;
  for (const Extent& extent : axes) append_factors(builder, extent, factors);
  if (factors.size() <= 1) return factors.empty() ? Extent{1} : factors[0];
  return {capacity, total_size(builder, factors), factors};
}

Extent end_to_end(Builder& builder, const Extents& pieces) {
  Extent all{0, Extent{0}.size(builder), {}, true};
  for (const Extent& piece : pieces) {
    append_pieces(builder, piece, all.parts);
    all.capacity += piece.capacity;
    all.count = integer_scalar(*all.count + piece.size(builder));
  }
  if (all.parts.size() <= 1) return all.parts.empty() ? Extent{0} : all.parts[0];
  if (all.has_many_pieces() && !follows_from_dimensions(*all.count)) {
    const Value sum = builder.reduce(ScalarOp::Add, sizes_of(builder, all.parts), {0}, false);
    all.count = integer_scalar(min(sum, static_cast<double>(all.capacity)));
  }
  return all;
}

std::optional<Extents> regrouped(Builder& builder, const Extents& axes,
                                 const std::vector<Value>& sizes) {
  if (element_count(capacities(axes)) == 0) return std::nullopt;
  Extents factors, result(sizes.size());
  for (const Extent& extent : axes) append_factors(builder, extent, factors);
  for (size_t axis = sizes.size(); axis-- > 0;) {
    const std::optional<Extent> taken = take_factors(builder, factors, sizes[axis]);
    if (!taken) return std::nullopt;
    result[axis] = *taken;
  }
  return merged(builder, factors).is_one() ? std::optional(result) : std::nullopt;
}

std::optional<std::vector<Limit>> limits_of(const Extent& extent, const Index& position) {
  if (extent.lies_in_pieces) return std::nullopt;
  std::vector<Limit> limits;
  if (extent.count && !extent.is_scattered()) limits.push_back({position, *extent.count});
  if (!extent.is_scattered()) return limits;
  const Coords digits = unflatten(position, capacities(extent.parts));
  for (size_t i = 0; i < digits.size(); ++i) {
    const auto inner = limits_of(extent.parts[i], digits[i]);
    if (!inner) return std::nullopt;
    limits = joined(limits, *inner);
  }
  return limits;
}

std::vector<Value> presence(Builder& builder, const Extent& extent, const Shape& shape,
                            const Index& position) {
  std::vector<Value> conditions;
  if (extent.lies_in_pieces) {
    Value all = mask(builder, shape, {});
    int64_t start = 0;
    for (const Extent& piece : extent.parts) {
      const Value inside = mask(builder, shape, {{position - start, 0, piece.capacity}});
      for (const Value holds : presence(builder, piece, shape, position - start))
        all = all & (~inside | holds);
      start += piece.capacity;
    }
    conditions.push_back(all);
  } else if (extent.is_scattered()) {
    const Coords digits = unflatten(position, capacities(extent.parts));
    for (size_t i = 0; i < digits.size(); ++i)
      conditions = joined(conditions, presence(builder, extent.parts[i], shape, digits[i]));
  } else if (extent.count) {
    const DType dtype = position_type(extent.capacity);
    conditions.push_back(builder.iota(dtype, shape, position) < cast(*extent.count, dtype));
  }
  return conditions;
}

Value place_of(const Extent& extent, Value rank) {
  Builder& builder = *rank.builder;
  if (!extent.is_scattered()) return min(rank, static_cast<double>(extent.capacity - 1));
  if (extent.has_many_pieces() && std::ranges::none_of(extent.parts, &Extent::is_scattered)) {
    return min(place_among_many(extent.parts, rank), static_cast<double>(extent.capacity - 1));
  }
  std::optional<Value> place;
  if (extent.lies_in_pieces) {
    Value before = Extent{0}.size(builder);
    int64_t start = 0;
    for (const Extent& piece : extent.parts) {
      const Value within = rank - cast(before, rank.dtype());
      const Value here = place_of(piece, within) + static_cast<double>(start);
      place = place ? select(within < 0.0, *place, here) : here;
      before = integer_scalar(before + piece.size(builder));
      start += piece.capacity;
    }
    return *place;
  }
  double stride = 1;
  for (size_t i = extent.parts.size(); i-- > 0;) {
    const Extent& factor = extent.parts[i];
    const Value size = cast(integer_scalar(max(factor.size(builder), 1.0)), rank.dtype());
    const Value digit = i == 0 ? rank : map(ScalarOp::Rem, rank, size);
    const Value here = i == 0 || factor.is_scattered() ? place_of(factor, digit) : digit;
    place = place ? here * stride + *place : here;
    rank = rank / size;
    stride *= static_cast<double>(factor.capacity);
  }
  return *place;
}

Value rank_at(const Extent& extent, Value place) {
  if (!extent.is_scattered()) return place;
  Builder& builder = *place.builder;
  Value rank = like(place, 0), before = Extent{0}.size(builder);
  int64_t start = 0, stride = extent.capacity;
  for (const Extent& inner : extent.parts) {
    if (extent.lies_in_pieces) {
      const Value within = place - static_cast<double>(start);
      rank = select(within < 0.0, rank, rank_at(inner, within) + cast(before, place.dtype()));
      before = integer_scalar(before + inner.size(builder));
      start += inner.capacity;
    } else {
      stride /= inner.capacity;
      const Value digit = map(ScalarOp::Rem, place / static_cast<double>(stride),
                              like(place, static_cast<double>(inner.capacity)));
      rank = rank * cast(inner.size(builder), place.dtype()) + rank_at(inner, digit);
    }
  }
  return rank;
}

DType position_type(int64_t elements) { return elements < kMaxExtent ? DType::I32 : DType::I64; }

}  // namespace ingot::frontend
