// If, Loop and Scan, resolved or unrolled while importing.
#include <algorithm>
#include <set>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

bool is_true(const Call& call, Value condition, std::string_view what) {
  return call.known(reshape(cast(condition, DType::Bool), {}), what).at(0).integer != 0;
}

/// Whether computing x can fail on an index, among the nodes after `last_outside`.
bool can_fault(Value x, NodeId last_outside) {
  Builder& builder = *x.builder;
  std::set<NodeId> seen;
  for (std::vector<NodeId> pending{x.id}; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (id <= last_outside || !seen.insert(id).second) continue;
    const Node& node = builder.node(id);
    const size_t first_index = node.inputs.size() - node.indexed_axes.size();
    for (size_t i = 0; i < node.indexed_axes.size(); ++i) {
      const auto indices = builder.evaluate({&builder, node.inputs[first_index + i]});
      if (!indices) return true;
      const int64_t size = builder.node(node.inputs[0]).shape[node.indexed_axes[i]];
      const auto is_outside = [&](int64_t index) { return index < -size || index >= size; };
      if (std::ranges::any_of(indices->integers(), is_outside)) return true;
    }
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  return false;
}

/// Computes both branches and selects, if that is the same as running one.
std::optional<Outputs> select_between_branches(const Call& call, Value condition) {
  const NodeId last_outside = call.newest_value();
  Outputs yes;
  Outputs no;
  try {
    yes = call.run(call.graph("then_branch"), {});
    no = call.run(call.graph("else_branch"), {});
  } catch (const InputError&) {
    return std::nullopt;  // A branch need only make sense when it is taken.
  }
  require(yes.size() == no.size(), "its branches differ in their number of outputs");
  for (size_t i = 0; i < yes.size(); ++i) {
    if (yes[i].kind != Operand::Kind::Tensor || no[i].kind != Operand::Kind::Tensor) return {};
    const Value a = yes[i].tensor(), b = no[i].tensor();
    if (a.shape() != b.shape() || can_fault(a, last_outside) || can_fault(b, last_outside))
      return {};
    yes[i] = select(condition, a, b);
  }
  return yes;
}

Outputs import_if(const Call& call) {
  const Value condition = reshape(call.input(0), {});
  if (!call.builder().evaluate(condition)) {
    if (auto outputs = select_between_branches(call, condition)) return *outputs;
  }
  const bool taken = is_true(
      call, condition, "its branches cannot both be computed with equal shapes, so its condition");
  return call.run(call.graph(taken ? "then_branch" : "else_branch"), {});
}

/// With no steps, the shape comes from the body's declaration.
Value stack_steps(const Call& call, const std::vector<Value>& steps, const ValueInfo& declared,
                  int64_t axis) {
  if (!steps.empty()) return stack(steps, axis);
  if (!declared.dtype) refuse("it has no steps, and its body declares no type for an output");
  Shape shape;
  for (const Dimension& dim : declared.shape.value_or(std::vector<Dimension>{})) {
    shape.push_back(std::max<int64_t>(dim.size, 0));
  }
  shape.insert(shape.begin() + normalize_axis(axis, static_cast<int>(shape.size()) + 1), 0);
  return call.builder().full(shape, Scalar::of(*declared.dtype, 0));
}

Outputs loop(const Call& call) {
  Builder& builder = call.builder();
  const ModelGraph& body = call.graph("body");
  std::vector<Operand> state;
  for (size_t i = 2; i < call.input_count(); ++i) state.push_back(call.operand(i));
  const size_t first_scanned = 1 + state.size();
  require(body.outputs.size() >= first_scanned, "its body has too few outputs");
  std::vector<std::vector<Value>> scanned(body.outputs.size() - first_scanned);

  const int64_t trips = call.has_input(0) ? call.known_integer(0, "its trip count") : INT64_MAX;
  Value condition =
      call.has_input(1) ? call.input(1) : builder.full({}, Scalar::of(DType::Bool, 1));
  for (int64_t step = 0; step < trips; ++step) {
    if (!is_true(call, condition, "its condition")) break;
    check_unrolled_steps(step + 1);
    const Value counter = builder.full({}, Scalar::of_integer(DType::I64, step));
    const Outputs results = call.run(body, joined({counter, condition}, state));
    condition = results[0].tensor();
    state = part<Operand>(results, 1, first_scanned);
    for (size_t i = 0; i < scanned.size(); ++i)
      scanned[i].push_back(results[first_scanned + i].tensor());
  }
  Outputs outputs(state.begin(), state.end());
  for (size_t i = 0; i < scanned.size(); ++i) {
    outputs.emplace_back(stack_steps(call, scanned[i], body.outputs[first_scanned + i], 0));
  }
  return outputs;
}

Outputs scan_values(const Call& call, const std::vector<Value>& inputs) {
  const ModelGraph& body = call.graph("body");
  const int64_t count = call.integer("num_scan_inputs");
  require(count > 0 && count <= std::ssize(inputs), "'num_scan_inputs' does not fit its inputs");
  const size_t states = inputs.size() - count;
  require(body.outputs.size() >= states, "its body has too few outputs");
  std::vector<std::vector<Value>> scanned(body.outputs.size() - states);
  const Integers axes = call.integers("scan_input_axes", count, 0);
  const Integers backwards =
      call.integers(call.opset() < 9 ? "directions" : "scan_input_directions", count, 0);
  const Integers output_axes = call.integers("scan_output_axes", scanned.size(), 0);
  const Integers output_backwards = call.integers("scan_output_directions", scanned.size(), 0);

  const int64_t length = inputs[states].dim(axes[0]);
  check_unrolled_steps(length);
  Outputs state(inputs.begin(), inputs.end() - count);
  for (int64_t step = 0; step < length; ++step) {
    for (int64_t i = 0; i < count; ++i) {
      const Value x = inputs[states + i];
      require(x.dim(axes[i]) == length, "its scanned inputs differ in length");
      state.emplace_back(pick(x, axes[i], backwards[i] != 0 ? length - 1 - step : step));
    }
    state = call.run(body, state);
    for (size_t i = 0; i < scanned.size(); ++i) scanned[i].push_back(state[states + i].tensor());
    state.resize(states);
  }
  for (size_t i = 0; i < scanned.size(); ++i) {
    if (output_backwards[i] != 0) std::ranges::reverse(scanned[i]);
    state.emplace_back(stack_steps(call, scanned[i], body.outputs[states + i], output_axes[i]));
  }
  return state;
}

/// Opset 8 gives every value a batch axis.
Outputs scan_batches(const Call& call) {
  require(!call.has_input(0), "'sequence_lens' is not supported");
  std::vector<std::vector<Value>> batches(call.graph("body").outputs.size());
  check_unrolled_steps(call.input(1).dim(0));
  for (int64_t batch = 0; batch < call.input(1).dim(0); ++batch) {
    std::vector<Value> inputs;
    for (size_t i = 1; i < call.input_count(); ++i) inputs.push_back(pick(call.input(i), 0, batch));
    const Outputs results = scan_values(call, inputs);
    for (size_t i = 0; i < results.size(); ++i) batches[i].push_back(results[i].tensor());
  }
  Outputs outputs;
  for (const std::vector<Value>& parts : batches) outputs.emplace_back(stack(parts, 0));
  return outputs;
}

Outputs scan(const Call& call) {
  return call.opset() < 9 ? scan_batches(call) : scan_values(call, call.inputs());
}

}  // namespace

void check_unrolled_steps(int64_t steps) {
  require(steps <= kMaxUnrolledSteps, "it takes more than ", kMaxUnrolledSteps,
          " steps, which is the most that are unrolled");
}

Operators control_flow_operators() {
  return {
      {"If", import_if,
       "With a run-time condition both branches are computed, so they must give equal shapes and "
       "use no run-time indices."},
      {"Loop", loop, "Unrolled. The trip count and the condition must be known when compiling."},
      {"Scan", scan, "Unrolled. No `sequence_lens`."},
  };
}

}  // namespace ingot::frontend
