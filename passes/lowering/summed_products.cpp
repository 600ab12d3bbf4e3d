#include "passes/lowering/summed_products.h"

namespace ingot {
namespace {

WeightTerm term_for(const Node& product, ProductSpace space) {
  space.extents = product.shape;
  space.k_outer.clear();
  for (const int64_t extent : product.reduced) {
    space.k_outer.push_back(static_cast<int>(space.extents.size()));
    space.extents.push_back(extent);
  }
  return {&product, std::move(space)};
}

bool is_matrix(const Operand& operand) {
  return std::holds_alternative<rt::MatrixOperand>(operand.layout);
}

}  // namespace

SummedProducts::SummedProducts(Lowering& lowering, const Group& group, const ProductSpace& space)
    : lowering_(lowering),
      terms_{term_for(lowering.graph[group.addend], space),
             term_for(lowering.graph[group.anchor()], space)} {}

void SummedProducts::prepare_a(ProductKernel& kernel, ProductSpace& space) {
  std::vector<Operand> parts;
  for (auto& [product, own] : terms_) {
    const Access access = prepare_activations(lowering_, product->inputs[0], product->maps[0], own);
    own.m = terms_[0].space.m;
    parts.push_back(as_operand(lowering_, access, own, own.m).value());
  }
  if (!is_matrix(parts[0])) {
    std::swap(parts[0], parts[1]);
    std::swap(terms_[0], terms_[1]);
  }
  space.m = terms_[0].space.m;
  kernel.k = terms_[0].space.depth() + terms_[1].space.depth();
  kernel.a = std::move(parts[1]);
  // Only the copy engine takes two layouts. Other templates address each packet.
  const PipelineOptions& options = lowering_.options;
  if (!is_matrix(parts[0]) || !options.takes_wgmma()) kernel.a.layout = rt::GatheredOperand{};
  kernel.front = {terms_[0].space.depth(), std::move(parts[0])};
}

Operand SummedProducts::prepare_b(int shuffled_lanes, int64_t& columns) const {
  return prepare_joined_weights(lowering_, terms_, shuffled_lanes, columns);
}

}  // namespace ingot
