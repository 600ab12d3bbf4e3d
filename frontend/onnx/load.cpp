#include "frontend/onnx/load.h"

#include <onnx/defs/parser.h>
#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <cctype>
#include <cerrno>
#include <climits>
#include <cstring>
#include <fstream>

#include "frontend/importer/call.h"

namespace ingot::frontend {
namespace {

/// Keeps alive the message that converted parts point into.
using Owner = std::shared_ptr<const void>;

std::string domain_name(const std::string& domain) {
  return domain.empty() ? std::string(kDefaultDomain) : domain;
}

template <typename Message>
Opsets opsets_of(const Message& message) {
  Opsets opsets;
  for (const auto& entry : message.opset_import()) {
    opsets[domain_name(entry.domain())] = entry.version();
  }
  return opsets;
}

StoredTensor convert(const onnx::TensorProto& proto, const Owner& owner) {
  return {.type = static_cast<ElementType>(proto.data_type()),
          .shape = {proto.dims().begin(), proto.dims().end()},
          .proto = {owner, &proto},
          .sparse_indices = nullptr};
}

StoredTensor convert(const onnx::SparseTensorProto& proto, const Owner& owner) {
  StoredTensor tensor = convert(proto.values(), owner);
  tensor.shape.assign(proto.dims().begin(), proto.dims().end());
  tensor.sparse_indices = std::make_shared<StoredTensor>(convert(proto.indices(), owner));
  return tensor;
}

ValueInfo convert(const onnx::ValueInfoProto& proto) {
  ValueInfo value;
  value.name = proto.name();
  const onnx::TypeProto& type = proto.type();
  if (!type.has_tensor_type()) {
    value.type = type.has_sequence_type()        ? "sequence"
                 : type.has_optional_type()      ? "optional"
                 : type.has_map_type()           ? "map"
                 : type.has_sparse_tensor_type() ? "sparse tensor"
                                                 : "undefined";
    return value;
  }
  const auto element = static_cast<ElementType>(type.tensor_type().elem_type());
  value.type = type_name(element);
  value.dtype = dtype_of(element);
  if (type.tensor_type().has_shape()) {
    auto& shape = value.shape.emplace();
    for (const auto& dim : type.tensor_type().shape().dim()) {
      const bool is_fixed = dim.has_dim_value() && dim.dim_value() >= 0;
      shape.push_back({is_fixed ? dim.dim_value() : -1, dim.dim_param()});
    }
  }
  return value;
}

ModelGraph convert(const onnx::GraphProto& proto, const Owner& owner);

std::shared_ptr<const Attribute> convert(const onnx::AttributeProto& proto, const Owner& owner) {
  using Proto = onnx::AttributeProto;
  auto attribute = std::make_shared<Attribute>();
  attribute->reference = proto.ref_attr_name();
  attribute->integers.assign(proto.ints().begin(), proto.ints().end());
  attribute->reals.assign(proto.floats().begin(), proto.floats().end());
  attribute->strings.assign(proto.strings().begin(), proto.strings().end());
  // Writers that follow proto3 leave out a value of zero.
  if (proto.has_i() || proto.type() == Proto::INT) attribute->integers = {proto.i()};
  if (proto.has_f() || proto.type() == Proto::FLOAT) attribute->reals = {proto.f()};
  if (proto.has_s() || proto.type() == Proto::STRING) attribute->strings = {proto.s()};
  if (proto.has_t()) attribute->tensor = convert(proto.t(), owner);
  if (proto.has_sparse_tensor()) attribute->tensor = convert(proto.sparse_tensor(), owner);
  if (proto.has_g()) attribute->graph = std::make_shared<ModelGraph>(convert(proto.g(), owner));
  attribute->proto = {owner, &proto};
  return attribute;
}

ModelNode convert(const onnx::NodeProto& proto, const Owner& owner) {
  ModelNode node{.name = proto.name(),
                 .domain = domain_name(proto.domain()),
                 .op_type = proto.op_type(),
                 .overload = proto.overload(),
                 .inputs = {proto.input().begin(), proto.input().end()},
                 .outputs = {proto.output().begin(), proto.output().end()},
                 .attributes = {}};
  for (const auto& attribute : proto.attribute()) {
    node.attributes[attribute.name()] = convert(attribute, owner);
  }
  return node;
}

ModelGraph convert(const onnx::GraphProto& proto, const Owner& owner) {
  ModelGraph graph;
  for (const auto& input : proto.input()) graph.inputs.push_back(convert(input));
  for (const auto& output : proto.output()) graph.outputs.push_back(convert(output));
  for (const auto& node : proto.node()) graph.nodes.push_back(convert(node, owner));
  for (const auto& tensor : proto.initializer()) {
    graph.initializers[tensor.name()] = convert(tensor, owner);
  }
  for (const auto& tensor : proto.sparse_initializer()) {
    graph.initializers[tensor.values().name()] = convert(tensor, owner);
  }
  return graph;
}

Function convert(const onnx::FunctionProto& proto, const Owner& owner) {
  Function function;
  for (const auto& name : proto.input()) function.body.inputs.emplace_back().name = name;
  for (const auto& name : proto.output()) function.body.outputs.emplace_back().name = name;
  for (const auto& node : proto.node()) function.body.nodes.push_back(convert(node, owner));
  for (const auto& attribute : proto.attribute_proto()) {
    function.defaults[attribute.name()] = convert(attribute, owner);
  }
  function.opsets = opsets_of(proto);
  return function;
}

Model convert_model(const std::shared_ptr<onnx::ModelProto>& proto) {
  // Each weight becomes its own owner, so that its memory is freed once a pass has replaced it.
  std::map<std::string, StoredTensor> weights;
  for (onnx::TensorProto& tensor : *proto->mutable_graph()->mutable_initializer()) {
    const auto own = std::make_shared<onnx::TensorProto>();
    own->Swap(&tensor);
    weights[own->name()] = convert(*own, own);
  }
  proto->mutable_graph()->clear_initializer();

  Model model;
  model.producer = proto->producer_name();
  if (!proto->producer_version().empty()) model.producer += " " + proto->producer_version();
  model.ir_version = proto->ir_version();
  model.opsets = opsets_of(*proto);
  model.graph = convert(proto->graph(), proto);
  model.graph.initializers.merge(weights);
  for (const auto& function : proto->functions()) {
    model.functions[{domain_name(function.domain()), function.name(), function.overload()}] =
        convert(function, proto);
  }
  return model;
}

/// What a file that failed to parse probably is, from its first bytes.
std::string_view diagnose(std::string_view start) {
  if (start.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer, not the model; fetch the model with 'git lfs pull'";
  }
  if (start.starts_with("/annex/")) {
    return "is a git-annex pointer, not the model; fetch the model with 'git annex get'";
  }
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\2")) {
    return "is a zip archive or a PyTorch checkpoint, not an ONNX model; unpack it, or export it "
           "with torch.onnx.export";
  }
  if (start.starts_with("\x1f\x8b")) return "is compressed with gzip; unpack it first";
  if (start.starts_with("<")) return "is a web page, not an ONNX model; download the raw file";
  if (start.starts_with("\x08")) {
    return "is truncated or damaged, or is not an ONNX model; download or export it again";
  }
  return "is not an ONNX model";
}

/// Equal names stay equal, and different ones different.
void make_identifier(std::string& name) {
  if (name.empty()) return;
  std::string plain = "nested_";
  for (const unsigned char letter : name) {
    plain += std::isalnum(letter) != 0 ? std::string(1, static_cast<char>(letter))
                                       : "_" + std::to_string(letter) + "_";
  }
  name = std::move(plain);
}

/// ONNX prints a nested graph into a function's text and parses that again, which only identifiers
/// survive.
void make_identifiers(onnx::GraphProto& graph) {
  make_identifier(*graph.mutable_name());
  for (auto* values : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
    for (onnx::ValueInfoProto& value : *values) make_identifier(*value.mutable_name());
  }
  for (auto& tensor : *graph.mutable_initializer()) make_identifier(*tensor.mutable_name());
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    node.clear_name();
    for (std::string& name : *node.mutable_input()) make_identifier(name);
    for (std::string& name : *node.mutable_output()) make_identifier(name);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) attribute.mutable_t()->clear_name();
      if (attribute.has_g()) make_identifiers(*attribute.mutable_g());
    }
  }
}

