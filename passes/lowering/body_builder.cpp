#include "passes/lowering/body_builder.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "ir/graph/canonical.h"
#include "ir/multiples.h"
#include "passes/analysis/patterns.h"
#include "passes/lowering/shortcuts.h"
#include "passes/lowering/slopes.h"
#include "passes/quantization/quantized.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;

/// These jump, so they must see a 16-bit value as a kernel that loaded it from memory would.
bool needs_rounded_operands(ScalarOp op, DType result) {
  using enum ScalarOp;
  return op == Equal || op == Less || op == LessEqual || op == Floor || op == Ceil || op == Round ||
         op == Sign || op == Mod || op == Rem || (op == Cast && !is_float(result));
}

bool may_end_in_product(ScalarOp op) {
  using enum ScalarOp;
  return op != Add && op != Sub && op != Cast;
}

bool moves_along_row(const Coords& coords) {
  return std::ranges::any_of(
      coords, [](const Index& index) { return index.uses(kColumn) || index.uses(kLane); });
}

/// A load that its predicate turns off gives zero, which widening keeps.
bool is_zero_unless(const Body& body, ValueId id, ValueId predicate) {
  const Instruction& code = body.code[id];
  if (code.kind == Kind::Apply && code.op == ScalarOp::Cast && code.dtype == DType::F32)
    return is_zero_unless(body, code.operands[0], predicate);
  return code.kind == Kind::Load && code.operands == std::vector{predicate};
}

/// Whether the node lies in [0, extent), as a constant or as Min(Max(x, low), high).
bool is_within(const Graph& graph, NodeId id, int64_t extent) {
  if (const std::optional<ConstantRead> table = constant_read(graph, id)) {
    return std::ranges::all_of(table->source.integers(),
                               [&](int64_t index) { return index >= 0 && index < extent; });
  }
  for (const ScalarOp op : {ScalarOp::Min, ScalarOp::Max}) {
    while (is_unguarded_view(graph[id])) id = graph[id].inputs[0];
    if (!is_map(graph[id], op)) return false;
    const std::optional<Scalar> bound = uniform_value(graph, graph[id].inputs[1]);
    if (!bound || bound->integer < 0 || bound->integer >= extent) return false;
    id = graph[id].inputs[0];
  }
  return true;
}

}  // namespace

BodyBuilder::BodyBuilder(Lowering& lowering, int lanes, int group)
    : lowering_(lowering), group_(group) {
  body_.lanes = lanes;
}

Index BodyBuilder::element(int variable, int64_t elements) const {
  const int lanes = body_.lanes;
  return Index::variable(variable, ceil_div(elements, lanes)) * lanes +
         Index::variable(kLane, lanes);
}

ValueId BodyBuilder::add(Instruction instruction) {
  body_.code.push_back(std::move(instruction));
  return static_cast<ValueId>(body_.code.size()) - 1;
}

ValueId BodyBuilder::literal(const Scalar& value) {
  return add({.kind = Kind::Literal, .dtype = value.dtype, .literal = value});
}

ValueId BodyBuilder::position(const Index& index, DType dtype) {
  return add({.kind = Kind::Position, .dtype = dtype, .guard = {index, 0, 0}});
}

void BodyBuilder::bind(NodeId id, int number, double scale) {
  const DType dtype = lowering_.graph[id].dtype;
  const ValueId sum = add({.kind = Kind::Argument, .dtype = dtype, .number = number});
  bound_[id] =
      scale == 1 ? sum : apply(ScalarOp::Mul, dtype, {sum, literal(Scalar::of(DType::F32, scale))});
}

/// Drops the constant, and the lane if a whole packet passes or fails together.
Guard BodyBuilder::normalize(const Guard& guard) const {
  const int64_t shift = guard.index.constant(), lanes = body_.lanes;
  const Index index = guard.index - shift;
  const int64_t low = std::max(guard.low - shift, index.min());
  const int64_t high = std::min(guard.high - shift, index.max() + 1);
  if (index.uses(kLane) && low % lanes == 0 && high % lanes == 0 && !(index / lanes).uses(kLane)) {
    return {index / lanes, low / lanes, high / lanes};
  }
  return {index, low, high};
}

