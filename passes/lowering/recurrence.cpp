// A counted loop becomes one kernel if each step multiplies a state by weights, and then makes each
// element of every state from that element's own sums. RNN, GRU and LSTM are such loops.
#include "passes/lowering/recurrence.h"

#include <algorithm>

#include "ir/index/affine.h"
#include "passes/analysis/patterns.h"
#include "passes/lowering/body_builder.h"
#include "passes/templates/templates.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t kMostGates = 4, kChunkBytes = 64;

/// What a loop's carried values and nodes are for.
struct Roles {
  NodeId product = -1;
  size_t fed = 0;  ///< The state that the product reads.
  std::vector<size_t> counters, stacks, states;
};

class RoleFinder {
 public:
  RoleFinder(const Graph& graph, const Node& loop)
      : graph_(graph), loop_(loop), body_(loop.body->graph), users_(body_.users()) {}

  std::optional<Roles> run() {
    for (size_t i = 0; i < body_.outputs.size(); ++i) {
      if (body_.outputs[i].node == body_.inputs[i].node) continue;
      (counts(i) ? roles_.counters : stacks(i) ? roles_.stacks : roles_.states).push_back(i);
    }
    size_t scatters = 0;
    for (NodeId id = 0; id < body_.size(); ++id) {
      const Op op = body_[id].op;
      if (op == Op::Contract && roles_.product < 0) {
        roles_.product = id;
      } else if (op == Op::Scatter) {
        ++scatters;
      } else if (op > Op::Gather) {
        return std::nullopt;
      }
    }
    if (roles_.product < 0 || scatters != roles_.stacks.size() || !find_fed_state())
      return std::nullopt;
    return roles_;
  }

 private:
  bool counts(size_t i) const {
    const Node& next = body_[body_.outputs[i].node];
    if (next.dtype != DType::I64 || next.count() != 1 || !is_map(next, ScalarOp::Add)) return false;
    return next.inputs[0] == body_.inputs[i].node &&
           uniform_value(body_, next.inputs[1]) == Scalar::of(DType::I64, 1) &&
           uniform_value(graph_, loop_.inputs[i]) == Scalar::of(DType::I64, 0);
  }

  /// Each step writes the layer of its own number, and nothing reads any.
  bool stacks(size_t i) const {
    const NodeId id = body_.outputs[i].node;
    const Node& next = body_[id];
    const auto is_counter = [&](size_t counter) {
      return behind_views(body_, next.inputs.back()) == body_.inputs[counter].node;
    };
    return next.op == Op::Scatter && next.scalar == ScalarOp::Select && users_[id].empty() &&
           next.inputs[0] == body_.inputs[i].node && users_[next.inputs[0]].size() == 1 &&
           next.indexed_axes == std::vector{0} &&
           std::ranges::any_of(roles_.counters, is_counter) &&
           flatten(next.maps[0].coords, next.shape) ==
               flatten(variables(body_[next.inputs[1]].shape), body_[next.inputs[1]].shape);
  }

  bool find_fed_state() {
    const Node& product = body_[roles_.product];
    if (product.rank() != 2 || product.reduced.size() != 1 || weight_side(body_, product) != 1 ||
        compute_type(body_[product.inputs[0]].dtype) != DType::F32) {
      return false;
    }
    const Shape shape{product.shape[0], product.reduced[0]};
    const IndexMap plain{{Index::variable(0, shape[0]), Index::variable(2, shape[1])}, {}};
    if (product.maps[0] != plain || (shape[0] > 1 && map_uses(product.maps[1], 0)) ||
        product.shape[1] % shape[1] != 0 || product.shape[1] > kMostGates * shape[1]) {
      return false;
    }
    const Node& operand = body_[product.inputs[0]];
    const NodeId source = is_map(operand, ScalarOp::Cast) ? operand.inputs[0] : product.inputs[0];
    const auto fed =
        std::ranges::find(roles_.states, source, [&](size_t i) { return body_.inputs[i].node; });
    if (fed == roles_.states.end() || compute_type(body_[source].dtype) != DType::F32) return false;
    roles_.fed = *fed;
    const auto fits = [&](NodeId id) { return body_[id].count() == element_count(shape); };
    return std::ranges::all_of(roles_.states,
                               [&](size_t i) { return fits(body_.outputs[i].node); }) &&
           std::ranges::all_of(roles_.stacks, [&](size_t i) {
             return fits(body_[body_.outputs[i].node].inputs[1]);
           });
  }

  const Graph& graph_;
  const Node& loop_;
  const Graph& body_;
  std::vector<std::vector<NodeId>> users_;
  Roles roles_;
};

class RecurrenceLowering {
 public:
  RecurrenceLowering(Lowering& inner, const Roles& roles, const std::vector<Storage>& operands,
                     int64_t steps)
      : inner_(inner),
        body_(inner.graph),
        roles_(roles),
        operands_(operands),
        product_(body_[roles.product]) {
    const int64_t n = product_.reduced[0],
                  chunk = kChunkBytes / static_cast<int64_t>(size_of(product_.dtype));
    kernel_ = {product_.dtype,
               steps,
               product_.shape[0],
               n,
               ceil_div(n, chunk) * chunk,
               static_cast<int>(product_.shape[1] / n)};
    element_ = Index::variable(kRow, kernel_.m) * n + Index::variable(kColumn, n);
  }

