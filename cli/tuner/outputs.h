// Whether two programs that differ only in their kernels' configurations agree.
#pragma once

#include "ir/program/program.h"
#include "runtime/host/array.h"

namespace ingot {

/// |actual - expected| / |expected| in the L2 norm. Infinite if a NaN or an infinity differs.
double relative_distance(const rt::Array& expected, const rt::Array& actual);

/// What another order of summation may cause, given the narrowest type that the program uses.
double allowed_distance(const Program& program);

}  // namespace ingot
