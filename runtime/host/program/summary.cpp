#include "runtime/host/program/summary.h"

#include <cstdio>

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

/// The size along an axis, in terms of the ranges.
std::string axis_text(const Model& model, const Variant& variant, const TensorInfo& info,
                      size_t axis) {
  const bool varies = info.varies_along(axis);
  if (static_cast<int>(axis) != info.row_axis) {
    return varies ? info.axes[axis].formula : text("%ld", info.shape[axis]);
  }
  if (varies)
    return text("%s * (%s) / %ld", model.row_dimension, info.axes[axis].formula, variant.rows);
  const int64_t each = info.shape[axis] / variant.rows;
  return each == 1 ? model.row_dimension : text("%s * %ld", model.row_dimension, each);
}

std::string ranged_type_text(const Model& model, const Variant& variant, const TensorInfo& info) {
  std::string result = name_of(info.dtype);
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    const std::string size = axis_text(model, variant, info, axis);
    result += axis == 0 ? " " : " x ";
    result += size.find(' ') == std::string::npos ? size : "(" + size + ")";
  }
  return info.shape.size() == 0 ? result + " scalar" : result;
}

void report_tensors(const char* kind, const Model& model, size_t variant, List<TensorInfo> tensors,
                    JsonWriter* json) {
  const std::vector<Array> arrays = planned_arrays(model, plan_of(model, variant), tensors);
  const Variant& own = model.variants[variant];
  const bool ranged = model.ranges.size() > 0;
  if (json != nullptr) json->open(text("%ss", kind).c_str(), '[');
  for (size_t i = 0; i < arrays.size(); ++i) {
    const TensorInfo& info = tensors[i];
    if (info.state >= 0 && model.states[info.state].internal) continue;
    const char* remark = info.frozen != nullptr  ? "frozen"
                         : info.state >= 0       ? "state"
                         : info.size_offset >= 0 ? "capacity"
                                                 : "";
    if (json == nullptr) {
      const std::string type =
          ranged ? ranged_type_text(model, own, info) : type_text(arrays[i].dtype, arrays[i].shape);
      printf("%-10s %s: %s%s\n", kind, printable(arrays[i].name).c_str(), printable(type).c_str(),
             remark[0] != '\0' ? text(" (%s)", remark).c_str() : "");
      continue;
    }
    json->open(nullptr, '{');
    write_description(*json, arrays[i]);
    if (remark[0] != '\0') json->boolean(remark, true);
    if (info.row_axis >= 0) json->number("any_size_axis", info.row_axis);
    if (ranged) {
      json->open("axes", '[');
      for (size_t axis = 0; axis < info.shape.size(); ++axis) {
        json->string(nullptr, axis_text(model, own, info, axis));
      }
      json->close();
    }
    json->close();
  }
  if (json != nullptr) json->close();
}

void report_ports(const Model& model, size_t variant, JsonWriter* json) {
  report_tensors("input", model, variant, model.variants[variant].inputs, json);
  report_tensors("output", model, variant, model.variants[variant].outputs, json);
}

size_t general_variant(const Model& model, size_t family) {
  return &most_general(model, family) - model.variants.begin();
}

/// "batch=8 sequence=1..128".
std::string rung_text(const Model& model, const Variant& rung) {
  std::string result;
  for (const DimInfo& dim : rung.dims) {
    const int range = range_named(model, dim.name);
    const bool varies = range >= 0 && range != model.row_range;
    result +=
        text(" %s=%s", dim.name,
             range_text(varies ? rung.spans[range] : SizeSpan{dim.size, dim.size, 1}).c_str());
  }
  return result.substr(1);
}

/// The tensors once for each family, and a line for each of its variants.
void print_ladders(const Model& model) {
  for (size_t family = 0; family < model.variants.size(); ++family) {
    if (model.variants[family].family != family) continue;
    puts("");
    report_ports(model, general_variant(model, family), nullptr);
    for (const Variant& rung : model.variants) {
      if (rung.family != family) continue;
      printf("rung       %s, %zu kernels\n", printable(rung_text(model, rung)).c_str(),
             rung.steps.size());
    }
  }
}

