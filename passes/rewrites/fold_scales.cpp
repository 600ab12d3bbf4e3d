#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ir/graph/elements.h"
#include "ir/index/affine.h"
#include "ir/interpreter/interpreter.h"
#include "passes/analysis/patterns.h"
#include "passes/analysis/rounding.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

/// Weights that something else reads too are copied only up to this size.
constexpr size_t kMostCopiedBytes = size_t{64} << 10;
constexpr double kLargestScale = 0x1p60;

double largest_shift(DType dtype) {
  return dtype == DType::BF16 ? 64 : dtype == DType::F16 ? 256 : 1024;
}

/// Whether a product with these weights may well be exact, as sums of pixels or counts are. Learned
/// weights give last digits that depend on the order of the sum, whatever is folded into them.
bool are_round_numbers(const Tensor& weights) {
  for (int64_t i = 0; i < weights.count(); ++i) {
    const double scaled = weights.at(i).real * 256;
    if (scaled != std::trunc(scaled)) return false;
  }
  return true;
}

/// The output axes of a product that choose among its weights without help from a reduced axis.
struct Channels {
  Shape shape;         ///< The product's shape, with 1 at all other axes.
  Shape weight_shape;  ///< The weights' shape, with 1 at the axes that the channels do not choose.
  Index position;      ///< From the former to the latter, flattened.
};

Channels find_channels(const Node& product, const IndexMap& map, const Shape& weight_shape) {
  Channels channels{Shape(product.rank(), 1), weight_shape, 0};
  Coords coords = map.coords;
  for (size_t axis = 0; axis < coords.size(); ++axis) {
    bool chosen = coords[axis].min() >= 0 && coords[axis].max() < weight_shape[axis];
    for (int id = 0; id < std::ssize(product.reduced); ++id)
      chosen &= !coords[axis].uses(product.rank() + id);
    if (chosen) continue;
    coords[axis] = 0;
    channels.weight_shape[axis] = 1;
  }
  channels.position = flatten(coords, channels.weight_shape);
  for (int axis = 0; axis < product.rank(); ++axis) {
    if (channels.position.uses(axis)) channels.shape[axis] = product.shape[axis];
  }
  return channels;
}

/// Node `end` is `product * scale + bias`, for each channel.
struct Chain {
  NodeId end;
  std::vector<double> scale, bias;
  int operations = 0;

  /// False if the operation is not linear in the product, or if the model's own arithmetic would
  /// lose what the folded form keeps: digits to a shift above `largest_shift`, or range to a
  /// factor.
  bool apply(ScalarOp op, bool constant_first, const std::vector<double>& constants,
             double largest_shift) {
    using enum ScalarOp;
    if (op != Add && op != Sub && op != Mul && (op != Div || constant_first)) return false;
    for (size_t i = 0; i < constants.size(); ++i) {
      const double c = constants[i];
      const double factor = op == Mul                     ? c
                            : op == Div                   ? 1 / c
                            : op == Sub && constant_first ? -1
                                                          : 1;
      const double shift = op == Mul || op == Div ? 0 : op == Sub && !constant_first ? -c : c;
      if (std::abs(shift) > largest_shift * std::max(1.0, std::abs(scale[i])) ||
          std::abs(factor) * std::max(1.0, std::abs(scale[i])) > kLargestScale) {
        return false;
      }
      scale[i] *= factor;
      bias[i] = bias[i] * factor + shift;
    }
    ++operations;
    return true;
  }
};

/// `weights` times `factors`, which has `factor_shape`. Nothing if a channel then overflows in
/// `Stored`, or sinks so far among the subnormals that it loses digits.
template <class T, class Stored>
std::optional<Tensor> scale_weights(const Tensor& weights, const std::vector<double>& factors,
                                    const Shape& factor_shape) {
  constexpr double kRounding = std::is_same_v<Stored, rt::Half>       ? 0x1p-11
                               : std::is_same_v<Stored, rt::BFloat16> ? 0x1p-8
                                                                      : 0x1p-24;
  Tensor result = Tensor::zeros(weights.dtype, weights.shape);
  std::vector<double> error(factors.size()), energy(factors.size());
  const Index channel = flatten(variables(factor_shape), factor_shape);
  const int rank = static_cast<int>(weights.shape.size());
  const std::vector<int64_t> row_starts =
      tabulate(channel - Index::variable(rank - 1, factor_shape.back()),
               {weights.shape.begin(), weights.shape.end() - 1})
          .integers();
  const int64_t step = channel.coefficient(rank - 1);
  int64_t position = 0;
  for (const int64_t start : row_starts) {
    for (int64_t column = 0; column < weights.shape.back(); ++column, ++position) {
      const int64_t c = start + column * step;
      const double exact =
          rt::convert<double>(load_element<T>(weights.data(), position)) * factors[c];
      store_element(result.mutable_data(), position, rt::convert<T>(exact));
      const double lost = rt::convert<double>(rt::convert<Stored>(exact)) - exact;
      error[c] += lost * lost;
      energy[c] += exact * exact;
    }
  }
  for (size_t c = 0; c < factors.size(); ++c) {
    if (!std::isfinite(error[c]) || error[c] > energy[c] * kRounding * kRounding)
      return std::nullopt;
  }
  return result;
}

