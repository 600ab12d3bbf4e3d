// Helpers for index maps, and for tables of integers that an index can replace.
#pragma once

#include <optional>

#include "ir/graph/tensor.h"
#include "ir/index/index.h"

namespace ingot {

/// Whether a coordinate or a guard depends on variable `id`.
bool map_uses(const IndexMap& map, int id);

/// The affine index over variables(shape) that gives every one of the row-major `values`, if any.
std::optional<Index> affine_form(const std::vector<int64_t>& values, const Shape& shape);

/// The elements of `indices` as positions along an axis. Throws InputError if one is out of range.
std::vector<int64_t> resolve_indices(const Tensor& indices, int64_t extent);

}  // namespace ingot
