#include "frontend/sizes/padding.h"

#include <algorithm>
#include <cmath>

#include "ir/interpreter/interpreter.h"

namespace ingot::frontend {
namespace {

using enum ScalarOp;

struct Element {
  Value value;
  Coords coords;

  bool is(ScalarOp op) const { return value.node().op == Op::Map && value.node().scalar == op; }
  Element operand(size_t i) const { return Element{input_of(value, i), coords}.behind_views(); }

  Element behind_views() const {
    const Node& node = value.node();
    if (node.op != Op::View || !node.maps[0].guards.empty()) return *this;
    return Element{input_of(value, 0), substitute(node.maps[0].coords, coords)}.behind_views();
  }
};

/// Finds what an element holds where it lies beyond a limit, by looking at how it was made.
class Padding {
 public:
  /// With no limit, it finds only what holds everywhere.
  explicit Padding(std::optional<Limit> limit) : limit_(std::move(limit)) {}

  std::optional<Scalar> value(Element element) {
    element = element.behind_views();
    const Node& node = element.value.node();
    if (++visits_ > kMostVisits) return std::nullopt;
    if (node.op == Op::Constant && node.count() == 1) return node.value.at(0);
    if (node.op == Op::Map) return of_map(element);
    if (node.op == Op::Gather) return uniform_value(input_of(element.value, 0));
    if (node.op != Op::View && node.op != Op::Concat) return std::nullopt;

    if (node.op == Op::View) {
      const auto inside =
          value({input_of(element.value, 0), substitute(node.maps[0].coords, element.coords)});
      return inside == node.fill ? inside : std::nullopt;
    }
    std::optional<Scalar> common;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value piece = input_of(element.value, i);
      const std::optional<Scalar> own = value({piece, element.coords});
      if (!own || common.value_or(*own) != *own) return std::nullopt;
      common = own;
      element.coords[node.axis] = element.coords[node.axis] - piece.dim(node.axis);
    }
    return common;
  }

  /// A softmax of masked scores counts too. Its padding is zero unless its whole row is NaN.
  bool is_zero(Element element) {
    element = element.behind_views();
    if (const std::optional<Scalar> known = value(element)) return known->as_double() == 0;
    if (visits_ > kMostVisits || interval_of(limit_->count).low < 1) return false;
    if (element.is(Cast) && is_float(element.value.dtype())) return is_zero(element.operand(0));
    if (element.is(Div))
      return is_statistic(element.operand(1), Add) && is_zero(element.operand(0));
    if (element.is(Select)) {
      const std::optional<Scalar> fill = value(element.operand(1));
      return fill && fill->as_double() == 0 && guards_rows(element) && is_zero(element.operand(2));
    }
    if (!element.is(Exp) || !element.operand(0).is(Sub)) return false;
    const Element shifted = element.operand(0);
    const std::optional<Scalar> score = value(shifted.operand(0));
    return score && score->real == -HUGE_VAL && is_statistic(shifted.operand(1), Max);
  }

  /// A layer gives its bias where its input is zero, and that is finite if its true results are.
  bool is_finite(Element element, bool may_have_bias = true) {
    element = element.behind_views();
    if (const std::optional<Scalar> known = value(element))
      return std::isfinite(known->as_double());
    const Node& node = element.value.node();
    if (!is_float(node.dtype)) return true;
    if (element.is(Cast) && is_float(input_of(element.value, 0).dtype()))
      return is_finite(element.operand(0), may_have_bias);
    for (size_t side = 0; side < 2 && element.is(Add) && may_have_bias; ++side) {
      if (!varies(element.operand(side).coords)) return is_finite(element.operand(1 - side), false);
    }
    if (node.op != Op::Contract) return false;
    const Coords point = joined(element.coords, variables(node.reduced, kFirstSummed));
    const auto data = value({input_of(element.value, 0), substitute(node.maps[0].coords, point)});
    return data && data->as_double() == 0 && !varies(substitute(node.maps[1].coords, point));
  }

 private:
  static constexpr int kMostVisits = 256, kFirstSummed = 48;

