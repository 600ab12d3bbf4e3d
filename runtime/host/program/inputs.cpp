#include "runtime/host/program/inputs.h"

#include <cstring>

#include "runtime/host/files.h"
#include "runtime/host/tensor_file.h"

namespace ingot::rt {
namespace {

Array random_values(const Array& like, const TensorInfo& info, size_t position) {
  return random_array(like.dtype, like.shape, info.index_limit, position);
}

/// Reads all files first, since their shapes choose the variant that they are then held to.
class InputGatherer {
 public:
  InputGatherer(const Model& model, const Options& options)
      : model_(model),
        options_(options),
        infos_(model.variants[0].inputs),
        wanted_(planned_arrays(model, plan_of(model, 0), infos_)),
        arrays_(infos_.size()),
        sources_(infos_.size()) {}

  void add_argument(const std::string& argument) {
    // A name may hold '=' itself, so the longest one that fits wins.
    size_t named = infos_.size();
    size_t length = 0;
    for (size_t i = 0; i < infos_.size(); ++i) {
      const std::string prefix = wanted_[i].name + "=";
      if (prefix.size() <= length || !argument.starts_with(prefix)) continue;
      named = i;
      length = prefix.size();
    }
    const size_t equals = argument.rfind('=');
    if (length > 0) {
      add_file(named, argument.substr(length));
    } else if (equals != std::string::npos && !path_exists(argument)) {
      fail(BadInput, "the model has no input '%s'; its inputs are %s",
           argument.substr(0, equals).c_str(), listing().c_str());
    } else if (argument.ends_with(".npz")) {
      add_archive(argument);
    } else {
      add_file(only_input(argument), argument);
    }
  }

  /// Supplies only what --input has not.
  void add_folder(const std::string& folder) {
    for (size_t i = 0; i < infos_.size(); ++i) {
      const size_t number = input_file_numbers()[i];
      const std::string path = numbered_file(folder, "input", number);
      if (is_given(i) || (infos_[i].state >= 0 && !options_.load_state.empty())) continue;
      if (!path.empty()) {
        add_file(i, path);
      } else if (is_given_each_run(infos_[i])) {
        fail(BadInput, "%s has no input_%zu.npy or input_%zu.pb, for input %s", folder.c_str(),
             number, number, described(i).c_str());
      }
    }
  }

  Inputs finish(bool allow_random) {
    Inputs inputs{choose_plan()};
    infos_ = model_.variants[inputs.plan.variant].inputs;
    wanted_ = planned_arrays(model_, inputs.plan, infos_);
    bool any_given = false;
    for (size_t i = 0; i < infos_.size(); ++i) {
      any_given = any_given || is_given(i);
      if (is_given(i)) conform(i, inputs);
    }
    if (options_.sequence && first_changing_ == nullptr) {
      fail(BadInput,
           "--sequence needs an input with one more axis in front, for the runs; the inputs are %s",
           listing().c_str());
    }
    for (size_t i = 0; i < infos_.size(); ++i) {
      if (is_given(i) || !is_given_each_run(infos_[i])) continue;
      if (!allow_random) {
        fail(BadInput, "input %s is missing; give it with --input %s=FILE or --data DIR",
             described(i).c_str(), infos_[i].name);
      }
      if (any_given) print_notice(text("input '%s' gets random values", infos_[i].name));
      arrays_[i] = random_values(wanted_[i], infos_[i], i);
      inputs.any_random = true;
    }
    inputs.arrays = std::move(arrays_);
    return inputs;
  }

 private:
  bool is_given(size_t i) const { return !sources_[i].empty(); }
  /// Such a file has no shape, and is read once the others have chosen one.
  bool is_raw(size_t i) const { return sources_[i].ends_with(".bin"); }
  bool changes_in_sequence(size_t i) const {
    return options_.sequence && is_given_each_run(infos_[i]) &&
           arrays_[i].shape.size() == infos_[i].shape.size() + 1;
  }

  std::string described(size_t i) const {
    const char* dtype = name_of(infos_[i].dtype);
    if (!has_one_shape(model_)) return text("'%s' (%s)", infos_[i].name, dtype);
    return text("'%s' (%s %s)", infos_[i].name, dtype, shape_text(wanted_[i].shape).c_str());
  }

  Plan choose_plan() const {
    if (has_one_shape(model_) && options_.dim_names.empty()) return plan_of(model_, 0);
    std::vector<GivenShape> shapes(infos_.size());
    for (size_t i = 0; i < infos_.size(); ++i) {
      if (!is_given(i) || is_raw(i)) continue;
      const size_t skipped = changes_in_sequence(i) ? 1 : 0;
      shapes[i] = {arrays_[i].shape.data() + skipped, arrays_[i].shape.size() - skipped};
    }
    std::vector<DimInfo> dims(options_.dim_names.size());
    for (size_t i = 0; i < dims.size(); ++i) {
      dims[i] = {options_.dim_names[i].c_str(), options_.dim_sizes[i]};
    }
    return find_plan(model_, shapes.data(), {dims.data(), dims.size()});
  }

