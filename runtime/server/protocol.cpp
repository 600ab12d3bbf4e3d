#include "runtime/server/protocol.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

using Json = nlohmann::json;

constexpr int DeepestJson = 64;

const char* datatype_of(DType dtype) {
  constexpr const char* Names[]{"BOOL",  "INT8",   "UINT8", "INT16", "UINT16", "INT32", "UINT32",
                                "INT64", "UINT64", "FP16",  "BF16",  "FP32",   "FP64"};
  return Names[static_cast<int>(dtype)];
}

Json shape_of(const TensorInfo& info) {
  return std::vector<int64_t>(info.shape.begin(), info.shape.end());
}

std::string dumped(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json described(const TensorInfo& info) {
  return {{"name", info.name}, {"datatype", datatype_of(info.dtype)}, {"shape", shape_of(info)}};
}

/// Checked before parsing, so that nothing later needs to fear recursion.
void check_depth(std::string_view json) {
  int depth = 0;
  bool quoted = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    if (c == '"') quoted = !quoted;
    if (quoted && c == '\\') ++at;
    if (quoted) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > DeepestJson) {
      fail(BadInput, "the JSON is nested more than %d deep", DeepestJson);
    }
  }
}

Json parsed(std::string_view json) {
  check_depth(json);
  try {
    return Json::parse(json);
  } catch (const Json::exception& error) {
    fail(BadInput, "the request is not valid JSON: %.200s", error.what());
  }
}

/// Null if `object` has no such member.
const Json* member(const Json& object, const char* key, Json::value_t type) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return nullptr;
  if (found->type() != type) {
    fail(BadInput, "'%s' must be a JSON %s%s", key, Json(type).type_name(),
         type == Json::value_t::number_unsigned ? " that is whole and not negative" : "");
  }
  return &*found;
}

const Json& required(const Json& object, const char* key, Json::value_t type, const char* owner) {
  const Json* found = member(object, key, type);
  if (found == nullptr) fail(BadInput, "%s has no '%s'", owner, key);
  return *found;
}

const Json* parameter(const Json& object, const char* key, Json::value_t type) {
  const Json* parameters = member(object, "parameters", Json::value_t::object);
  return parameters != nullptr ? member(*parameters, key, type) : nullptr;
}

bool flag(const Json& object, const char* key, bool otherwise) {
  const Json* given = parameter(object, key, Json::value_t::boolean);
  return given != nullptr ? given->get<bool>() : otherwise;
}

/// Ignoring these would give the client something other than it asked for.
void refuse_other_extensions(const Json& tensor) {
  const Json* parameters = member(tensor, "parameters", Json::value_t::object);
  for (const char* key : {"shared_memory_region", "classification"}) {
    if (parameters != nullptr && parameters->contains(key)) {
      fail(BadInput, "the parameter '%s' is not supported", key);
    }
  }
}

size_t position_of(const Json& tensor, List<TensorInfo> infos, const char* kind) {
  const auto& name =
      required(tensor, "name", Json::value_t::string, "a tensor").get_ref<const std::string&>();
  for (size_t i = 0; i < infos.size(); ++i) {
    if (name == infos[i].name) return i;
  }
  std::string names;
  for (const TensorInfo& info : infos) names += text(" '%s'", info.name);
  fail(BadInput, "the model has no %s '%.200s'; it has%s", kind, name.c_str(), names.c_str());
}

long double value_of(const Json& element, const Array& array) {
  if (element.is_number_unsigned()) return element.get<uint64_t>();
  if (element.is_number_integer()) return element.get<int64_t>();
  if (element.is_boolean() && array.dtype == DType::Bool) return element.get<bool>() ? 1 : 0;
  if (element.is_number_float()) {
    // Beyond 2^53 the parser has already rounded it, so it cannot stand for an integer.
    const auto value = element.get<double>();
    if (is_float(array.dtype) || std::abs(value) < 0x1p53) return value;
  }
  fail(BadInput, "input '%s' holds a JSON %s that is not a valid %s", array.name.c_str(),
       element.type_name(), datatype_of(array.dtype));
}

