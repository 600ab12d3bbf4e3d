#include "runtime/host/plan.h"

#include <cstring>

#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

bool is_row_dimension(const Model& model, const DimInfo& dim) {
  return has_rows(model) && strcmp(dim.name, model.row_dimension) == 0;
}

/// Tests one variant against what is given, and learns the number of rows from it.
class VariantMatch {
 public:
  VariantMatch(const Model& model, const Variant& variant) : model_(model), variant_(variant) {}

  bool fits(const GivenShape* shapes, List<DimInfo> dims) {
    for (const DimInfo& dim : dims) {
      if (!fits_dim(dim)) return false;
    }
    for (size_t i = 0; i < variant_.inputs.size(); ++i) {
      if (const GivenShape& shape = shapes[i]; shape && !fits_shape(variant_.inputs[i], *shape)) {
        return false;
      }
    }
    return true;
  }

  int64_t rows() const { return rows_ > 0 ? rows_ : variant_.rows; }

 private:
  bool fits_rows(int64_t rows) {
    if (rows < 1 || rows > MostRows || (rows_ > 0 && rows != rows_)) return false;
    rows_ = rows;
    return true;
  }

  bool fits_dim(const DimInfo& given) {
    if (is_row_dimension(model_, given)) return fits_rows(given.size);
    for (const DimInfo& dim : variant_.dims) {
      if (strcmp(dim.name, given.name) == 0) return dim.size == given.size;
    }
    return false;
  }

  bool fits_shape(const TensorInfo& info, List<int64_t> shape) {
    if (shape.size() != info.shape.size()) return false;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const bool is_rows = static_cast<int>(axis) == info.row_axis;
      if (is_rows ? !fits_rows(shape[axis]) : shape[axis] != info.shape[axis]) return false;
    }
    return true;
  }

  const Model& model_;
  const Variant& variant_;
  int64_t rows_ = 0;
};

std::string sizes_text(List<int64_t> shape, int row_axis = -1) {
  std::string result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result += static_cast<int>(axis) == row_axis ? "xN" : text("x%ld", shape[axis]);
  }
  return result.empty() ? "scalar" : result.substr(1);
}

std::string offer_text(const Model& model, const Variant& variant) {
  std::string dims, shapes;
  for (const DimInfo& dim : variant.dims) {
    dims += is_row_dimension(model, dim) ? text("%s=N ", dim.name)
                                         : text("%s=%ld ", dim.name, dim.size);
  }
  for (const TensorInfo& info : variant.inputs) {
    if (!is_given_each_run(info)) continue;
    shapes += text(", '%s' %s", info.name, sizes_text(info.shape, info.row_axis).c_str());
  }
  return dims + "(" + shapes.substr(shapes.empty() ? 0 : 2) + ")";
}

[[noreturn]] void refuse_shapes(const Model& model, const GivenShape* shapes, List<DimInfo> dims) {
  std::string given, offers;
  for (const DimInfo& dim : dims) given += text(", %s=%ld", dim.name, dim.size);
  const List<TensorInfo> inputs = model.variants[0].inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const GivenShape& shape = shapes[i]) {
      given += text(", '%s' %s", inputs[i].name, sizes_text(*shape).c_str());
    }
  }
  for (size_t i = 0; i < model.variants.size(); ++i) {
    if (model.variants[i].family == i) offers += "; " + offer_text(model, model.variants[i]);
  }
  if (has_rows(model)) offers += text(", with any N from 1 to %ld", MostRows);
  if (model.row_obstacle[0] != '\0')
    offers += text(". No other size, since %s", model.row_obstacle);
  fail(BadInput, "no variant takes %s. This program was compiled for %s", given.c_str() + 2,
       offers.c_str() + 2);
}

/// The least time for `rows` rows, and the pieces that it starts with.
double cheapest_pieces(const Model& model, size_t family, int64_t rows, Pieces& first) {
  for (size_t i = family; i < model.variants.size(); ++i) {
    if (model.variants[i].family != family || model.variants[i].rows != rows) continue;
    first = {i, 1, rows};
    return model.variants[i].cost;
  }
  double least = -1;
  for (size_t i = family; i < model.variants.size(); ++i) {
    const Variant& variant = model.variants[i];
    if (variant.family != family || variant.rows == 0) continue;
    const Pieces pieces =
        variant.rows > rows ? Pieces{i, 1, rows} : Pieces{i, rows / variant.rows, variant.rows};
    double cost = static_cast<double>(pieces.runs) * variant.cost;
    if (Pieces later; rows % pieces.rows > 0) {
      cost += cheapest_pieces(model, family, rows % pieces.rows, later);
    }
    if (least >= 0 && cost >= least) continue;
    least = cost;
    first = pieces;
  }
  return least;
}

}  // namespace

Plan find_plan(const Model& model, const GivenShape* shapes, List<DimInfo> dims) {
  std::optional<Plan> found;
  for (size_t i = 0; i < model.variants.size(); ++i) {
    const Variant& variant = model.variants[i];
    VariantMatch match(model, variant);
    if (!match.fits(shapes, dims)) continue;
    if (!found) {
      found = Plan{i, match.rows()};
    } else if (model.variants[found->variant].family != variant.family ||
               found->rows != match.rows()) {
      found->ambiguous = true;
    } else if (variant.rows == found->rows) {
      found->variant = i;
    }
  }
  if (!found) refuse_shapes(model, shapes, dims);
  return *found;
}

int64_t planned_size(const Model& model, const Plan& plan, const TensorInfo& info, size_t axis) {
  if (static_cast<int>(axis) != info.row_axis) return info.shape[axis];
  return info.shape[axis] / model.variants[plan.variant].rows * plan.rows;
}

size_t planned_bytes(const Model& model, const Plan& plan, const TensorInfo& info) {
  if (info.row_axis < 0) return info.bytes;
  return info.bytes / model.variants[plan.variant].rows * plan.rows;
}

std::vector<Array> planned_arrays(const Model& model, const Plan& plan, List<TensorInfo> tensors) {
  std::vector<Array> arrays;
  for (const TensorInfo& info : tensors) {
    arrays.push_back({info.name, info.dtype, {}, ""});
    for (size_t axis = 0; axis < info.shape.size(); ++axis) {
      arrays.back().shape.push_back(planned_size(model, plan, info, axis));
    }
  }
  return arrays;
}

Pieces next_pieces(const Model& model, const Plan& plan, int64_t remaining) {
  Pieces pieces{plan.variant, 1, remaining};
  const Variant& variant = model.variants[plan.variant];
  if (remaining != variant.rows) cheapest_pieces(model, variant.family, remaining, pieces);
  return pieces;
}

std::string dims_text(const Model& model, const Plan& plan) {
  std::string result;
  for (const DimInfo& dim : model.variants[plan.variant].dims) {
    result += text(" %s=%ld", dim.name, is_row_dimension(model, dim) ? plan.rows : dim.size);
  }
  return result.substr(result.empty() ? 0 : 1);
}

}  // namespace ingot::rt