ValueId BodyBuilder::all_of(const std::vector<Guard>& guards, ValueId predicate) {
  for (const Guard& original : guards) {
    const Guard guard = normalize(original);
    const auto assumption = assumed_.find(guard);
    if (assumption == assumed_.end() ? guard.always() : assumption->second) continue;
    if (assumption != assumed_.end() || guard.never()) return literal(Scalar::of(DType::Bool, 0));
    auto [test, is_new] = tests_.try_emplace(guard, -1);
    if (is_new) test->second = add({.kind = Kind::Test, .dtype = DType::Bool, .guard = guard});
    predicate = both(predicate, test->second);
  }
  return predicate;
}

ValueId BodyBuilder::both(ValueId predicate, ValueId test) {
  if (predicate < 0) return test;
  auto [known, is_new] = conjunctions_.try_emplace({predicate, test}, -1);
  if (is_new) known->second = apply(ScalarOp::And, DType::Bool, {predicate, test});
  return known->second;
}

ValueId BodyBuilder::rounded(ValueId id) {
  const Instruction& source = (*this)[id];
  if (!is_half(source.dtype) || source.kind == Kind::Load || source.kind == Kind::Literal)
    return id;
  return add({.kind = Kind::Apply, .dtype = source.dtype, .op = ScalarOp::Cast, .operands = {id}});
}

ValueId BodyBuilder::settled(ValueId id) {
  const DType dtype = (*this)[id].dtype;
  if (is_half(dtype)) return rounded(id);
  if (!may_end_in_product((*this)[id].op)) return id;
  // This choice changes no number, but keeps the product out of a reader's fused multiply-add.
  const ValueId nan = literal(Scalar::of(dtype, std::numeric_limits<double>::quiet_NaN()));
  return apply(ScalarOp::Select, dtype, {apply(ScalarOp::IsNan, DType::Bool, {id}), nan, id});
}

/// Conversions are slow, and a float of 1.5 * 2^23 has no room for a fraction.
ValueId BodyBuilder::level_as_float(ValueId x, DType level) {
  using enum ScalarOp;
  constexpr double kRounder = 0x1.8p23;
  const double low = Scalar::lowest(level).as_double(), high = Scalar::highest(level).as_double();
  std::vector<std::pair<ScalarOp, double>> steps{{Max, low}, {Min, high}, {Add, kRounder}};
  const std::optional<Line> line = takes_weight_ ? line_of(body_, x) : std::nullopt;
  // The addition then joins the factor before it.
  if (line && line->slope > 0 && line->offset >= low)
    steps = {{Add, kRounder}, {Min, kRounder + high}};
  steps.emplace_back(Sub, kRounder);
  for (const auto& [op, number] : steps)
    x = apply(op, DType::F32, {x, literal(Scalar::of(DType::F32, number))});
  return x;
}

ValueId BodyBuilder::apply(ScalarOp op, DType dtype, std::vector<ValueId> operands) {
  if (op == ScalarOp::Select) {
    const Instruction &condition = (*this)[operands[0]], &no = (*this)[operands[2]];
    if (condition.kind == Kind::Literal) return operands[condition.literal.integer != 0 ? 1 : 2];
    if (no.kind == Kind::Literal && no.literal == Scalar::of(no.dtype, 0) &&
        is_zero_unless(body_, operands[1], operands[0]))
      return operands[1];
  }
  if (const Instruction& level = (*this)[operands[0]];
      op == ScalarOp::Cast && dtype == DType::F32 && level.kind == Kind::Apply &&
      level.op == ScalarOp::Quantize && is_byte(level.dtype)) {
    return level_as_float(level.operands[0], level.dtype);
  }
  if (needs_rounded_operands(op, dtype)) {
    for (ValueId& operand : operands) operand = rounded(operand);
  }
  const Instruction code{
      .kind = Kind::Apply, .dtype = dtype, .op = op, .operands = std::move(operands)};
  const PipelineOptions& options = lowering_.options;
  if (!options.optimize || !options.target.is_gpu()) return add(code);
  return add(find_shortcut(body_, code).value_or(code));
}

