// The builder's store of nodes: sharing, evaluation and rewriting.
#include "ir/graph/builder.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "ir/error.h"
#include "ir/graph/canonical.h"
#include "ir/interpreter/interpreter.h"

namespace ingot {
namespace {

/// Larger constants are told apart by address, so that no weight is read just to be compared.
constexpr size_t kComparedBytes = 4096;

struct Hasher {
  size_t hash = 0;

  void add(size_t word) { hash = (hash ^ word ^ hash >> 29) * 0x9E3779B97F4A7C15U; }
  void add_index(const Index& index) {
    add(index.constant());
    for (const Index::Term& term : index.terms()) {
      add(term.coefficient);
      add(term.atom->number);
      if (term.atom->kind == Atom::Kind::Variable)
        add(term.atom->id);
      else
        add_index(term.atom->dividend);
    }
  }
};

size_t hash_of(const Node& node) {
  Hasher hasher;
  hasher.add(static_cast<size_t>(node.op) << 16 | static_cast<size_t>(node.dtype) << 8 |
             static_cast<size_t>(node.scalar));
  for (const int64_t size : node.shape) hasher.add(size);
  for (const NodeId input : node.inputs) hasher.add(input);
  for (const IndexMap& map : node.maps) {
    for (const Index& coordinate : map.coords) hasher.add_index(coordinate);
    for (const Guard& guard : map.guards) hasher.add(guard.low * 31 + guard.high);
  }
  if (node.op == Op::Input) hasher.add(std::hash<std::string>{}(node.origin));
  if (node.op == Op::Constant) {
    const auto* bytes = reinterpret_cast<const char*>(node.value.data());
    const size_t size = node.value.byte_size();
    hasher.add(size <= kComparedBytes ? std::hash<std::string_view>{}({bytes, size})
                                      : std::hash<const char*>{}(bytes));
  }
  return hasher.hash;
}

bool same_node(const Node& a, const Node& b) {
  if (a.op != b.op || a.dtype != b.dtype || a.shape != b.shape) return false;
  if (a.op == Op::Input) return a.origin == b.origin && a.axis == b.axis;
  if (a.op == Op::Constant) {
    const size_t size = a.value.byte_size();
    return size == 0 || a.value.data() == b.value.data() ||
           (size <= kComparedBytes && std::memcmp(a.value.data(), b.value.data(), size) == 0);
  }
  return a.inputs == b.inputs && a.scalar == b.scalar && a.maps == b.maps && a.fill == b.fill &&
         a.reduced == b.reduced && a.axis == b.axis && a.indexed_axes == b.indexed_axes &&
         a.complaint == b.complaint && a.body == b.body;
}

/// Finds nodes by their hashes. Each bucket is a chain through one array, the newest node first.
class NodeTable {
 public:
  template <class Matches>
  std::optional<NodeId> find(size_t hash, Matches matches) const {
    for (NodeId id = heads_[bucket(hash)]; id >= 0; id = entries_[id].next) {
      if (entries_[id].hash == hash && matches(id)) return id;
    }
    return std::nullopt;
  }

  NodeId size() const { return static_cast<NodeId>(entries_.size()); }

  /// Nodes come in the order of their ids.
  void append(size_t hash) {
    entries_.push_back({hash});
    if (entries_.size() <= heads_.size()) return link(static_cast<NodeId>(entries_.size()) - 1);
    heads_.assign(heads_.size() * 4, -1);
    for (NodeId id = 0; id < std::ssize(entries_); ++id) {
      if (!entries_[id].forgotten) link(id);
    }
  }

  void forget_from(NodeId first) {
    for (auto id = static_cast<NodeId>(entries_.size()); id-- > first;) {
      Entry& entry = entries_[id];
      if (!std::exchange(entry.forgotten, true)) heads_[bucket(entry.hash)] = entry.next;
    }
  }

 private:
  struct Entry {
    size_t hash;
    NodeId next = -1;
    bool forgotten = false;
  };

  size_t bucket(size_t hash) const { return hash >> 32 & (heads_.size() - 1); }
  void link(NodeId id) { entries_[id].next = std::exchange(heads_[bucket(entries_[id].hash)], id); }

