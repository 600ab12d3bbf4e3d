#include "cli/calibration/samples.h"

#include <algorithm>
#include <filesystem>
#include <format>

#include "cli/driver/arrays.h"
#include "ir/error.h"
#include "runtime/host/files.h"
#include "runtime/host/tensor_file.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostSamples = 10000;

bool is_sample(const fs::path& path) {
  if (rt::is_folder(path)) return !rt::numbered_file(path, "input", 0).empty();
  return path.extension() == ".npz" || path.extension() == ".npy";
}

std::vector<std::string> sample_paths(const std::string& given) {
  if (!rt::path_exists(given)) throw InputError("--calibrate " + given + " does not exist");
  if (is_sample(given)) return {given};
  std::vector<std::string> paths;
  if (rt::is_folder(given)) {
    for (const fs::path& path : fs::directory_iterator(given)) {
      if (!path.filename().string().starts_with('.') && is_sample(path)) paths.push_back(path);
      if (paths.size() > kMostSamples) {
        throw InputError(std::format("--calibrate {} has more than {} samples; a few dozen will do",
                                     given, kMostSamples));
      }
    }
  }
  if (paths.empty()) {
    throw InputError("--calibrate " + given +
                     " has no samples; give a folder of .npz files or of ONNX test data sets");
  }
  std::ranges::sort(paths);
  return paths;
}

Tensor checked(rt::Array array, const ValueInfo& input, const std::string& path) {
  if (input.shape && !std::ranges::equal(*input.shape, array.shape, &Dimension::admits)) {
    throw InputError(std::format("{}: '{}' has the shape {}, but the model takes {}", path,
                                 input.name, to_string(array.shape), shape_text(input)));
  }
  const rt::Array wanted{input.name, input.dtype.value_or(array.dtype), array.shape};
  array = rt::conformed(std::move(array), wanted, path);
  if (rt::value_range(array).nans > 0)
    throw InputError(std::format("{}: '{}' holds NaN; mend or remove the file", path, input.name));
  return to_tensor(std::move(array));
}

}  // namespace

Samples::Samples(const ModelOptions& model, LoadedModel& loaded)
    : import_{.consts = model.import.consts, .capacity = model.import.capacity},
      loaded_(loaded),
      inputs_(inspect_model(model.path).inputs),
      paths_(sample_paths(model.quantization->samples)) {
  for (const std::string& path : paths_) tensors_in(path);
}

std::map<size_t, Tensor> Samples::tensors_in(const std::string& path) const {
  const bool is_folder = rt::is_folder(path);
  const std::vector<rt::Array> arrays =
      is_folder ? std::vector<rt::Array>{} : rt::read_arrays(path);
  const auto is_fed = [&](const ValueInfo& input) { return !import_.consts.contains(input.name); };
  const bool is_alone = arrays.size() == 1 && std::ranges::count_if(inputs_, is_fed) == 1;
  std::map<size_t, Tensor> tensors;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const ValueInfo& input = inputs_[i];
    if (!is_fed(input)) continue;
    const std::string file = is_folder ? rt::numbered_file(path, "input", i) : "";
    const rt::Array* named = is_alone ? arrays.data() : rt::find_array(arrays, input.name);
    if (file.empty() && named == nullptr)
      throw InputError(std::format("{} has nothing for the input '{}'", path, input.name));
    tensors[i] =
        is_folder ? checked(rt::read_array(file), input, file) : checked(*named, input, path);
  }
  if (std::ranges::all_of(tensors, [](const auto& entry) { return entry.second.count() == 0; }))
    throw InputError(path + " holds no values; mend or remove the file");
  return tensors;
}

Sample Samples::read(size_t index) const {
  Sample sample{paths_[index]};
  ImportOptions options = import_;
  options.sample = tensors_in(sample.path);
  try {
    ImportResult imported = loaded_.import(options);
    sample.graph = std::move(imported.graph);
    for (size_t i = 0; i < sample.graph.inputs.size(); ++i) {
      if (!sample.graph.inputs[i].frozen)
        sample.inputs.push_back(options.sample.at(imported.input_positions[i]));
    }
  } catch (const InputError& error) {
    throw InputError(sample.path + ": " + error.what());
  }
  return sample;
}

}  // namespace ingot
