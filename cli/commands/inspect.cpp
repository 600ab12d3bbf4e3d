// `ingot inspect`.
#include <algorithm>
#include <cstdio>

#include "cli/commands/arguments.h"
#include "cli/commands/commands.h"
#include "cli/commands/open_dimensions.h"
#include "cli/driver/variants.h"
#include "ir/error.h"

namespace ingot {
namespace {

/// Imports the model, so that a wrong attribute or an open dimension shows too. Returns what stops
/// it from compiling; otherwise fills in the shapes that the flags have fixed.
std::string try_import(const ModelArguments& arguments, const ModelOptions& options,
                       ModelInfo& model) {
  const auto fix = [](ValueInfo& value, const Shape& shape) {
    std::vector<Dimension>& dimensions = value.shape.emplace();
    for (const int64_t size : shape) dimensions.push_back({size});
  };
  try {
    const ImportResult imported =
        import_model(options.path, options.import_at(options.first_sizes()));
    const Graph& graph = imported.graph;
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const NodeId node = graph.inputs[i].node;
      if (node >= 0) fix(model.inputs[imported.input_positions[i]], graph[node].shape);
    }
    for (int i = 0; i < std::ssize(graph.outputs); ++i) {
      const GraphOutput& output = graph.outputs[i];
      if (std::ranges::count(graph.outputs, i, &GraphOutput::shape_of) > 0) continue;
      const auto value = std::ranges::find(model.outputs, output.name, &ValueInfo::name);
      if (value != model.outputs.end()) fix(*value, graph[output.node].shape);
    }
    for (const std::string& notice : imported.notices) rt::print_notice(notice);
    return "";
  } catch (const OpenDimensions& error) {
    return advice_on(error, arguments);
  } catch (const InputError& error) {
    return error.what();
  }
}

/// The same for the other variants, the state, --any-size and --max-length.
std::string try_variants(const ModelArguments& arguments, std::optional<ModelOptions> options) {
  try {
    if (!options) options = stateless_options(arguments);
    add_states(arguments, *options);
    options->rungs = 1;  // One shows what stands in the way.
    if (!options->is_plain()) import_graphs(*options, {});
    return "";
  } catch (const InputError& error) {
    return error.what();
  }
}

bool is_supported(const ModelInfo& model, const std::string& name) {
  return std::ranges::find(model.unsupported, name) == model.unsupported.end();
}

void print_text(const ModelInfo& model, const Region& ranges, const std::string& obstacle) {
  const auto line = [](const char* label, const std::string& text) {
    std::printf("%-11s %s\n", label, rt::printable(text).c_str());
  };
  if (!model.producer.empty()) line("producer", model.producer);
  for (const auto& [domain, version] : model.opsets) {
    line("opset", rt::text("%s %ld", domain.c_str(), version));
  }
  line("nodes", std::to_string(model.nodes));
  line("parameters", rt::text("%ld (%s)", model.parameters,
                              rt::size_text(static_cast<double>(model.weight_bytes)).c_str()));
  if (!ranges.empty()) line("ranges", to_string(ranges) + "; the shapes below are the largest");
  for (const ValueInfo& value : model.inputs) {
    line("input", value.name + ": " + value.type + " " + shape_text(value));
  }
  for (const ValueInfo& value : model.outputs) {
    line("output", value.name + ": " + value.type + " " + shape_text(value));
  }
  std::puts("operators");
  for (const auto& [name, count] : model.operator_counts) {
    std::printf("%10ld  %s%s\n", count, rt::printable(name).c_str(),
                is_supported(model, name) ? "" : "  (unsupported)");
  }
  if (obstacle.empty()) {
    std::puts("Ready to compile.");
  } else {
    std::printf("Not ready to compile: %s\n", rt::printable(obstacle, true).c_str());
  }
}

void write_values(rt::JsonWriter& json, const char* key, const std::vector<ValueInfo>& values) {
  json.open(key, '[');
  for (const ValueInfo& value : values) {
    json.open(nullptr, '{');
    json.string("name", value.name);
    json.string("dtype", value.type);
    if (value.shape) {
      json.open("shape", '[');
      for (const Dimension& dimension : *value.shape) {
        if (dimension.size >= 0) {
          json.number(nullptr, static_cast<double>(dimension.size));
        } else {
          json.string(nullptr, dimension.symbol.empty() ? "?" : dimension.symbol);
        }
      }
      json.close();
    }
    json.close();
  }
  json.close();
}

void write_counts(rt::JsonWriter& json, const char* key,
                  const std::map<std::string, int64_t>& map) {
  json.open(key, '{');
  for (const auto& [name, count] : map) json.number(name.c_str(), static_cast<double>(count));
  json.close();
}

void print_json(const ModelInfo& model, const Region& ranges, const std::string& obstacle) {
  rt::JsonWriter json;
  json.string("producer", model.producer);
  write_counts(json, "opsets", model.opsets);
  json.number("nodes", static_cast<double>(model.nodes));
  json.number("parameters", static_cast<double>(model.parameters));
  json.number("weight_bytes", static_cast<double>(model.weight_bytes));
  json.open("ranges", '{');
  for (const auto& [name, range] : ranges) {
    json.open(name.c_str(), '{');
    json.number("low", static_cast<double>(range.low));
    json.number("high", static_cast<double>(range.high));
    json.number("step", static_cast<double>(range.step));
    json.close();
  }
  json.close();
  write_values(json, "inputs", model.inputs);
  write_values(json, "outputs", model.outputs);
  write_counts(json, "operators", model.operator_counts);
  json.open("unsupported", '[');
  for (const std::string& name : model.unsupported) json.string(nullptr, name);
  json.close();
  json.boolean("ready", obstacle.empty());
  if (!obstacle.empty()) json.string("obstacle", obstacle);
  std::puts(json.finished().c_str());
}

}  // namespace

int inspect_command(const ModelArguments& arguments, bool json) {
  ModelInfo model = inspect_model(arguments.path);
  std::string obstacle;
  std::optional<ModelOptions> options;
  Region ranges;
  if (arguments.max_length == 0) {
    options = stateless_options(arguments);
    for (const DimSizes& dim : options->dims) {
      if (dim.range) ranges.push_back({dim.name, *dim.range});
    }
    obstacle = try_import(arguments, *options, model);
  }
  if (obstacle.empty()) obstacle = try_variants(arguments, std::move(options));
  if (json) {
    print_json(model, ranges, obstacle);
  } else {
    print_text(model, ranges, obstacle);
  }
  return rt::Success;
}

}  // namespace ingot
