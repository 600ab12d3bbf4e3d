// Every kernel waits for the one before it before it touches the arena, even where they overlap,
// so an order that is safe for steps run one at a time is safe on a GPU too.
#include "passes/memory/state.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/error.h"
#include "passes/lowering/layout.h"
#include "passes/memory/in_place.h"
#include "passes/templates/templates.h"

namespace ingot {
namespace {

/// The buffer that a step copies whole, element for element, into the only one that it writes.
std::optional<BufferId> copied_buffer(const Step& step, const std::vector<Buffer>& buffers) {
  const auto* kernel = std::get_if<PointwiseKernel>(&step.kernel);
  if (kernel == nullptr || kernel->body.stores.size() != 1) return {};
  const Store& store = kernel->body.stores[0];
  const Instruction& load = kernel->body.code[store.value];
  if (load.kind != Instruction::Kind::Load || !load.dependencies().empty() ||
      !store.place.indices.empty() || load.place.offset != store.place.offset) {
    return {};
  }
  const Buffer &from = buffers[load.place.buffer], &to = buffers[store.place.buffer];
  const bool whole = from.count == to.count && kernel->packets * kernel->body.lanes == to.count;
  return whole && from.dtype == to.dtype ? std::optional(load.place.buffer) : std::nullopt;
}

/// Which steps must come before which.
class StepOrder {
 public:
  explicit StepOrder(const std::vector<Step>& steps) : followers_(steps.size()) {
    for (size_t step = 0; step < steps.size(); ++step) {
      for (const BufferId id : steps[step].reads()) {
        if (!writers[id].empty()) require(writers[id].back(), step);
        readers[id].push_back(step);
      }
      for (const BufferId id : steps[step].writes()) {
        if (!writers[id].empty()) require(writers[id].back(), step);
        for (const size_t reader : readers[id]) require(reader, step);
        writers[id].push_back(step);
      }
    }
  }

  void require(size_t first, size_t then) {
    if (first != then) followers_[first].push_back(then);
  }

  /// As near to the present order as can be. It is short if the requirements form a cycle.
  std::vector<size_t> sorted() const {
    std::vector<size_t> awaited(followers_.size()), order;
    for (const std::vector<size_t>& followers : followers_) {
      for (const size_t step : followers) ++awaited[step];
    }
    std::set<size_t> ready;
    for (size_t step = 0; step < awaited.size(); ++step) {
      if (awaited[step] == 0) ready.insert(step);
    }
    while (!ready.empty()) {
      order.push_back(ready.extract(ready.begin()).value());
      for (const size_t step : followers_[order.back()]) {
        if (--awaited[step] == 0) ready.insert(step);
      }
    }
    return order;
  }

  std::map<BufferId, std::vector<size_t>> readers, writers;

 private:
  std::vector<std::vector<size_t>> followers_;
};

/// The buffers that a value passes through, oldest first, and the plain copies between them.
struct Versions {
  std::vector<BufferId> buffers;
  std::set<size_t> copies;
};

Versions trace_versions(const std::vector<Step>& steps, const std::vector<Buffer>& buffers,
                        StepOrder& order, BufferId old_value, BufferId new_value,
                        const std::set<BufferId>& kept) {
  Versions versions{{new_value}, {}};
  while (versions.buffers.back() != old_value && !order.writers[versions.buffers.back()].empty()) {
    const size_t first = order.writers[versions.buffers.back()].front();
    const std::optional<BufferId> source = copied_buffer(steps[first], buffers);
    if (!source) break;
    const std::vector<size_t>& writers = order.writers[*source];
    const bool is_spare = buffers[*source].kind == Buffer::Kind::Temporary &&
                          !kept.contains(*source) && !writers.empty() && writers.back() < first;
    if (*source != old_value && !is_spare) break;
    versions.buffers.push_back(*source);
    versions.copies.insert(first);
  }
  if (versions.buffers.back() != old_value) versions.buffers.push_back(old_value);
  std::ranges::reverse(versions.buffers);
  return versions;
}

/// Makes each version's readers come before whatever changes it next. Each later change starts from
/// that one's result, and so comes after them too.
bool order_versions(const std::vector<Step>& steps, const Versions& versions, StepOrder& order) {
  const std::vector<BufferId>& ids = versions.buffers;
  size_t unchanged_since = 0;
  for (size_t later = 1; later < ids.size(); ++later) {
    const size_t first = unchanged_since;
    for (const size_t writer : order.writers[ids[later]]) {
      if (versions.copies.contains(writer)) continue;
      unchanged_since = later;
      for (size_t earlier = first; earlier < later; ++earlier) {
        for (const size_t reader : order.readers[ids[earlier]]) {
          if (reader == writer && !(std::holds_alternative<PointwiseKernel>(steps[writer].kernel) &&
                                    reads_where_it_writes(steps[writer], ids[earlier], ids[later])))
            return false;
          order.require(reader, writer);
        }
      }
    }
  }
  return true;
}

size_t port_named(const std::vector<Port>& ports, const std::string& name, const char* kind) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end())
    throw InputError(std::string("--state: the model has no ") + kind + " '" + name + "'");
  return found - ports.begin();
}

