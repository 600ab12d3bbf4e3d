// The order in which blocks take a product's tiles.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt {

struct GridCell {
  int row, column;
};

/// Walks a grid in bands of `Band` rows, a column at a time, so that the cells in work at one
/// moment share their operands in the L2 cache.
template <unsigned Columns, unsigned Band>
INGOT_DEVICE GridCell banded_cell(unsigned index, unsigned rows) {
  const unsigned rest = rows % Band;
  const unsigned first = index / (Band * Columns) * Band, within = index % (Band * Columns);
  if (rest != 0 && first == rows - rest) return {int(first + within % rest), int(within / rest)};
  return {int(first + within % Band), int(within / Band)};
}

}  // namespace ingot::rt
