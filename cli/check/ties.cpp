#include "cli/check/ties.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "ir/interpreter/interpreter.h"

namespace ingot {
namespace {

using Arrays = std::vector<rt::Array>;
using Detections = std::vector<Ties::Detection>;

bool is_ranking(const Graph& graph, const Node& node) {
  // Integers tie only when they are equal, and ONNX says how that ends.
  return (node.op == Op::Sort || node.op == Op::Suppress) && is_float(graph[node.inputs[0]].dtype);
}

/// Adds, for each node that follows from a ranking, an int64 twin that says which place in which
/// ranking picked each element. Places count from 1; zero stands for none.
class Tagger {
 public:
  explicit Tagger(Graph& graph) : graph_(graph), tags_(graph.size(), -1) {
    for (NodeId id = 0; id < std::ssize(tags_); ++id) tags_[id] = tag_for(id);
  }

  NodeId tag_or_zeros(NodeId id) { return tags_[id] >= 0 ? tags_[id] : zeros(graph_[id].shape); }
  /// In the order of their places.
  const std::vector<NodeId>& rankings() const { return rankings_; }

 private:
  NodeId tag_for(NodeId id) {
    Node node = graph_[id];
    if (is_ranking(graph_, node)) return new_places(id);
    if (std::ranges::all_of(node.inputs, [&](NodeId input) { return tags_[input] < 0; })) return -1;
    const std::vector<NodeId> inputs = node.inputs;
    node.dtype = DType::I64;
    node.fill = Scalar::of_integer(DType::I64, 0);
    switch (node.op) {
      case Op::Map:
        return latest(-1, inputs);
      case Op::View:
      case Op::Concat:
        return moved(node, inputs.size());
      case Op::Gather:
        return latest(tags_[inputs[0]] < 0 ? -1 : moved(node, 1),
                      {inputs.begin() + 1, inputs.end()});
      case Op::Scatter:
        node.scalar = ScalarOp::Select;
        return moved(node, 2);
      case Op::Reduce:
      case Op::ArgReduce:
        return shared_by_all(node.shape, tags_[inputs[0]]);
      case Op::Contract:
        return through_product(node);
      default:
        return -1;
    }
  }

  NodeId new_places(NodeId id) {
    rankings_.push_back(id);
    std::vector<int64_t> places(graph_[id].count());
    std::iota(places.begin(), places.end(), next_place_);
    next_place_ += std::ssize(places);
    return constant(Tensor::of_integers(DType::I64, graph_[id].shape, places));
  }

  /// The same movement, of the tags of its first inputs.
  NodeId moved(Node node, size_t data_inputs) {
    for (size_t i = 0; i < data_inputs; ++i) node.inputs[i] = tag_or_zeros(node.inputs[i]);
    return add(std::move(node));
  }

  /// The last ranking decides the order.
  NodeId latest(NodeId tag, const std::vector<NodeId>& nodes) {
    for (const NodeId id : nodes) {
      if (tags_[id] < 0) continue;
      tag = tag < 0 ? tags_[id] : map(ScalarOp::Max, DType::I64, {tag, tags_[id]});
    }
    return tag;
  }

  /// A layer that is applied to each detection reads one place, wherever it looks. This looks at
  /// the middle of the sum, and at its start unless that is padding.
  NodeId through_product(const Node& product) {
    const size_t side = tags_[product.inputs[0]] >= 0 ? 0 : 1;
    const auto tag_at = [&](int64_t halves) {
      Coords point = variables(product.shape);
      for (const int64_t extent : product.reduced) point.emplace_back(extent * halves / 2);
      Node view = make_node(Op::View, DType::I64, product.shape, {tags_[product.inputs[side]]});
      view.maps = {product.maps[side].at(point)};
      view.fill = product.fill;
      return add(std::move(view));
    };
    if (element_count(product.reduced) == 0) return -1;
    const NodeId start = tag_at(0), middle = tag_at(1);
    const NodeId is_padding = map(ScalarOp::Equal, DType::Bool, {start, zeros(product.shape)});
    return if_equal(map(ScalarOp::Select, DType::I64, {is_padding, middle, start}), middle);
  }