ValueId BodyBuilder::fold(Kind kind, ScalarOp op, DType dtype, ValueId operand) {
  return add({.kind = kind, .dtype = dtype, .op = op, .operands = {operand}});
}

ValueId BodyBuilder::load(Place place, ValueId predicate, bool is_volatile) {
  const DType dtype = lowering_.program.buffers[place.buffer].dtype;
  Instruction load{
      .kind = Kind::Load, .dtype = dtype, .place = std::move(place), .is_volatile = is_volatile};
  if (predicate >= 0) load.operands = {predicate};
  return add(std::move(load));
}

void BodyBuilder::store(Place place, ValueId value, bool per_column) {
  const Instruction& last = (*this)[value];
  // The store does the rounding.
  if (last.kind == Kind::Apply && last.op == ScalarOp::Cast && is_half(last.dtype) &&
      compute_type((*this)[last.operands[0]].dtype) == DType::F32) {
    value = last.operands[0];
  }
  const bool quantizes = last.kind == Kind::Apply && last.op == ScalarOp::Quantize;
  if (quantizes) value = last.operands[0];
  body_.stores.push_back({std::move(place), value, per_column, quantizes});
}

bool BodyBuilder::is_row_value(NodeId id) const {
  const Graph& graph = lowering_.graph;
  return row_group_ >= 0 && lowering_.plan.group_of[id] == row_group_ &&
         compute_type(graph[id].dtype) == DType::F32 &&
         graph[id].count() == graph[lowering_.plan.groups[row_group_].anchor()].count();
}

ValueId BodyBuilder::value(NodeId id, const Coords& coords, ValueId predicate) {
  const Node& node = lowering_.graph[id];
  if (node.count() == 0 || lowering_.plan.is_addend[id]) return literal(Scalar::of(node.dtype, 0));
  if (const auto bound = bound_.find(id); bound != bound_.end()) {
    sums_fit_ &= bound_at_.try_emplace(id, coords).first->second == coords;
    return bound->second;
  }
  std::tuple key{id, predicate, coords};
  if (const auto known = known_.find(key); known != known_.end()) return known->second;

  ValueId result = -1;
  const Storage* stored = lowering_.find(id);
  if (const auto place = packer_ ? packer_(id, coords) : std::nullopt) {
    result = load(*place, predicate);
  } else if (node.op == Op::Constant) {
    result = constant(id, coords, predicate);
  } else if (id == on_chip_) {
    result =
        add({.kind = Kind::Load, .dtype = node.dtype, .place = {kOnChip, chip_offset_(coords)}});
  } else if (predicate < 0 && is_row_value(id) && !moves_along_row(coords)) {
    result = add({.kind = Kind::RowValue,
                  .dtype = node.dtype,
                  .number = static_cast<int>(row_values_.size())});
    row_values_.emplace_back(id, coords);
  } else if (stored && (group_ < 0 || lowering_.plan.group_of[id] != group_) &&
             !widens_stored_value(id)) {
    // One element of an input, such as a true size, is read once for all lanes.
    const bool is_fixed = node.op == Op::Input && std::ranges::all_of(coords, &Index::is_constant);
    Coords at = coords;
    const Storage source = lowering_.to_read(id, at);
    result = load(source.at(at), is_fixed && node.rank() < 2 ? -1 : predicate);
  } else {
    if (node.op != Op::View) computed_.push_back(id);
    result = compute(id, coords, predicate);
    if (lowering_.plan.settled[id]) result = settled(result);
  }
  known_.emplace(std::move(key), result);
  return result;
}

