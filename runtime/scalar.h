// The one definition of scalar arithmetic, for the interpreter and for both targets.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "runtime/convert.h"
#include "runtime/fast_math.h"
#include "runtime/math.h"
#include "runtime/quantize.h"
