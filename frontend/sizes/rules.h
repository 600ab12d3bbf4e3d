// How operators treat sizes that vary, whether with a range, with data or with a decoder's cache.
#pragma once

#include "frontend/sizes/default_rule.h"

namespace ingot::frontend {

struct SizeRule {
  std::vector<std::string_view> operators;
  Outputs (*import)(const Call&);
  /// The inputs whose values decide the sizes of the results.
  std::vector<size_t> size_inputs = {};
  /// Whether any values of those have a meaning, as a slice's bounds do but a new shape does not.
  bool takes_any_values = false;
  /// Whether a sample freezes them even where they, or the operands' sizes, depend on data.
  bool prefers_samples = false;
};

using SizeRules = std::vector<SizeRule>;

SizeRules arithmetic_size_rules();
SizeRules indexing_size_rules();
SizeRules resize_size_rules();
SizeRules shape_size_rules();
SizeRules slicing_size_rules();
SizeRules window_size_rules();

/// Imports a node by its rule if a size varies there, and otherwise by its operator's function.
Outputs import_operator(const Call& call);
/// The operators that can do more with a varying axis than treat it elementwise, sorted.
std::vector<std::string_view> operators_with_size_rules();

/// The operator's own function.
Outputs import_plainly(const Call& call);
/// The same, with the inputs in `replaced` changed.
Outputs import_at_capacity(const Call& call, const std::map<size_t, Operand>& replaced);
/// An operand that an operator's function takes as a plain tensor, and can ask the true sizes of.
Operand at_capacity(const Sized& x);

/// The attribute `name`, or else input i, as int64 scalars.
std::vector<Value> size_list(const Call& call, std::string_view name, size_t i);

}  // namespace ingot::frontend