/// Takes flat or nested arrays. Returns the next position, which may be past the end.
size_t fill(Array& array, const Json& data, size_t position) {
  for (const Json& element : data) {
    if (element.is_array()) {
      position = fill(array, element, position);
    } else if (position++ < array.count()) {
      const long double value = value_of(element, array);
      array.set(position - 1, value);
      const long double stored = array.at(position - 1);
      if (is_float(array.dtype) ? std::isfinite(stored) : stored == value) continue;
      fail(BadInput, "input '%s' holds %.20Lg, which does not fit in %s", array.name.c_str(), value,
           datatype_of(array.dtype));
    }
  }
  return position;
}

/// Takes its bytes, if they are binary, off the front of `binary`.
Array decode_input(const TensorInfo& info, const Json& tensor, std::string_view& binary) {
  refuse_other_extensions(tensor);
  const Json& datatype = required(tensor, "datatype", Json::value_t::string, "an input");
  const Json& shape = required(tensor, "shape", Json::value_t::array, "an input");
  if (datatype != datatype_of(info.dtype) || shape != shape_of(info)) {
    fail(BadInput, "input '%s' must be %s %s, not %.20s %.200s", info.name, datatype_of(info.dtype),
         dumped(shape_of(info)).c_str(), datatype.get_ref<const std::string&>().c_str(),
         dumped(shape).c_str());
  }
  Array array{info.name, info.dtype, {}, {}};
  if (const Json* size = parameter(tensor, "binary_data_size", Json::value_t::number_unsigned)) {
    if (tensor.contains("data")) fail(BadInput, "input '%s' has JSON and binary data", info.name);
    if (size->get<uint64_t>() != info.bytes || binary.size() < info.bytes) {
      fail(BadInput, "input '%s' needs %zu bytes; binary_data_size is %s and the body has %zu left",
           info.name, info.bytes, dumped(*size).c_str(), binary.size());
    }
    array.bytes = binary.substr(0, info.bytes);
    binary.remove_prefix(info.bytes);
    if (info.dtype == DType::Bool) {
      for (char& byte : array.bytes) byte = byte != 0 ? 1 : 0;
    }
  } else {
    array.bytes.resize(info.bytes);
    const size_t count = fill(array, required(tensor, "data", Json::value_t::array, "an input"), 0);
    if (count != array.count()) {
      fail(BadInput, "input '%s' needs %zu values, not %zu", info.name, array.count(), count);
    }
  }
  if (info.frozen != nullptr && memcmp(info.frozen, array.bytes.data(), info.bytes) != 0) {
    fail(BadInput, "input '%s' was frozen at other values while compiling; leave it out",
         info.name);
  }
  return array;
}

std::vector<Array> decode_inputs(const Model& model, const Json& root, std::string_view binary) {
  std::vector<Array> arrays(model.inputs.size());
  std::vector<bool> given(arrays.size());
  for (const Json& tensor : required(root, "inputs", Json::value_t::array, "the request")) {
    const size_t i = position_of(tensor, model.inputs, "input");
    if (given[i]) fail(BadInput, "input '%s' is given twice", model.inputs[i].name);
    given[i] = true;
    arrays[i] = decode_input(model.inputs[i], tensor, binary);
  }
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (given[i] || model.inputs[i].frozen != nullptr) continue;
    fail(BadInput, "input '%s' is missing", model.inputs[i].name);
  }
  if (!binary.empty()) fail(BadInput, "the body has %zu bytes too many", binary.size());
  return arrays;
}

