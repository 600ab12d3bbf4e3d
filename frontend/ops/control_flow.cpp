// If, Loop and Scan, resolved or unrolled while importing where that is cheap, and else run on the
// device.
#include <algorithm>
#include <map>
#include <set>

#include "frontend/importer/device_flow.h"
#include "frontend/importer/scope.h"

namespace ingot::frontend {
namespace {

bool is_true(const Call& call, Value condition, std::string_view what) {
  return call.known(reshape(cast(condition, DType::Bool), {}), what).at(0).integer != 0;
}

/// Whether making `outputs` needs no product and cannot fail, so that it may be done in vain.
bool is_harmless(const Builder::Enclosure& enclosure, const Outputs& outputs) {
  std::vector<Value> pending;
  for (const Operand& output : outputs) {
    pending.push_back(output.value);
    for (const auto& entry : output.sizes) pending.push_back(entry.second);
  }
  for (std::set<NodeId> seen; !pending.empty();) {
    const Value x = pending.back();
    pending.pop_back();
    if (enclosure.comes_from_outside(x.id) || !seen.insert(x.id).second) continue;
    const Node& node = x.node();
    if (node.op == Op::Contract || node.op == Op::Check || node.op == Op::Loop ||
        node.op == Op::Suppress || !node.indexed_axes.empty()) {
      return false;
    }
    for (const NodeId input : node.inputs) pending.push_back({x.builder, input});
  }
  return true;
}

Outputs run_branch(const Call& call, bool taken) {
  return call.run(call.graph(taken ? "then_branch" : "else_branch"), {});
}

Outputs branch_at_run_time(const Call& call, Value condition) {
  const Trial trial(call.builder());
  Outputs trials[2];
  bool harmless = true;
  for (const bool taken : {true, false}) {
    const Builder::Enclosure enclosure(call.builder());
    trials[taken] = run_branch(call, taken);
    for (const Operand& output : trials[taken])
      require(output.kind == Operand::Kind::Tensor, "a branch gives a value that is no tensor");
    harmless = harmless && is_harmless(enclosure, trials[taken]);
  }
  const auto same_shape = [](const Operand& a, const Operand& b) {
    return a.value.shape() == b.value.shape() || !a.sizes.empty() || !b.sizes.empty();
  };
  // An input that chooses between shapes is frozen if it can be: later sizes then stay fixed.
  require(std::ranges::equal(trials[0], trials[1], same_shape) || depends_on_data(condition) ||
              call.scope().context().options.sample.empty(),
          "its branches give different shapes");
  if (harmless) return select_between(call, condition, trials[true], trials[false]);
  return branch_on_device(call, condition, trial, trials[true], trials[false]);
}

Outputs import_if(const Call& call) {
  call.ignore({"then_branch", "else_branch"});  // That which is not taken.
  const Value condition = reshape(cast(call.input(0), DType::Bool), {});
  if (const auto known = constant_integer(condition)) return run_branch(call, *known != 0);
  std::string obstacle;
  try {
    return branch_at_run_time(call, condition);
  } catch (const InputError& error) {
    if (depends_on_data(condition)) throw;
    obstacle = error.what();  // A branch need only make sense when it is taken.
  }
  return run_branch(call, is_true(call, condition, obstacle + "; so its condition"));
}

/// How many loops lie inside each other in a graph, with the functions that it calls.
int loop_levels(const Model& model, const ModelGraph& graph,
                std::map<const ModelGraph*, int>& known) {
  if (const auto [entry, is_new] = known.try_emplace(&graph, 0); !is_new) return entry->second;
  int levels = 0;
  for (const ModelNode& node : graph.nodes) {
    if (const Function* function = model.function_for(node))
      levels = std::max(levels, loop_levels(model, function->body, known));
    for (const auto& [name, attribute] : node.attributes) {
      if (!attribute->graph) continue;
      const int own = name == "body" ? 1 : 0;
      levels = std::max(levels, own + loop_levels(model, *attribute->graph, known));
    }
  }
  return known[&graph] = levels;
}

/// The steps of a nest multiply, so only its two innermost loops are unrolled by choice.
int64_t steps_worth_unrolling(const Call& call) {
  constexpr int64_t kUnrolledOuterSteps = 8;
  std::map<const ModelGraph*, int> known;
  const int levels = loop_levels(call.scope().context().model, call.graph("body"), known);
  return levels == 0 ? kAlwaysUnrolledSteps : levels == 1 ? kUnrolledOuterSteps : 0;
}

/// A loop that could be imported in neither way, and nor could `levels - 1` inside it.
struct FailedBothWays : InputError {
  FailedBothWays(const std::string& reason, int levels) : InputError(reason), levels(levels) {}

