// A norm between two products needs no kernel. See "Norms between products" in
// docs/architecture.md.
//
//   ((x - mean) * factor * gain + shift) W = ((x * gain) W - mean * (gain W)) * factor + shift W
#include <algorithm>
#include <cmath>
#include <map>

#include "ir/graph/elements.h"
#include "ir/index/affine.h"
#include "passes/analysis/norms.h"
#include "passes/analysis/patterns.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

using enum ScalarOp;

/// The columns that four lanes of a tensor-core tile hold between them.
constexpr int64_t kBlock = 32;
/// Matrix-vector products take the norm in for themselves.
constexpr int64_t kFewestRows = 5, kWidest = 8192;
/// A larger norm's kernel takes less time than the epilogues would.
constexpr int64_t kMostElements = 1 << 20;
/// Gains that mostly lie further below their greatest would make x * gain subnormal.
constexpr double kLeastTypicalGain = 0x1p-5;

/// A product of rows and a constant matrix, whose columns are its last axis.
struct Layer {
  Index row;  ///< Of the operand, for each element of the result.
  Tensor weights;
  bool depth_is_fastest = false;
};

std::optional<Layer> as_layer(const Graph& graph, const Node& node) {
  if (weight_side(graph, node) != 1 || !is_half(node.dtype) || node.reduced.size() != 1 ||
      node.rank() < 2 || !node.maps[0].guards.empty() || !node.maps[1].guards.empty())
    return {};
  const int64_t depth = node.reduced[0], width = node.shape.back();
  const Index k = Index::variable(node.rank(), depth), n = Index::variable(node.rank() - 1, width);
  const Tensor& weights = graph[node.inputs[1]].value;
  const Index place = flatten(node.maps[1].coords, weights.shape);
  const Index position = flatten(node.maps[0].coords, graph[node.inputs[0]].shape);
  if ((place != n * depth + k && place != k * width + n) || position % depth != k ||
      position.uses(node.rank() - 1) || node.count() < kFewestRows * width)
    return {};
  return Layer{position / depth, weights, place == n * depth + k};
}

/// `factors` times the layer's matrix.
std::vector<double> times_weights(const std::vector<double>& factors, const Layer& layer,
                                  int64_t width) {
  std::vector<double> sums(width);
  if (std::ranges::all_of(factors, [](double factor) { return factor == 0; })) return sums;
  static const std::vector<float> halves = [] {
    std::vector<float> all(1 << 16);
    for (size_t bits = 0; bits < all.size(); ++bits)
      all[bits] = rt::convert<float>(rt::bit_cast<rt::Half>(static_cast<uint16_t>(bits)));
    return all;
  }();
  const bool is_fp16 = layer.weights.dtype == DType::F16;
  const auto weight = [&, data = layer.weights.data()](int64_t i) {
    const auto bits = load_element<uint16_t>(data, i);
    return is_fp16 ? halves[bits] : rt::bit_cast<float>(uint32_t{bits} << 16);
  };
  const int64_t depth = std::ssize(factors);
  for (int64_t outer = 0; outer < (layer.depth_is_fastest ? width : depth); ++outer) {
    if (layer.depth_is_fastest) {
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += factors[k] * weight(outer * depth + k);
      sums[outer] = sum;
    } else {
      for (int64_t n = 0; n < width; ++n) sums[n] += factors[outer] * weight(outer * width + n);
    }
  }
  return sums;
}

/// `x` in float32, for formulas that read a 16-bit constant.
Value columns(Builder& b, DType dtype, const std::vector<double>& values) {
  return b.cast(b.constant(Tensor::of_doubles(dtype, {std::ssize(values)}, values)), DType::F32);
}

bool all_are(const std::vector<double>& values, double value) {
  return std::ranges::count(values, value) == std::ssize(values);
}

/// Selects that put zeros in whole rows, as in those of padding.
struct RowMasks {
  NodeId masked;
  std::vector<NodeId> tests = {};
};

/// A norm whose gains have been divided by `scale`, and rounded, so that none is above one.
struct Deferred {
  Norm norm;
  double scale = 1;
  Value scaled, mean, factor;  ///< x * gain, and a number for each row.
  std::vector<NodeId> tests;   ///< As in RowMasks, and what they have become.
  std::vector<Value> present = {};
};

/// What a product's epilogue does with its sums.
struct Correction {
  NodeId product = -1;
  Index row;
  std::vector<double> gain, shift;
  std::vector<double> bias = {};  ///< What a row of zeros gives.
};