std::vector<WantedOutput> decode_outputs(const Model& model, const Json& root) {
  const bool binary = flag(root, "binary_data_output", false);
  std::vector<WantedOutput> wanted;
  const Json* listed = member(root, "outputs", Json::value_t::array);
  if (listed == nullptr || listed->empty()) {
    for (size_t i = 0; i < model.outputs.size(); ++i) wanted.push_back({i, binary});
    return wanted;
  }
  for (const Json& tensor : *listed) {
    refuse_other_extensions(tensor);
    const size_t i = position_of(tensor, model.outputs, "output");
    if (std::ranges::count(wanted, i, &WantedOutput::index) > 0) {
      fail(BadInput, "output '%s' is asked for twice", model.outputs[i].name);
    }
    wanted.push_back({i, flag(tensor, "binary_data", binary)});
  }
  return wanted;
}

/// The shortest text that reads back as the same value. A document would take 16 bytes a value.
void append_values(std::string& json, const Array& array) {
  for (size_t i = 0; i < array.count(); ++i) {
    if (i > 0) json += ',';
    const long double value = array.at(i);
    const auto append = [&](auto number) {
      char digits[32];
      json.append(digits, std::to_chars(digits, std::end(digits), number).ptr);
    };
    if (!std::isfinite(value)) {
      json += std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
    } else if (array.dtype == DType::Bool) {
      json += value != 0 ? "true" : "false";
    } else if (array.dtype == DType::F64) {
      append(static_cast<double>(value));
    } else if (is_float(array.dtype)) {
      append(static_cast<float>(value));
    } else if (value < 0) {
      append(static_cast<int64_t>(value));
    } else {
      append(static_cast<uint64_t>(value));
    }
  }
}

/// An object's text without its closing brace, so that more members can follow.
std::string opened(const Json& object) {
  std::string json = dumped(object);
  json.pop_back();
  return json;
}

}  // namespace

InferRequest decode_request(const Model& model, const Message& message) {
  const std::string_view body = message.body;
  const size_t json_bytes = message.json_bytes.value_or(body.size());
  if (json_bytes > body.size()) {
    fail(BadInput, "Inference-Header-Content-Length is %zu, but the body has %zu bytes", json_bytes,
         body.size());
  }
  const Json root = parsed(body.substr(0, json_bytes));
  InferRequest request;
  if (const Json* id = member(root, "id", Json::value_t::string)) {
    request.id = id->get<std::string>();
  }
  request.inputs = decode_inputs(model, root, body.substr(json_bytes));
  request.outputs = decode_outputs(model, root);
  return request;
}

Message encode_response(const Model& model, const std::string& name, const InferRequest& request,
                        std::vector<std::string> outputs) {
  Json head{{"model_name", name}, {"model_version", ModelVersion}};
  if (request.id) head["id"] = *request.id;
  Message message{opened(head) + R"(,"outputs":[)", {}};
  std::string& body = message.body;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo& info = model.outputs[request.outputs[i].index];
    body += (i > 0 ? "," : "") + opened(described(info));
    if (request.outputs[i].binary) {
      body += text(R"(,"parameters":{"binary_data_size":%zu}})", info.bytes);
    } else {
      body += R"(,"data":[)";
      append_values(body, {"", info.dtype, {}, std::move(outputs[i])});
      body += "]}";
    }
  }
  body += "]}";
  const size_t json_bytes = body.size();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!request.outputs[i].binary) continue;
    message.json_bytes = json_bytes;
    body += outputs[i];
  }
  return message;
}

std::string server_metadata(const Model& model) {
  return dumped({{"name", "ingot"},
                 {"version", model.compiler_version},
                 {"extensions", Json::array({"binary_tensor_data"})}});
}

std::string model_metadata(const Model& model, const std::string& name) {
  const auto listed = [](List<TensorInfo> infos) {
    Json tensors = Json::array();
    for (const TensorInfo& info : infos) {
      if (info.frozen == nullptr) tensors.push_back(described(info));
    }
    return tensors;
  };
  return dumped({{"name", name},
                 {"versions", Json::array({ModelVersion})},
                 {"platform", "ingot_onnx"},
                 {"inputs", listed(model.inputs)},
                 {"outputs", listed(model.outputs)}});
}

std::string error_body(const std::string& message) { return dumped({{"error", message}}); }

}  // namespace ingot::rt