  int levels;
};

/// The first of two ways to import a loop that works.
Outputs on_device_or_unrolled(const std::function<Outputs()>& on_device,
                              const std::function<Outputs()>& unrolled) {
  // Each level that tries both ways doubles the time that a fault in a deep nest takes to report.
  constexpr int kMostRetriedLevels = 4;
  std::string obstacle;
  int levels = 1;
  try {
    return on_device();
  } catch (const FailedBothWays& error) {
    if (error.levels >= kMostRetriedLevels) throw;
    obstacle = error.what();
    levels += error.levels;
  } catch (const InputError& error) {
    obstacle = error.what();
  }
  try {
    return unrolled();
  } catch (const InputError& error) {
    throw FailedBothWays(obstacle == error.what()
                             ? obstacle
                             : message("it can neither run on the device (", obstacle,
                                       ") nor be unrolled: ", error.what()),
                         levels);
  }
}

void check_unrolled_steps(int64_t steps) {
  require(steps <= kMaxUnrolledSteps, "it takes more than ", kMaxUnrolledSteps,
          " steps, which is the most that are unrolled");
}

/// With no steps, the shape comes from the body's declaration.
Operand stack_steps(const Call& call, const Outputs& steps, const ValueInfo& declared) {
  if (!steps.empty()) return stacked(call, steps, 0);
  if (!declared.dtype) refuse("it has no steps, and its body declares no type for an output");
  Shape shape;
  for (const Dimension& dim : declared.shape.value_or(std::vector<Dimension>{})) {
    shape.push_back(std::max<int64_t>(dim.size, 0));
  }
  shape.insert(shape.begin(), 0);
  return call.builder().full(shape, Scalar::of(*declared.dtype, 0));
}

class Loop {
 public:
  explicit Loop(const Call& call)
      : call_(call), builder_(call.builder()), body_(call.graph("body")) {
    const Value yes = mask(builder_, {}, {});
    trips_ = call.has_input(0) ? integer_scalar(call.input(0))
                               : builder_.full({}, Scalar::highest(DType::I64));
    starts_ = call.has_input(1) ? reshape(cast(call.input(1), DType::Bool), {}) : yes;
    for (size_t i = 2; i < call.input_count(); ++i) initial_.push_back(call.operand(i));
    require(body_.outputs.size() > initial_.size(), "its body has too few outputs");
  }

  Outputs import() const {
    {
      const Builder::Enclosure enclosure(builder_);
      if (std::optional<Outputs> outputs = unroll(true)) return *outputs;
    }
    return on_device_or_unrolled(
        [&] {
          return loop_on_device(
              call_, trips_, starts_, initial_,
              [&](Value number, const Outputs& carried) { return step(number, carried); });
        },
        [&] { return unroll(false).value(); });
  }