  bool varies(const Coords& coords) const {
    for (int id = 0; id < kFirstSummed; ++id) {
      if (limit_->position.uses(id) &&
          std::ranges::any_of(coords, [&](const Index& i) { return i.uses(id); }))
        return true;
    }
    return false;
  }

  bool is_statistic(const Element& element, ScalarOp op) const {
    const Node& node = element.value.node();
    return node.op == Op::Reduce && node.scalar == op && !varies(element.coords);
  }

  /// Whether a select treats the padding of a row that is NaN as it does the true elements.
  bool guards_rows(const Element& choice) const {
    const Element test = choice.operand(0);
    return !varies(test.coords) ||
           (test.is(IsNan) && test.operand(0).value.id == choice.operand(2).value.id) ||
           (test.is(Equal) && !varies(test.operand(0).coords) && !varies(test.operand(1).coords));
  }

  /// Whether `position < count` is this limit, or that of the axis which this one enlarges.
  bool fails(const Element& test) const {
    const Element position = test.operand(0);
    const Element bound = test.operand(1);
    if (!limit_ || position.value.node().op != Op::Iota || is_float(bound.value.dtype()) ||
        !std::ranges::all_of(bound.coords, &Index::is_constant)) {
      return false;
    }
    const Index index = position.value.node().maps[0].coords[0].substitute(position.coords);
    const int64_t factor = (limit_->position.max() + 1) / std::max<int64_t>(index.max() + 1, 1);
    if (factor < 1 || index != limit_->position / factor) return false;
    const Value count =
        integer_scalar(bound.value.builder->view(bound.value, {}, {bound.coords, {}}));
    return is_proved(equal(count * static_cast<double>(factor), limit_->count));
  }

  std::optional<Scalar> of_map(const Element& element) {
    const Node& node = element.value.node();
    if (node.scalar == Less && fails(element)) return Scalar::of(DType::Bool, 0);
    if (node.scalar == Select) {
      if (const auto test = value(element.operand(0)))
        return value(element.operand(test->integer != 0 ? 1 : 2));
      const std::optional<Scalar> no = value(element.operand(2));
      return no && no == value(element.operand(1)) ? no : std::nullopt;
    }
    std::vector<Scalar> operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<Scalar> operand = value(element.operand(i));
      if (!operand) return std::nullopt;
      operands.push_back(*operand);
    }
    return evaluate_scalar(node.scalar, node.dtype, operands);
  }

  std::optional<Limit> limit_;
  int visits_ = 0;
};

template <class Test>
bool throughout_padding(Value x, const Track& track, Test test) {
  const auto limits = limits_of(track.extent, track.position);
  return limits && std::ranges::all_of(*limits, [&](const Limit& limit) {
           Padding padding(limit);
           return test(padding, Element{x, variables(x.shape())});
         });
}

}  // namespace

Value masked(Value x, const Track& track, Scalar fill) {
  const auto holds_fill = [&](Padding& padding, const Element& element) {
    return fill.as_double() == 0 ? padding.is_zero(element) : padding.value(element) == fill;
  };
  if (throughout_padding(x, track, holds_fill)) return x;
  Builder& builder = *x.builder;
  // A select for each condition is cheap enough to recompute; their conjunction would be stored.
  for (const Value present : presence(builder, track.extent, x.shape(), track.position))
    x = select(present, x, builder.full({}, fill));
  return x;
}

void mask_factors(Value& a, const Track& a_track, Value& b, const Track& b_track) {
  const auto is_finite = [](Padding& padding, const Element& x) { return padding.is_finite(x); };
  a = masked(a, a_track, Scalar::of(a.dtype(), 0));
  if (!throughout_padding(b, b_track, is_finite)) b = masked(b, b_track, Scalar::of(b.dtype(), 0));
}

std::optional<Scalar> uniform_value(Value x) {
  return Padding(std::nullopt).value({x, variables(x.shape())});
}

Value provided(Value x, Value condition, std::string complaint) {
  Builder& builder = *x.builder;
  const Value zero = builder.check(elements_of(condition)[0], std::move(complaint));
  if (constant_integer(zero)) return x;
  return select(equal(zero, 0.0), x, builder.full({}, Scalar::of(x.dtype(), 0)));
}

}  // namespace ingot::frontend