ValueId BodyBuilder::value(NodeId id, const IndexMap& map, const Scalar& fill, ValueId predicate) {
  const ValueId inside = id == on_chip_ ? -1 : all_of(map.guards);
  if (inside < 0) return value(id, map.coords, predicate);
  if ((*this)[inside].kind == Kind::Literal) return literal(fill);
  const ValueId present = both(predicate, inside), element = value(id, map.coords, present);
  if (fill == Scalar::of(fill.dtype, 0) && is_zero_unless(body_, element, present)) return element;
  return apply(ScalarOp::Select, fill.dtype, {inside, element, literal(fill)});
}

ValueId BodyBuilder::constant(NodeId id, const Coords& coords, ValueId predicate) {
  const Tensor& tensor = lowering_.graph[id].value;
  if (tensor.count() == 1) return literal(tensor.at(0));
  const auto has_lane = [&](const Index& index) { return index.uses(fastest_); };
  int fastest = -1;
  if (std::ranges::count_if(coords, has_lane) == 1) {
    fastest = static_cast<int>(std::ranges::find_if(coords, has_lane) - coords.begin());
  }
  return load(lowering_.require(id, fastest).at(coords), predicate);
}

ValueId BodyBuilder::checked(const Node& node, ValueId index, int64_t extent, ValueId predicate) {
  Instruction check{.kind = Kind::CheckIndex,
                    .dtype = DType::I64,
                    .operands = {index},
                    .guard = {0, 0, extent},
                    .number = lowering_.add_fault_site(node)};
  if (predicate >= 0) check.operands.push_back(predicate);
  return add(std::move(check));
}

Place BodyBuilder::indexed_place(const Node& node, const IndexedData& data, const Coords& coords,
                                 ValueId predicate) {
  const Shape& shape = lowering_.graph[node.inputs[0]].shape;
  Place place{data.buffer, data.offset.substitute(substitute(node.maps[0].coords, coords))};
  const size_t first = node.inputs.size() - node.indexed_axes.size();
  for (size_t i = 0; i < node.indexed_axes.size(); ++i) {
    const int axis = node.indexed_axes[i];
    const ValueId index = value(node.inputs[first + i], coords, predicate);
    // A check may store a fault, which keeps the compiler from moving loads across it.
    const bool is_safe = is_within(lowering_.graph, node.inputs[first + i], shape[axis]);
    place.indices.push_back(is_safe ? index : checked(node, index, shape[axis], predicate));
    place.strides.push_back(data.offset.coefficient(axis));
  }
  return place;
}

ValueId BodyBuilder::concat(const Node& node, const Coords& coords, ValueId predicate) {
  ValueId result = -1;
  int64_t start = 0;
  for (const NodeId part : node.inputs) {
    const int64_t length = lowering_.graph[part].shape[node.axis];
    Coords inner = coords;
    inner[node.axis] = coords[node.axis] - start;
    start += length;
    const ValueId inside = all_of({{inner[node.axis], 0, length}});
    if (inside < 0) return value(part, inner, predicate);
    if ((*this)[inside].kind == Kind::Literal) continue;
    const ValueId piece = value(part, inner, both(predicate, inside));
    result = result < 0 ? piece : apply(ScalarOp::Select, node.dtype, {inside, piece, result});
  }
  return result < 0 ? literal(Scalar::of(node.dtype, 0)) : result;
}

ValueId BodyBuilder::with_new_row(const Node& node, const Coords& coords, ValueId predicate) {
  const int axis = node.indexed_axes.at(0);
  Coords in_row = coords;
  in_row[axis] = 0;
  const ValueId row = value(node.inputs[2], in_row, predicate);
  const ValueId is_new =
      apply(ScalarOp::Equal, DType::Bool, {position(coords[axis], (*this)[row].dtype), row});
  const ValueId fresh = rounded(value(node.inputs[1], in_row, predicate));
  return apply(ScalarOp::Select, node.dtype,
               {is_new, fresh, value(node.inputs[0], coords, predicate)});
}

