#include "cli/driver/joined_lengths.h"

#include <algorithm>

#include "cli/driver/log.h"
#include "cli/driver/rungs.h"
#include "ir/error.h"
#include "passes/analysis/ignored_padding.h"
#include "runtime/host/padding.h"

namespace ingot {
namespace {

/// For each region in which the dimension has its range.
PaddingProof prove(const ModelGraphs& model, LoadedModel& loaded, const ModelOptions& wanted,
                   const std::string& dimension) {
  PaddingProof all;
  for (const VariantGraph& top : model.variants) {
    const SizeRange range =
        std::ranges::find(top.region, dimension, &VaryingDimension::name)->range;
    if (range.low == range.high) continue;
    const Graph graph =
        loaded.import(import_for(whole_rung(top, model.row_dimension), wanted)).graph;
    const std::vector<VaryingDimension>& varying = graph.varying.dimensions;
    const auto own = std::ranges::find(varying, dimension, &VaryingDimension::name);
    if (own == varying.end()) return {"no input has it"};
    PaddingProof proof = prove_ignored_padding(graph, static_cast<int>(own - varying.begin()));
    if (!proof.obstacle.empty()) return proof;
    if (proof.mask.empty()) continue;
    if (!all.mask.empty() && all.mask != proof.mask) return {"its mask changes with the sizes"};
    all = std::move(proof);
  }
  return all;
}

}  // namespace

void find_padded_dimension(ModelGraphs& model, LoadedModel& loaded, const ModelOptions& wanted) {
  if (model.row_dimension.empty()) return;
  const auto is_candidate = [&](const DimSizes& dim) {
    return dim.range && dim.name != model.row_dimension;
  };
  for (const DimSizes& dim : wanted.dims) {
    if (!is_candidate(dim)) continue;
    PaddingProof proof;
    try {
      proof = prove(model, loaded, wanted, dim.name);
    } catch (const InputError&) {
      return;  // It comes again, with its sizes, when the rungs are imported.
    }
    if (proof.obstacle.empty()) {
      progress("zeros after the end of '" + dim.name +
               "' change no result, so a server joins requests of different lengths");
      model.properties[rt::PaddedDimension] = dim.name;
      if (!proof.mask.empty()) model.properties[rt::PaddingMask] = proof.mask;
      return;
    }
    if (std::ranges::count_if(wanted.dims, is_candidate) == 1) {
      progress("a server joins only requests with equal '" + dim.name + "', since " +
               proof.obstacle);
    }
  }
}

}  // namespace ingot