 private:
  Outputs step(Value number, const Outputs& carried) const {
    // Bodies declare these two as scalars or as vectors of one element.
    const auto as_declared = [&](Value x, size_t i) {
      const bool is_vector =
          i < body_.inputs.size() && body_.inputs[i].shape && body_.inputs[i].shape->size() == 1;
      return is_vector ? reshape(x, {1}) : x;
    };
    return call_.run(
        body_,
        joined<Operand>({as_declared(number, 0), as_declared(mask(builder_, {}, {}), 1)}, carried));
  }

  /// With `only_if_short`, gives up unless the loop is known to end within a few steps.
  std::optional<Outputs> unroll(bool only_if_short) const {
    if (only_if_short && !constant_integer(trips_)) return std::nullopt;
    const int64_t trips = call_.known(trips_, "its trip count").at(0).integer;
    Outputs state = initial_;
    const size_t first_scanned = 1 + state.size();
    std::vector<Outputs> scanned(body_.outputs.size() - first_scanned);
    Value condition = starts_;
    for (int64_t number = 0; number < trips; ++number) {
      if (only_if_short && !builder_.evaluate(condition)) return std::nullopt;
      if (!is_true(call_, condition, "its condition")) break;
      if (only_if_short && number == steps_worth_unrolling(call_)) return std::nullopt;
      check_unrolled_steps(number + 1);
      const Outputs results = step(Extent{number}.size(builder_), state);
      condition = results[0].tensor();
      std::copy_n(results.begin() + 1, state.size(), state.begin());
      for (size_t i = 0; i < scanned.size(); ++i) scanned[i].push_back(results[first_scanned + i]);
    }
    for (size_t i = 0; i < scanned.size(); ++i)
      state.emplace_back(stack_steps(call_, scanned[i], body_.outputs[first_scanned + i]));
    return state;
  }

