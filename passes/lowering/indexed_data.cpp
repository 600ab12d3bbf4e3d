#include "passes/lowering/indexed_data.h"

#include <algorithm>

#include "passes/analysis/patterns.h"

namespace ingot {

IndexedData gathered_data(Lowering& lowering, const Node& gather) {
  const NodeId id = gather.inputs[0];
  const Node& data = lowering.graph[id];
  // Neighbours that choose along the last axis tend to choose neighbours.
  const int last = data.rank() - 1;
  const bool along_last = last > 0 && gather.indexed_axes == std::vector{last};

  if (is_unguarded_view(data) && !lowering.find(id) && lowering.find(data.inputs[0])) {
    const Place place = lowering.find(data.inputs[0])->at(data.maps[0].coords);
    const auto has_stride = [&](int axis) {
      const int64_t stride = place.offset.coefficient(axis);
      return (along_last ? stride == 1 : stride > 0) &&
             !(place.offset - Index::variable(axis, data.shape[axis]) * stride).uses(axis);
    };
    if (std::ranges::all_of(gather.indexed_axes, has_stride)) return {place.buffer, place.offset};
  }
  return IndexedData::of(lowering.require(id, along_last ? last : -1));
}

}  // namespace ingot
