// Makes quantising cheap. A quantiser moves up through whatever only moves or selects values, so
// that those work on bytes, and its division joins the factors that are already there.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/interpreter/interpreter.h"
#include "passes/analysis/patterns.h"
#include "passes/quantization/quantized.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

using enum ScalarOp;

constexpr int kDeepest = 16;

/// quantize(round(x / scale) + zero), for a whole tensor.
struct Grid {
  DType dtype;
  double scale, zero;
};

/// A node that is a function of one tensor of levels: its value for each of the 256 codes.
struct Table {
  NodeId levels;
  Tensor values;
  bool is_private;  ///< Nothing else reads the levels, or any step from them to here.
};

Tensor all_codes(DType dtype) {
  Tensor codes = Tensor::zeros(dtype, {256});
  std::iota(reinterpret_cast<uint8_t*>(codes.mutable_data()),
            reinterpret_cast<uint8_t*>(codes.mutable_data()) + 256, 0);
  return codes;
}

std::vector<double> numbers_of(const Tensor& levels) {
  return cast_tensor(levels, DType::F32).doubles();
}

bool same_numbers(const std::vector<double>& a, const std::vector<double>& b) {
  return std::ranges::equal(a, b, [](double x, double y) { return x == y || (x != x && y != y); });
}

Value clamped(Value x, double low, double high, double lowest, double highest) {
  if (low > lowest) x = x.builder->map(Max, {x, x.builder->like(x, low)});
  return high < highest ? x.builder->map(Min, {x, x.builder->like(x, high)}) : x;
}

class QuantizerMover {
 public:
  explicit QuantizerMover(const Graph& graph)
      : graph_(graph), users_(graph.users()), is_output_(graph.output_flags()) {}

  Value visit(Builder& builder, NodeId id, const Node& node) {
    builder_ = &builder;
    describe(id);
    const std::optional<Value> moved = is_map(node, Quantize) ? requantized(id) : std::nullopt;
    return values_.emplace_back(moved ? *moved : builder.add(node));
  }

 private:
  struct Facts {
    bool varies = false;
    /// It follows from a sum, whose last digit no two implementations agree on.
    bool is_noisy = false;
    std::optional<Tensor> uniform;
    std::optional<Table> table;
  };

  void describe(NodeId id) {
    const Node& node = graph_[id];
    Facts& facts = facts_.emplace_back();
    facts.varies = node.op == Op::Input || node.op == Op::Loop;
    facts.is_noisy = node.op == Op::Contract || (node.op == Op::Reduce && node.scalar == Add);
    for (const NodeId input : node.inputs) {
      facts.varies |= facts_[input].varies;
      facts.is_noisy |= facts_[input].is_noisy;
    }
    if (node.op == Op::Constant && node.count() == 1) facts.uniform = Tensor::of(node.value.at(0));
    if (is_unguarded_view(node)) facts.uniform = facts_[node.inputs[0]].uniform;
    if (facts.varies && is_level(node.dtype)) {
      facts.table = Table{id, all_codes(node.dtype), is_private(id)};
    } else if (node.op == Op::Map) {
      tabulate(id, facts);
    }
  }

  void tabulate(NodeId id, Facts& facts) const {
    const Node& node = graph_[id];
    std::optional<Table> table;
    for (const NodeId input : node.inputs) {
      const Facts& given = facts_[input];
      if (given.uniform) continue;
      if (!given.table || (table && table->levels != given.table->levels)) return;
      table = Table{given.table->levels, {}, !table && given.table->is_private && is_private(id)};
    }
    std::vector<Tensor> operands;
    for (const NodeId input : node.inputs) {
      const Facts& given = facts_[input];
      operands.push_back(!given.uniform ? given.table->values
                         : table        ? apply_view(*given.uniform, {256}, {}, {})
                                        : *given.uniform);
    }
    Tensor values = apply_map(node.scalar, node.dtype, operands);
    if (table) {
      facts.table = Table{table->levels, std::move(values), table->is_private};
    } else {
      facts.uniform = std::move(values);
    }
  }

