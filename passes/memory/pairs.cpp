#include "passes/memory/pairs.h"

#include <algorithm>

#include "ir/program/boxes.h"
#include "passes/memory/memory.h"
#include "passes/templates/pair_tiles.h"

namespace ingot {
namespace {

/// How far ahead the second product may be.
constexpr size_t kMostBetween = 2;
/// Less than this comes back from the cache at little cost.
constexpr size_t kFewestBytes = 1 << 20;

/// Null unless it is a tensor-core product with weights in the order for eight lanes, and no
/// extras.
const ProductKernel* plain_product(const Step& step) {
  const auto* k = std::get_if<ProductKernel>(&step.kernel);
  if (k == nullptr || (step.choice.name != "contract_mma" && step.choice.name != "contract_wgmma"))
    return nullptr;
  const bool has_type = is_half(k->element) || !is_float(k->element);
  return can_hand_on_results(*k) && k->own_weight.result < 0 && has_type ? k : nullptr;
}

/// A pair would fetch each pixel from the cache once for each place in the window.
bool has_windows(const ProductKernel& kernel) {
  if (const auto* image = std::get_if<rt::ImageOperand>(&kernel.a.layout))
    return image->window_height * image->window_width > 1;
  return !kernel.front && std::holds_alternative<rt::GatheredOperand>(kernel.a.layout);
}

/// The store of `first` that gives each row of `second`'s A, whole and in order.
const Store* store_between(const ProductKernel& first, const ProductKernel& second) {
  const auto* matrix = std::get_if<rt::MatrixOperand>(&second.a.layout);
  if (matrix == nullptr || second.front || second.m != first.m || second.k != first.n ||
      size_of(second.element) != size_of(first.element))
    return nullptr;
  const Place read{second.a.buffer(), plain_offset(first, {matrix->row_stride, 0}, second.a.base)};
  const auto store = std::ranges::find(first.epilogue.stores, read, &Store::place);
  return store == first.epilogue.stores.end() ? nullptr : &*store;
}

/// Gives the pair second weights whose terms come in the order in which the first product's sums
/// lie in registers, since wgmma cannot pick them as it reads.
void reorder_terms(Program& program, Operand& weights) {
  Buffer buffer = program.buffers[weights.buffer()];
  for (Packing& packing : buffer.packings) {
    const Shape blocks{element_count(packing.shape) / 32, 4, kBoxThreads, 2};
    const Coords at = variables(blocks);
    const Index place = at[0] * 32 + at[2] * kBoxLanes + at[1] * 2 + at[3];
    packing.map = packing.map.at(unflatten(place, packing.shape));
    packing.shape = blocks;
  }
  weights.body.code[weights.body.result].place.buffer =
      static_cast<BufferId>(program.buffers.size());
  program.buffers.push_back(std::move(buffer));
}

class Pairing {
 public:
  Pairing(Program& program, const PipelineOptions& options)
      : program_(program), options_(options), readers_(reader_counts(program)) {}

  /// Whether it found any.
  bool run() {
    std::vector<Step>& steps = program_.steps;
    bool found = false;
    for (size_t first = 0; first < steps.size(); ++first) {
      const size_t end = std::min(first + 2 + kMostBetween, steps.size());
      for (size_t second = first + 1; second < end && plain_product(steps[first]); ++second)
        found |= join(steps[first], steps[second]);
    }
    return found;
  }

 private:
  /// Leaves `later` with nothing to do.
  bool join(Step& step, Step& later) const {
    const ProductKernel *first = plain_product(step), *second = plain_product(later);
    const Store* const between = second != nullptr ? store_between(*first, *second) : nullptr;
    if (between == nullptr || has_windows(*first) ||
        program_.buffers[between->place.buffer].bytes() < kFewestBytes)
      return false;
    Step rest = later;
    std::get<ProductKernel>(rest.kernel).a = {};
    if (!std::all_of(&step, &later, [&](const Step& other) {
          return Footprint(other).is_independent_of(Footprint(&other == &step ? rest : later));
        }))
      return false;

    const BufferId buffer = between->place.buffer;
    const bool stored =
        readers_[buffer] > 1 || program_.buffers[buffer].kind != Buffer::Kind::Temporary;
    ProductKernel pair = *first;
    pair.next = {second->element, second->n, second->columns, second->b, second->epilogue};
    if (!stored)
      std::erase_if(pair.epilogue.stores,
                    [&](const Store& store) { return store.place.buffer == buffer; });
    pair.epilogue.stores.push_back(*between);
    pair.epilogue.stores.back().place = {kOnChip, Index::variable(kLane, kBoxLanes)};
    std::optional<TemplateChoice> choice = choose_pair(options_, program_, pair, stored);
    if (!choice) return false;
    if (choice->name == "contract_pair_wgmma") reorder_terms(program_, pair.next->b);

    step.kernel = std::move(pair);
    step.choice = std::move(*choice);
    step.role += "_pair";
    step.operations += later.operations;
    step.origins.insert(step.origins.end(), later.origins.begin(), later.origins.end());
    later = {};
    return true;
  }

  Program& program_;
  const PipelineOptions& options_;
  std::vector<int> readers_;
};

}  // namespace

void pair_products(Program& program, const PipelineOptions& options) {
  if (Pairing(program, options).run()) prune_stores(program);
}

}  // namespace ingot
