#include "cli/commands/size_flags.h"

#include <algorithm>
#include <format>
#include <set>

#include "cli/commands/size_syntax.h"
#include "ir/error.h"
#include "runtime/model.h"

namespace ingot {
namespace {

class SizeFlags {
 public:
  SizeFlags(const ModelReader& model, ModelOptions& options) : model_(model), options_(options) {}

  void add_dim(DimSizes dim) {
    if (find_dim(dim.name) != nullptr) {
      throw InputError("--dim names '" + dim.name + "' twice; list its sizes as NAME=N,N");
    }
    from_dim_flags_.insert(dim.name);
    options_.dims.push_back(std::move(dim));
  }

  void add_shapes(const std::vector<std::string>& arguments) {
    for (const auto& [input, axes] : parsed("--shape", arguments)) {
      std::vector<Dimension> shape;
      for (const Axis& axis : axes) {
        if (const auto* size = std::get_if<int64_t>(&axis)) {
          shape.push_back({*size});
        } else if (const auto* name = std::get_if<std::string>(&axis)) {
          shape.push_back({-1, *name});
        } else {
          shape.push_back(
              ranged("--shape", input, shape.size(), {"", {}, std::get<SizeRange>(axis)}));
        }
      }
      add_shape(input, std::move(shape));
    }
  }

  /// As in trtexec, --optShapes stands in for an end that is not given.
  void add_profile(const SizeArguments& arguments) {
    const std::map<std::string, Shape> least = numbers("--minShapes", arguments.min_shapes);
    const std::map<std::string, Shape> most = numbers("--maxShapes", arguments.max_shapes);
    const std::map<std::string, Shape> usual = numbers("--optShapes", arguments.opt_shapes);
    std::set<std::string> inputs;
    for (const auto* shapes : {&least, &usual, &most}) {
      for (const auto& [input, shape] : *shapes) inputs.insert(input);
    }
    for (const std::string& input : inputs) {
      const Shape* opt = usual.contains(input) ? &usual.at(input) : nullptr;
      const auto end = [&](const std::map<std::string, Shape>& shapes, const char* flag) {
        if (shapes.contains(input)) return shapes.at(input);
        if (opt == nullptr) throw InputError(std::format("{} lacks the input '{}'", flag, input));
        return *opt;
      };
      add_profiled(input, end(least, "--minShapes"), opt, end(most, "--maxShapes"));
    }
  }

 private:
  DimSizes* find_dim(const std::string& name) const {
    const auto found = std::ranges::find(options_.dims, name, &DimSizes::name);
    return found == options_.dims.end() ? nullptr : &*found;
  }

  const ValueInfo* find_input(const std::string& name) const {
    const std::vector<ValueInfo>& inputs = model_().inputs;
    const auto found = std::ranges::find(inputs, name, &ValueInfo::name);
    return found == inputs.end() ? nullptr : &*found;
  }

  TypedShapes parsed(const std::string& flag, const std::vector<std::string>& arguments) const {
    return parse_shapes(flag, arguments,
                        [this](const std::string& name) { return find_input(name) != nullptr; });
  }

  std::map<std::string, Shape> numbers(const std::string& flag,
                                       const std::vector<std::string>& arguments) const {
    std::map<std::string, Shape> shapes;
    for (const auto& [input, axes] : parsed(flag, arguments)) {
      if (find_input(input) == nullptr) {
        std::string names;
        for (const ValueInfo& other : model_().inputs) names += ", '" + other.name + "'";
        throw InputError(std::format("{}: the model has no input '{}'; its inputs are {}", flag,
                                     input, names.empty() ? "none" : names.substr(2)));
      }
      Shape& shape = shapes[input];
      for (const Axis& axis : axes) {
        if (!std::holds_alternative<int64_t>(axis)) {
          throw InputError(std::format("{} takes only numbers, as in {}:1x3x224x224", flag, input));
        }
        shape.push_back(std::get<int64_t>(axis));
      }
    }
    return shapes;
  }

