#include "passes/fusion/plan.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "ir/index/length.h"
#include "passes/analysis/chosen_weights.h"
#include "passes/analysis/rounding.h"
#include "passes/fusion/addends.h"
#include "passes/fusion/concats.h"
#include "passes/fusion/copies.h"
#include "passes/fusion/invert.h"
#include "passes/fusion/recomputation.h"
#include "passes/quantization/quantized.h"

namespace ingot {
namespace {

constexpr size_t kMostMembers = 128, kMostChosenParts = 64, kMostStackedParts = 4;
constexpr int kMostRepeatedMembers = 12;
/// A Concat of this many elements is worth a kernel for each part, if one takes this much work.
constexpr int64_t kLargeConcat = 1 << 19;
constexpr int kCostlyPart = 4;
constexpr int64_t kDeepestHead = 256;
constexpr int64_t kShallowDepth = 128, kFewRows = 8;
constexpr int64_t kLeastNarrowDepth = 64, kLeastRepeatedDepth = 16, kLeastNarrowRows = 1024,
                  kLeastWideFilters = 8;

constexpr const char* kElsewhere =
    "It needs elements that other threads of the kernel before hold.";

/// Whether the two products' second operands can be interleaved as one constant.
bool have_like_weights(const Graph& graph, const Node& a, const Node& b) {
  const Node &first = graph[a.inputs[1]], &second = graph[b.inputs[1]];
  if (first.op == Op::Constant) return second.op == Op::Constant && first.dtype == second.dtype;
  const auto one = quantized_matrix(graph, a), other = quantized_matrix(graph, b);
  return one && other && one->format() == other->format();
}

class Planner {
 public:
  Planner(const Graph& graph, const PipelineOptions& options)
      : graph_(graph),
        options_(options),
        users_(graph.users()),
        is_output_(graph.output_flags()),
        recomputation_(graph, users_),
        inside_attention_(graph.size()) {
    plan_.group_of.assign(graph.size(), -1);
    plan_.latest.assign(graph.size(), -1);
    plan_.coords.resize(graph.size());
    plan_.is_addend.resize(graph.size());
  }

  FusionPlan run() {
    if (options_.optimize) find_attention();
    if (options_.target.is_gpu() && !options_.cublaslt) choose_addends();
    plan_.settled = meets_its_copies(graph_, inside_attention_);
    plan_.rounds_terms = needs_rounded_terms(graph_, plan_.settled);
    for (NodeId id = 0; id < graph_.size(); ++id) place(id);
    if (options_.optimize) {
      for (NodeId id = graph_.size(); id-- > 0;) release_if_cheaper(id);
    }
    return std::move(plan_);
  }

 private:
  void find_attention() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      auto match = match_attention(graph_, id, users_, is_output_);
      if (!match || inside_attention_[id] || attention_.contains(match->scores)) continue;
      const Node& node = graph_[id];
      const bool decode = node.shape[node.rank() - 2] <= kDecodeQueries;
      const auto fits = [](int64_t depth) { return depth % 8 == 0 && depth <= kDeepestHead; };
      // Only a fused kernel stops at a cache's length, so that is worth one on any target.
      const bool has_tf32 = !options_.target.is_turing() &&
                            std::max(match->depth, node.shape.back()) <= kDeepestFloatHead;
      const bool is_quick =
          options_.target.is_gpu() ? is_half(node.dtype) || has_tf32 || decode : match->rounded < 0;
      if (node.dtype != DType::F32 && !is_half(node.dtype)) continue;
      if (!is_quick && match->key_limit.node < 0) continue;
      if (!fits(match->depth) || !fits(node.shape.back())) continue;
      for (const NodeId inner : match->interior) inside_attention_[inner] = true;
      attention_.emplace(id, std::move(*match));
    }
  }

  void choose_addends() {
    const auto is_product = [&](NodeId id) {
      return is_tiled_product(graph_[id]) && !inside_attention_[id] && !attention_.contains(id);
    };
    for (const auto& [product, addend] : find_addends(graph_, users_, is_output_)) {
      if (!is_product(product) || !is_product(addend)) continue;
      addends_.emplace(product, addend);
      plan_.is_addend[addend] = true;
    }
  }