  std::string listing() const {
    std::string result;
    for (size_t i = 0; i < infos_.size(); ++i) result.append(", ").append(described(i));
    return result.empty() ? "none" : result.substr(2);
  }

  size_t only_input(const std::string& path) const {
    size_t only = 0;
    size_t candidates = 0;
    for (size_t i = 0; i < infos_.size(); ++i) {
      if (!is_given_each_run(infos_[i])) continue;
      only = i;
      ++candidates;
    }
    if (candidates != 1) {
      fail(BadInput, "say which input %s is, with --input NAME=FILE; the inputs are %s",
           path.c_str(), listing().c_str());
    }
    return only;
  }

  void add_archive(const std::string& path) {
    std::vector<Array> archive = read_arrays(path);
    for (Array& array : archive) {
      const Array* input = find_array(wanted_, array.name);
      // numpy calls an array that was saved without a name arr_0.
      if (input == nullptr && (archive.size() > 1 || array.name != "arr_0")) {
        fail(BadInput, "%s holds '%s', which is not an input; the inputs are %s", path.c_str(),
             array.name.c_str(), listing().c_str());
      }
      add(input != nullptr ? input - wanted_.data() : only_input(path), std::move(array), path);
    }
  }

  void add_file(size_t i, const std::string& path) {
    add(i, path.ends_with(".bin") ? Array() : read_array(path), path);
  }

  void add(size_t i, Array array, const std::string& source) {
    if (is_given(i)) fail(BadInput, "input '%s' is given twice", infos_[i].name);
    arrays_[i] = std::move(array);
    sources_[i] = source;
  }

  void count_runs(size_t i, Inputs& inputs) {
    const auto runs = static_cast<size_t>(arrays_[i].shape[0]);
    if (runs == 0) fail(BadInput, "%s holds a sequence of no runs", sources_[i].c_str());
    if (first_changing_ != nullptr && runs != inputs.runs) {
      fail(BadInput, "the sequence has %zu runs in input '%s', but %zu in '%s'", inputs.runs,
           first_changing_, runs, infos_[i].name);
    }
    first_changing_ = infos_[i].name;
    inputs.runs = runs;
  }

  void conform(size_t i, Inputs& inputs) {
    const TensorInfo& info = infos_[i];
    const std::string& source = sources_[i];
    Array wanted = wanted_[i];
    if (is_raw(i)) {
      if (inputs.plan.ambiguous) {
        fail(BadInput, "%s has no shape, and this program takes several; choose with --dim NAME=N",
             source.c_str());
      }
      arrays_[i] = read_array_like(source, wanted);
    } else if (changes_in_sequence(i)) {
      count_runs(i, inputs);
      wanted.shape.insert(wanted.shape.begin(), arrays_[i].shape[0]);
    }
    arrays_[i] = conformed(std::move(arrays_[i]), wanted, source);
    if (info.frozen == nullptr) return;
    const Array& given = arrays_[i];
    Array frozen = given;
    memcpy(frozen.bytes.data(), info.frozen, frozen.bytes.size());
    const Comparison comparison = compare(frozen, given, {0, 0});
    if (comparison.passed()) return;
    fail(
        BadInput,
        "input '%s' decides a shape, so it was frozen while compiling: at %s it must be %s, but %s "
        "holds %s. Compile again with --data for other values",
        info.name, comparison.worst_at.c_str(), comparison.worst_expected.c_str(), source.c_str(),
        comparison.worst_actual.c_str());
  }

  const Model& model_;
  const Options& options_;
  List<TensorInfo> infos_;
  std::vector<Array> wanted_, arrays_;
  std::vector<std::string> sources_;  ///< The file of each input that is given.
  const char* first_changing_ = nullptr;
};

}  // namespace

Inputs random_inputs(const Model& model, const Plan& plan) {
  const List<TensorInfo> infos = model.variants[plan.variant].inputs;
  Inputs inputs{plan, planned_arrays(model, plan, infos), 1, true};
  for (size_t i = 0; i < infos.size(); ++i) {
    if (is_given_each_run(infos[i]))
      inputs.arrays[i] = random_values(inputs.arrays[i], infos[i], i);
  }
  return inputs;
}

Inputs gather_inputs(const Model& model, const Options& options) {
  InputGatherer gatherer(model, options);
  for (const std::string& argument : options.inputs) gatherer.add_argument(argument);
  if (!options.data.empty()) gatherer.add_folder(options.data);
  const bool timing = options.bench || options.profile || options.repeat > 1;
  return gatherer.finish(timing && options.expect.empty());
}

}  // namespace ingot::rt
