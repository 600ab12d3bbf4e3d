#include "passes/memory/in_place.h"

#include <algorithm>

namespace ingot {
namespace {

/// A body that runs once at each of its points, and how many elements those hold.
struct Sweep {
  const Body* body = nullptr;
  int64_t elements = 0;
};

/// A pointwise kernel does all its loads first. The others do those that a store needs before it,
/// so their stores must all be of one value.
Sweep sweep_of(const Step& step) {
  if (const auto* kernel = std::get_if<PointwiseKernel>(&step.kernel))
    return {&kernel->body, kernel->packets * kernel->body.lanes};
  Sweep sweep;
  if (const auto* rows = std::get_if<RowsKernel>(&step.kernel);
      rows && std::ranges::all_of(rows->body.stores, &Store::per_column))
    sweep = {&rows->body, rows->rows * rows->columns * rows->body.lanes};
  // Neighbouring patches compute their borders twice.
  if (const auto* product = std::get_if<ProductKernel>(&step.kernel);
      product && !product->patches && product->chosen.choices == 0)
    sweep = {&product->epilogue, product->batch * product->m * product->n};
  const auto differs = [&](const Store& store) {
    return store.value != sweep.body->stores[0].value;
  };
  return sweep.body == nullptr || std::ranges::any_of(sweep.body->stores, differs) ? Sweep{}
                                                                                   : sweep;
}

}  // namespace

bool reads_where_it_writes(const Step& step, BufferId read, BufferId written) {
  const Body* const own = sweep_of(step).body;
  if (own == nullptr) return false;
  std::vector<Index> targets;
  for (const Store& store : own->stores) {
    if (!store.place.indices.empty()) return false;
    if (store.place.buffer == written) targets.push_back(store.place.offset);
  }
  for (const Body* body : step.bodies()) {
    const std::vector<bool> live = body->live();
    for (size_t id = 0; id < live.size(); ++id) {
      const Place& place = body->code[id].place;
      if (!live[id] || place.buffer != read) continue;
      if (body != own || targets.size() != 1 || !place.indices.empty() ||
          place.offset != targets[0])
        return false;
    }
  }
  return true;
}

bool may_overwrite(const Program& program, const Step& step, BufferId read, BufferId written) {
  const Buffer &from = program.buffers[read], &to = program.buffers[written];
  return from.count == to.count && from.bytes() == to.bytes() &&
         to.count == sweep_of(step).elements && reads_where_it_writes(step, read, written);
}

}  // namespace ingot
