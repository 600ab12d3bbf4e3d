#include "runtime/host/program/inputs.h"

#include <cstring>

#include "runtime/host/files.h"
#include "runtime/host/tensor_file.h"

namespace ingot::rt {
namespace {

class InputGatherer {
 public:
  explicit InputGatherer(const Model& model)
      : infos_(model.inputs), arrays_(descriptions(infos_)), given_(infos_.size(), '\0') {}

  void add_argument(const std::string& argument) {
    // A name may hold '=' itself, so the longest one that fits wins.
    size_t named = infos_.size();
    size_t length = 0;
    for (size_t i = 0; i < infos_.size(); ++i) {
      const std::string prefix = arrays_[i].name + "=";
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
      if (given_[i] != 0) continue;
      if (!path.empty()) {
        add_file(i, path);
      } else if (infos_[i].frozen == nullptr) {
        fail(BadInput, "%s has no input_%zu.npy or input_%zu.pb, for input %s", folder.c_str(),
             number, number, described(i).c_str());
      }
    }
  }

  Inputs finish(bool allow_random) {
    bool any_random = false;
    for (size_t i = 0; i < infos_.size(); ++i) {
      if (given_[i] != 0 || infos_[i].frozen != nullptr) continue;
      if (!allow_random) {
        fail(BadInput, "input %s is missing; give it with --input %s=FILE or --data DIR",
             described(i).c_str(), infos_[i].name);
      }
      if (given_.find('\1') != std::string::npos) {
        print_notice(text("input '%s' gets random values", infos_[i].name));
      }
      arrays_[i] = random_array(infos_[i].dtype, arrays_[i].shape, infos_[i].index_limit, i);
      any_random = true;
    }
    return {std::move(arrays_), any_random};
  }

 private:
  std::string described(size_t i) const {
    return text("'%s' (%s)", infos_[i].name, type_text(infos_[i].dtype, arrays_[i].shape).c_str());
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
      if (infos_[i].frozen != nullptr) continue;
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
      const Array* input = find_array(arrays_, array.name);
      // numpy calls an array that was saved without a name arr_0.
      if (input == nullptr && (archive.size() > 1 || array.name != "arr_0")) {
        fail(BadInput, "%s holds '%s', which is not an input; the inputs are %s", path.c_str(),
             array.name.c_str(), listing().c_str());
      }
      add(input != nullptr ? input - arrays_.data() : only_input(path), std::move(array), path);
    }
  }

  void add_file(size_t i, const std::string& path) {
    add(i, read_array_like(path, arrays_[i]), path);
  }

  void add(size_t i, Array array, const std::string& source) {
    const TensorInfo& info = infos_[i];
    if (given_[i] != 0) fail(BadInput, "input '%s' is given twice", info.name);
    given_[i] = 1;
    arrays_[i] = conformed(std::move(array), arrays_[i], source);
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

  List<TensorInfo> infos_;
  std::vector<Array> arrays_;
  std::string given_;  ///< A flag for each input.
};

}  // namespace

std::vector<Array> descriptions(List<TensorInfo> tensors) {
  std::vector<Array> arrays;
  for (const TensorInfo& info : tensors) {
    arrays.push_back({info.name, info.dtype, {info.shape.begin(), info.shape.end()}, ""});
  }
  return arrays;
}

Inputs gather_inputs(const Model& model, const Options& options) {
  InputGatherer gatherer(model);
  for (const std::string& argument : options.inputs) gatherer.add_argument(argument);
  if (!options.data.empty()) gatherer.add_folder(options.data);
  const bool timing = options.bench || options.profile || options.repeat > 1;
  return gatherer.finish(timing && options.expect.empty());
}

}  // namespace ingot::rt
