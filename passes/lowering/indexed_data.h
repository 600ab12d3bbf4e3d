// Where the data of a Gather or a Scatter lies in memory.
#pragma once

#include "passes/lowering/lowering.h"

namespace ingot {

struct IndexedData {
  BufferId buffer;
  /// Over the data's axes. Those that take an index each have a constant stride.
  Index offset;

  static IndexedData of(const Storage& storage) {
    return {storage.buffer, storage.at(variables(storage.shape)).offset};
  }
};

/// A View is read where its source lies, if strides can say where. Anything else is stored first.
IndexedData gathered_data(Lowering& lowering, const Node& gather);

}  // namespace ingot