std::string described(DType dtype, const Shape& shape) {
  return std::string(name_of(dtype)) + " " + to_string(shape);
}

void check_pair(const StatePair& pair, const Port& input, const Port& output) {
  const std::string flag = "--state " + input.name + "=" + output.name + ": ";
  if (input.frozen) {
    throw InputError(flag + "the input must be known when compiling, so it cannot change");
  }
  if (output.size_buffer >= 0) throw InputError(flag + "the output's size depends on data");
  if (input.dtype != output.dtype || input.shape != output.shape) {
    throw InputError(
        flag + "the input is " + described(input.dtype, input.shape) + " and the output is " +
        described(output.dtype, output.shape) + ", but state keeps its type and shape" +
        (input.dtype == output.dtype ? "; a cache that grows needs --max-length" : ""));
  }
  if (pair.initial && (pair.initial->dtype != input.dtype || pair.initial->shape != input.shape)) {
    throw InputError(flag + "the state is " + described(input.dtype, input.shape) +
                     ", but its first value is " +
                     described(pair.initial->dtype, pair.initial->shape));
  }
}

}  // namespace

bool update_in_place(std::vector<Step>& steps, std::vector<Buffer>& buffers, BufferId old_value,
                     BufferId new_value, const std::set<BufferId>& kept) {
  StepOrder order(steps);
  const Versions versions = trace_versions(steps, buffers, order, old_value, new_value, kept);
  if (!order_versions(steps, versions, order)) return false;
  const std::vector<size_t> sorted = order.sorted();
  if (sorted.size() < steps.size()) return false;

  for (size_t i = 1; i < versions.buffers.size(); ++i) {
    const BufferId id = versions.buffers[i];
    for (const size_t step : order.readers[id]) steps[step].replace_buffer(id, old_value);
    for (const size_t step : order.writers[id]) steps[step].replace_buffer(id, old_value);
    buffers[id] = {Buffer::Kind::Unused};
  }
  std::vector<Step> remaining;
  for (const size_t step : sorted) {
    if (!versions.copies.contains(step)) remaining.push_back(std::move(steps[step]));
  }
  steps = std::move(remaining);
  return true;
}

Step copy_step(const std::vector<Buffer>& buffers, BufferId from, BufferId to,
               const PipelineOptions& options) {
  const Buffer& buffer = buffers[to];
  const int lanes = lanes_for(buffer.count, widest_packet(options.target, size_of(buffer.dtype)));
  PointwiseKernel kernel{buffer.count / lanes, {lanes}};
  const Index offset =
      Index::variable(kRow, kernel.packets) * lanes + Index::variable(kLane, lanes);
  kernel.body.code = {
      {.kind = Instruction::Kind::Load, .dtype = buffer.dtype, .place = {from, offset}}};
  kernel.body.stores = {{{to, offset}, 0}};
  TemplateChoice choice = choose_pointwise(options, kernel);
  return {std::move(kernel), std::move(choice), "copy_state"};
}

void check_states(const Graph& graph, const std::vector<StatePair>& pairs) {
  std::vector<Port> inputs, outputs;
  for (const GraphInput& input : graph.inputs) {
    const Node node = input.frozen ? Node() : graph[input.node];
    inputs.push_back({input.name, node.dtype, node.shape, -1, input.frozen});
  }
  for (const GraphOutput& output : graph.outputs) {
    outputs.push_back({output.name, graph[output.node].dtype, graph[output.node].shape});
  }
  for (const StatePair& pair : pairs) {
    check_pair(pair, inputs[port_named(inputs, pair.input, "input")],
               outputs[port_named(outputs, pair.output, "output")]);
  }
}

void keep_states(Program& program, const PipelineOptions& options) {
  for (const StatePair& pair : options.states) {
    KeptState kept{port_named(program.inputs, pair.input, "input"),
                   port_named(program.outputs, pair.output, "output"), -1, pair.internal};
    const Port& input = program.inputs[kept.input];
    Port& output = program.outputs[kept.output];
    check_pair(pair, input, output);
    kept.copied = !update_in_place(program.steps, program.buffers, input.buffer, output.buffer);
    if (kept.copied) {
      program.buffers[output.buffer].kind = Buffer::Kind::Temporary;
      program.steps.push_back(copy_step(program.buffers, output.buffer, input.buffer, options));
      program.steps.back().origins = {pair.output};
    }
    program.buffers[input.buffer].kind = Buffer::Kind::State;
    output.buffer = input.buffer;
    if (const std::optional<Tensor>& value = pair.initial) {
      kept.initial = static_cast<BufferId>(program.buffers.size());
      const Packing whole{*value, value->shape, {variables(value->shape), {}}};
      program.buffers.push_back({Buffer::Kind::Weight, value->dtype, value->count(), 0, {whole}});
    }
    program.states.push_back(kept);
  }
}

}  // namespace ingot
