#include "passes/analysis/norms.h"

#include <cmath>

#include "passes/analysis/patterns.h"

namespace ingot {
namespace {

using enum ScalarOp;

/// Gains, shifts and casts between the normalised values and the result.
constexpr int kMostSteps = 12;

class Matcher {
 public:
  Matcher(const Graph& graph, const std::vector<std::vector<NodeId>>& users, NodeId result)
      : graph_(graph), users_(users), count_(graph[result].count()) {
    norm_.width = graph[result].shape.back();
  }

  std::optional<Norm> run(NodeId id) {
    std::vector<std::pair<ScalarOp, NodeId>> steps;
    for (int step = 0; step < kMostSteps && (step == 0 || users_[id].size() == 1); ++step) {
      const Node& node = graph_[id];
      if (keeps_values(node)) {
        id = node.inputs[0];
        continue;
      }
      if (node.count() != count_ ||
          (!is_map(node, Add) && !is_map(node, Mul) && !is_map(node, Div)))
        break;
      if (normalizes(node)) return with_affine_steps(steps);
      const int side = constant_read(graph_, node.inputs[0]) ? 0 : 1;
      if (node.scalar == Div || !constant_read(graph_, node.inputs[side])) break;
      steps.emplace_back(node.scalar, node.inputs[side]);
      id = node.inputs[1 - side];
    }
    return {};
  }

 private:
  /// A change of float type, a reshape, or the repetition of a row's one value.
  bool keeps_values(const Node& node) const {
    const auto is_ordinary = [](DType dtype) { return is_half(dtype) || dtype == DType::F32; };
    if (is_map(node, Cast))
      return is_ordinary(node.dtype) && is_ordinary(graph_[node.inputs[0]].dtype);
    if (!is_unguarded_view(node)) return false;
    const Node& source = graph_[node.inputs[0]];
    const int64_t repeats = source.count() == node.count() ? 1 : norm_.width;
    return source.count() * repeats == node.count() &&
           flatten(node.maps[0].coords, source.shape) ==
               flatten(variables(node.shape), node.shape) / repeats;
  }

  NodeId origin(NodeId id) const {
    while (keeps_values(graph_[id])) id = graph_[id].inputs[0];
    return id;
  }
  const Node& at(NodeId id) const { return graph_[origin(id)]; }

  /// The other operand, and the number, if one of the node's two is a number.
  std::optional<std::pair<NodeId, double>> with_number(const Node& node) const {
    for (const int side : {1, 0}) {
      const std::optional<ConstantRead> read = constant_read(graph_, node.inputs[side]);
      if (read && read->source.count() == 1 && (side == 1 || node.scalar != Div))
        return std::pair{node.inputs[1 - side], read->source.at(0).real};
    }
    return {};
  }

  /// The node whose rows `id` holds the means of, or -1.
  NodeId averaged(NodeId id) const {
    const Node& node = at(id);
    const auto scaled = is_map(node, Div) || is_map(node, Mul) ? with_number(node) : std::nullopt;
    if (!scaled) return -1;
    const auto width = static_cast<double>(norm_.width);
    const double expected = node.scalar == Div ? width : Scalar::of(DType::F32, 1 / width).real;
    const Node& sum = at(scaled->first);
    const bool is_mean = scaled->second == expected && sum.op == Op::Reduce && sum.scalar == Add &&
                         element_count(sum.reduced) == norm_.width &&
                         at(sum.inputs[0]).count() == count_;
    return is_mean ? origin(sum.inputs[0]) : -1;
  }

  bool normalizes(const Node& node) {
    if (node.scalar == Div) return scales(node.inputs[0], node.inputs[1], Sqrt);
    return node.scalar == Mul && (scales(node.inputs[0], node.inputs[1], Rsqrt) ||
                                  scales(node.inputs[1], node.inputs[0], Rsqrt));
  }

  /// Whether `factor` is the `root` of the mean square of `values`, plus a number.
  bool scales(NodeId values, NodeId factor, ScalarOp root) {
    if (!is_map(at(factor), root) || !is_map(at(at(factor).inputs[0]), Add)) return false;
    const auto shifted = with_number(at(at(factor).inputs[0]));
    const NodeId squares = shifted ? averaged(shifted->first) : -1;
    values = origin(values);
    if (squares < 0 || !is_map(graph_[squares], Mul) || graph_[values].count() != count_ ||
        origin(graph_[squares].inputs[0]) != values || origin(graph_[squares].inputs[1]) != values)
      return false;
    const Node& difference = graph_[values];
    norm_.epsilon = shifted->second;
    norm_.centred =
        is_map(difference, Sub) && averaged(difference.inputs[1]) == origin(difference.inputs[0]);
    norm_.x = widest_source(norm_.centred ? difference.inputs[0] : graph_[squares].inputs[0]);
    return true;
  }

  /// Stops at a cast that rounds, since the norm sees only the rounded values.
  NodeId widest_source(NodeId id) const {
    while (keeps_values(graph_[id]) && !(is_map(graph_[id], Cast) && is_half(graph_[id].dtype)))
      id = graph_[id].inputs[0];
    return id;
  }

  std::optional<Norm> with_affine_steps(const std::vector<std::pair<ScalarOp, NodeId>>& steps) {
    norm_.gain.assign(norm_.width, 1);
    norm_.shift.assign(norm_.width, 0);
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      const auto constants = column_constants(graph_, step->second, norm_.width);
      if (!constants) return {};
      for (int64_t k = 0; k < norm_.width; ++k) {
        const double c = (*constants)[k];
        if (!std::isfinite(c)) return {};
        if (step->first == Mul) norm_.gain[k] *= c;
        norm_.shift[k] = step->first == Mul ? norm_.shift[k] * c : norm_.shift[k] + c;
      }
    }
    return norm_;
  }

  const Graph& graph_;
  const std::vector<std::vector<NodeId>>& users_;
  int64_t count_;
  Norm norm_;
};

}  // namespace

std::optional<Norm> match_norm(const Graph& graph, const std::vector<std::vector<NodeId>>& users,
                               NodeId id) {
  if (graph[id].rank() == 0 || graph[id].count() == 0 || graph[id].shape.back() < 2) return {};
  return Matcher(graph, users, id).run(id);
}

std::optional<std::vector<double>> column_constants(const Graph& graph, NodeId id, int64_t width) {
  std::optional<ConstantRead> read = constant_read(graph, id);
  if (!read) return {};
  const Index column = Index::variable(0, width),
              row = Index::variable(1, graph[id].count() / width);
  read->map = read->map.at(unflatten(row * width + column, graph[id].shape));
  for (const Index& coordinate : read->map.coords) {
    if (coordinate.uses(1)) return {};
  }
  return read->sample({width}, {column, 0}).doubles();
}

}  // namespace ingot
