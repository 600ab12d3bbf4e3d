// How operators treat sizes that depend on data. An operator with no rule refuses them.
#pragma once

#include "frontend/sizes/sized.h"

namespace ingot::frontend {

struct SizeRule {
  std::vector<std::string_view> operators;
  Outputs (*import)(const Call&);
  /// The inputs whose values decide the sizes of the results.
  std::vector<size_t> size_inputs = {};
};

using SizeRules = std::vector<SizeRule>;

SizeRules arithmetic_size_rules();
SizeRules indexing_size_rules();
SizeRules shape_size_rules();
SizeRules window_size_rules();

/// Nothing, if no size here depends on data.
std::optional<Outputs> import_with_sizes(const Call& call);
/// The operators that have a rule, sorted.
std::vector<std::string_view> operators_with_size_rules();

/// The operator's ordinary import, with the inputs in `replaced` changed.
Outputs import_at_capacity(const Call& call, const std::map<size_t, Value>& replaced);

}  // namespace ingot::frontend