void report_ranges(const Model& model, JsonWriter* json) {
  if (json != nullptr) json->open("ranges", '{');
  for (const auto& [name, span, listed] : model.ranges) {
    if (json == nullptr) {
      printf("range      %s=%s\n", printable(name).c_str(), range_text(span, listed).c_str());
      continue;
    }
    json->open(name, '{');
    json->number("low", static_cast<double>(span.low));
    json->number("high", static_cast<double>(span.high));
    json->number("step", static_cast<double>(span.step));
    json->open("listed", '[');
    for (const int64_t size : listed) json->number(nullptr, static_cast<double>(size));
    json->close();
    json->close();
  }
  if (json != nullptr) json->close();
}

void print_variants(const Model& model) {
  if (model.ranges.size() > 0) return print_ladders(model);
  for (size_t i = 0; i < model.variants.size(); ++i) {
    if (!has_one_shape(model)) {
      printf("\nvariant    %s, %zu kernels\n",
             printable(dims_text(model, plan_of(model, i))).c_str(),
             model.variants[i].steps.size());
    }
    report_ports(model, i, nullptr);
  }
}

void write_variants(const Model& model, JsonWriter& json) {
  report_ports(model, general_variant(model, 0), &json);
  json.open("variants", '[');
  for (size_t i = 0; i < model.variants.size(); ++i) {
    json.open(nullptr, '{');
    write_dims(json, model, plan_of(model, i));
    json.number("kernels", static_cast<double>(model.variants[i].steps.size()));
    report_ports(model, i, &json);
    json.close();
  }
  json.close();
}

void report_states(const Model& model, JsonWriter* json) {
  if (json != nullptr) json->open("states", '[');
  size_t bytes = 0;
  for (const StateInfo& state : model.states) {
    bytes += state.bytes;
    if (json != nullptr) {
      json->open(nullptr, '{');
      write_description(*json,
                        {state.input, state.dtype, {state.shape.begin(), state.shape.end()}, ""});
      json->string("output", state.output);
      json->close();
    }
  }
  if (json != nullptr) {
    json->close();
  } else if (model.states.size() > 0) {
    printf("state      %s of the arena\n", size_text(static_cast<double>(bytes)).c_str());
  }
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
  size_t kernels = 0;
  for (const Variant& variant : model.variants) kernels += variant.steps.size();
  if (json != nullptr) {
    for (const auto& [key, value] : facts) json->string(key, value);
    for (const auto& [key, value] : model.properties) json->string(key, value);
    json->number("kernels", static_cast<double>(kernels));
    json->number("weight_bytes", weights);
    json->number("arena_bytes", arena);
    if (has_rows(model)) json->string("any_size", model.row_dimension);
    if (model.row_obstacle[0] != '\0') json->string("any_size_obstacle", model.row_obstacle);
    report_ranges(model, json);
    report_states(model, json);
    write_variants(model, *json);
    return;
  }
  for (const auto& [key, value] : facts) printf("%-10s %s\n", key, printable(value).c_str());
  for (const auto& [key, value] : model.properties)
    printf("%-10s %s\n", key, printable(value).c_str());
  printf("kernels    %zu\nweights    %s\narena      %s\n", kernels, size_text(weights).c_str(),
         size_text(arena).c_str());
  report_states(model, json);
  report_ranges(model, json);
  if (has_rows(model))
    printf("%-10s %s\n", model.row_range < 0 ? "any size" : "splits",
           printable(model.row_dimension).c_str());
  if (model.row_obstacle[0] != '\0')
    printf("%-10s none, since %s\n", model.ranges.size() == 0 ? "any size" : "splits",
           printable(model.row_obstacle).c_str());
  print_variants(model);
}

void write_dims(JsonWriter& json, const Model& model, const Plan& plan) {
  json.open("dims", '{');
  for (const DimInfo& dim : model.variants[plan.variant].dims) {
    json.number(dim.name, static_cast<double>(planned_dim(model, plan, dim)));
  }
  json.close();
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
