#include "cli/calibration/quantize_model.h"

#include <algorithm>
#include <format>

#include "cli/calibration/calibrate.h"
#include "cli/calibration/calibration_file.h"
#include "cli/driver/log.h"
#include "frontend/importer/node_order.h"
#include "frontend/onnx/model.h"
#include "ir/error.h"
#include "passes/quantization/quantize.h"
#include "passes/rewrites/graph_passes.h"
#include "runtime/host/file_roles.h"
#include "runtime/host/files.h"
#include "runtime/host/text.h"

namespace ingot {
namespace {

/// TensorRT names tensors, and leaves a layer in float if its input has no scale.
Calibration from_tensor_scales(const ModelOptions& wanted, const Graph& graph,
                               const std::map<std::string, float>& scales) {
  const LoadedModel loaded(wanted.path);
  std::map<std::string, const frontend::ModelNode*> nodes;
  for (const frontend::ModelNode& node : loaded.model().graph.nodes) nodes[label_of(node)] = &node;
  Calibration layers;
  for (const Layer& layer : find_layers(graph)) {
    const frontend::ModelNode* node = nodes[layer.name];
    const bool is_plain =
        node != nullptr &&
        (node->op_type == "MatMul" || node->op_type == "Gemm" || node->op_type.starts_with("Conv"));
    const auto scale = is_plain ? scales.find(node->inputs[1 - layer.weights]) : scales.end();
    if (scale == scales.end()) {
      layers[layer.name].stays_float = true;
      rt::print_notice("'" + layer.name + "' stays in float: the cache has no scale for its input");
    } else {
      layers[layer.name] = {-128 * scale->second, 127 * scale->second};
    }
  }
  return layers;
}

Calibration read_calibration(const ModelOptions& wanted, const ModelGraphs& model) {
  const std::string& path = wanted.quantization->file;
  const std::string type = name_of(wanted.quantization->type);
  CalibrationFile file = parse_calibration(rt::read_file(path), path);
  if (file.type != type) {
    throw InputError(std::format("{} is for --quantize {}; make one for {} with --calibrate", path,
                                 file.type, type));
  }
  if (!file.tensor_scales.empty())
    return from_tensor_scales(wanted, model.variants[0].graph, file.tensor_scales);
  if (file.model_hash != model.provenance.identity.hash)
    rt::print_notice(path + " is from another model file; calibrate again if the weights changed");
  return std::move(file.layers);
}

Calibration make_calibration(const ModelOptions& wanted, const ModelGraphs& model,
                             const NodeNames& kept) {
  const QuantizeOptions& options = *wanted.quantization;
  if (!options.file.empty()) {
    rt::reserve_output("--calibration", options.file, {.mark = "ingot-calibration "});
    rt::StagedFiles().stage(options.file);  // Finds a missing or read-only folder.
  }
  LoadedModel loaded(wanted.path);
  CalibrationFile file{name_of(options.type), model.provenance.identity.hash,
                       calibrate(Samples(wanted, loaded), options.type, kept)};
  if (!options.file.empty()) {
    rt::StagedFiles files;
    files.write(options.file, to_text(file));
    files.commit();
  }
  return std::move(file.layers);
}

/// The first product whose second operand is quantised, or null.
const Node* quantized_product(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.op != Op::Contract) continue;
    const NodeLookup nodes = [&](NodeId id) -> const Node& { return graph[id]; };
    const std::optional<Dequantized> weights = match_dequantized(nodes, node, 1);
    if (weights && (weights->scale || weights->zero)) return &node;
  }
  return nullptr;
}

}  // namespace

void quantize_model(const ModelOptions& wanted, ModelGraphs& model) {
  const QuantizeOptions& options = *wanted.quantization;
  const bool is_int4 = options.type == QuantizedType::Int4;
  if (const Node* node = quantized_product(model.variants[0].graph)) {
    throw InputError("'" + node->origin +
                     "' is quantised already; leave --quantize out, or give the float model");
  }
  const NodeNames kept = nodes_to_keep(model.variants[0].graph, options.keep_fp32, DType::F16);
  Calibration calibration;
  if (!is_int4) {
    calibration = options.samples.empty() ? read_calibration(wanted, model)
                                          : make_calibration(wanted, model, kept);
  }
  progress(std::string("quantising to ") + name_of(options.type));
  Quantizer quantizer(options.type);
  for (VariantGraph& variant : model.variants) {
    const Graph& graph = variant.graph;
    std::vector<Layer> layers = find_layers(graph);
    const size_t all = layers.size();
    FloatReasons& reasons = model.provenance.float_reasons;
    for (const Node& node : graph.nodes) {
      if (node.op == Op::Contract)
        reasons[node.origin] = "It has too few weights for --quantize, or none.";
    }
    std::erase_if(layers, [&](const Layer& layer) {
      const Node& node = graph[layer.node];
      const auto stays_if = [&](bool stays, const char* reason) {
        reasons.erase(node.origin);
        if (stays) reasons[node.origin] = reason;
        return stays;
      };
      if (kept.contains(node.origin)) return stays_if(true, "--keep-fp32 names it.");
      if (is_int4)
        return stays_if(!is_matrix_product(node, layer.weights),
                        "int4 is only for matrix products.");
      if (calibration.contains(layer.name)) {
        return stays_if(calibration[layer.name].stays_float,
                        "The calibration leaves it out: it does much harm, or has no range.");
      }
      throw InputError(
          std::format("{} has no range for '{}'; calibrate this model with --calibrate",
                      options.samples.empty() ? options.file : options.samples, layer.name));
    });
    if (&variant == model.variants.data()) {
      rt::print_notice(std::format("{} of {} with weights are now {}", layers.size(),
                                   counted(all, "large product"), name_of(options.type)));
    }
    variant.graph = quantizer.quantize(graph, layers, calibration);
  }
}

void explain_float_layers(ModelGraphs& model, const PipelineOptions& options) {
  const Graph& graph = model.variants[0].graph;
  if (quantized_product(graph) == nullptr) return;
  const bool narrows = options.precision == Precision::Fp16 || options.precision == Precision::Bf16;
  find_byte_products(graph, options.target, narrows ? DType::F16 : DType::F32,
                     &model.provenance.float_reasons);
}

}  // namespace ingot
