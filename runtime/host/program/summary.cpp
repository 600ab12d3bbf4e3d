#include "runtime/host/program/summary.h"

#include <cstdio>

#include "runtime/host/program/inputs.h"

namespace ingot::rt {
namespace {

constexpr size_t ShownValues = 10;

void write_description(JsonWriter& json, const Array& array) {
  json.string("name", array.name);
  json.string("dtype", name_of(array.dtype));
  json.open("shape", '[');
  for (const int64_t size : array.shape) json.number(nullptr, static_cast<double>(size));
  json.close();
}

void report_tensors(const char* kind, List<TensorInfo> tensors, JsonWriter* json) {
  const std::vector<Array> arrays = descriptions(tensors);
  if (json != nullptr) json->open(text("%ss", kind).c_str(), '[');
  for (size_t i = 0; i < arrays.size(); ++i) {
    const bool frozen = tensors[i].frozen != nullptr;
    if (json == nullptr) {
      printf("%-10s %s: %s%s\n", kind, printable(arrays[i].name).c_str(),
             type_text(arrays[i].dtype, arrays[i].shape).c_str(), frozen ? " (frozen)" : "");
      continue;
    }
    json->open(nullptr, '{');
    write_description(*json, arrays[i]);
    if (frozen) json->boolean("frozen", true);
    json->close();
  }
  if (json != nullptr) json->close();
}

void print_output(const Array& output) {
  printf("%s: %s\n", printable(output.name).c_str(), type_text(output.dtype, output.shape).c_str());
  if (output.count() == 0) return;
  printf("  values");
  for (size_t i = 0; i < output.count() && i < ShownValues; ++i) {
    printf(" %s", value_text(output.dtype, output.at(i)).c_str());
  }
  puts(output.count() > ShownValues ? " ..." : "");
  const ValueRange range = value_range(output);
  if (range.nans > 0) printf("  NaN in %zu of %zu values\n", range.nans, output.count());
  if (output.count() == 1 || range.nans == output.count()) return;
  printf("  min %s, mean %.6Lg, max %s at %s\n", value_text(output.dtype, range.lowest).c_str(),
         range.mean, value_text(output.dtype, range.highest).c_str(),
         position_text(output.shape, range.highest_at).c_str());
}

}  // namespace

void report_info(const Model& model, JsonWriter* json) {
  const char* const facts[][2]{{"model", model.name},
                               {"hash", model.hash},
                               {"compiler", model.compiler_version},
                               {"target", model.target},
                               {"precision", model.precision}};
  const auto weights = static_cast<double>(model.weight_bytes);
  const auto arena = static_cast<double>(model.arena_bytes);
  if (json != nullptr) {
    for (const auto& [key, value] : facts) json->string(key, value);
    json->number("kernels", static_cast<double>(model.steps.size()));
    json->number("weight_bytes", weights);
    json->number("arena_bytes", arena);
  } else {
    for (const auto& [key, value] : facts) printf("%-10s %s\n", key, printable(value).c_str());
    printf("kernels    %zu\nweights    %s\narena      %s\n", model.steps.size(),
           size_text(weights).c_str(), size_text(arena).c_str());
  }
  report_tensors("input", model.inputs, json);
  report_tensors("output", model.outputs, json);
}

void report_outputs(const std::vector<Array>& outputs, JsonWriter* json) {
  if (json == nullptr) {
    for (const Array& output : outputs) print_output(output);
    return;
  }
  json->open("outputs", '[');
  for (const Array& output : outputs) {
    const ValueRange range = value_range(output);
    json->open(nullptr, '{');
    write_description(*json, output);
    json->number("nans", static_cast<double>(range.nans));
    if (range.nans < output.count()) {
      json->number("min", static_cast<double>(range.lowest));
      json->number("mean", static_cast<double>(range.mean));
      json->number("max", static_cast<double>(range.highest));
      json->number("argmax", static_cast<double>(range.highest_at));
    }
    json->close();
  }
  json->close();
}

}  // namespace ingot::rt