class ScaleFolder {
 public:
  ScaleFolder(const Graph& graph, DType storage, const NodeNames& kept)
      : graph_(graph),
        storage_(storage),
        kept_(kept),
        users_(graph.users()),
        is_output_(graph.output_flags()),
        feeds_step_(feeds_step_function(graph)) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].op == Op::Constant) readers_[graph[id].value.data()] += users_[id].size();
    }
  }

  std::optional<Value> visit(Builder& builder, NodeId id, const Node& node) {
    if (const auto found = replacements_.find(id); found != replacements_.end())
      return found->second;
    const std::optional<int> side = weight_side(graph_, graph_[id]);
    if (side && is_float(builder.node(node.inputs[*side]).dtype) && node.dtype != DType::F64)
      fold(builder, id, node, *side);
    return std::nullopt;
  }

 private:
  /// Follows sole users through constant arithmetic, reshapes, and detours through wider floats.
  Chain follow(NodeId id, const Channels& channels) const {
    const Node& product = graph_[id];
    const auto count = static_cast<size_t>(element_count(channels.shape));
    const Index position = flatten(variables(product.shape), product.shape);
    Chain chain{id, std::vector(count, 1.0), std::vector(count, 0.0)};
    Chain longest = chain;
    while (users_[chain.end].size() == 1 && !is_output_[chain.end]) {
      const NodeId next = users_[chain.end][0];
      const Node& node = graph_[next];
      if (kept_.contains(node.origin) && !kept_.contains(product.origin)) break;
      if (is_unguarded_view(node)) {
        if (node.count() != product.count() ||
            flatten(node.maps[0].coords, graph_[chain.end].shape) !=
                flatten(variables(node.shape), node.shape))
          break;
      } else if (is_map(node, ScalarOp::Cast)) {
        if (node.dtype != product.dtype && node.dtype != DType::F32) break;
      } else {
        if (node.op != Op::Map || node.inputs.size() != 2) break;
        if (std::ranges::any_of(
                users_[next],
                [&](NodeId user) { return cancels_constant(graph_, graph_[user]); }) ||
            cancels_constant(graph_, node)) {
          break;
        }
        const bool constant_first = node.inputs[1] == chain.end;
        std::optional<ConstantRead> read =
            constant_read(graph_, node.inputs[constant_first ? 0 : 1]);
        if (!read) break;
        read->map = read->map.at(unflatten(position, node.shape));
        bool per_channel = true;
        for (int axis = 0; axis < product.rank(); ++axis)
          per_channel &= channels.shape[axis] > 1 || !map_uses(read->map, axis);
        if (!per_channel ||
            !chain.apply(node.scalar, constant_first,
                         read->sample(channels.shape, variables(channels.shape)).doubles(),
                         largest_shift(node.dtype)))
          break;
      }
      chain.end = next;
      if (node.op == Op::Map && node.dtype == product.dtype) longest = chain;
    }
    return longest;
  }

  DType stored_type(DType dtype) const { return dtype == DType::F32 ? storage_ : dtype; }

  std::optional<Tensor> scaled(const Tensor& weights, const Channels& channels,
                               const std::vector<double>& scale) const {
    if (readers_.at(weights.data()) > 1 && weights.byte_size() > kMostCopiedBytes)
      return std::nullopt;
    std::vector<double> factors(element_count(channels.weight_shape), 1);
    const std::vector<int64_t> positions = tabulate(channels.position, channels.shape).integers();
    for (size_t c = 0; c < scale.size(); ++c) factors[positions[c]] = scale[c];
    for (size_t c = 0; c < scale.size(); ++c) {
      if (factors[positions[c]] != scale[c]) return std::nullopt;  // Two channels share a weight.
    }
    using rt::BFloat16, rt::Half;
    const auto multiply = weights.dtype == DType::F16    ? scale_weights<Half, Half>
                          : weights.dtype == DType::BF16 ? scale_weights<BFloat16, BFloat16>
                          : storage_ == DType::F16       ? scale_weights<float, Half>
                          : storage_ == DType::BF16      ? scale_weights<float, BFloat16>
                                                         : scale_weights<float, float>;
    return multiply(weights, factors, channels.weight_shape);
  }

  void fold(Builder& builder, NodeId id, Node product, int side) {
    const Tensor& weights = graph_[graph_[id].inputs[side]].value;
    if (feeds_step_[id] && are_round_numbers(weights)) return;
    const Channels channels = find_channels(product, product.maps[side], weights.shape);
    const Chain chain = follow(id, channels);
    const auto all_are = [](const std::vector<double>& values, double value) {
      return std::ranges::count(values, value) == std::ssize(values);
    };
    const auto fits = [&](double value) {
      return std::isfinite(Scalar::of(stored_type(product.dtype), value).real);
    };
    if (!std::ranges::all_of(chain.bias, fits)) return;

    if (all_are(chain.scale, 1)) {
      if (chain.operations < 2) return;
    } else {
      // One factor for all channels is free in an epilogue, and not worth a copy of the weights.
      if (all_are(chain.scale, chain.scale[0])) return;
      std::optional<Tensor> folded = scaled(weights, channels, chain.scale);
      if (!folded) return;
      product.inputs[side] = builder.constant(std::move(*folded)).id;
    }
    Value result = builder.add(std::move(product));
    if (!all_are(chain.bias, 0))
      result =
          result + builder.constant(Tensor::of_doubles(result.dtype(), channels.shape, chain.bias));
    replacements_.emplace(chain.end, builder.reshape(result, graph_[chain.end].shape));
  }

  const Graph& graph_;
  DType storage_;
  const NodeNames& kept_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_output_, feeds_step_;
  std::unordered_map<const std::byte*, size_t> readers_;
  std::unordered_map<NodeId, Value> replacements_;
};

}  // namespace

Graph fold_scales(Graph graph, DType storage, const NodeNames& kept) {
  ScaleFolder folder(graph, storage, kept);
  return rewrite(std::move(graph), [&](Builder& builder, NodeId id, const Node& node) {
    return folder.visit(builder, id, node);
  });
}

}  // namespace ingot