  bool is_private(NodeId id) const { return users_[id].size() == 1 && !is_output_[id]; }
  Value wide(NodeId id) const { return builder_->cast(values_[id], DType::F32); }

  std::optional<double> number(NodeId id) const {
    const std::optional<Tensor>& uniform = facts_[id].uniform;
    return uniform ? std::optional(uniform->at(0).as_double()) : std::nullopt;
  }

  std::optional<Value> requantized(NodeId id) {
    const DType dtype = graph_[id].dtype;
    NodeId scaled = graph_[id].inputs[0], zero = -1;
    if (const Node& sum = graph_[scaled];
        is_map(sum, Add) &&
        (is_byte(dtype) ? is_map(graph_[sum.inputs[0]], Round) : number(sum.inputs[1]) == 0.0)) {
      zero = sum.inputs[1];
      scaled = is_byte(dtype) ? graph_[sum.inputs[0]].inputs[0] : sum.inputs[0];
    }
    if (!facts_[id].varies || !is_map(graph_[scaled], Div)) return std::nullopt;
    const NodeId x = graph_[scaled].inputs[0], scale = graph_[scaled].inputs[1];
    const std::optional<double> step = number(scale), shift = zero < 0 ? 0 : number(zero);
    if (step && shift && *step > 0 && std::isnormal(static_cast<float>(1 / *step)))
      return levels(x, {dtype, *step, *shift}, 0);
    if (!facts_[x].is_noisy || step) return std::nullopt;
    const Value product = values_[x] * (1.0 / values_[scale]);
    const bool shifts = zero >= 0 && is_byte(dtype);
    return builder_->quantize(shifts ? builder_->map(Round, {product}) + values_[zero] : product,
                              dtype);
  }

  /// An odd zero point moves the ties, so it must wait for the rounding.
  Value rounded(Value scaled, const Grid& grid, bool exact) const {
    if (grid.zero == 0) return builder_->quantize(scaled, grid.dtype);
    if (exact || std::fmod(grid.zero, 2) != 0) scaled = builder_->map(Round, {scaled});
    return builder_->quantize(scaled + grid.zero, grid.dtype);
  }

  Value divided(Value x, const Grid& grid) const {
    return rounded(builder_->cast(x, DType::F32) / grid.scale, grid, true);
  }

  Value levels(NodeId id, const Grid& grid, int depth) {
    const Node& node = graph_[id];
    if (facts_[id].table) return from_table(id, grid);
    if (depth < kDeepest && facts_[id].varies && commutes(id, grid)) {
      if (node.op == Op::Map) return levels(node.inputs[0], grid, depth + 1);
      Node moved = node;
      moved.dtype = grid.dtype;
      for (NodeId& input : moved.inputs) input = levels(input, grid, depth + 1).id;
      if (node.op == Op::View && !node.maps[0].guards.empty())
        moved.fill = builder_->evaluate(divided(builder_->full({}, node.fill), grid))->at(0);
      return builder_->add(std::move(moved));
    }
    if (const auto scaling = depth < kDeepest ? scaled_view(id, grid) : std::nullopt)
      return levels(scaling->first, scaling->second, depth + 1);
    return facts_[id].is_noisy ? multiplied(id, grid) : divided(values_[id], grid);
  }

  /// If the node is a view times a constant, as attention's heads are: that view, and its grid.
  std::optional<std::pair<NodeId, Grid>> scaled_view(NodeId id, Grid grid) const {
    const Node& node = graph_[id];
    if (!is_map(node, Mul) || !facts_[id].is_noisy || !is_private(id)) return {};
    const int side = number(node.inputs[1]) ? 1 : 0;
    const NodeId view = node.inputs[1 - side];
    const double factor = number(node.inputs[side]).value_or(0);
    if (factor <= 0 || !is_unguarded_view(graph_[view]) || facts_[view].table) return {};
    grid.scale /= factor;
    if (!commutes(view, grid) || !std::isnormal(static_cast<float>(1 / grid.scale))) return {};
    return std::pair{view, grid};
  }

