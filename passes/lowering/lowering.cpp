#include "passes/lowering/lowering.h"

#include <algorithm>

#include "passes/analysis/state_updates.h"
#include "passes/lowering/cache_writes.h"
#include "passes/lowering/layout.h"

namespace ingot {

std::vector<int64_t> Storage::strides() const {
  std::vector<int64_t> result(shape.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    result[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return result;
}

Place Storage::at(const Coords& coords) const {
  return {buffer, flatten(select(coords, order), select(shape, order))};
}

Lowering::Lowering(const Graph& graph, const FusionPlan& plan, const PipelineOptions& options,
                   Program start)
    : graph(graph),
      plan(plan),
      options(options),
      users(graph.users()),
      program(std::move(start)),
      stored_(graph.size()) {}

const Storage& Lowering::allocate(NodeId id, AxisOrder order) {
  const Node& node = graph[id];
  if (const auto output = output_of_.find(id); output != output_of_.end()) {
    assign(id, {output->second, node.shape, natural_order(node.rank())});
  } else {
    assign(id, {add_buffer({Buffer::Kind::Temporary, node.dtype, node.count()}), node.shape,
                std::move(order)});
  }
  return *find(id);
}

Storage Lowering::require(NodeId id, int fastest) {
  const Node& node = graph[id];
  if (node.op == Op::Constant) {
    const AxisOrder order = with_last(natural_order(node.rank()), fastest);
    const Shape packed = select(node.shape, order);
    const IndexMap map{unselect(variables(packed), order), {}};
    return {add_weight({{node.value, packed, map}}), node.shape, order};
  }
  if (node.op == Op::View && graph[node.inputs[0]].op == Op::Input &&
      (fastest < 0 || fastest == node.rank() - 1) && !find(id) &&
      !graph.varying.dimensions.empty()) {
    // An input in another shape, as a Gather reads one whose sizes vary, is the same bytes.
    const Storage& input = *find(node.inputs[0]);
    if (node.maps[0].guards.empty() && element_count(input.shape) == node.count() &&
        input.at(node.maps[0].coords).offset == flatten(variables(node.shape), node.shape)) {
      return {input.buffer, node.shape, natural_order(node.rank())};
    }
  }
  if (!find(id)) lower_pointwise(*this, {id}, -1, fastest);
  return *find(id);
}

Storage Lowering::to_read(NodeId id, Coords& coords, int fastest) {
  const auto found = shares_.find(id);
  if (found == shares_.end()) return require(id, fastest);
  const auto [concat, start] = found->second;
  coords[graph[concat].axis] = coords[graph[concat].axis] + start;
  return *find(concat);
}

BufferId Lowering::add_buffer(Buffer buffer) {
  program.buffers.push_back(std::move(buffer));
  return static_cast<BufferId>(program.buffers.size()) - 1;
}

BufferId Lowering::add_weight(std::vector<Packing> packings, int64_t run) {
  const auto position = [](const Packing& p) { return flatten(p.map.coords, p.source.shape); };
  // The row-major order has many spellings; one of them lets tied weights share a buffer.
  for (Packing& p : packings) {
    if (p.map.guards.empty() && element_count(p.shape) == p.source.count() &&
        position(p) == flatten(variables(p.shape), p.shape)) {
      p.shape = p.source.shape = {p.source.count()};
      p.map = {variables(p.shape), {}};
    }
  }
  const auto same = [&](const Packing& a, const Packing& b) {
    return a.source.data() == b.source.data() && a.source.dtype == b.source.dtype &&
           a.shape == b.shape && a.map.guards == b.map.guards && position(a) == position(b);
  };
  const Tensor source = packings[0].source;
  for (auto [it, end] = weights_.equal_range(source.data()); it != end; ++it) {
    const Buffer& known = program.buffers[it->second];
    if (known.run == run && std::ranges::equal(known.packings, packings, same)) return it->second;
  }
  const int64_t count = element_count(packings[0].shape) * std::ssize(packings);
  const BufferId id =
      add_buffer({Buffer::Kind::Weight, source.dtype, count, 0, std::move(packings), run});
  weights_.emplace(source.data(), id);
  return id;
}

int Lowering::add_fault_site(const Node& node) {
  const std::string message =
      "node '" + node.origin + "' " +
      (node.op == Op::Check ? node.complaint
                            : "met an index that is out of range; check the inputs' values");
  std::vector<std::string>& sites = program.fault_sites;
  const auto site = static_cast<int>(std::ranges::find(sites, message) - sites.begin());
  if (site == std::ssize(sites)) sites.push_back(message);
  return site;
}

void Lowering::add_step(Step step, const std::vector<NodeId>& nodes) {
  for (const NodeId id : nodes) {
    const std::string& origin = graph[id].origin;
    if (!origin.empty() && std::ranges::find(step.origins, origin) == step.origins.end()) {
      step.origins.push_back(origin);
    }
  }
  program.steps.push_back(std::move(step));
}

void Lowering::lower_into(const std::vector<BufferId>& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) output_of_.emplace(graph.outputs[i].node, outputs[i]);
  Lowering& lowering = *this;
  CacheWrites cache_writes(lowering);
  for (int group = 0; group < std::ssize(plan.groups); ++group) {
    if (cache_writes.take(group)) continue;
    const size_t first_step = program.steps.size();
    switch (plan.groups[group].kind) {
      case Group::Kind::Pointwise:
        lower_pointwise(lowering, plan.groups[group].members, group);
        break;
      case Group::Kind::Rows:
        // The product before it may have done its work.
        if (!find(plan.groups[group].anchor())) lower_rows(lowering, group);
        break;
      case Group::Kind::Product:
        if (!lower_in_patches(lowering, group)) lower_product(lowering, group);
        break;
      case Group::Kind::Attention:
        lower_attention(lowering, group);
        break;
      case Group::Kind::Scan:
        lower_scan(lowering, group);
        break;
      case Group::Kind::Sort:
        lower_sort(lowering, group);
        break;
      case Group::Kind::Suppress:
        lower_suppress(lowering, group);
        break;
      case Group::Kind::Scatter:
        store_operands_from_state(lowering, plan.groups[group].anchor());
        lower_scatter(lowering, group);
        break;
      case Group::Kind::WideConcat:
        lower_wide_concat(lowering, group);
        break;
      case Group::Kind::Loop:
        lower_loop(lowering, group);
        break;
    }
    for (size_t step = first_step; step < program.steps.size(); ++step) {
      program.steps[step].refusal =
          step + 1 == program.steps.size()
              ? plan.groups[group].refusal
              : "It prepares a value that the next kernel needs in memory.";
    }
  }
  cache_writes.finish();
  // What is left are outputs that repeat an input, a constant or another output.
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const NodeId id = graph.outputs[i].node;
    const BufferId buffer = outputs[i];
    const Storage* stored = lowering.find(id);
    if (graph[id].count() > 0 && (!stored || stored->buffer != buffer)) {
      lower_copy(lowering, id, graph[id].shape, {variables(graph[id].shape), {}}, buffer);
    }
  }
}

Program lower(const Graph& graph, const FusionPlan& plan, const PipelineOptions& options) {
  Lowering lowering(graph, plan, options, {options.target, options.precision});
  Program& program = lowering.program;
  const auto port_for = [&](const std::string& name, const Node& node) {
    return Port{name, node.dtype, node.shape,
                lowering.add_buffer({Buffer::Kind::Interface, node.dtype, node.count()})};
  };
  for (const GraphInput& input : graph.inputs) {
    if (input.frozen) {
      program.inputs.push_back(
          {input.name, input.frozen->dtype, input.frozen->shape, -1, input.frozen});
    } else {
      const Node& node = graph[input.node];
      program.inputs.push_back(port_for(input.name, node));
      lowering.assign(input.node,
                      {program.inputs.back().buffer, node.shape, natural_order(node.rank())});
    }
  }
  std::vector<BufferId> outputs;
  for (const GraphOutput& output : graph.outputs) {
    const Port port = port_for(output.name, graph[output.node]);
    outputs.push_back(port.buffer);
    if (output.shape_of < 0) {
      program.outputs.push_back(port);
    } else {
      program.outputs[output.shape_of].size_buffer = port.buffer;
    }
  }
  lowering.lower_into(outputs);
  return std::move(program);
}

}  // namespace ingot
