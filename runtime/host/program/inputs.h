// Gathers and checks the inputs that the command line names.
#pragma once

#include <vector>

#include "runtime/host/array.h"
#include "runtime/host/plan.h"
#include "runtime/host/program/options.h"

namespace ingot::rt {

struct Inputs {
  Plan plan;
  /// One for each of a variant's inputs. State and frozen ones have no bytes unless given.
  std::vector<Array> arrays;
  /// With --sequence: the number of runs. Inputs that change have that as one more first axis.
  size_t runs = 1;
  bool any_random = false;
};

Inputs gather_inputs(const Model& model, const Options& options);

/// Seeded values for all that a run needs.
Inputs random_inputs(const Model& model, const Plan& plan);

}  // namespace ingot::rt
