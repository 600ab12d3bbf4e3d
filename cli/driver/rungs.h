// From the sizes that were asked for to the capacities that are compiled.
#pragma once

#include "cli/driver/variants.h"

namespace ingot {

/// Each combination of listed sizes and whole ranges that needs variants of its own. The last
/// dimension changes fastest. Throws InputError if there are too many.
std::vector<Region> regions_of(const std::vector<DimSizes>& dims);

struct Rungs {
  /// For each of the model's variants, which is the top of a region. The first holds all its sizes.
  std::vector<std::vector<Region>> ladders;
  RungBudget budget;
};

Rungs choose_rungs(const ModelGraphs& model, LoadedModel& loaded, const ModelOptions& wanted,
                   const PipelineOptions& pipeline);

/// One of the rungs of `top`, which is that region's static variant.
VariantGraph rung_of(VariantGraph top, const Region& rung, const std::string& row_dimension);
/// The one that takes all of its region.
VariantGraph whole_rung(const VariantGraph& top, const std::string& row_dimension);
ImportOptions import_for(const VariantGraph& rung, const ModelOptions& wanted);

/// Tells a variant's program where its rows are, and lets a rung on a GPU skip the spare ones.
void give_rows(Program& program, const VariantGraph& variant);

}  // namespace ingot