onnx::NodeProto to_proto(const ModelNode& node) {
  onnx::NodeProto proto;
  proto.set_op_type(node.op_type);
  for (const std::string& name : node.inputs) proto.add_input(name);
  for (const std::string& name : node.outputs) proto.add_output(name);
  for (const auto& [name, attribute] : node.attributes) {
    onnx::AttributeProto* copy = proto.add_attribute();
    copy->CopyFrom(*attribute->proto);
    copy->set_name(name);
    if (copy->has_g()) make_identifiers(*copy->mutable_g());
  }
  return proto;
}

onnx::TypeProto to_proto(const ArgumentType& argument) {
  onnx::TypeProto type;
  if (argument.element == ElementType::Undefined) return type;
  auto* tensor = (argument.is_sequence ? type.mutable_sequence_type()->mutable_elem_type() : &type)
                     ->mutable_tensor_type();
  tensor->set_elem_type(static_cast<int32_t>(argument.element));
  if (argument.is_sequence) return type;
  auto* shape = tensor->mutable_shape();
  for (const int64_t size : argument.shape) {
    auto* dim = shape->add_dim();
    if (size >= 0) dim->set_dim_value(size);
  }
  return type;
}

/// The newest of a body's versions that is not after `opset`, or else the oldest. All of them mean
/// the same, and differ only in the operators that they use.
int body_version(const std::vector<int>& versions, int64_t opset) {
  const auto after = std::ranges::upper_bound(versions, opset);
  return after == versions.begin() ? *after : *std::prev(after);
}

}  // namespace

