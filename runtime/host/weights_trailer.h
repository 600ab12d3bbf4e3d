// An executable is its code, padding to a multiple of WeightAlignment, the weights and this
// trailer.
#pragma once

#include <cstdint>

namespace ingot::rt {

/// The largest page size in use. runtime/rules.mk pads to the same number.
constexpr uint64_t WeightAlignment = 65536;

struct WeightsTrailer {
  uint64_t weight_bytes = 0;
  uint64_t version = 1;
  char magic[8]{'I', 'N', 'G', 'O', 'T', 'W', 'T', 'S'};
};

}  // namespace ingot::rt