  const Call& call_;
  Builder& builder_;
  const ModelGraph& body_;
  Value trips_, starts_;
  Outputs initial_;
};

Outputs loop(const Call& call) { return Loop(call).import(); }

/// Steps from `true_length` on, if it is given, keep the state and give zeros.
Outputs scan_values(const Call& call, const Outputs& inputs,
                    std::optional<Value> true_length = {}) {
  Builder& builder = call.builder();
  const ModelGraph& body = call.graph("body");
  const int64_t count = call.integer("num_scan_inputs");
  require(count > 0 && count <= std::ssize(inputs), "'num_scan_inputs' does not fit its inputs");
  const size_t states = inputs.size() - count;
  require(body.outputs.size() >= states, "its body has too few outputs");
  const size_t stacks = body.outputs.size() - states;
  const Integers axes = call.integers("scan_input_axes", count, 0);
  const Integers backwards =
      call.integers(call.opset() < 9 ? "directions" : "scan_input_directions", count, 0);
  const Integers output_axes = call.integers("scan_output_axes", stacks, 0);
  const Integers output_backwards = call.integers("scan_output_directions", stacks, 0);
  const Extent steps =
      extents_of(inputs[states]).at(normalize_axis(axes[0], inputs[states].value.rank())).packed();
  const int64_t length = steps.capacity;
  std::vector<Sized> sequences;
  for (int64_t i = 0; i < count; ++i) {
    Extents own = extents_of(inputs[states + i]);
    Extent& along = own[normalize_axis(axes[i], static_cast<int>(own.size()))];
    require(along.count || steps.count || along.capacity == length,
            "its scanned inputs differ in length");
    along = steps;
    sequences.push_back(conformed(Sized::in_place(inputs[states + i]), own));
  }
  const Outputs initial(inputs.begin(), inputs.end() - count);
  const Value last = true_length.value_or(steps.size(builder)) - 1.0;

  const auto step = [&](Value number, Outputs arguments) {
    const Value row = true_length ? max(builder.map(ScalarOp::Min, {number, last}), 0) : number;
    for (int64_t i = 0; i < count; ++i) {
      auto [x, others] = sequences[i];
      others.erase(others.begin() + normalize_axis(axes[i], x.rank()));
      arguments.push_back(
          Sized(builder.take(x, backwards[i] != 0 ? last - row : row, axes[i]), others));
    }
    Outputs results = call.run(body, arguments);
    for (size_t i = 0; true_length && i < results.size(); ++i) {
      const Value fresh = results[i].tensor();
      results[i] = builder.select(number < *true_length, fresh,
                                  i < states ? arguments[i].tensor() : like(fresh, 0));
    }
    return results;
  };
  const auto unrolled = [&] {
    require(!steps.count, "the number of its steps varies");
    check_unrolled_steps(length);
    std::vector<Outputs> scanned(stacks);
    Outputs state = initial;
    for (int64_t number = 0; number < length; ++number) {
      state = step(Extent{number}.size(builder), state);
      for (size_t i = 0; i < stacks; ++i) scanned[i].push_back(state[states + i]);
      state.resize(states);
    }
    for (size_t i = 0; i < stacks; ++i)
      state.emplace_back(stack_steps(call, scanned[i], body.outputs[states + i]));
    return state;
  };
  const auto on_device = [&] {
    const Value yes = mask(builder, {}, {});
    return loop_on_device(call, steps.size(builder), yes, initial,
                          [&](Value number, const Outputs& state) {
                            Outputs results = step(number, state);
                            results.insert(results.begin(), yes);
                            return results;
                          });
  };
  Outputs outputs = !steps.count && length <= steps_worth_unrolling(call)
                        ? unrolled()
                        : on_device_or_unrolled(on_device, unrolled);
  for (size_t i = 0; i < stacks; ++i) {
    Sized all = outputs[states + i];
    if (output_backwards[i] != 0)
      all =
          steps.count ? sliced(all, 0, last, -1, all.axes[0]) : Sized(flip(all.value, 0), all.axes);
    const int to = normalize_axis(output_axes[i], all.value.rank());
    std::rotate(all.axes.begin(), all.axes.begin() + 1, all.axes.begin() + 1 + to);
    outputs[states + i] = Sized(builder.move_axis(all.value, 0, to), all.axes);
  }
  return outputs;
}

std::optional<Value> sequence_length(const Call& call, int64_t batch) {
  if (!call.has_input(0)) return std::nullopt;
  require(call.input(0).shape() == Shape{call.input(1).dim(0)},
          "'sequence_lens' needs one length for each row of the batch");
  const Value length = integer_scalar(pick(call.input(0), 0, batch));
  const auto most = static_cast<double>(call.input(call.input_count() - 1).dim(1));
  const Value fault = call.builder().check((length >= 0.0) & (length <= most),
                                           "has a 'sequence_lens' that does not fit its sequences");
  return clamp(length, 0, most) + fault;
}

/// Opset 8 gives every value a batch axis.
Outputs scan_batches(const Call& call) {
  std::vector<std::vector<Value>> batches(call.graph("body").outputs.size());
  check_unrolled_steps(call.input(1).dim(0));
  for (int64_t batch = 0; batch < call.input(1).dim(0); ++batch) {
    Outputs inputs;
    for (size_t i = 1; i < call.input_count(); ++i)
      inputs.emplace_back(pick(call.input(i), 0, batch));
    const Outputs results = scan_values(call, inputs, sequence_length(call, batch));
    for (size_t i = 0; i < results.size(); ++i) batches[i].push_back(results[i].tensor());
  }
  Outputs outputs;
  for (const std::vector<Value>& parts : batches) outputs.emplace_back(stack(parts, 0));
  return outputs;
}

Outputs scan(const Call& call) {
  if (call.opset() < 9) return scan_batches(call);
  Outputs inputs;
  for (size_t i = 0; i < call.input_count(); ++i) inputs.push_back(call.operand(i));
  return scan_values(call, inputs);
}

}  // namespace

Operators control_flow_operators() { return {{"If", import_if}, {"Loop", loop}, {"Scan", scan}}; }

}  // namespace ingot::frontend
