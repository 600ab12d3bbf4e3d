// Attention kernels: their operands, their score functor, and the band outside which it hides keys.
#include <algorithm>
#include <cmath>

#include "ir/graph/prover.h"
#include "passes/fusion/visible_keys.h"
#include "passes/lowering/body_builder.h"
#include "passes/lowering/key_spans.h"
#include "passes/lowering/layout.h"
#include "passes/lowering/score_bias.h"
#include "passes/lowering/score_tables.h"
#include "passes/lowering/slopes.h"
#include "passes/templates/templates.h"

namespace ingot {
namespace {

constexpr int kPacket = 8;
constexpr int64_t kManyScores = 1 << 22, kManyCpuScores = 1 << 10;

/// The strides of `start`, an offset over kBatch alone, if it has the two-level form.
std::optional<rt::HeadsOperand> as_heads(const Index& start, int64_t batch) {
  const auto at = [&](int64_t b) {
    return start.evaluate(std::array{b}) - start.evaluate(std::array<int64_t, 1>{});
  };
  int64_t share = 1;
  while (share < batch && at(share) == 0) ++share;
  const int64_t inner_stride = share < batch ? at(share) : 0;
  int64_t inner = share;
  while (inner < batch && at(inner) == inner / share * inner_stride) ++inner;
  const int64_t outer_stride = inner < batch ? at(inner) : 0;
  if (inner % share != 0 || batch % inner != 0 || inner_stride < 0 ||
      (inner < batch && outer_stride <= 0))
    return {};
  for (int64_t b = inner; b < batch; ++b) {
    if (at(b) != b / inner * outer_stride + b % inner / share * inner_stride) return {};
  }
  return rt::HeadsOperand{static_cast<int>(inner), static_cast<int>(share), outer_stride,
                          inner_stride, 0};
}

class AttentionLowering {
 public:
  AttentionLowering(Lowering& lowering, int group)
      : lowering_(lowering),
        group_(group),
        fused_(lowering.plan.groups[group]),
        node_(lowering.graph[fused_.anchor()]),
        match_(fused_.attention.value()),
        rank_(node_.rank()),
        batch_shape_(node_.shape.begin(), node_.shape.end() - 2),
        tables_(lowering, match_.interior) {
    kernel_ = {node_.dtype,  element_count(batch_shape_), node_.shape[rank_ - 2], match_.keys,
               match_.depth, node_.shape.back()};
    kernel_.band_low = -kernel_.queries;
    kernel_.band_high = kernel_.keys;
    kernel_.zero_hidden_rows = match_.zero_hidden_rows;
  }

  void run() {
    kernel_.q = operand(match_.q, query(), depth(), kernel_.queries, kernel_.depth);
    kernel_.k = operand(match_.k, key(), depth(), kernel_.keys, kernel_.depth);
    kernel_.v = operand(match_.v, key(), value_depth(), kernel_.keys, kernel_.value_depth);
    if (match_.key_limit.node >= 0) {
      build_limited_score();
    } else {
      if (has_many_scores()) store_score_terms();
      build_score();
    }
    if (match_.rounded >= 0) {
      BodyBuilder rounding(lowering_, 1);
      rounding.takes_weight();
      rounding.bind(match_.probability, 0);
      kernel_.rounded_weight = rounding.finish(
          rounding.value(match_.rounded, Coords(lowering_.graph[match_.rounded].rank())));
    }

    Body mask;
    if (on_gpu() && !kernel_.q.computed && has_many_scores() && !kernel_.scale_only &&
        match_.key_limit.node < 0 && kernel_.band_low == -kernel_.queries &&
        kernel_.band_high == kernel_.keys)
      mask = plan_spans();
    TemplateChoice choice = choose_attention(lowering_.options, kernel_);
    const bool is_wgmma = choice.name == "attention_wgmma";
    if (kernel_.span_scale) find_key_spans(lowering_, mask, kernel_, is_wgmma);

    const bool is_staged = choice.name == "attention_mma" && choice.field("key_splits") == 1;
    const int lanes = is_wgmma || is_staged || !on_gpu() ? kPacket : 2;
    BodyBuilder builder(lowering_, lanes, group_);
    builder.bind(fused_.anchor(), 0);
    Coords at = point(Index::variable(kBatch, kernel_.batch));
    at[query()] = Index::variable(kRow, kernel_.queries);
    at[value_depth()] = builder.element(kColumn, kernel_.value_depth);
    store_members(lowering_, builder, fused_.members, {at},
                  {kernel_.queries * kernel_.value_depth, kernel_.value_depth, lanes, 1});
    kernel_.epilogue = builder.finish();

    std::vector<NodeId> nodes = match_.interior;
    nodes.insert(nodes.end(), fused_.members.begin(), fused_.members.end());
    double pairs = 0;
    for (int64_t q = 0; q < kernel_.queries; ++q)
      pairs += static_cast<double>(visible_keys(q, kernel_.band_low, kernel_.band_high));
    const double operations =
        2 * pairs * static_cast<double>(kernel_.batch * (kernel_.depth + kernel_.value_depth));
    if (choice.name == "attention_decode" && appends(match_.k, kernel_.k.body) &&
        appends(match_.v, kernel_.v.body))
      choice.fields.emplace_back("appends", 1);
    lowering_.add_step({std::move(kernel_), std::move(choice), "attention", {}, operations}, nodes);
  }

