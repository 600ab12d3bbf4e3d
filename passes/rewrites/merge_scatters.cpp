// An unrolled loop that fills a tensor row by row exports as a chain of Scatters, each of which
// would copy the tensor. Updates are applied in order, so one Scatter can take them all.
#include <algorithm>
#include <map>

#include "ir/graph/builder.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

/// A shorter chain does better as selections, which fuse with their neighbours.
constexpr size_t kShortestChain = 16;

bool are_alike(const Graph& graph, const Node& a, const Node& b) {
  const auto same_kind = [&](NodeId x, NodeId y) {
    return graph[x].dtype == graph[y].dtype && graph[x].shape == graph[y].shape;
  };
  return a.op == Op::Scatter && b.op == Op::Scatter && a.scalar == b.scalar && a.maps == b.maps &&
         a.indexed_axes == b.indexed_axes && std::ranges::equal(a.inputs, b.inputs, same_kind);
}

/// For each node, whether it is a Scatter that only the next of its kind updates.
std::vector<bool> find_links(const Graph& graph) {
  const std::vector<std::vector<NodeId>> users = graph.users();
  const std::vector<bool> is_output = graph.output_flags();
  std::vector<bool> links(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (users[id].size() != 1 || is_output[id]) continue;
    const Node& next = graph[users[id][0]];
    links[id] = next.inputs[0] == id && std::ranges::count(next.inputs, id) == 1 &&
                are_alike(graph, graph[id], next);
  }
  return links;
}

/// The updates and the indices get a first axis for the links.
Value merged(Builder& builder, const std::vector<Node>& chain) {
  Node node = chain[0];
  Shape layer = builder.node(node.inputs[1]).shape;
  node.maps[0] = node.maps[0].at(variables(layer, 1));
  layer.insert(layer.begin(), 1);
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    std::vector<Value> layers;
    layers.reserve(chain.size());
    for (const Node& link : chain)
      layers.push_back(builder.reshape({&builder, link.inputs[i]}, layer));
    node.inputs[i] = builder.concat(layers, 0).id;
  }
  node.origin = chain.back().origin;
  return builder.add(std::move(node));
}

}  // namespace

Graph merge_scatters(Graph graph) {
  const std::vector<bool> links = find_links(graph);
  std::map<NodeId, std::vector<Node>> chains;  // By their last link so far.
  return rewrite(
      std::move(graph), [&](Builder& builder, NodeId id, const Node& node) -> std::optional<Value> {
        if (node.op != Op::Scatter) return std::nullopt;
        auto before = chains.extract(graph[id].inputs[0]);
        std::vector<Node> chain = before ? std::move(before.mapped()) : std::vector<Node>{};
        chain.push_back(node);
        if (!links[id] && chain.size() >= kShortestChain) return merged(builder, chain);
        if (links[id]) chains.emplace(id, std::move(chain));
        return std::nullopt;
      });
}

}  // namespace ingot
