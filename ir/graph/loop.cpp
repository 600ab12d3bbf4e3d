#include "ir/graph/loop.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "ir/error.h"
#include "ir/interpreter/interpreter.h"

namespace ingot {
namespace {

/// A Loop's value starts with the offset of each result.
using Offset = int64_t;

size_t padded_bytes(DType dtype, const Shape& shape) {
  const size_t bytes = static_cast<size_t>(element_count(shape)) * size_of(dtype);
  return (bytes + sizeof(Offset) - 1) / sizeof(Offset) * sizeof(Offset);
}

/// Copies what leads from `current` to `next` into a graph of its own. What that reads of the graph
/// around it is added to `operands`.
Graph extract_body(const Builder::Enclosure& enclosure, const Values& current, const Values& next,
                   std::vector<NodeId>& operands) {
  const Builder& outer = *current[0].builder;
  Builder inner;
  std::map<NodeId, NodeId> copies;
  const auto take_as_input = [&](NodeId id) {
    const Node& node = outer.node(id);
    copies[id] = inner.input(std::to_string(copies.size()), node.dtype, node.shape).id;
  };
  for (const Value value : current) take_as_input(value.id);

  std::set<NodeId> inside;
  std::vector<NodeId> pending;
  for (const Value value : next) pending.push_back(value.id);
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (copies.contains(id)) continue;
    if (enclosure.comes_from_outside(id)) {
      take_as_input(id);
      operands.push_back(id);
    } else if (inside.insert(id).second) {
      pending.insert(pending.end(), outer.node(id).inputs.begin(), outer.node(id).inputs.end());
    }
  }
  for (const NodeId id : inside) {
    Node node = outer.node(id);
    for (NodeId& input : node.inputs) input = copies.at(input);
    copies[id] = inner.add(std::move(node)).id;
  }
  for (size_t i = 0; i < next.size(); ++i)
    inner.output("next " + std::to_string(i), {&inner, copies.at(next[i].id)});
  return inner.finish();
}

void require_same_kinds(const Values& before, const Values& after) {
  if (before.size() != after.size()) throw InputError("a step changes the number of its values");
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i].dtype() == after[i].dtype() && before[i].shape() == after[i].shape()) continue;
    throw InputError(std::string("a step turns a value of ") + name_of(before[i].dtype()) + " " +
                     to_string(before[i].shape()) + " into " + name_of(after[i].dtype()) + " " +
                     to_string(after[i].shape()));
  }
}

Values add_loop(std::optional<int64_t> steps, const Values& initial, const LoopStep& step) {
  const auto is_empty = [](Value value) { return value.node().count() == 0; };
  if (std::ranges::all_of(initial, is_empty)) return initial;
  Builder& builder = *initial[0].builder;
  Node loop = make_node(Op::Loop, DType::U8, {0}, {});
  {
    const Builder::Enclosure enclosure(builder);
    Values current = initial;
    for (Value& value : current) {
      if (is_empty(value)) continue;
      loop.inputs.push_back(value.id);
      loop.shape[0] +=
          static_cast<int64_t>(sizeof(Offset) + padded_bytes(value.dtype(), value.shape()));
      value = enclosure.placeholder(value.dtype(), value.shape());
    }
    Values next = step(current);
    require_same_kinds(current, next);
    std::erase_if(current, is_empty);
    std::erase_if(next, is_empty);
    loop.body =
        std::make_shared<LoopBody>(extract_body(enclosure, current, next, loop.inputs), steps);
  }
  const NodeId id = builder.add(std::move(loop)).id;
  Values results = initial;
  int position = 0;
  for (Value& value : results) {
    if (is_empty(value)) continue;
    Node result = make_node(Op::Result, value.dtype(), value.shape(), {id});
    result.axis = position++;
    value = builder.add(std::move(result));
  }
  return results;
}

}  // namespace

Values repeat(int64_t steps, const Values& initial, const LoopStep& step) {
  return steps > 0 ? add_loop(steps, initial, step) : initial;
}

Values repeat_while(const Values& initial, const LoopStep& step) {
  return add_loop(std::nullopt, initial, step);
}

Trial::Trial(Builder& builder)
    : builder_(builder), first_(Builder::Enclosure(builder).placeholder(DType::Bool, {}).id) {}

Values Trial::replay(Values results, const Values& placeholders, const Values& arguments) const {
  std::map<NodeId, NodeId> copies;
  for (size_t i = 0; i < placeholders.size(); ++i) copies[placeholders[i].id] = arguments[i].id;
  std::set<NodeId> own;
  std::vector<NodeId> pending;
  for (const Value value : results) pending.push_back(value.id);
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    const Node& node = builder_.node(id);
    if (id > first_ && node.op != Op::Input && own.insert(id).second)
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  const auto copy_of = [&](NodeId id) { return copies.contains(id) ? copies.at(id) : id; };
  for (const NodeId id : own) {
    Node node = builder_.node(id);
    for (NodeId& input : node.inputs) input = copy_of(input);
    copies[id] = builder_.add(std::move(node)).id;
  }
  for (Value& value : results) value.id = copy_of(value.id);
  return results;
}

Graph change_loop_bodies(Graph graph, const std::function<Graph(const Graph&)>& change) {
  for (Node& node : graph.nodes) {
    if (node.body)
      node.body = std::make_shared<LoopBody>(change(node.body->graph), node.body->steps);
  }
  return graph;
}

Tensor interpret_loop(const Node& loop, std::vector<Tensor> inputs) {
  const LoopBody& body = *loop.body;
  for (int64_t step = 0; body.steps ? step < *body.steps : inputs[0].at(0).integer != 0; ++step)
    std::ranges::move(interpret(body.graph, inputs), inputs.begin());

  Tensor packed = Tensor::zeros(loop.dtype, loop.shape);
  const size_t results = body.graph.outputs.size();
  auto offset = static_cast<Offset>(results * sizeof(Offset));
  for (size_t i = 0; i < results; ++i) {
    std::memcpy(packed.mutable_data() + i * sizeof(Offset), &offset, sizeof(Offset));
    std::memcpy(packed.mutable_data() + offset, inputs[i].data(), inputs[i].byte_size());
    offset += static_cast<Offset>(padded_bytes(inputs[i].dtype, inputs[i].shape));
  }
  return packed;
}

Tensor result_of_loop(const Node& result, const Tensor& loop) {
  Offset offset = 0;
  std::memcpy(&offset, loop.data() + result.axis * sizeof(Offset), sizeof(Offset));
  return {result.dtype, result.shape, {loop.bytes, loop.data() + offset}};
}

}  // namespace ingot