ValueId BodyBuilder::folded_element(NodeId id, const Coords& coords, const Index& column) {
  const Node& node = lowering_.graph[id];
  const Shape reduced =
      node.op == Op::ArgReduce ? Shape{lowering_.graph[node.inputs[0]].shape.back()} : node.reduced;
  Coords point = coords;
  for (Index& index : unflatten(column, reduced)) point.push_back(std::move(index));
  if (node.op != Op::Contract) {
    const ValueId term = value(node.inputs[0], point);
    return lowering_.plan.rounds_terms[id] ? settled(term) : term;
  }
  std::vector<ValueId> factors;
  for (const int side : {0, 1}) {
    const DType dtype = lowering_.graph[node.inputs[side]].dtype;
    const ValueId factor =
        value(node.inputs[side], node.maps[side].at(point), Scalar::of(dtype, 0));
    factors.push_back(dtype == node.dtype ? factor : apply(ScalarOp::Cast, node.dtype, {factor}));
  }
  return apply(ScalarOp::Mul, node.dtype, std::move(factors));
}

ValueId BodyBuilder::reduction(NodeId id, const Coords& coords) {
  const Node& node = lowering_.graph[id];
  const ScalarOp op = node.op == Op::Contract ? ScalarOp::Add : node.scalar;
  ValueId element = folded_element(id, coords, columns_.at(0));
  if (node.op != Op::ArgReduce) {
    // Each product then joins an addition. Other threads or neighbours hide the chain's latency.
    const bool in_turn = node.op == Op::Contract && counted_.empty();
    Instruction chain{.kind = Kind::Reduce, .dtype = node.dtype, .op = op, .operands = {element}};
    for (size_t i = 1; i < columns_.size(); ++i) {
      const ValueId next = folded_element(id, coords, columns_[i]);
      if (in_turn)
        chain.operands.push_back(next);
      else
        element = apply(op, node.dtype, {element, next});
    }
    if (in_turn) return add(std::move(chain));
    if (!counted_.empty() && op != ScalarOp::Min && op != ScalarOp::Max) {
      element = apply(ScalarOp::Select, node.dtype,
                      {all_of(counted_), element, literal(identity_of(op, node.dtype))});
    }
    return fold(Kind::Reduce, op, node.dtype, element);
  }

  const Node& source = lowering_.graph[node.inputs[0]];
  element = rounded(element);
  const ValueId extreme = fold(Kind::Reduce, node.scalar, source.dtype, element);
  ValueId found = apply(ScalarOp::Equal, DType::Bool, {element, extreme});
  if (is_float(source.dtype)) {
    found =
        apply(ScalarOp::Or, DType::Bool, {found, apply(ScalarOp::IsNan, DType::Bool, {element})});
  }
  const ValueId candidate =
      apply(ScalarOp::Select, DType::I64,
            {found, position(columns_[0], DType::I64), literal(Scalar::highest(DType::I64))});
  return fold(Kind::Reduce, ScalarOp::Min, DType::I64, candidate);
}

bool BodyBuilder::widens_stored_value(NodeId id) const {
  const Node& node = lowering_.graph[id];
  if (!is_map(node, ScalarOp::Cast) || node.dtype != DType::F32) return false;
  const NodeId source = node.inputs[0];
  const std::vector<int>& groups = lowering_.plan.group_of;
  return is_half(lowering_.graph[source].dtype) && groups[id] >= 0 &&
         groups[source] == groups[id] && lowering_.find(source) &&
         lowering_.program.buffers[lowering_.find(id)->buffer].kind == Buffer::Kind::Temporary;
}