 private:
  bool on_gpu() const { return lowering_.options.target.is_gpu(); }
  bool has_many_scores() const {
    return kernel_.batch * kernel_.queries * kernel_.keys >=
           (on_gpu() ? kManyScores : kManyCpuScores);
  }

  int query() const { return rank_ - 2; }
  int value_depth() const { return rank_ - 1; }
  int key() const { return rank_; }
  int depth() const { return rank_ + 1; }

  int64_t visible_keys(int64_t q, int64_t low, int64_t high) const {
    return std::max<int64_t>(0, std::min(kernel_.keys, q + high) - std::max<int64_t>(0, q + low));
  }

  Coords point(const Index& b) const {
    Coords coords = unflatten(b, batch_shape_);
    coords.resize(rank_ + 2);
    return coords;
  }

  Coords coords_of(const Element& element, const Index& b, int row_variable, const Index& row,
                   int column_variable, const Index& column) const {
    Coords at = point(b);
    at[row_variable] = row;
    at[column_variable] = column;
    return substitute(element.coords, at);
  }

  std::optional<Operand> addressed(const Place& place, int64_t rows, int64_t columns) {
    BodyBuilder builder(lowering_, kPacket);
    const Index line = place.offset - builder.element(kColumn, columns);
    const int64_t row_stride = rows > 1 ? line.coefficient(kRow) : columns;
    const Index start = line - Index::variable(kRow, rows) * row_stride;
    Operand operand{builder.finish(builder.load(place))};
    if (!operand.body.is_packet(place) || start.uses(kRow) || start.uses(kColumn) ||
        row_stride < columns)
      return {};
    auto heads = as_heads(start, kernel_.batch);
    if (!heads) return {};
    heads->row_stride = row_stride;
    operand.layout = *heads;
    operand.base = start.evaluate(std::array<int64_t, 1>{});
    return operand;
  }

  Operand operand(const Element& element, int row_variable, int column_variable, int64_t rows,
                  int64_t columns) {
    BodyBuilder builder(lowering_, kPacket);
    const Coords at{Index::variable(kBatch, kernel_.batch), Index::variable(kRow, rows),
                    builder.element(kColumn, columns)};
    const Coords coords = coords_of(element, at[0], row_variable, at[1], column_variable, at[2]);
    const auto computed = [&] {
      return Operand{builder.finish(builder.value(element.node, coords)), true};
    };
    if (kernel_.queries <= kDecodeQueries || !on_gpu()) return computed();
    // Each query is read once, and each key many times.
    if (!is_half(kernel_.element) && row_variable == query()) return computed();

    const auto lane_axis =
        std::ranges::find_if(coords, [](const Index& i) { return i.uses(kLane); });
    const Storage stored =
        lowering_.require(element.node, static_cast<int>(lane_axis - coords.begin()));
    if (!is_half(kernel_.element)) return computed();
    if (auto direct = addressed(stored.at(coords), rows, columns)) return *direct;
    const Shape shape{kernel_.batch, rows, columns};
    const Coords axes = variables(shape);
    const IndexMap from{
        coords_of(element, axes[0], row_variable, axes[1], column_variable, axes[2]), {}};
    return addressed({lower_copy(lowering_, element.node, shape, from), flatten(at, shape)}, rows,
                     columns)
        .value();
  }

