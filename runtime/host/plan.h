// Finds the variants that serve a run's shapes. Finding them allocates nothing.
#pragma once

#include <optional>
#include <string>

#include "runtime/host/array.h"
#include "runtime/model.h"

namespace ingot::rt {

struct Plan {
  /// The variant with these shapes or, if `rows` is not its own, one of the right family.
  size_t variant = 0;
  int64_t rows = 0;  ///< The size of Model::row_dimension, or 0.
  /// Set if too few shapes were given to leave just one choice. This is then the first.
  bool ambiguous = false;
};

inline Plan plan_of(const Model& model, size_t variant) {
  return {variant, model.variants[variant].rows};
}

/// Neither frozen nor state.
inline bool is_given_each_run(const TensorInfo& info) {
  return info.frozen == nullptr && info.state < 0;
}

inline bool has_rows(const Model& model) { return model.row_dimension[0] != '\0'; }
inline bool has_one_shape(const Model& model) {
  return model.variants.size() == 1 && !has_rows(model);
}

/// Unset where an input's shape is not known.
using GivenShape = std::optional<List<int64_t>>;

/// `shapes` has one for each input. Throws Failure, listing the shapes on offer.
Plan find_plan(const Model& model, const GivenShape* shapes, List<DimInfo> dims = {});

/// The size that a tensor of the plan's variant has along `axis`, and its bytes.
int64_t planned_size(const Model& model, const Plan& plan, const TensorInfo& info, size_t axis);
size_t planned_bytes(const Model& model, const Plan& plan, const TensorInfo& info);
/// Names, types and the plan's shapes, with no bytes.
std::vector<Array> planned_arrays(const Model& model, const Plan& plan, List<TensorInfo> tensors);

/// `runs` runs of a variant, each on `rows` of the caller's rows. It pads if it has more.
struct Pieces {
  size_t variant = 0;
  int64_t runs = 1, rows = 0;
};

/// How to begin on the last `remaining` of a plan's rows, so that they all take the least time.
Pieces next_pieces(const Model& model, const Plan& plan, int64_t remaining);

/// Calls `visit(variant, first_row, rows)` for each run that a plan takes.
template <class F>
void for_each_piece(const Model& model, const Plan& plan, F visit) {
  int64_t done = 0;
  do {
    const Pieces pieces = next_pieces(model, plan, plan.rows - done);
    for (int64_t run = 0; run < pieces.runs; ++run, done += pieces.rows) {
      visit(pieces.variant, done, pieces.rows);
    }
  } while (done < plan.rows);
}

/// "batch=8 sequence=64".
std::string dims_text(const Model& model, const Plan& plan);

}  // namespace ingot::rt