bool BodyBuilder::divides_for_quantizer(NodeId id) const {
  using enum ScalarOp;
  const Graph& graph = lowering_.graph;
  const PipelineOptions& options = lowering_.options;
  if (!is_map(graph[id], Div) || graph[id].dtype != DType::F32 || !options.optimize ||
      !options.target.is_gpu())
    return false;
  const std::optional<Scalar> scale = uniform_value(graph, graph[id].inputs[1]);
  if (!scale || !(scale->real > 0x1p-40 && scale->real < 0x1p40)) return false;
  do {
    if (lowering_.users[id].size() != 1 ||
        std::ranges::count(graph.outputs, id, &GraphOutput::node) > 0)
      return false;
    id = lowering_.users[id][0];
  } while (is_map(graph[id], Round) || is_map(graph[id], Add));
  return is_map(graph[id], Quantize);
}

bool BodyBuilder::only_marks_type(NodeId id) const {
  const Graph& graph = lowering_.graph;
  const Node& node = graph[id];
  if (!is_map(node, ScalarOp::Cast) || !is_half(node.dtype) || !lowering_.options.optimize ||
      graph[node.inputs[0]].dtype != DType::F32)
    return false;
  return (scales_byte_product(graph, node.inputs[0]) || is_dequantization(graph, id)) &&
         std::ranges::none_of(lowering_.users[id],
                              [&](NodeId user) { return is_map(graph[user], ScalarOp::Cast); });
}

ValueId BodyBuilder::compute(NodeId id, const Coords& coords, ValueId predicate) {
  const Node& node = lowering_.graph[id];
  switch (node.op) {
    case Op::Iota:
      return position(node.maps[0].coords[0].substitute(coords), node.dtype);
    case Op::Map: {
      std::vector<ValueId> operands;
      operands.reserve(node.inputs.size());
      for (const NodeId input : node.inputs) operands.push_back(value(input, coords, predicate));
      if (lowering_.plan.rounds_terms[id]) {
        for (ValueId& operand : operands) operand = settled(operand);
      }
      if (divides_for_quantizer(id)) {
        return add({.kind = Kind::ToScale,
                    .operands = {operands[0]},
                    .literal = uniform_value(lowering_.graph, node.inputs[1]).value()});
      }
      if (only_marks_type(id) && (*this)[operands[0]].kind == Kind::Apply &&
          (*this)[operands[0]].op == ScalarOp::Mul)
        return apply(ScalarOp::Mul, node.dtype, (*this)[operands[0]].operands);
      return apply(node.scalar, node.dtype, std::move(operands));
    }
    case Op::View:
      if (node.maps[0].guards.empty()) {
        return value(node.inputs[0], substitute(node.maps[0].coords, coords), predicate);
      }
      return value(node.inputs[0], node.maps[0].at(coords), node.fill, predicate);
    case Op::Concat:
      return concat(node, coords, predicate);
    case Op::Gather:
      return load(indexed_place(node, gathered_data(lowering_, node), coords, predicate),
                  predicate);
    case Op::Scatter:
      return with_new_row(node, coords, predicate);
    case Op::Check: {
      const ValueId broken =
          apply(ScalarOp::Not, DType::Bool, {value(node.inputs[0], coords, predicate)});
      return checked(node, apply(ScalarOp::Cast, DType::I64, {broken}), 1, predicate);
    }
    case Op::Reduce:
    case Op::ArgReduce:
    case Op::Contract:
      if (predicate >= 0 || moves_along_row(coords)) reductions_fit_ = false;
      return reduction(id, coords);
    default:
      throw std::logic_error("node '" + node.origin + "' was read before it was stored");
  }
}

std::vector<NodeId> BodyBuilder::nodes() const {
  std::vector<NodeId> sorted = computed_;
  std::ranges::sort(sorted);
  return sorted;
}

Body BodyBuilder::finish(ValueId result) {
  body_.result = result;
  return std::move(body_);
}

}  // namespace ingot