Model load_model(const std::filesystem::path& path) {
  const std::string name = quote(path.string());
  std::error_code error;
  require(!std::filesystem::is_directory(path, error), name,
          " is a folder; name the .onnx file inside it");
  const auto size = std::filesystem::file_size(path, error);
  require(!error, "cannot read ", name, ": ", error.message());
  require(size > 0, name, " is empty; download or export the model again");
  require(size <= INT_MAX, name,
          " is larger than the 2 GB that an ONNX file can hold; export it with external data");
  std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot read ", name, ": ", std::strerror(errno));

  std::string start(std::min<size_t>(size, 32), '\0');
  file.read(start.data(), std::ssize(start)).seekg(0);
  const auto proto = std::make_shared<onnx::ModelProto>();
  // Parsing from a stream keeps only one copy of the weights in memory.
  const bool parsed = proto->ParseFromIstream(&file);
  require(parsed && proto->has_graph() && proto->opset_import_size() > 0, name, " ",
          diagnose(start));
  return convert_model(proto);
}

Model parse_model_text(std::string_view text) {
  const auto proto = std::make_shared<onnx::ModelProto>();
  const auto status = onnx::OnnxParser::Parse(*proto, std::string(text).c_str());
  require(status.IsOK(), status.ErrorMessage());
  return convert_model(proto);
}

bool is_same_operator(const std::string& op_type, int64_t opset, int64_t other_opset) {
  const auto* schema = onnx::OpSchemaRegistry::Schema(op_type, static_cast<int>(opset), "");
  return schema != nullptr &&
         schema == onnx::OpSchemaRegistry::Schema(op_type, static_cast<int>(other_opset), "");
}

std::optional<Function> standard_function(const ModelNode& node, int64_t opset,
                                          const std::vector<ArgumentType>& arguments) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(
      node.op_type, static_cast<int>(opset), node.domain == kDefaultDomain ? "" : node.domain);
  if (schema == nullptr) return std::nullopt;
  require(std::ssize(node.inputs) >= schema->min_input(), "it needs at least ", schema->min_input(),
          " inputs");

  for (const auto& [name, attribute] : node.attributes) {
    if (!schema->attributes().contains(name)) refuse_unknown_attribute(node, name);
  }

  const auto body = std::make_shared<onnx::FunctionProto>();
  if (schema->HasContextDependentFunction()) {
    const onnx::NodeProto call = to_proto(node);
    std::vector<onnx::TypeProto> types;
    types.reserve(arguments.size());
    for (const ArgumentType& argument : arguments) types.push_back(to_proto(argument));
    const int version = body_version(schema->context_dependent_function_opset_versions(), opset);
    try {
      const onnx::FunctionBodyBuildContextImpl context(call, types);
      require(schema->BuildContextDependentFunction(context, *body, version),
              "the standard does not define it for these inputs and attributes");
    } catch (const std::exception& error) {
      refuse(printable(error.what()));
    }
  } else if (schema->HasFunction()) {
    body->CopyFrom(*schema->GetFunction(body_version(schema->function_opset_versions(), opset)));
  } else {
    return std::nullopt;
  }
  for (const auto& [name, attribute] : schema->attributes()) {
    if (attribute.default_value.has_name()) *body->add_attribute_proto() = attribute.default_value;
  }
  return convert(*body, body);
}

}  // namespace ingot::frontend