  /// Whether quantising the node's operands instead gives the same levels, with no more work.
  bool commutes(NodeId id, const Grid& grid) const {
    const Node& node = graph_[id];
    if (node.op == Op::View && facts_[node.inputs[0]].table) return true;
    if (!is_private(id)) return false;
    if (node.op == Op::View) return node.count() >= graph_[node.inputs[0]].count();
    if (node.op == Op::Reduce)
      return is_byte(grid.dtype) && (node.scalar == Max || node.scalar == Min);
    return node.op == Op::Concat || (is_map(node, Cast) && is_half(graph_[node.inputs[0]].dtype));
  }

  /// Levels that are dequantised and quantised again often come back as they were, or clamped.
  Value from_table(NodeId id, const Grid& grid) {
    const Table& table = *facts_[id].table;
    const Value source = values_[table.levels], inputs = builder_->constant(table.values);
    const std::vector<double> wanted = numbers_of(*builder_->evaluate(divided(inputs, grid)));
    if (source.dtype() == grid.dtype) {
      std::vector<double> codes = numbers_of(all_codes(grid.dtype));
      if (same_numbers(codes, wanted)) return source;
      const auto [lowest, highest] = std::ranges::minmax(codes);
      const auto [low, high] = std::ranges::minmax(wanted);
      for (double& code : codes) code = std::clamp(code, low, high);
      if (is_byte(grid.dtype) && same_numbers(codes, wanted)) {
        if (!table.is_private || !is_map(source.node(), Quantize))
          return clamped(source, low, high, lowest, highest);
        const Value before{builder_, source.node().inputs[0]};
        return builder_->quantize(clamped(before, low, high, lowest, highest), grid.dtype);
      }
    }
    // Two scales in a simple ratio put many values on ties, which a reciprocal could move.
    const Value product = builder_->cast(inputs, DType::F32) * (1 / grid.scale);
    if (!same_numbers(wanted, numbers_of(*builder_->evaluate(rounded(product, grid, false)))))
      return divided(values_[id], grid);
    return rounded(wide(id) * (1 / grid.scale), grid, false);
  }

  Value multiplied(NodeId id, const Grid& grid) {
    const double factor = 1 / grid.scale;
    return rounded(absorbs(id, 0) ? scaled(id, factor) : wide(id) * factor, grid, false);
  }

  /// Whether a positive factor on the node can go into constants that it has anyway.
  bool absorbs(NodeId id, int depth) const {
    const Node& node = graph_[id];
    if (!facts_[id].varies) return true;
    if (node.op != Op::Map || compute_type(node.dtype) != DType::F32 || depth > kDeepest ||
        !(is_private(id) || facts_[id].table)) {
      return false;
    }
    const auto inner = [&](NodeId input) { return absorbs(input, depth + 1); };
    if (node.scalar == Mul) return !facts_[node.inputs[0]].varies || !facts_[node.inputs[1]].varies;
    if (node.scalar == Cast) return is_float(graph_[node.inputs[0]].dtype) && inner(node.inputs[0]);
    return (node.scalar == Add || node.scalar == Sub || node.scalar == Max || node.scalar == Min) &&
           std::ranges::all_of(node.inputs, inner);
  }

  /// In float32, whatever the node's type.
  Value scaled(NodeId id, double factor) {
    const Node& node = graph_[id];
    if (!facts_[id].varies) return wide(id) * factor;
    if (node.scalar == Cast) return scaled(node.inputs[0], factor);
    if (node.scalar != Mul)
      return builder_->map(node.scalar,
                           {scaled(node.inputs[0], factor), scaled(node.inputs[1], factor)});
    const int constant = facts_[node.inputs[0]].varies ? 1 : 0;
    return wide(node.inputs[1 - constant]) * (wide(node.inputs[constant]) * factor);
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_output_;
  Builder* builder_ = nullptr;
  std::vector<Facts> facts_;
  std::vector<Value> values_;  ///< In the new graph.
};

}  // namespace

Graph move_quantizers(Graph graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return is_map(node, Quantize); }))
    return graph;
  QuantizerMover mover(graph);
  return rewrite(std::move(graph), [&](Builder& builder, NodeId id, const Node& node) {
    return mover.visit(builder, id, node);
  });
}

}  // namespace ingot
