// Takes a learnt bias out of a score, so that the mask beside it can still have spans.
#pragma once

#include <optional>

#include "passes/lowering/lowering.h"

namespace ingot {

/// For each key that is not hidden, a score is `rest` plus `factor` times the bias.
struct ScoreBias {
  Body rest;
  double factor;
};

/// `load` may be -1. Nothing unless it is of a weight that is added, and too small to hide or show
/// a key.
std::optional<ScoreBias> find_score_bias(const Program& program, const Body& score, ValueId load);

/// Two dot products, each plus `factor` times its lane of `bias`.
Body biased_dots(Lowering& lowering, const Place& bias, double factor);

}  // namespace ingot