  std::vector<NodeId> heads_ = std::vector<NodeId>(64, -1);
  std::vector<Entry> entries_;
};

}  // namespace

struct Builder::State {
  /// A rewrite's first nodes are those of the old graph, for as long as it makes the same ones.
  std::span<Node> old_nodes;
  NodeId borrowed = 0;
  std::deque<Node> own_nodes;
  std::vector<bool> depends_on_input;
  NodeTable by_hash;  ///< It takes in borrowed nodes only when it is needed.
  std::unordered_map<NodeId, Tensor> values;
  std::vector<GraphInput> inputs;
  std::vector<GraphOutput> outputs;
  VaryingSizes varying;
  std::string origin;
  int64_t evaluation_limit = INT64_MAX;

  NodeId size() const { return borrowed + static_cast<NodeId>(own_nodes.size()); }
  Node& at(NodeId id) { return id < borrowed ? old_nodes[id] : own_nodes.at(id - borrowed); }
  bool can_borrow() const { return own_nodes.empty() && borrowed < std::ssize(old_nodes); }

  /// Takes note of the node that has just been appended or borrowed.
  NodeId note_last() {
    const Node& node = at(size() - 1);
    bool depends = node.op == Op::Input || node.op == Op::Loop;
    for (const NodeId input : node.inputs) depends |= depends_on_input[input];
    depends_on_input.push_back(depends);
    return size() - 1;
  }

  NodeId borrow() {
    ++borrowed;
    return note_last();
  }

  /// For each node, its number among those that are not dead, or -1.
  std::vector<NodeId> live_ids() {
    std::vector<NodeId> ids(size(), -1);
    for (const GraphOutput& output : outputs) ids[output.node] = 0;
    for (const GraphInput& input : inputs) {
      if (!input.frozen) ids[input.node] = 0;
    }
    for (NodeId id = size(); id-- > 0;) {
      if (ids[id] < 0) continue;
      for (const NodeId input : at(id).inputs) ids[input] = 0;
    }
    NodeId count = 0;
    for (NodeId& id : ids) id = id < 0 ? id : count++;
    return ids;
  }

