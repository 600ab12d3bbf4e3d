// Finds the plan for the shapes that a caller gives, or says why there is none.
#include <cstring>

#include "runtime/host/plan.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

bool is_row_dimension(const Model& model, const DimInfo& dim) {
  return has_rows(model) && strcmp(dim.name, model.row_dimension) == 0;
}

/// Learns the size of each range from what is given.
class RangeSizes {
 public:
  RangeSizes(const Model& model, const GivenShape* shapes, List<DimInfo> dims) : model_(model) {
    for (const DimInfo& dim : dims) learn(range_named(model, dim.name), dim.size, "");
    // A variant with listed sizes does not say which axis has which range, but another does.
    for (const Variant& variant : model.variants) {
      for (size_t i = 0; i < variant.inputs.size(); ++i) {
        if (const GivenShape& shape = shapes[i]) learn_from(variant.inputs[i], *shape);
      }
    }
    for (size_t i = 0; i < model.ranges.size(); ++i) {
      if (sources_[i] != nullptr) continue;
      const RangeInfo& range = model.ranges[i];
      plan_.sizes[i] = range.listed.size() > 0 ? range.listed[0] : range.span.high;
      plan_.ambiguous = true;
    }
    if (model.row_range >= 0) plan_.rows = plan_.sizes[model.row_range];
  }

  /// It has no variant yet.
  const Plan& plan() const { return plan_; }

 private:
  static std::string source_text(const char* input) {
    return input[0] == '\0' ? "--dim" : text("input '%s'", input);
  }

  void learn_from(const TensorInfo& info, List<int64_t> shape) {
    if (shape.size() != info.shape.size()) return;
    if (info.row_axis >= 0) learn(model_.row_range, shape[info.row_axis], info.name);
    for (size_t axis = 0; axis < info.axes.size(); ++axis) {
      learn(info.axes[axis].range, shape[axis], info.name);
    }
  }

  /// `input` is "" for a size that is given by name.
  void learn(int position, int64_t size, const char* input) {
    if (position < 0) return;
    const RangeInfo& range = model_.ranges[position];
    if (sources_[position] != nullptr) {
      if (size == plan_.sizes[position]) return;
      fail(BadInput, "%s has %s=%ld, but %s has %s=%ld; they must agree",
           source_text(sources_[position]).c_str(), range.name, plan_.sizes[position],
           source_text(input).c_str(), range.name, size);
    }
    bool is_offered = range.span.holds(size);
    for (const int64_t listed : range.listed) is_offered = is_offered || size == listed;
    if (!is_offered) {
      fail(BadInput, "%s has %s=%ld, which is outside this program's range, %s=%s",
           source_text(input).c_str(), range.name, size, range.name,
           range_text(range.span, range.listed).c_str());
    }
    sources_[position] = input;
    plan_.sizes[position] = size;
  }

  const Model& model_;
  Plan plan_;
  const char* sources_[MostRanges]{};
};

/// Tests one variant against what is given, and learns the number of rows from it.
class VariantMatch {
 public:
  VariantMatch(const Model& model, const Variant& variant, int64_t rows)
      : model_(model), variant_(variant), rows_(rows) {}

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
    if (range_named(model_, given.name) >= 0) return true;
    for (const DimInfo& dim : variant_.dims) {
      if (strcmp(dim.name, given.name) == 0) return dim.size == given.size;
    }
    return false;
  }

  bool fits_shape(const TensorInfo& info, List<int64_t> shape) {
    if (shape.size() != info.shape.size()) return false;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (info.varies_along(axis)) continue;
      const bool is_rows = static_cast<int>(axis) == info.row_axis;
      if (is_rows ? !fits_rows(shape[axis]) : shape[axis] != info.shape[axis]) return false;
    }
    return true;
  }

  const Model& model_;
  const Variant& variant_;
  int64_t rows_;
};

std::string sizes_text(List<int64_t> shape) {
  std::string result;
  for (const int64_t size : shape) result += text("x%ld", size);
  return result.empty() ? "scalar" : result.substr(1);
}

std::string offered_shape(const Model& model, const TensorInfo& info) {
  const char* separator = model.ranges.size() > 0 ? " x " : "x";
  std::string result;
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    if (axis > 0) result += separator;
    if (static_cast<int>(axis) == info.row_axis) {
      result += model.row_range >= 0 ? model.row_dimension : "N";
    } else {
      result += info.varies_along(axis) ? info.axes[axis].formula : text("%ld", info.shape[axis]);
    }
  }
  return result.empty() ? "scalar" : result;
}

std::string offer_text(const Model& model, const Variant& variant) {
  std::string dims, shapes;
  for (const DimInfo& dim : variant.dims) {
    std::string sizes = is_row_dimension(model, dim) ? "N" : text("%ld", dim.size);
    if (const int range = range_named(model, dim.name); range >= 0) {
      sizes = range_text(model.ranges[range].span, model.ranges[range].listed);
    }
    dims += text("%s=%s ", dim.name, sizes.c_str());
  }
  for (const TensorInfo& info : variant.inputs) {
    if (!is_given_each_run(info)) continue;
    shapes += text(", '%s' %s", info.name, offered_shape(model, info).c_str());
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
    if (model.variants[i].family == i) offers += "; " + offer_text(model, most_general(model, i));
  }
  if (has_rows(model) && model.row_range < 0)
    offers += text(", with any N from 1 to %ld", MostRows);
  if (model.row_obstacle[0] != '\0' && model.ranges.size() == 0)
    offers += text(". No other size, since %s", model.row_obstacle);
  fail(BadInput, "no variant takes %s. This program was compiled for %s", given.c_str() + 2,
       offers.c_str() + 2);
}

}  // namespace

Plan find_plan(const Model& model, const GivenShape* shapes, List<DimInfo> dims) {
  const RangeSizes ranges(model, shapes, dims);
  Plan plan = ranges.plan();
  bool found = false;
  for (size_t i = 0; i < model.variants.size(); ++i) {
    const Variant& variant = model.variants[i];
    VariantMatch match(model, variant, ranges.plan().rows);
    if (!holds(variant, plan) || !match.fits(shapes, dims)) continue;
    if (!found) {
      plan.variant = i;
      plan.rows = match.rows();
    } else if (!serves(model, variant, plan) || plan.rows != match.rows()) {
      plan.ambiguous = true;
    }
    found = true;
  }
  if (!found) refuse_shapes(model, shapes, dims);
  return with_rows(model, plan, plan.rows);
}

}  // namespace ingot::rt
