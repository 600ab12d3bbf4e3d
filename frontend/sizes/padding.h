// Padding may hold anything, so whatever folds an axis puts a neutral value there first. That is a
// select, which no NaN passes, and it is left out where the value is known to be there already.
#pragma once

#include "frontend/sizes/extent.h"

namespace ingot::frontend {

/// An axis of varying size as some value has it: `position` is over that value's variables.
struct Track {
  Index position;
  Extent extent;
};

Value masked(Value x, const Track& track, Scalar fill);

/// Prepares the operands of a product that sums along the tracks, so that the padding adds zero.
void mask_factors(Value& a, const Track& a_track, Value& b, const Track& b_track);

/// The value that all of x's elements have, if it is made from constants alone.
std::optional<Scalar> uniform_value(Value x);

/// x, but the run fails with `complaint` unless the Bool scalar `condition` holds.
Value provided(Value x, Value condition, std::string complaint);

inline constexpr const char* kSizesDiffer =
    "was given tensors whose sizes do not match in this run";

}  // namespace ingot::frontend