  void place(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::Input || node.op == Op::Constant || node.count() == 0 || plan_.is_addend[id])
      return;
    for (const NodeId input : node.inputs) {
      plan_.latest[id] = std::max(plan_.latest[id], plan_.latest[input]);
    }
    if (inside_attention_[id]) {
      plan_.rounds_terms[id] = false;
      return;
    }
    if (chooses_matrices(node)) return;  // Its product reads them where they are.
    switch (node.op) {
      case Op::Contract:
        if (const auto match = attention_.find(id); match != attention_.end()) {
          open(id, Group::Kind::Attention).attention = match->second;
        } else if (!is_tiled_product(node)) {
          open(id, Group::Kind::Rows).columns = element_count(node.reduced);
        } else if (const auto addend = addends_.find(id); addend != addends_.end()) {
          open(id, Group::Kind::Product).addend = addend->second;
        } else if (!join_as_twin(id)) {
          open(id, Group::Kind::Product);
        }
        break;
      case Op::Reduce:
        if (!join(id) && !join_sibling(id) && !take_over_pointwise(id)) {
          open(id, Group::Kind::Rows).columns = element_count(node.reduced);
        }
        if (int& last = last_reduction_[source_of(node)]; last < plan_.group_of[id])
          last = plan_.group_of[id];
        break;
      case Op::ArgReduce:
        open(id, Group::Kind::Rows).columns = graph_[node.inputs[0]].shape.back();
        break;
      case Op::Scan:
        open(id, Group::Kind::Scan);
        break;
      case Op::Sort:
        open(id, Group::Kind::Sort);
        break;
      case Op::Suppress:
        open(id, Group::Kind::Suppress);
        break;
      case Op::Scatter:
        open(id, Group::Kind::Scatter);
        break;
      case Op::Loop:
        open(id, Group::Kind::Loop);
        break;
      case Op::Result:
        enter(id, plan_.group_of[node.inputs[0]], {});
        break;
      default:
        place_pointwise(id);
    }
  }

  void place_pointwise(NodeId id) {
    const Node& node = graph_[id];
    const bool needs_kernel = is_output_[id] || plan_.settled[id];
    // Readers can dequantise for themselves, from a quarter of the bytes.
    const bool stays_narrow =
        is_dequantization(graph_, id) && !needs_kernel && !is_tiled_operand(id);
    if ((node.op == Op::Map || (node.op == Op::View && is_output_[id])) && !stays_narrow &&
        join(id))
      return;
    if (leave_to_parts(id)) return;
    if (is_wide_concat(id)) {
      open(id, Group::Kind::WideConcat);
      return;
    }
    if (needs_kernel || (node.op != Op::View && !options_.optimize) ||
        (!recomputation_.admit(id) && !join_beside(id)))
      open(id, Group::Kind::Pointwise);
  }

  /// Values that one operator works out side by side, such as the places and weights of an
  /// interpolation's taps, share a kernel.
  bool join_beside(NodeId id) {
    const int last = static_cast<int>(plan_.groups.size()) - 1;
    if (!options_.optimize || last < 0) return false;
    const Group& group = plan_.groups[last];
    const Node &node = graph_[id], &anchor = graph_[group.anchor()];
    if (group.kind != Group::Kind::Pointwise || group.members.size() >= kMostMembers ||
        node.op != Op::Map || anchor.op != Op::Map || node.shape != anchor.shape ||
        node.origin != anchor.origin || !reads_in_place(id, variables(node.shape), last))
      return false;
    enter(id, last, variables(node.shape));
    return true;
  }

  /// A kernel that chooses among parts computes them all for each element. Where no reader would
  /// take the Concat in, a stack of a few parts is already better copied part by part.
  bool is_wide_concat(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op != Op::Concat) return false;
    const auto is_alike = [&](NodeId part) {
      return graph_[part].shape == graph_[node.inputs[0]].shape;
    };
    const bool is_stack = options_.target.is_gpu() && is_output_[id] &&
                          node.axis + 1 < node.rank() && node.count() > 0 &&
                          std::ranges::all_of(node.inputs, is_alike);
    return node.inputs.size() > (is_stack ? kMostStackedParts : kMostChosenParts);
  }

  /// One part of a Concat may get a kernel of its own, which costs less than copying them all. So
  /// may several, where one kernel would do all their work for each element.
  bool leave_to_parts(NodeId id) {
    if (!options_.optimize || !joins_channels(graph_, users_, id)) return false;
    const std::vector<NodeId> parts = unwritten_parts(graph_, plan_, id);
    const auto has_kernel = [&](NodeId part) { return plan_.group_of[part] >= 0; };
    const auto is_costly = [&](NodeId part) { return recomputation_.cost(part) >= kCostlyPart; };
    const bool pays = parts.size() <= 1 ||
                      (graph_[id].count() >= kLargeConcat && std::ranges::any_of(parts, is_costly));
    if (!pays || std::ranges::any_of(parts, has_kernel)) return false;
    for (const NodeId part : parts) {
      if (!has_kernel(part)) open(part, Group::Kind::Pointwise);
      plan_.latest[id] = std::max(plan_.latest[id], plan_.latest[part]);
    }
    return true;
  }

  /// Otherwise it is a reduction of a pointwise product, as a depthwise convolution is.
  bool is_tiled_product(const Node& node) const {
    if (!options_.optimize ||
        (compute_type(node.dtype) != DType::F32 && !is_byte_product(graph_, node)))
      return false;
    const ProductAxes axes = product_axes(graph_, node);
    const int64_t depth = element_count(node.reduced), n = extent_of(node.shape, axes.n);
    const int64_t largest = std::max({depth, n, node.count() / n});
    // Tiles would need a copy that pads the depth, and that costs as much as all of this.
    if (depth % 8 != 0 && depth < kShallowDepth && node.count() <= n * kFewRows) return false;
    const bool is_large_convolution = node.reduced.size() > 1 &&
                                      extent_of(node.shape, axes.batch) == 1 &&
                                      node.count() >= n * kLeastNarrowRows &&
                                      graph_[node.inputs[axes.weights]].op == Op::Constant;
    // A last layer of one to three channels reads its image once for each weight of a window,
    // and for each of those channels.
    const bool reads_again = options_.target.is_gpu() && n > 1;
    const bool is_last_layer =
        is_large_convolution && depth >= (reads_again ? kLeastRepeatedDepth : kLeastNarrowDepth);
    // A first layer of 1x1 filters should write its channels side by side, as the next wants them.
    const bool is_first_layer =
        options_.target.is_gpu() && depth > 1 && n >= kLeastWideFilters && is_large_convolution;
    return (depth >= 4 || is_first_layer) && (n >= 4 || is_last_layer) &&
           largest < std::numeric_limits<int32_t>::max() / 2;
  }

  bool is_tiled_operand(NodeId id) const {
    return std::ranges::any_of(users_[id], [&](NodeId user) {
      return graph_[user].op == Op::Contract && is_tiled_product(graph_[user]);
    });
  }

  const char* refusal_of(NodeId id) const {
    if (plan_.latest[id] < 0) return "";
    if (!options_.optimize) return "-O0 fuses nothing.";
    if (const auto found = refusals_.find(id); found != refusals_.end()) return found->second;
    return graph_[id].op == Op::Contract
               ? "A product reads each operand many times, so it needs them in memory."
               : "It moves or orders elements, so it needs them in memory.";
  }

  Group& open(NodeId id, Group::Kind kind) {
    plan_.groups.push_back({.kind = kind, .refusal = refusal_of(id)});
    enter(id, static_cast<int>(plan_.groups.size()) - 1, variables(graph_[id].shape));
    return plan_.groups.back();
  }

  void enter(NodeId id, int group, Coords coords) {
    plan_.groups[group].members.push_back(id);
    plan_.group_of[id] = plan_.latest[id] = group;
    plan_.coords[id] = std::move(coords);
  }

  bool join_as_twin(NodeId id) {
    if (plan_.groups.empty() || options_.cublaslt) return false;
    const int last = static_cast<int>(plan_.groups.size()) - 1;
    Group& group = plan_.groups[last];
    const Node &node = graph_[id], &first = graph_[group.anchor()];
    if (group.kind != Group::Kind::Product || group.twin >= 0 || group.addend >= 0 ||
        node.shape != first.shape || node.reduced != first.reduced ||
        node.inputs[0] != first.inputs[0] || node.maps != first.maps ||
        !have_like_weights(graph_, node, first)) {
      return false;
    }
    group.twin = id;
    enter(id, last, variables(node.shape));
    return true;
  }

  /// The kernel that stores what a reduction reads or, if there is none, that node.
  std::pair<int, NodeId> source_of(const Node& reduction) const {
    const int group = plan_.group_of[reduction.inputs[0]];
    return {group, group < 0 ? reduction.inputs[0] : -1};
  }

  /// Reductions of the same values, such as their least and greatest, share a kernel.
  bool join_sibling(NodeId id) {
    const auto sibling = last_reduction_.find(source_of(graph_[id]));
    if (sibling == last_reduction_.end() || sibling->second <= plan_.latest[id]) return false;
    const int latest = std::exchange(plan_.latest[id], sibling->second);
    if (join(id)) return true;
    plan_.latest[id] = latest;
    return false;
  }

  /// A reduction of what the last kernel stores elementwise becomes that kernel's anchor.
  bool take_over_pointwise(NodeId id) {
    const int last = static_cast<int>(plan_.groups.size()) - 1;
    if (!options_.optimize || last < 0 || plan_.latest[id] != last) return false;
    Group& group = plan_.groups[last];
    const Node& node = graph_[id];
    const Shape &source = graph_[node.inputs[0]].shape, &shape = graph_[group.anchor()].shape;
    if (group.kind != Group::Kind::Pointwise || element_count(shape) != element_count(source))
      return false;

    const int64_t columns = element_count(node.reduced);
    const Index position = flatten(variables(node.shape), node.shape) * columns +
                           Index::variable(node.rank(), columns);
    std::vector<Coords> before;
    for (const NodeId member : group.members) {
      before.push_back(std::exchange(plan_.coords[member],
                                     substitute(plan_.coords[member], unflatten(position, shape))));
    }
    if (!reads_in_place(node.inputs[0], unflatten(position, source), last)) {
      for (size_t i = 0; i < before.size(); ++i) plan_.coords[group.members[i]] = before[i];
      return false;
    }
    enter(id, last, variables(node.shape));
    std::ranges::rotate(group.members, group.members.end() - 1);
    group.kind = Group::Kind::Rows;
    group.columns = columns;
    return true;
  }

  /// A node may join only the last group that it needs, which keeps the groups in a valid order.
  bool join(NodeId id) {
    const int index = plan_.latest[id];
    if (!options_.optimize || index < 0) return false;
    const Group& group = plan_.groups[index];
    const auto refuse = [&](const char* reason) {
      refusals_[id] = reason;
      return false;
    };
    if (group.kind > Group::Kind::Attention) return refuse("The kernel before takes no epilogue.");
    if (group.members.size() >= kMostMembers) return refuse("The kernel before is full.");
    const Node &node = graph_[id], &anchor = graph_[group.anchor()];
    const Index column = Index::variable(anchor.rank(), group.columns);

    if (node.op == Op::Reduce) {
      if (group.kind != Group::Kind::Rows || node.count() != anchor.count() ||
          element_count(node.reduced) != group.columns || anchor.op == Op::Contract) {
        return refuse("It reduces rows that the kernel before does not hold whole.");
      }
      const Coords row = unflatten(flatten(variables(anchor.shape), anchor.shape), node.shape);
      Coords element = row;
      for (const Index& coordinate : unflatten(column, node.reduced)) element.push_back(coordinate);
      if (!reads_in_place(node.inputs[0], element, index)) return refuse(kElsewhere);
      enter(id, index, row);
      return true;
    }
    const bool per_row = node.count() == anchor.count();
    if (!per_row && (node.count() != anchor.count() * group.columns || anchor.op == Op::Contract)) {
      return refuse("It has more or fewer elements than the kernel before computes.");
    }
    const std::optional<Coords> coords = guess_coords(id, index, column);
    if (!coords || !reads_in_place(id, *coords, index)) return refuse(kElsewhere);
    enter(id, index, *coords);
    return true;
  }

  /// Follows some path from a member to `id`, inverting the views on it.
  std::optional<Coords> guess_coords(NodeId id, int group, const Index& column) const {
    if (plan_.group_of[id] == group) return plan_.coords[id];
    const Node& node = graph_[id];
    if (node.op != Op::Map && node.op != Op::View) return {};
    std::optional<Coords> best;
    for (const NodeId input : node.inputs) {
      if (plan_.latest[input] != group) continue;
      best = guess_coords(input, group, column);
      if (best) break;
    }
    if (!best || node.op == Op::Map) return best;
    const Node& source = graph_[node.inputs[0]];
    const bool per_row = source.count() == graph_[plan_.groups[group].anchor()].count();
    best = invert_view(node, source.shape, *best, per_row ? column : Index());
    return best && length_of(*best) <= kLongestIndices ? best : std::nullopt;
  }

  /// The one test of legality: computing `id` at `coords` needs each member of the group only at
  /// the place where the kernel has it, or can cheaply compute that member again.
  bool reads_in_place(NodeId id, const Coords& coords, int group) const {
    int repeats = 0;
    return reads_in_place(id, coords, group, repeats);
  }

  bool reads_in_place(NodeId id, const Coords& coords, int group, int& repeats) const {
    // A part of a Concat may have got a later kernel, which this one cannot wait for.
    if (plan_.latest[id] != group) return plan_.latest[id] < group;
    if (plan_.group_of[id] == group) {
      if (coords == plan_.coords[id]) return true;
      if (!is_step_after_fold(id) || ++repeats > kMostRepeatedMembers) return false;
    }
    const Node& node = graph_[id];
    if (node.op == Op::View) {
      return node.maps[0].guards.empty() &&
             reads_in_place(node.inputs[0], substitute(node.maps[0].coords, coords), group,
                            repeats);
    }
    return node.op == Op::Map && std::ranges::all_of(node.inputs, [&](NodeId input) {
             return reads_in_place(input, coords, group, repeats);
           });
  }

  /// Whether a member is simple arithmetic on each column of a row, as a norm's last steps are.
  bool is_step_after_fold(NodeId id) const {
    const Node &node = graph_[id], &anchor = graph_[plan_.groups[plan_.group_of[id]].anchor()];
    return anchor.op == Op::Reduce && node.op == Op::Map && node.count() != anchor.count() &&
           cost_of(node) <= 1 && !plan_.settled[id];
  }

  /// Whether a kernel other than `group` reads `id` along a path that avoids `except`.
  bool needed_elsewhere(NodeId id, int group, NodeId except) const {
    return is_output_[id] || std::ranges::any_of(users_[id], [&](NodeId user) {
             if (user == except || plan_.group_of[user] == group) return false;
             return graph_[user].op != Op::View || needed_elsewhere(user, group, except);
           });
  }

  /// Whether `id` ends in a member of `group`, or in an operand that must be in memory.
  bool must_stay(NodeId id, int group) const {
    return is_output_[id] || std::ranges::any_of(users_[id], [&](NodeId user) {
             const Node& node = graph_[user];
             if (plan_.group_of[user] == group || node.op == Op::Contract ||
                 node.op == Op::Gather || joins_channels(graph_, users_, user)) {
               return true;
             }
             return node.op == Op::View && must_stay(user, group);
           });
  }

  /// A group's last step is better left to its readers if storing it would only add traffic: a
  /// widening cast, or a cheap function of a value that is stored anyway.
  void release_if_cheaper(NodeId id) {
    const int group = plan_.group_of[id];
    const Node& node = graph_[id];
    if (group < 0 || node.op != Op::Map || plan_.groups[group].anchor() == id ||
        plan_.settled[id] || cost_of(node) > 1 || must_stay(id, group)) {
      return;
    }
    std::set<NodeId> sources;
    for (const NodeId input : node.inputs) {
      if (!uniform_value(graph_, input)) sources.insert(input);
    }
    if (sources.size() != 1) return;
    const NodeId source = *sources.begin();
    if (size_of(graph_[source].dtype) < size_of(node.dtype) ||
        needed_elsewhere(source, group, id)) {
      plan_.group_of[id] = -1;
      std::erase(plan_.groups[group].members, id);
    }
  }

  const Graph& graph_;
  const PipelineOptions& options_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_output_;
  Recomputation recomputation_;
  std::vector<bool> inside_attention_;
  std::map<NodeId, AttentionMatch> attention_;
  std::map<NodeId, NodeId> addends_;
  std::map<std::pair<int, NodeId>, int> last_reduction_;  ///< Its group, by source_of().
  std::map<NodeId, const char*> refusals_;
  FusionPlan plan_;
};

}  // namespace

FusionPlan plan_fusion(const Graph& graph, const PipelineOptions& options) {
  return Planner(graph, options).run();
}

}  // namespace ingot