  /// Computes broadcast masks and biases once, instead of again for every score.
  void store_score_terms() {
    const Graph& graph = lowering_.graph;
    for (const NodeId id : match_.interior) {
      if (graph[id].op != Op::Map) continue;
      for (const NodeId input : graph[id].inputs) {
        if (graph[input].op != Op::View || tables_.computes(input)) continue;
        const NodeId term = graph[input].inputs[0];
        if (graph[term].op == Op::Map && graph[term].count() * 8 <= graph[input].count() &&
            !std::ranges::binary_search(match_.interior, term)) {
          lowering_.require(term);
        }
      }
    }
  }

  /// The score, given whether key - query lies in `band`.
  Body score(int lanes, const std::optional<Guard>& band = {}, bool inside = true) {
    BodyBuilder builder(lowering_, lanes);
    builder.bind(match_.scores, 0, match_.scale);
    builder.read_along_columns();
    const Index q = Index::variable(kRow, kernel_.queries),
                k = builder.element(kColumn, kernel_.keys);
    if (on_gpu() && kernel_.queries > kDecodeQueries && match_.key_limit.node < 0) {
      builder.pack_with([&](NodeId id, const Coords& at) { return tables_.place(id, at, q, k); });
    }
    if (band) {
      builder.assume({k - q, band->low, band->high}, inside);
      builder.assume({q - k, 1 - band->high, 1 - band->low}, inside);
    }
    const Coords coords =
        coords_of(match_.logits, Index::variable(kBatch, kernel_.batch), query(), q, key(), k);
    return builder.finish(builder.value(match_.logits.node, coords));
  }

  static std::optional<double> plain_scale(const Body& body) {
    const auto line = result_as_line(body);
    if (!line || line->offset != 0 || !(line->slope > 0) || !std::isfinite(line->slope)) return {};
    return line->slope;
  }

  /// A finite mask hides keys only if every row keeps one whose score nothing else lowers.
  bool hides_outside(const Guard& band) {
    const Body outside = score(1, band, false);
    const auto line = result_as_line(outside);
    if (!line || !(line->offset <= kLowestHalf)) return false;
    return line->offset == -HUGE_VAL ||
           (plain_scale(score(1, band)) && visible_keys(0, band.low, band.high) > 0 &&
            visible_keys(kernel_.queries - 1, band.low, band.high) > 0);
  }

  void build_score() {
    const Index distance =
        Index::variable(kColumn, kernel_.keys) - Index::variable(kRow, kernel_.queries);
    std::optional<Guard> band;
    const Body general = score(1);
    for (const Instruction& test : general.code) {
      if (test.kind != Instruction::Kind::Test || band) continue;
      const Guard& guard = test.guard;
      if (guard.index != distance && guard.index != distance * -1) continue;
      const Guard candidate =
          guard.index == distance ? guard : Guard{distance, 1 - guard.high, 1 - guard.low};
      if (hides_outside(candidate)) band = candidate;
    }
    if (band) {
      if (band->low > distance.min()) kernel_.band_low = band->low;
      if (band->high <= distance.max()) kernel_.band_high = band->high;
    }
    kernel_.score = score(lanes_for(kernel_.keys, on_gpu() ? 2 : 1), band);
    kernel_.scale_only = plain_scale(kernel_.score);
    if (kernel_.score.lanes > 1 || kernel_.scale_only || tables_.empty()) return;
    if (Body pairs = score(2, band); tables_.are_all_it_reads(pairs))
      kernel_.score = std::move(pairs);
  }

  /// Gives the score in which the spans lie. It lacks a bias that plain keys get too.
  Body plan_spans() {
    Body whole = score(1);
    const std::optional<ScoreBias> bias =
        find_score_bias(lowering_.program, whole, tables_.sole_load(whole));
    if (!bias) {
      plan_key_spans(lowering_.program, whole, kernel_);
      return whole;
    }
    if (!result_as_line(bias->rest)) plan_key_spans(lowering_.program, bias->rest, kernel_);
    if (kernel_.span_scale) {
      const Body pairs = score(2);
      kernel_.biased = biased_dots(lowering_, pairs.code.at(tables_.sole_load(pairs)).place,
                                   bias->factor / *kernel_.span_scale);
    }
    return bias->rest;
  }

