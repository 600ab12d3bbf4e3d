#include "cli/report/report.h"

#include <nlohmann/json.hpp>

#include "codegen/tree.h"
#include "ir/error.h"
#include "runtime/host/array.h"
#include "runtime/host/files.h"
#include "runtime/host/text.h"

/// The other files of this folder; see cmake/embed_files.cmake.
extern "C" const char ingot_report_files[];

namespace ingot {
namespace {

using Json = nlohmann::json;

Json ports_of(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    list.push_back({{"name", port.name},
                    {"type", rt::type_text(port.dtype, port.shape)},
                    {"buffer", port.buffer}});
  }
  return list;
}

Json buffers_of(const Program& program) {
  constexpr const char* Kinds[]{"unused", "interface", "temporary", "weight", "interface"};
  Json list = Json::array();
  for (const Buffer& buffer : program.buffers) {
    list.push_back({{"kind", Kinds[static_cast<int>(buffer.kind)]},
                    {"dtype", name_of(buffer.dtype)},
                    {"offset", buffer.offset},
                    {"bytes", buffer.bytes()}});
  }
  return list;
}

/// The type that the kernel multiplies, or else that of its first result.
std::string type_of(const Program& program, const Step& step) {
  std::string type = std::visit(
      [&](const auto& kernel) -> std::string {
        if constexpr (requires { kernel.element; }) return name_of(kernel.element);
        return step.writes().empty() ? "" : name_of(program.buffers[step.writes()[0]].dtype);
      },
      step.kernel);
  if (const auto* product = std::get_if<ProductKernel>(&step.kernel)) {
    if (const auto* packed = std::get_if<rt::PackedOperand>(&product->b.layout))
      type += ", with " + std::to_string(packed->bits) + "-bit weights";
  }
  return type;
}

bool is_quantized(const Step& step) {
  const auto* product = std::get_if<ProductKernel>(&step.kernel);
  return product != nullptr && (size_of(product->element) == 1 ||
                                std::holds_alternative<rt::PackedOperand>(product->b.layout));
}

std::string why_float(const Step& step, const FloatReasons& reasons) {
  if (step.operations == 0 || is_quantized(step)) return "";
  for (const std::string& names : step.origins) {
    // A merged product lists the nodes of its parts.
    for (const std::string& name : {names, names.substr(0, names.find(", "))}) {
      if (const auto found = reasons.find(name); found != reasons.end()) return found->second;
    }
  }
  return "";
}

Json steps_of(const Program& program, const FloatReasons& reasons) {
  Json list = Json::array();
  for (const Step& step : program.steps) {
    list.push_back({{"role", step.role},
                    {"template", to_string(step.choice)},
                    {"type", type_of(program, step)},
                    {"why_float", why_float(step, reasons)},
                    {"nodes", step.origins},
                    {"refusal", step.refusal},
                    {"operations", step.operations},
                    {"reads", step.reads()},
                    {"writes", step.writes()}});
  }
  return list;
}

Json variant_of(const Variant& variant, const FloatReasons& reasons) {
  const Program& program = variant.program;
  return {{"inputs", ports_of(program.inputs)},
          {"outputs", ports_of(program.outputs)},
          {"buffers", buffers_of(program)},
          {"steps", steps_of(program, reasons)},
          {"profile", Json()}};
}

std::string label_of(const Variant& variant) {
  return (variant.program.true_sizes < 0 ? "" : "up to ") + to_string(variant.dims);
}

Json read_profile(const std::string& path, const Bundle& bundle) {
  const std::string remedy = "; make it with `PROGRAM --profile --json`, from the same options";
  try {
    const Json file = Json::parse(rt::read_file(path));
    const size_t variant = file.value("profile_variant", size_t{0});
    const Program& program =
        bundle.variants[variant < bundle.variants.size() ? variant : 0].program;
    const Json& measured = file.at("profile");
    Json steps = Json::array();
    for (size_t i = 0; i < measured.size() && i < program.steps.size(); ++i) {
      const Json& step = measured.at(i);
      const double operations = step.at("operations");
      const Step& ours = program.steps[i];
      if (!step.at("kernel").get<std::string>().starts_with(ours.role) ||
          std::abs(operations - ours.operations) > 1 + 1e-9 * ours.operations) {
        break;
      }
      steps.push_back(
          {{"us", step.at("us").get<double>()}, {"bytes", step.at("bytes").get<double>()}});
    }
    if (variant >= bundle.variants.size() || measured.size() != program.steps.size() ||
        steps.size() != measured.size()) {
      throw InputError(path + " is the profile of another program" + remedy);
    }
    return {
        {"device", file.at("device").get<std::string>()}, {"steps", steps}, {"variant", variant}};
  } catch (const Json::exception&) {
    throw InputError(path + " is not a profile" + remedy);
  }
}

/// With no '<' in it, nothing that a model names can end the script element.
std::string script_safe(const Json& data) {
  std::string safe;
  for (const char c : data.dump(-1, ' ', true, Json::error_handler_t::replace)) {
    safe += c == '<' ? "\\u003c" : std::string(1, c);
  }
  return safe;
}

void fill_in(std::string& page, std::string_view name, std::string_view text) {
  const std::string marker = "{{" + std::string(name) + "}}";
  page.replace(page.find(marker), marker.size(), text);
}

}  // namespace

std::string report_page(const Bundle& bundle, const Provenance& provenance, size_t onnx_nodes,
                        const std::string& profile) {
  const ModelIdentity& identity = provenance.identity;
  // The page opens on the variant that was profiled, which stands at the top level.
  const Json measured = profile.empty() ? Json() : read_profile(profile, bundle);
  const size_t shown = profile.empty() ? 0 : measured.at("variant").get<size_t>();
  Json data = variant_of(bundle.variants[shown], provenance.float_reasons),
       variants = Json::array();
  for (size_t i = 0; i < bundle.variants.size(); ++i) {
    Json& variant = variants.emplace_back(
        i == shown ? Json::object() : variant_of(bundle.variants[i], provenance.float_reasons));
    variant["label"] = label_of(bundle.variants[i]);
  }
  data.update({{"name", identity.name},
               {"hash", identity.hash},
               {"compiler", identity.compiler_version},
               {"target", bundle.target().name},
               {"precision", name_of(bundle.variants[0].program.precision)},
               {"nodes", onnx_nodes},
               {"weight_bytes", bundle.weight_bytes},
               {"arena_bytes", bundle.arena_bytes},
               {"profile", measured},
               {"shown", shown},
               {"variants", variants}});

  const std::vector<RuntimeFile> files = embedded_files(ingot_report_files);
  std::string page(std::ranges::find(files, "page.html", &RuntimeFile::path)->text);
  for (const RuntimeFile& file : files) {
    if (file.path != "page.html") fill_in(page, file.path, file.text);
  }
  fill_in(page, "data", script_safe(data));
  return page;
}

}  // namespace ingot
