// Imports the nodes of one graph or function body.
#pragma once

#include <map>
#include <tuple>
#include <unordered_map>

#include "frontend/importer/call.h"
#include "frontend/importer/inputs.h"
#include "frontend/importer/node_order.h"
#include "frontend/onnx/model_files.h"
#include "ir/graph/random_key.h"

namespace ingot::frontend {

struct Sized;

/// What tells one random operator's numbers from another's.
struct Randomness {
  explicit Randomness(Builder& builder) : key(builder.add(random_key_node())) {}

  Value key;
  int64_t draws = 0;
  /// How many nested graphs are being imported, and the step of each that is a loop on the device.
  int nesting = 0;
  std::vector<Value> steps;
};

/// The room that a loop's value was found to need, on each axis.
struct CarriedRoom {
  Shape shape;
  std::vector<bool> varies;  ///< From its first size, so that the count is carried too.
  int outgrown = 0;
  int64_t final_room = 0;
};

/// What all the scopes of one attempt to import a model share.
struct Context {
  Context(const Model& model, ModelFiles& files, Inputs& inputs, const ImportOptions& options)
      : model(model), files(files), inputs(inputs), options(options) {}

  Operand constant(const StoredTensor& stored);
  /// A repeated notice is kept once.
  void notice(std::string text);

  const Model& model;
  ModelFiles& files;
  Inputs& inputs;
  const ImportOptions& options;
  Builder builder;
  Randomness randomness{builder};
  /// Whether any tensor so far has had a size that varies.
  bool has_varying_sizes = !options.ranges.empty();
  /// Set while a decoder is imported. Joins two tensors along an axis, if the first is a cache.
  std::function<std::optional<Sized>(const Sized&, const Sized&, int axis)> extend_cache;
  /// Sees each result of each operator, and may refuse it.
  std::function<void(const Operand&)> inspect_result;
  std::vector<std::string> notices;
  /// Of loops deep in a nest: by the body, its most steps and the first shapes.
  std::map<std::tuple<const ModelGraph*, double, std::vector<Shape>>, std::vector<CarriedRoom>>
      rooms;
  int64_t imported_nodes = 0;
};

/// While one lives, a nested graph is being imported.
class Nesting {
 public:
  explicit Nesting(Context& context, std::optional<Value> step = {});
  ~Nesting();
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  Randomness& randomness_;
  size_t steps_;
};

/// Refuses the model if it has any, and lists them all.
void refuse_unsupported_operators(const Model& model);

class Scope {
 public:
  /// The scope of the model's own graph.
  explicit Scope(Context& context);

  void define(const std::string& name, Operand value);
  Outputs run();
  /// Imports a graph that is an attribute of the node being imported.
  Outputs run_nested(const ModelGraph& graph, std::vector<Operand> arguments);

  Context& context() const { return context_; }

 private:
  Scope(const Scope& caller, const ModelGraph& graph);

  Operand find(const std::string& name);
  void import_node(const ModelNode& node);
  Outputs apply(const ModelNode& node, std::vector<Operand> operands);
  Outputs call(const Function& function, bool is_standard, const ModelNode& node,
               std::vector<Operand> arguments);
  ModelNode resolve_references(ModelNode node) const;
  int64_t opset_of(const ModelNode& node) const;

  Context& context_;
  const ModelGraph& graph_;
  /// The graph around a nested one. A function cannot see its caller's values.
  Scope* outer_ = nullptr;
  int depth_ = 0;
  Opsets opsets_;
  /// Those of the function being imported.
  Attributes attributes_;
  /// The origin of the node being imported. The nodes of a standard function keep their caller's.
  std::string origin_;
  bool keeps_origin_ = false;
  std::unordered_map<std::string, Operand> values_;
};

}  // namespace ingot::frontend