  /// State as the run found it. No kernel before its last reader changes it.
  bool is_old_state(const Instruction& load) const {
    const std::vector<Port>& inputs = lowering_.program.inputs;
    const auto port = std::ranges::find(inputs, load.place.buffer, &Port::buffer);
    return port != inputs.end() &&
           std::ranges::count(lowering_.options.states, port->name, &StatePair::input) > 0;
  }

  /// See DecodeConfig::appends.
  bool appends(const Element& operand, const Body& body) const {
    return kernel_.queries == 1 &&
           (match_.key_limit.node < 0 ? follows_input(body) : follows_state(operand, body));
  }

  /// Whether an operand is one of the model's inputs, but for the last key.
  bool follows_input(const Body& body) const {
    const Instruction& choice = body.code[body.result];
    if (choice.kind != Instruction::Kind::Apply || choice.op != ScalarOp::Select) return false;
    const auto tests_keys = [&](ValueId id, int64_t low, int64_t high) {
      const Guard& guard = body.code[id].guard;
      return body.code[id].kind == Instruction::Kind::Test &&
             guard.index == Index::variable(kRow, kernel_.keys) &&
             std::max<int64_t>(guard.low, 0) == low && std::min(guard.high, kernel_.keys) == high;
    };
    const Instruction& old = body.code[choice.operands[2]];
    return old.kind == Instruction::Kind::Load && old.dtype == kernel_.element &&
           old.place.indices.empty() && body.is_packet(old.place) && old.operands.size() == 1 &&
           tests_keys(old.operands[0], 0, kernel_.keys - 1) &&
           tests_keys(choice.operands[0], kernel_.keys - 1, kernel_.keys) &&
           std::ranges::count(lowering_.program.inputs, old.place.buffer, &Port::buffer) > 0;
  }

  /// Whether it is a delayed write of the last key, and the others and their number are old state.
  bool follows_state(const Element& operand, const Body& body) const {
    const Graph& graph = lowering_.graph;
    const Node& write = graph[operand.node];
    if (write.op != Op::Scatter || lowering_.find(operand.node) != nullptr ||
        write.dtype != kernel_.element ||
        operand.coords[write.indexed_axes[0]] != Index::variable(key(), kernel_.keys)) {
      return false;
    }
    Prover prover([&](NodeId id) -> const Node& { return graph[id]; });
    const auto limit = prover.index_of(match_.key_limit.node, match_.key_limit.coords);
    if (!limit) return false;  // Each of the batch has its own.
    const Instruction& old = body.code[body.code[body.result].operands.back()];
    return prover.index_of(write.inputs[2], Coords(write.rank())) == *limit - 1 &&
           is_old_state(old) && old.place.indices.empty() && body.is_packet(old.place) &&
           std::ranges::all_of(kernel_.key_limit.code, [&](const Instruction& code) {
             return code.kind != Instruction::Kind::Load || is_old_state(code);
           });
  }

  void build_limited_score() {
    BodyBuilder limit(lowering_, 1);
    const Coords at = point(Index::variable(kBatch, kernel_.batch));
    kernel_.key_limit =
        limit.finish(limit.value(match_.key_limit.node, substitute(match_.key_limit.coords, at)));
    const VisibleKeys visible = find_visible_keys(lowering_.graph, fused_.anchor(), match_);
    kernel_.band_low = visible.low;
    kernel_.band_high = visible.high;
    kernel_.scale_only = visible.scale_only;
    // One lane, because a tile of keys may then start anywhere.
    if (!visible.scale_only) {
      kernel_.score = score(1);
      return;
    }
    BodyBuilder scaled(lowering_, 1);
    scaled.bind(match_.scores, 0, *visible.scale_only);
    kernel_.score = scaled.finish(scaled.value(match_.scores, {}));
  }

  Lowering& lowering_;
  int group_;
  const Group& fused_;
  const Node& node_;
  const AttentionMatch& match_;
  int rank_;
  Shape batch_shape_;
  ScoreTables tables_;
  AttentionKernel kernel_;
};

}  // namespace

void lower_attention(Lowering& lowering, int group) { AttentionLowering(lowering, group).run(); }

}  // namespace ingot