class Deferrer {
 public:
  explicit Deferrer(const Graph& graph)
      : graph_(graph), users_(graph.users()), is_output_(graph.output_flags()) {
    // The last node that needs a kernel, among each node and what it is computed from.
    std::vector<NodeId> anchor(graph.size(), -1);
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      for (const NodeId input : node.inputs) anchor[id] = std::max(anchor[id], anchor[input]);
      if (node.op != Op::Map && node.op != Op::View && !node.inputs.empty()) anchor[id] = id;
      if (node.op != Op::Map || !is_half(node.dtype) || node.count() > kMostElements ||
          is_output_[id] || !is_read_by_layers(id))
        continue;
      RowMasks masks = row_masks(id);
      std::optional<Norm> norm = match_norm(graph, users_, masks.masked);
      if (norm && anchor[norm->x] >= 0 && follows_layer(*norm, graph[anchor[norm->x]], node))
        plan(id, std::move(*norm), std::move(masks.tests));
    }
  }

  std::optional<Value> visit(Builder& b, NodeId id, const Node& node) {
    std::optional<Value> result;
    if (const auto found = deferred_.find(id); found != deferred_.end()) {
      result = restate(b, found->second, node);
    } else if (const auto end = corrections_.find(id); end != corrections_.end()) {
      result = corrected(b, end->second);
    }
    if (const auto source = sources_.find(id); source != sources_.end())
      result = source->second = result ? *result : b.add(node);
    return result;
  }

 private:
  /// Those that give `id`, perhaps through a cast.
  RowMasks row_masks(NodeId id) const {
    const auto is_private = [&](NodeId own) { return users_[own].size() == 1 && !is_output_[own]; };
    const auto masks_rows = [&](const Node& node) {
      if (!is_map(node, Select) || !is_private(node.inputs[1])) return false;
      const Node& test = graph_[node.inputs[0]];
      const std::optional<ConstantRead> fill = constant_read(graph_, node.inputs[2]);
      return is_unguarded_view(test) && !map_uses(test.maps[0], node.rank() - 1) && fill &&
             fill->source.count() == 1 && fill->source.at(0).real == 0;
    };
    RowMasks masks{id};
    if (is_map(graph_[id], Cast) && is_private(graph_[id].inputs[0])) id = graph_[id].inputs[0];
    while (masks_rows(graph_[id])) {
      masks.tests.push_back(graph_[id].inputs[0]);
      masks.masked = id = graph_[id].inputs[1];
    }
    return masks;
  }

  /// Any other readers must be able to compute it for themselves, as a residual's sum can.
  bool is_read_by_layers(NodeId id) const {
    const auto is_layer = [&](NodeId user) {
      return graph_[user].op == Op::Contract && graph_[id].rank() > 0 &&
             graph_[user].reduced == Shape{graph_[id].shape.back()} &&
             as_layer(graph_, graph_[user]);
    };
    return std::ranges::any_of(users_[id], is_layer) &&
           std::ranges::all_of(users_[id], [&](NodeId user) {
             return is_map(graph_[user], Add) || is_layer(user);
           });
  }

  bool follows_layer(const Norm& norm, const Node& before, const Node& result) const {
    return norm.width % kBlock == 0 && norm.width <= kWidest && norm.epsilon > 0 &&
           graph_[norm.x].dtype == result.dtype && before.count() == result.count() &&
           weight_side(graph_, before) == 1 && is_half(before.dtype) &&
           before.shape.back() == norm.width && map_uses(before.maps[1], before.rank() - 1);
  }

  void plan(NodeId id, Norm norm, std::vector<NodeId> tests) {
    const DType dtype = graph_[id].dtype;
    double greatest = 0, squares = 0;
    for (const double gain : norm.gain) greatest = std::max(greatest, std::abs(gain));
    if (greatest == 0) return;
    const double scale =
        all_are(norm.gain, greatest) ? greatest : std::exp2(std::ceil(std::log2(greatest)));
    for (double& gain : norm.gain) {
      gain = Scalar::of(dtype, gain / scale).real;
      squares += gain * gain / static_cast<double>(norm.width);
    }
    const auto fits = [&](const std::vector<double>& values) {
      return std::ranges::all_of(
          values, [&](double value) { return std::isfinite(Scalar::of(dtype, value).real); });
    };
    if (std::sqrt(squares) < kLeastTypicalGain || !fits(norm.shift)) return;

    std::map<NodeId, Correction> corrections;
    for (const NodeId user : users_[id]) {
      if (graph_[user].op != Op::Contract) continue;
      const auto& [end, correction] = *corrections.insert(correction_for(user, norm)).first;
      if (!fits(correction.gain) || !fits(correction.shift)) return;
    }
    corrections_.merge(corrections);
    sources_.try_emplace(norm.x);
    for (const NodeId test : tests) sources_.try_emplace(test);
    deferred_.emplace(id, Deferred{std::move(norm), scale, {}, {}, {}, std::move(tests)});
  }

  /// With the node that it gives: the product or, if that has one, the sum with its bias.
  std::pair<NodeId, Correction> correction_for(NodeId id, const Norm& norm) const {
    const Layer layer = as_layer(graph_, graph_[id]).value();
    const int64_t width = graph_[id].shape.back();
    Correction correction{id, layer.row, {}, times_weights(norm.shift, layer, width)};
    if (norm.centred) correction.gain = times_weights(norm.gain, layer, width);
    if (users_[id].size() != 1 || is_output_[id] || !is_map(graph_[users_[id][0]], Add))
      return {id, correction};
    const std::vector<NodeId>& terms = graph_[users_[id][0]].inputs;
    const auto bias = column_constants(graph_, terms[terms[0] == id ? 1 : 0], width);
    if (!bias) return {id, correction};
    for (int64_t n = 0; n < width; ++n) correction.shift[n] += (*bias)[n];
    correction.bias = *bias;
    return {users_[id][0], correction};
  }

  /// Sums over blocks, which the product before takes, and then over the few blocks of each row.
  /// Squares are taken about nearby means, so that a large mean costs no digits.
  static void take_statistics(Builder& b, Deferred& deferred, Value x) {
    const Norm& norm = deferred.norm;
    const int64_t rows = x.node().count() / norm.width;
    const double share = 1 / static_cast<double>(norm.width);
    const auto sums = [&](Value terms) { return b.reduce(Add, terms, {-1}, true); };
    const auto by_row = [&](Value each) { return b.reshape(each, {rows, norm.width / kBlock}); };
    const Value blocks = b.reshape(b.cast(x, DType::F32), {rows, norm.width / kBlock, kBlock});
    if (!norm.centred) {
      const Value squares = sums(by_row(sums(blocks * blocks)));
      deferred.factor = b.map(Rsqrt, {squares * share + norm.epsilon}) * deferred.scale;
      return;
    }
    const Value means = sums(blocks) * (1.0 / kBlock), within = blocks - means;
    const Value squares = by_row(sums(within * within));
    deferred.mean = sums(by_row(means)) * (share * kBlock);
    const Value between = by_row(means) - deferred.mean;
    const Value variance = sums(squares + between * between * double{kBlock}) * share;
    // A row that is constant but for its rounding gives zeros, and not that rounding enlarged.
    const Value rounding = deferred.mean * (x.dtype() == DType::F16 ? 0x1p-12 : 0x1p-9);
    deferred.factor =
        b.select(b.map(LessEqual, {variance, rounding * rounding}), b.like(variance, 0),
                 b.map(Rsqrt, {variance + norm.epsilon}) * deferred.scale);
  }

  /// The norm's result, for the readers that are not products.
  Value restate(Builder& b, Deferred& deferred, const Node& node) {
    const Norm& norm = deferred.norm;
    const Value x = b.reshape(sources_.at(norm.x), node.shape);
    deferred.scaled = all_are(norm.gain, 1)
                          ? x
                          : x * b.constant(Tensor::of_doubles(node.dtype, {norm.width}, norm.gain));
    take_statistics(b, deferred, x);
    for (const NodeId test : deferred.tests) {
      deferred.present.push_back(
          b.reshape(sources_.at(test), {node.count() / norm.width, norm.width}));
    }
    const Index row = flatten(variables(node.shape), node.shape) / norm.width;
    return finish(deferred, deferred.scaled, {-1, row, norm.gain, norm.shift});
  }

  Value corrected(Builder& b, const Correction& correction) const {
    Node product = graph_[correction.product];
    const Deferred& deferred = deferred_.at(product.inputs[0]);
    product.inputs = {deferred.scaled.id, b.constant(graph_[product.inputs[1]].value).id};
    return finish(deferred, b.add(std::move(product)), correction);
  }

  static Value finish(const Deferred& deferred, Value sums, const Correction& correction) {
    Builder& b = *sums.builder;
    const auto of_row = [&](Value each) {
      return b.view(each, sums.shape(), {{correction.row, 0}, {}});
    };
    Value result = b.cast(sums, DType::F32);
    if (deferred.norm.centred)
      result = result - of_row(deferred.mean) * columns(b, sums.dtype(), correction.gain);
    result = result * of_row(deferred.factor);
    if (!all_are(correction.shift, 0)) result = result + columns(b, sums.dtype(), correction.shift);
    for (const Value present : deferred.present) {
      result = b.select(of_row(present), result,
                        all_are(correction.bias, 0) ? b.like(result, 0)
                                                    : columns(b, sums.dtype(), correction.bias));
    }
    return b.cast(result, sums.dtype());
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_output_;
  std::map<NodeId, Deferred> deferred_;       ///< By the norm's result.
  std::map<NodeId, Correction> corrections_;  ///< By the node that each replaces.
  std::map<NodeId, Value> sources_;           ///< What the norms' inputs have become.
};

}  // namespace

Graph defer_norms(Graph graph) {
  Deferrer deferrer(graph);
  return rewrite(std::move(graph), [&](Builder& builder, NodeId id, const Node& node) {
    return deferrer.visit(builder, id, node);
  });
}

}  // namespace ingot
