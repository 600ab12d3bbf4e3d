#include "frontend/importer/node_order.h"

#include <queue>
#include <set>
#include <unordered_map>
#include <utility>

#include "frontend/importer/message.h"

namespace ingot::frontend {
namespace {

using Names = std::set<std::string_view>;
using Producers = std::unordered_map<std::string_view, size_t>;

Names free_names(const ModelGraph& graph);

/// The node's inputs, and the outer values that its nested graphs use.
Names names_read(const ModelNode& node) {
  Names names(node.inputs.begin(), node.inputs.end());
  for (const auto& [name, attribute] : node.attributes) {
    if (attribute->graph) names.merge(free_names(*attribute->graph));
  }
  return names;
}

Names free_names(const ModelGraph& graph) {
  Names names;
  for (const ValueInfo& output : graph.outputs) names.insert(output.name);
  for (const ModelNode& node : graph.nodes) names.merge(names_read(node));
  for (const ValueInfo& input : graph.inputs) names.erase(input.name);
  for (const auto& [name, tensor] : graph.initializers) names.erase(name);
  for (const ModelNode& node : graph.nodes) {
    for (const std::string& output : node.outputs) names.erase(output);
  }
  return names;
}

Producers find_producers(const ModelGraph& graph) {
  Names inputs;
  for (const ValueInfo& input : graph.inputs) inputs.insert(input.name);
  Producers producers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      if (name.empty()) continue;
      if (!producers.emplace(name, i).second || inputs.contains(name) ||
          graph.initializers.contains(name)) {
        refuse(describe(graph.nodes[i]), " defines ", quote(name), " a second time");
      }
    }
  }
  return producers;
}

struct Links {
  bool needed = false;
  std::vector<size_t> sources;
  std::vector<size_t> readers;
  size_t waiting = 0;
};

std::vector<Links> link_needed_nodes(const ModelGraph& graph) {
  const Producers producers = find_producers(graph);
  std::vector<Links> links(graph.nodes.size());
  std::vector<size_t> pending;
  for (const ValueInfo& output : graph.outputs) {
    if (producers.contains(output.name)) pending.push_back(producers.at(output.name));
  }
  while (!pending.empty()) {
    const size_t i = pending.back();
    pending.pop_back();
    if (std::exchange(links[i].needed, true)) continue;
    for (const std::string_view name : names_read(graph.nodes[i])) {
      const auto source = producers.find(name);
      if (source == producers.end()) continue;
      links[i].sources.push_back(source->second);
      ++links[i].waiting;
      links[source->second].readers.push_back(i);
      pending.push_back(source->second);
    }
  }
  return links;
}

/// Follows waiting nodes back from one of them, until a node repeats.
size_t node_on_cycle(const std::vector<Links>& links, size_t node) {
  for (std::set<size_t> seen; seen.insert(node).second;) {
    for (const size_t source : links[node].sources) {
      if (links[source].waiting > 0) node = source;
    }
  }
  return node;
}

}  // namespace

std::vector<const ModelNode*> node_order(const ModelGraph& graph) {
  std::vector<Links> links = link_needed_nodes(graph);
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < links.size(); ++i) {
    if (links[i].needed && links[i].waiting == 0) ready.push(i);
  }
  std::vector<const ModelNode*> order;
  while (!ready.empty()) {
    const size_t i = ready.top();
    ready.pop();
    order.push_back(&graph.nodes[i]);
    for (const size_t reader : links[i].readers) {
      if (--links[reader].waiting == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < links.size(); ++i) {
    if (links[i].waiting > 0) {
      refuse("the graph has a cycle through ", describe(graph.nodes[node_on_cycle(links, i)]));
    }
  }
  return order;
}

const std::string& label_of(const ModelNode& node) {
  if (!node.name.empty()) return node.name;
  for (const std::string& output : node.outputs) {
    if (!output.empty()) return output;
  }
  return node.op_type;
}

std::string describe(const ModelNode& node) {
  return message(printable(node.qualified_type()), " node ", quote(label_of(node)));
}

}  // namespace ingot::frontend