  NodeId shared_by_all(const Shape& shape, NodeId tag) {
    const auto fold = [&](ScalarOp op) {
      Node node = make_node(Op::Reduce, DType::I64, shape, {tag});
      node.reduced.assign(graph_[tag].shape.begin() + std::ssize(shape), graph_[tag].shape.end());
      node.scalar = op;
      return add(std::move(node));
    };
    const NodeId least = fold(ScalarOp::Min);
    return if_equal(least, fold(ScalarOp::Max));
  }

  NodeId if_equal(NodeId tag, NodeId other) {
    const NodeId equal = map(ScalarOp::Equal, DType::Bool, {tag, other});
    return map(ScalarOp::Select, DType::I64, {equal, tag, zeros(graph_[tag].shape)});
  }

  NodeId zeros(const Shape& shape) { return constant(Tensor::zeros(DType::I64, shape)); }

  NodeId map(ScalarOp op, DType dtype, const std::vector<NodeId>& inputs) {
    Node node = make_node(Op::Map, dtype, graph_[inputs[0]].shape, inputs);
    node.scalar = op;
    return add(std::move(node));
  }

  NodeId constant(Tensor value) {
    Node node = make_node(Op::Constant, value.dtype, value.shape, {});
    node.value = std::move(value);
    return add(std::move(node));
  }

  NodeId add(Node node) {
    graph_.nodes.push_back(std::move(node));
    return graph_.size() - 1;
  }

  Graph& graph_;
  std::vector<NodeId> tags_, rankings_;
  int64_t next_place_ = 1;
};

bool is_close(long double want, long double got, rt::Tolerance allowed) {
  if (want == got || (std::isnan(want) && std::isnan(got))) return true;
  return std::isfinite(want) &&
         std::abs(got - want) <= allowed.absolute + allowed.relative * std::abs(want);
}

rt::Tolerance tolerance_for(DType expected, DType actual, rt::Tolerance given,
                            Precision precision) {
  return rt::compare({"", expected}, {"", actual}, given, name_of(precision)).tolerance;
}

/// Finds for each expected detection of one list an actual one that ties with it and agrees with
/// it.
class Matcher {
 public:
  Matcher(const Detections& list, rt::Tolerance tie, std::function<bool(size_t, size_t)> agree)
      : list_(list), tie_(tie), agree_(std::move(agree)), taker_(list.size(), None) {}

  /// For each actual detection, the place that it should take. Empty if some has none.
  std::vector<size_t> run() {
    std::vector<size_t> unmatched;
    for (size_t place = 0; place < list_.size(); ++place) {
      if (agree_(place, place)) {
        taker_[place] = place;
      } else {
        unmatched.push_back(place);
      }
    }
    for (const size_t place : unmatched) {
      visited_.assign(list_.size(), false);
      if (!fill(place)) return {};
    }
    return taker_;
  }

 private:
  static constexpr size_t None = SIZE_MAX;

  /// Takes a free detection, or one whose taker can do with another.
  bool fill(size_t place) {
    const auto ties = [&](size_t other) {
      return is_close(list_[place].score, list_[other].score, tie_);
    };
    size_t first = place, end = place + 1;
    while (first > 0 && ties(first - 1)) --first;
    while (end < list_.size() && ties(end)) ++end;
    for (const bool free : {true, false}) {
      for (size_t other = first; other < end; ++other) {
        if (visited_[other] || (taker_[other] == None) != free || !agree_(place, other)) continue;
        visited_[other] = true;
        if (!free && !fill(taker_[other])) continue;
        taker_[other] = place;
        return true;
      }
    }
    return false;
  }

