// Keeps indices short. A reshape of a transposition repeats its operand's index in each coordinate,
// so composing a chain of them without a limit takes exponential time and space.
#pragma once

#include <optional>

#include "ir/index/index.h"

namespace ingot {

/// Beyond this many terms, a copy in memory is cheaper than the arithmetic.
constexpr int64_t kLongestIndices = 128;

/// The number of terms, counting those inside quotients and remainders.
int64_t length_of(const Coords& coords);

/// A map's coordinates, and then what its guards test.
Coords indices_of(const IndexMap& map);

/// substitute(), unless the result is longer than `limit` and than both of its parts.
std::optional<Coords> substitute_if_short(const Coords& coords, const Coords& values,
                                          int64_t limit = kLongestIndices);

/// The map that reads directly what `outer` reads through `inner`, on the same terms. Its last
/// guards are those of `outer`.
std::optional<IndexMap> compose_if_short(const IndexMap& inner, const IndexMap& outer);

}  // namespace ingot