  /// Of the live nodes, each as `take` gives it.
  template <class Take>
  Graph graph(const std::vector<NodeId>& ids, Take take) {
    Graph graph{{}, inputs, outputs, varying};
    graph.nodes.reserve(ids.size() - std::ranges::count(ids, -1));
    for (NodeId id = 0; id < size(); ++id) {
      if (ids[id] < 0) continue;
      for (NodeId& input : graph.nodes.emplace_back(take(at(id))).inputs) input = ids[input];
    }
    for (GraphInput& input : graph.inputs) {
      if (!input.frozen) input.node = ids[input.node];
    }
    for (GraphOutput& output : graph.outputs) output.node = ids[output.node];
    return graph;
  }
};

Builder::Builder() : state_(std::make_unique<State>()) {}
Builder::~Builder() = default;

const Node& Value::node() const {
  if (builder == nullptr) throw InputError("a required operand is missing");
  return builder->node(id);
}

int64_t Value::dim(int64_t axis) const { return shape()[normalize_axis(axis, rank())]; }

const Node& Builder::node(NodeId id) const { return state_->at(id); }

void Builder::set_origin(std::string origin) { state_->origin = std::move(origin); }

Value Builder::add(Node node) {
  if (const std::optional<Value> simpler = canonicalize(*this, node)) return *simpler;
  State& state = *state_;
  while (state.by_hash.size() < state.size())
    state.by_hash.append(hash_of(state.at(state.by_hash.size())));
  const size_t hash = hash_of(node);
  const auto is_same = [&](NodeId id) { return same_node(state.at(id), node); };
  if (const std::optional<NodeId> known = state.by_hash.find(hash, is_same)) return {this, *known};
  state.by_hash.append(hash);
  if (node.origin.empty() && node.op != Op::Input) node.origin = state.origin;
  if (state.can_borrow()) {
    const Node& old = state.old_nodes[state.borrowed];
    if (same_node(old, node) && old.origin == node.origin) return {this, state.borrow()};
  }
  state.own_nodes.push_back(std::move(node));
  return {this, state.note_last()};
}

Value Builder::input(const std::string& name, DType dtype, Shape shape) {
  Node node;
  node.dtype = dtype;
  node.shape = std::move(shape);
  node.origin = name;
  const NodeId known = state_->size();
  const Value value = add(std::move(node));
  if (state_->size() == known) throw InputError("two inputs are named '" + name + "'");
  state_->inputs.push_back({name, value.id, std::nullopt});
  return value;
}

Value Builder::frozen_input(const std::string& name, Tensor value) {
  state_->inputs.push_back({name, -1, value});
  return constant(std::move(value));
}

void Builder::output(const std::string& name, Value value, int shape_of) {
  state_->outputs.push_back({name, value.id, shape_of});
}

VaryingSizes& Builder::varying() { return state_->varying; }

Value Builder::check(Value condition, std::string complaint) {
  const std::optional<Tensor> known = evaluate(condition);
  if (known && known->at(0).integer == 0) throw InputError("it " + complaint);
  if (known) return full({}, Scalar::of(DType::I64, 0));
  Node node = make_node(Op::Check, DType::I64, {}, {reshape(condition, {}).id});
  node.complaint = std::move(complaint);
  return add(std::move(node));
}

Builder::Enclosure::Enclosure(Builder& builder)
    : builder_(builder), first_(builder.state_->size()) {}

Builder::Enclosure::~Enclosure() { builder_.state_->by_hash.forget_from(first_); }

Value Builder::Enclosure::placeholder(DType dtype, Shape shape) const {
  Node node = make_node(Op::Input, dtype, std::move(shape), {});
  node.axis = builder_.state_->size();  // Unlike any other Input.
  return builder_.add(std::move(node));
}

bool Builder::Enclosure::comes_from_outside(NodeId id) const {
  return id < first_ && builder_.state_->depends_on_input[id];
}

Graph Builder::finish() {
  return state_->graph(state_->live_ids(), [](const Node& node) { return node; });
}

std::optional<Tensor> Builder::evaluate(Value value) {
  if (value.node().op == Op::Constant) return value.node().value;
  if (state_->depends_on_input[value.id]) return std::nullopt;
  std::unordered_map<NodeId, Tensor>& values = state_->values;
  for (std::vector<NodeId> pending{value.id}; !pending.empty();) {
    const NodeId id = pending.back();
    if (values.contains(id)) {
      pending.pop_back();
      continue;
    }
    if (node(id).op != Op::Constant && node(id).count() >= state_->evaluation_limit) return {};
    std::vector<Tensor> operands;
    for (const NodeId input : node(id).inputs) {
      if (const auto known = values.find(input); known != values.end())
        operands.push_back(known->second);
      else
        pending.push_back(input);
    }
    if (pending.back() == id) values.emplace(id, evaluate_node(node(id), operands));
  }
  return values.at(value.id);
}

void Builder::limit_evaluation(int64_t count) { state_->evaluation_limit = count; }

Graph rewrite(Graph&& graph, const RewriteRule& rule) {
  Builder builder;
  Builder::State& state = *builder.state_;
  state.old_nodes = graph.nodes;
  builder.varying() = graph.varying;
  std::unordered_map<NodeId, std::string> input_names;
  for (const GraphInput& input : graph.inputs) {
    if (input.frozen) {
      builder.frozen_input(input.name, *input.frozen);
    } else {
      builder.input(input.name, graph[input.node].dtype, graph[input.node].shape);
      input_names[input.node] = input.name;
    }
  }
  std::vector<NodeId> new_ids(graph.nodes.size());
  bool same_ids = true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const bool is_input = graph[id].op == Op::Input && input_names.contains(id);
    std::optional<Node> copy;
    if (!same_ids || is_input) {
      copy = graph[id];
      if (is_input) copy->origin = input_names[id];
      for (NodeId& input : copy->inputs) input = new_ids[input];
    }
    const Node& node = copy ? *copy : graph[id];
    builder.set_origin(node.origin);
    if (const std::optional<Value> replacement = rule(builder, id, node)) {
      new_ids[id] = replacement->id;
    } else if (!copy && state.can_borrow() && state.borrowed == id) {
      new_ids[id] = state.borrow();
    } else {
      new_ids[id] = builder.add(copy ? std::move(*copy) : Node(node)).id;
    }
    same_ids = same_ids && new_ids[id] == id;
  }
  for (const GraphOutput& output : graph.outputs)
    builder.output(output.name, {&builder, new_ids[output.node]}, output.shape_of);

  const std::vector<NodeId> ids = state.live_ids();
  if (state.borrowed == graph.size() && state.own_nodes.empty() && std::ranges::count(ids, -1) == 0)
    return {std::move(graph.nodes), state.inputs, state.outputs, state.varying};
  return state.graph(ids, [](Node& node) { return std::move(node); });
}

Graph rewrite(const Graph& graph, const RewriteRule& rule) { return rewrite(Graph(graph), rule); }

}  // namespace ingot