  const Detections& list_;
  const rt::Tolerance tie_;
  const std::function<bool(size_t expected, size_t actual)> agree_;
  std::vector<size_t> taker_;
  std::vector<bool> visited_;
};

}  // namespace

Ties::Ties(const Graph& graph, const std::vector<Tensor>& inputs, rt::Tolerance tolerance,
           Precision precision)
    : tolerance_(tolerance), precision_(precision) {
  if (std::ranges::none_of(graph.nodes, [&](const Node& n) { return is_ranking(graph, n); }))
    return;
  Graph tagged = graph;
  Tagger tagger(tagged);
  for (GraphOutput& output : tagged.outputs) {
    if (output.shape_of < 0) output.node = tagger.tag_or_zeros(output.node);
  }
  for (const NodeId ranking : tagger.rankings()) {
    tagged.outputs.push_back({"", ranking});
    tagged.outputs.push_back({"", graph[ranking].inputs[0]});
  }
  const std::vector<Tensor> results = interpret(tagged, inputs);
  const size_t outputs = results.size() - 2 * tagger.rankings().size();

  std::map<int64_t, Detection> by_place;
  for (size_t output = 0; output < outputs; ++output) {
    shapes_.push_back(results[output].shape);
    const std::vector<int64_t> places = results[output].integers();
    for (size_t i = 0; i < places.size(); ++i) {
      if (places[i] > 0) by_place[places[i]].values.emplace_back(output, i);
    }
  }
  int64_t place = 1;
  for (size_t next = outputs; next < results.size(); next += 2) {
    const Tensor &picks = results[next], &scores = results[next + 1];
    for (int64_t i = 0; i < picks.count(); ++i, ++place) {
      if (i % picks.shape.back() == 0) lists_.emplace_back();
      const auto found = by_place.find(place);
      if (found == by_place.end() || picks.at(i).integer < 0) continue;
      const int64_t row_start = i / picks.shape.back() * scores.shape.back();
      found->second.score = scores.at(row_start + picks.at(i).integer).real;
      lists_.back().push_back(std::move(found->second));
    }
  }
}

size_t Ties::align(const Arrays& expected, Arrays& actual, Match match) const {
  std::vector<rt::Tolerance> allowed;
  for (size_t i = 0; i < shapes_.size(); ++i) {
    if (expected[i].shape != shapes_[i] || actual[i].shape != shapes_[i]) return 0;
    allowed.push_back(tolerance_for(expected[i].dtype, actual[i].dtype, tolerance_, precision_));
  }
  // A loose tolerance, which may be meant for pixels, must not make all scores tie.
  const DType score_type =
      std::ranges::count(actual, DType::F16, &rt::Array::dtype) > 0 ? DType::F16 : DType::F32;
  const rt::Tolerance usual = tolerance_for(score_type, score_type, {}, precision_);
  const rt::Tolerance given = tolerance_for(score_type, score_type, tolerance_, precision_);
  const rt::Tolerance tie{std::min(usual.relative, given.relative),
                          std::min(usual.absolute, given.absolute)};

  const Arrays before = actual;
  size_t moved = 0;
  for (const Detections& list : lists_) {
    const auto agree = [&](size_t place, size_t other) {
      const auto &wanted = list[place].values, &got = list[other].values;
      return std::ranges::equal(wanted, got, [&](const auto& a, const auto& b) {
        if (a.first != b.first) return false;
        if (match != Match::AllOutputs && before[a.first].name != before[wanted[0].first].name)
          return true;
        return is_close(expected[a.first].at(a.second), before[b.first].at(b.second),
                        allowed[a.first]);
      });
    };
    const std::vector<size_t> places = Matcher(list, tie, agree).run();
    for (size_t from = 0; from < places.size(); ++from) {
      if (places[from] == from) continue;
      ++moved;
      for (size_t i = 0; i < list[from].values.size(); ++i) {
        const auto [output, position] = list[from].values[i];
        actual[output].set(list[places[from]].values[i].second, before[output].at(position));
      }
    }
  }
  return moved;
}

std::vector<rt::Comparison> compare_outputs(const Graph& graph, const std::vector<Tensor>& inputs,
                                            const Arrays& expected, Arrays actual,
                                            rt::Tolerance tolerance, Precision precision) {
  std::vector<rt::Comparison> comparisons(actual.size());
  const auto compare_all = [&] {
    for (size_t i = 0; i < actual.size(); ++i) {
      comparisons[i] = rt::compare(expected[i], actual[i], tolerance, name_of(precision));
    }
  };
  compare_all();
  if (rt::all_passed(comparisons)) return comparisons;
  if (const size_t moved = Ties(graph, inputs, tolerance, precision).align(expected, actual)) {
    rt::print_notice(rt::text("%zu results with tied scores came in another order", moved));
    compare_all();
  }
  return comparisons;
}

}  // namespace ingot
