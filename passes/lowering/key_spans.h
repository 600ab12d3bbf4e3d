// Tells an attention which keys its mask leaves alone, and which it hides at the end of a row.
#pragma once

#include "passes/lowering/lowering.h"

namespace ingot {

/// Exporters write "hidden" as the lowest finite value. float16's is the least extreme.
inline constexpr double kLowestHalf = -65504;

/// The scale, if `score`, a kernel's for one lane, is dot * scale plus a term that is the same for
/// all queries.
std::optional<double> span_scale_of(const Body& score);

/// Gives a kernel with a `span_scale` its `key_span` and, if wanted, its `key_terms`. It adds the
/// step that finds them unless an earlier attention has the same.
void find_key_spans(Lowering& lowering, const Body& score, AttentionKernel& kernel,
                    bool with_terms);

}  // namespace ingot
