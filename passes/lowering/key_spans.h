// Tells an attention which keys its mask leaves alone, and which it hides at the ends of a row.
#pragma once

#include "passes/lowering/lowering.h"

namespace ingot {

/// Scores of this size keep their precision when a kernel scales them before it subtracts.
inline constexpr double kNearZero = 256;

/// Gives the kernel a `span_scale` and `span_sharers`, if `score`, its own for one lane, is
/// dot * scale plus a mask whose spans are worth finding.
void plan_key_spans(const Program& program, const Body& score, AttentionKernel& kernel);

/// Gives a kernel with a `span_scale` its `key_span` and, if wanted, its `key_terms`. It adds the
/// steps that find them unless an earlier attention has the same.
void find_key_spans(Lowering& lowering, const Body& score, AttentionKernel& kernel,
                    bool with_terms);

}  // namespace ingot
