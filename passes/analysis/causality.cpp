#include "passes/analysis/causality.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/graph/prover.h"
#include "ir/graph/text.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/patterns.h"
#include "passes/fusion/visible_keys.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

/// What the elements of a node depend on.
struct Reach {
  enum class Kind : uint8_t {
    Nothing,
    Length,  ///< Integers made from the cache's length alone.
    Row,     ///< The chunk's tokens up to `row`, and that token's position.
    Cache,   ///< The tokens up to number `row` of the whole sequence.
    Mixed,   ///< Anything, because of `culprit`.
  };

  Kind kind = Kind::Nothing;
  Index row;  ///< Over the node's axes.
  NodeId culprit = -1;
};

using Kind = Reach::Kind;

class Tracker {
 public:
  explicit Tracker(const Graph& graph)
      : graph_(graph),
        users_(graph.users()),
        is_output_(graph.output_flags()),
        prover_([&graph](NodeId id) -> const Node& { return graph[id]; }),
        reach_(graph.size()),
        reads_tokens_(graph.size()) {}

  void run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      reads_tokens_[id] = id == graph_.inputs[0].node ||
                          std::ranges::any_of(graph_[id].inputs,
                                              [&](NodeId input) { return reads_tokens_[input]; });
      reach_[id] = reach_of(id);
    }
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const NodeId id = graph_.outputs[i].node;
      const Reach& reach = reach_[id];
      const bool is_in_order =
          i > 0 ? reach.kind == Kind::Cache
                : reach.kind == Kind::Row &&
                      (graph_[id].shape[1] == 1 || reach.row == variables(graph_[id].shape)[1]);
      if (is_in_order) continue;
      throw InputError(describe_origin(graph_[reach.kind == Kind::Mixed ? reach.culprit : id]) +
                       " may let a token's result depend on the tokens after it, or on their "
                       "number, so a prompt cannot be cut into chunks");
    }
  }

 private:
  static Reach mixed(NodeId culprit) { return {Kind::Mixed, {}, culprit}; }

  static Reach both(const Reach& a, const Reach& b, NodeId reader) {
    if (a.kind == Kind::Mixed || b.kind == Kind::Nothing) return a;
    if (b.kind == Kind::Mixed || a.kind == Kind::Nothing) return b;
    return a.kind == b.kind && a.row == b.row ? a : mixed(reader);
  }

  /// Node `id` as `reader` reads it. An integer that is a token's position belongs to that token.
  Reach read(NodeId id, const Coords& coords, NodeId reader) {
    Reach reach = reach_[id];
    if (reach.kind == Kind::Length) {
      const std::optional<Index> index = prover_.index_of(id, variables(graph_[id].shape));
      if (!index) return mixed(reader);
      int64_t lengths = 0;
      for (const Index::Term& term : index->terms()) {
        if (term.atom->kind != Atom::Kind::Variable) return mixed(reader);
        if (term.atom->id >= Prover::kFirstOwnVariable) {
          lengths += term.coefficient;
        } else {
          reach.row = reach.row + Index::of(term);
        }
      }
      if (lengths == 0) return {};
      if (lengths != 1 || reach.row.is_constant()) return mixed(reader);
      reach.kind = Kind::Row;
    }
    reach.row = reach.row.substitute(coords);
    return reach;
  }

  /// Integers that depend on the length alone stay so, until something else reads them.
  bool is_length(const Node& node) const {
    bool any = false;
    for (const NodeId input : node.inputs) {
      any |= reach_[input].kind == Kind::Length;
      if (reach_[input].kind > Kind::Length) return false;
    }
    return any && !is_float(node.dtype);
  }

  Reach reach_of(NodeId id) {
    const Node& node = graph_[id];
    const Coords at = variables(node.shape);
    if (id == graph_.inputs[0].node) return {Kind::Row, at[1]};
    if (id == graph_.inputs.back().node || is_length(node)) return {Kind::Length};
    if (node.op == Op::Scatter && graph_[node.inputs[0]].op == Op::Input) return cache(id);
    if (node.op == Op::Contract) {
      const std::optional<AttentionMatch> match = match_attention(graph_, id, users_, is_output_);
      if (match && match->key_limit.node >= 0) return attention(id, *match);
    }

    Reach all;
    const Dependence space =
        node.op == Op::Scatter ? within_lines(node) : dependence_of(graph_, id);
    for (const auto& [source, map] : space.reads) {
      if (source < 0) continue;
      Reach reach = read(source, variables(graph_[source].shape), id);
      if (reach.kind == Kind::Row || reach.kind == Kind::Cache) {
        const bool is_joined =
            reach.kind == Kind::Row && node.op == Op::Concat && reach.row.uses(node.axis);
        reach.row = reach.row.substitute(map.coords);
        if (is_joined || !space.is_followed || space.folds(reach.row)) reach = mixed(id);
      }
      all = both(all, reach, id);
    }
    return all;
  }

  /// A Scatter is followed only if each of its lines has updates of its own.
  Dependence within_lines(const Node& node) const {
    Dependence space{node.shape, node.shape.size(), {}, scatters_within_lines(graph_, node)};
    for (const NodeId input : node.inputs) {
      Coords point = variables(graph_[input].shape);
      if (space.is_followed) {
        space.extents.push_back(graph_[input].shape.back());
        point.back() = variables(space.extents).back();
      }
      space.reads.push_back({input, {point, {}}});
    }
    return space;
  }

  Reach cache(NodeId id) {
    const Node& node = graph_[id];
    const int axis = node.indexed_axes[0];
    const Coords at = variables(graph_[node.inputs[1]].shape);
    const Reach rows = both({Kind::Row, at[axis]}, read(node.inputs[1], at, id), id);
    return rows.kind == Kind::Mixed ? rows : Reach{Kind::Cache, variables(node.shape)[axis]};
  }

  Reach attention(NodeId id, const AttentionMatch& match) {
    const Node& node = graph_[id];
    const Reach keys{Kind::Cache, Index::variable(node.rank(), match.keys)};
    const Index query = variables(node.shape)[node.rank() - 2];
    for (const Element& operand : {match.k, match.v}) {
      Reach reach = read(operand.node, operand.coords, id);
      // Keys that are no token's, such as a sink, may come before the cache.
      if (reach.row.constant() < 0) reach.row = reach.row - reach.row.constant();
      reach = both(keys, reach, id);
      if (reach.kind == Kind::Mixed) return reach;
    }
    const VisibleKeys visible = find_visible_keys(graph_, id, match);
    for (const NodeId inner : match.interior) {
      const ScalarOp op = graph_[inner].scalar;
      // A mask or a bias depends on the whole length even where its effect does not.
      const bool may_use_length = visible.scale_only || op == ScalarOp::Add ||
                                  op == ScalarOp::Sub || op == ScalarOp::Select;
      for (const NodeId input : graph_[inner].inputs) {
        if (inner == match.scores || std::ranges::binary_search(match.interior, input)) continue;
        if (reads_tokens_[input] || (!may_use_length && reach_[input].kind == Kind::Mixed))
          return mixed(inner);
      }
    }
    if (!visible.is_causal) return mixed(match.logits.node);
    return both({Kind::Row, query}, read(match.q.node, match.q.coords, id), id);
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_output_;
  Prover prover_;
  std::vector<Reach> reach_;
  std::vector<bool> reads_tokens_;
};

}  // namespace

void require_causal(const Graph& graph) {
  const Graph plain = find_band_masks(simplify(graph));
  Tracker(plain).run();
}

}  // namespace ingot
