// A Loop becomes one step that holds the steps of its body. Each carried value has one buffer.
#include <utility>

#include "passes/lowering/layout.h"
#include "passes/lowering/recurrence.h"
#include "passes/memory/memory.h"
#include "passes/memory/state.h"

namespace ingot {
namespace {

/// A CUDA graph runs its own kernels faster than a loop's, but is slow to prepare if it is huge.
constexpr double kMostLaunches = 8192;

double launches_of(const LoopKernel& loop) {
  double each = 0;
  for (const Step& step : loop.steps) {
    const auto* inner = std::get_if<LoopKernel>(&step.kernel);
    each += inner ? launches_of(*inner) : 1;
  }
  return loop.control < 0 ? each * static_cast<double>(loop.count) : each;
}

/// Lowers the body into the outer program's buffers, and returns its steps. `operands` holds the
/// places of the body's inputs, and `next` gets the buffers of its outputs.
std::vector<Step> lower_body(Lowering& outer, const Graph& body,
                             const std::vector<Storage>& operands, std::vector<BufferId>& next) {
  const FusionPlan plan = plan_fusion(body, outer.options);
  Lowering inner(body, plan, outer.options, std::move(outer.program));
  Program& program = inner.program;
  std::vector<Step> steps = std::exchange(program.steps, {});
  for (size_t i = 0; i < operands.size(); ++i) inner.assign(body.inputs[i].node, operands[i]);
  for (const GraphOutput& output : body.outputs) {
    const Node& node = body[output.node];
    const bool unchanged = output.node == body.inputs[next.size()].node;
    next.push_back(unchanged
                       ? operands[next.size()].buffer
                       : inner.add_buffer({Buffer::Kind::Temporary, node.dtype, node.count()}));
  }
  inner.lower_into(next);
  std::swap(steps, program.steps);
  outer.program = std::move(program);
  return steps;
}

}  // namespace

void lower_loop(Lowering& lowering, int group) {
  const Group& fused = lowering.plan.groups[group];
  const Node& node = lowering.graph[fused.anchor()];
  const Graph& body = node.body->graph;
  std::vector<Storage> operands;
  for (const NodeId input : node.inputs) {
    const Shape& shape = lowering.graph[input].shape;
    if (operands.size() >= body.outputs.size()) {
      operands.push_back(lowering.require(input));
    } else {
      operands.push_back({lower_copy(lowering, input, shape, {variables(shape), {}}), shape,
                          natural_order(static_cast<int>(shape.size()))});
    }
  }
  for (const NodeId id : fused.members) {
    if (id != fused.anchor()) lowering.assign(id, operands[lowering.graph[id].axis]);
  }
  if (lower_recurrence(lowering, fused, operands)) return;

  std::vector<BufferId> next;
  LoopKernel loop{lower_body(lowering, body, operands, next), node.body->steps.value_or(0),
                  node.body->steps ? -1 : operands[0].buffer};
  std::vector<Buffer>& buffers = lowering.program.buffers;
  std::vector<bool> needed(buffers.size());
  for (const BufferId id : next) needed[id] = true;
  prune_stores(loop.steps, needed);
  // One result may be a copy of another, or start as one.
  std::set<BufferId> results(next.begin(), next.end());
  for (size_t i = 0; i < next.size(); ++i) results.insert(operands[i].buffer);
  for (size_t i = 0; i < next.size(); ++i) {
    const BufferId carried = operands[i].buffer;
    if (next[i] != carried && !update_in_place(loop.steps, buffers, carried, next[i], results))
      loop.steps.push_back(copy_step(buffers, next[i], carried, lowering.options));
  }
  if (lowering.options.target.is_gpu() && loop.control < 0 && launches_of(loop) > kMostLaunches)
    loop.control = lowering.add_buffer({Buffer::Kind::Temporary, DType::I64, 1});

  double operations = 0;
  for (const Step& step : loop.steps)
    operations += step.operations * static_cast<double>(loop.count);
  lowering.add_step({std::move(loop), {"loop"}, "loop", {}, operations}, {fused.anchor()});
}

}  // namespace ingot