  std::optional<RecurrenceKernel> run() {
    for (size_t i = 0; i < operands_.size(); ++i) inner_.assign(body_.inputs[i].node, operands_[i]);
    // The cell first loads its sums, and its step's number, from buffers that nothing fills.
    sums_ = inner_.allocate(roles_.product, {0, 1}).buffer;
    build_cell();
    const std::vector<bool> live = kernel_.cell.live();
    for (size_t id = 0; id < live.size(); ++id) {
      Instruction& code = kernel_.cell.code[id];
      if (live[id] && code.kind == Kind::Load && !resolve(code)) return std::nullopt;
    }
    BodyBuilder first(inner_, 1);
    kernel_.first = first.finish(first.load({operands_[roles_.fed].buffer, element_}));
    pack_weights();
    kernel_.exchange = inner_.add_buffer(
        {Buffer::Kind::Temporary, kernel_.element, kernel_.steps * kernel_.m * kernel_.k});
    return std::move(kernel_);
  }

 private:
  void build_cell() {
    BodyBuilder builder(inner_, 1);
    const auto own = [&](NodeId id) { return unflatten(element_, body_[id].shape); };
    ValueId fed = -1;
    for (const size_t i : roles_.states) {
      const NodeId next = body_.outputs[i].node;
      const ValueId value = builder.value(next, own(next));
      builder.store({operands_[i].buffer, element_}, value);
      if (i == roles_.fed) fed = value;
    }
    for (const size_t i : roles_.stacks) {
      const Node& scatter = body_[body_.outputs[i].node];
      const Coords at = own(scatter.inputs[1]);
      const ValueId value = builder.value(scatter.inputs[1], at);
      builder.store(builder.indexed_place(scatter, IndexedData::of(operands_[i]), at, -1), value);
    }
    kernel_.cell = builder.finish(fed);
  }

  /// False if the load needs what another thread computes.
  bool resolve(Instruction& load) const {
    const Place place = load.place;
    const auto is_among = [&](const std::vector<size_t>& carried) {
      return std::ranges::any_of(carried,
                                 [&](size_t i) { return operands_[i].buffer == place.buffer; });
    };
    if (place.buffer != sums_ && !is_among(roles_.counters) && !is_among(roles_.states))
      return true;
    if (!load.dependencies().empty()) return false;
    if (is_among(roles_.states)) return place.offset == element_;
    if (is_among(roles_.counters)) {
      load = {.kind = Kind::Position,
              .dtype = load.dtype,
              .guard = {Index::variable(kBatch, kernel_.steps), 0, 0}};
      return true;
    }
    const Index gate = place.offset - Index::variable(kRow, kernel_.m) * product_.shape[1] -
                       Index::variable(kColumn, kernel_.n);
    load = {.kind = Kind::Argument,
            .dtype = load.dtype,
            .number = static_cast<int>(gate.constant() / kernel_.n)};
    return gate.is_constant() && gate.constant() % kernel_.n == 0;
  }

  void pack_weights() {
    const Shape shape{product_.shape[1], kernel_.k};
    const Coords at = variables(shape);
    IndexMap map = product_.maps[1].at({0, at[0], at[1]});
    if (kernel_.k > kernel_.n) map.guards.push_back({at[1], 0, kernel_.n});
    BodyBuilder builder(inner_, 1);
    kernel_.weights = builder.finish(
        builder.load({inner_.add_weight({{body_[product_.inputs[1]].value, shape, map}})}));
  }

  Lowering& inner_;
  const Graph& body_;
  const Roles& roles_;
  const std::vector<Storage>& operands_;
  const Node& product_;
  RecurrenceKernel kernel_;
  Index element_;
  BufferId sums_ = -1;
};

}  // namespace

bool lower_recurrence(Lowering& outer, const Group& group, const std::vector<Storage>& operands) {
  const Node& loop = outer.graph[group.anchor()];
  if (!outer.options.target.is_gpu() || !outer.options.optimize || loop.body->steps.value_or(0) < 2)
    return false;
  const std::optional<Roles> roles = RoleFinder(outer.graph, loop).run();
  const auto gives_counter = [&](NodeId id) {
    return id != group.anchor() && std::ranges::count(roles->counters, outer.graph[id].axis) > 0;
  };
  if (!roles || std::ranges::any_of(group.members, gives_counter)) return false;

  const Graph& body = loop.body->graph;
  const FusionPlan plan = plan_fusion(body, outer.options);
  const size_t steps = outer.program.steps.size(), buffers = outer.program.buffers.size();
  Lowering inner(body, plan, outer.options, std::move(outer.program));
  std::optional<RecurrenceKernel> kernel =
      RecurrenceLowering(inner, *roles, operands, *loop.body->steps).run();
  outer.program = std::move(inner.program);
  // A value that needed a kernel of its own might change from step to step.
  std::optional<TemplateChoice> choice;
  if (kernel && outer.program.steps.size() == steps)
    choice = choose_recurrence(outer.options, *kernel);
  if (!choice) {
    outer.program.steps.resize(steps);
    outer.program.buffers.resize(buffers);
    return false;
  }
  const double operations =
      2.0 * static_cast<double>(kernel->steps * kernel->n * body[roles->product].count());
  outer.add_step({std::move(*kernel), std::move(*choice), "recurrence", {}, operations},
                 {group.anchor()});
  return true;
}

}  // namespace ingot
