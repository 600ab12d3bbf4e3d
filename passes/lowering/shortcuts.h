// Formulas for which a GPU has a shorter approximation than their parts add up to.
#pragma once

#include <optional>

#include "ir/program/body.h"

namespace ingot {

/// What can stand for `last`, a 16-bit Apply whose operands are in `body`.
std::optional<Instruction> find_shortcut(const Body& body, const Instruction& last);

}  // namespace ingot