  void add_profiled(const std::string& input, const Shape& low, const Shape* opt,
                    const Shape& high) {
    const Shape& middle = opt != nullptr ? *opt : low;
    if (!std::ranges::equal(low, middle, std::less_equal{}) ||
        !std::ranges::equal(middle, high, std::less_equal{})) {
      throw InputError(std::format(
          "the shapes of the input '{}' must have one rank, and no size may fall from --minShapes "
          "({}) {}to --maxShapes ({})",
          input, to_string(low), opt != nullptr ? "to --optShapes (" + to_string(*opt) + ") " : "",
          to_string(high)));
    }
    std::vector<Dimension> shape;
    for (size_t axis = 0; axis < low.size(); ++axis) {
      const DimSizes sizes{"", opt != nullptr ? Shape{middle[axis]} : Shape{},
                           SizeRange{low[axis], high[axis]}};
      shape.push_back(low[axis] == high[axis] ? Dimension{low[axis]}
                                              : ranged("--maxShapes", input, axis, sizes));
    }
    add_shape(input, std::move(shape));
  }

  /// Makes a dimension of an axis that has sizes but no name. It takes the file's name, unless an
  /// axis with other sizes has taken that.
  Dimension ranged(const char* flag, const std::string& input, size_t axis, DimSizes sizes) {
    const ValueInfo* declared = find_input(input);
    if (declared != nullptr && declared->shape && axis < declared->shape->size()) {
      const Dimension& own = (*declared->shape)[axis];
      if (own.size >= 0) {
        throw InputError(
            std::format("{} gives axis {} of the input '{}' a range, but the model "
                        "fixes it at {}; export the model with that axis dynamic",
                        flag, axis, input, own.size));
      }
      if (is_named(own)) sizes.name = own.symbol;
    }
    const DimSizes* known = sizes.name.empty() ? nullptr : find_dim(sizes.name);
    if (known != nullptr && *known == sizes) return {-1, sizes.name};
    if (known != nullptr && from_dim_flags_.contains(sizes.name)) {
      throw InputError(std::format("--dim and {} give '{}' different sizes; keep one of them", flag,
                                   sizes.name));
    }
    if (known != nullptr || sizes.name.empty()) sizes.name = std::format("{}.{}", input, axis);
    if (find_dim(sizes.name) != nullptr) {
      throw InputError(std::format("--dim and {} both give sizes for '{}'", flag, sizes.name));
    }
    return {-1, options_.dims.emplace_back(std::move(sizes)).name};
  }

  void add_shape(const std::string& input, std::vector<Dimension> shape) {
    ImportOptions& import = options_.import;
    if (import.shapes.contains(input) || import.named_shapes.contains(input)) {
      throw InputError("the input '" + input +
                       "' is in --shape and in --minShapes, --optShapes or --maxShapes; keep one");
    }
    if (std::ranges::count(shape, -1, &Dimension::size) > 0) {
      import.named_shapes[input] = std::move(shape);
      return;
    }
    Shape& fixed = import.shapes[input];
    for (const Dimension& dimension : shape) fixed.push_back(dimension.size);
  }

  const ModelReader& model_;
  ModelOptions& options_;
  std::set<std::string> from_dim_flags_;
};

}  // namespace

void add_sizes(const SizeArguments& arguments, const ModelReader& model, ModelOptions& options) {
  SizeFlags flags(model, options);
  for (const std::string& argument : arguments.dims) flags.add_dim(parse_dim(argument));
  flags.add_shapes(arguments.shapes);
  flags.add_profile(arguments);
  const auto has_range = [](const DimSizes& dim) { return dim.range.has_value(); };
  if (static_cast<size_t>(std::ranges::count_if(options.dims, has_range)) > rt::MostRanges) {
    throw InputError(
        std::format("at most {} dimensions can have a range; give axes that always "
                    "agree one name, as in --shape a=N,8 --shape b=N",
                    rt::MostRanges));
  }
}

}  // namespace ingot
