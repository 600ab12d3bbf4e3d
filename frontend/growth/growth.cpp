#include "frontend/growth/growth.h"

#include <algorithm>

#include "frontend/growth/rules.h"
#include "frontend/importer/scope.h"

namespace ingot::frontend {
namespace {

/// No shape has more elements.
constexpr int64_t kLongestShape = 16;

}  // namespace

Operand growing(Value value, std::vector<int> axes) {
  Operand x(value);
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  x.kind = Operand::Kind::Growing;
  x.growing_axes = std::move(axes);
  return x;
}

bool is_growing(const Operand& x) { return x.kind == Operand::Kind::Growing; }
bool grows(const Operand& x, int axis) { return std::ranges::count(x.growing_axes, axis) > 0; }
Value held(const Operand& x) { return is_growing(x) ? x.value : x.tensor(); }

Growth* growth_of(const Call& call) { return call.scope().context().growth; }

Growth::Growth(Value length, int64_t most, Value real, DType storage)
    : builder_(*length.builder),
      length_(length),
      real_(real),
      most_(most),
      storage_(storage),
      prover_([&builder = builder_](NodeId id) -> const Node& { return builder.node(id); }) {}

Outputs Growth::import(const Call& call, Outputs (*plain)(const Call&)) {
  const Rule rule = find_rule(call);
  Outputs outputs = rule != nullptr ? rule({*this, call, plain}) : plain(call);
  for (Operand& output : outputs) {
    if (output.kind == Operand::Kind::Tensor && output.value.rank() <= 1 &&
        output.value.node().count() <= kLongestShape && output.sizes.empty()) {
      output.value = folded(output.value);
    }
  }
  return outputs;
}

/// Shape arithmetic in its simplest form, so that a size that does not grow is a constant again.
Value Growth::folded(Value x) {
  if (x.dtype() != DType::I64 && x.dtype() != DType::I32 && x.dtype() != DType::Bool) return x;
  if (const std::optional<Tensor> known = builder_.evaluate(x)) return builder_.constant(*known);
  Integers bases, slopes;
  for (int64_t i = 0; i < x.node().count(); ++i) {
    const std::optional<Affine> n = affine_at(x, i);
    if (!n) return x;
    bases.push_back(n->base);
    slopes.push_back(n->slope);
  }
  const auto table = [&](const Integers& values) {
    return builder_.constant(Tensor::of_integers(x.dtype(), x.shape(), values));
  };
  if (std::ranges::count(slopes, 0) == std::ssize(slopes)) return table(bases);
  return cast(length_, x.dtype()) * table(slopes) + table(bases);
}

std::optional<Affine> Growth::affine_at(Value x, int64_t position) {
  const Coords at = unflatten(position, x.shape());
  if (const std::optional<Index> index = prover_.index_of(x.id, at)) {
    const int64_t slope = index->coefficient(Prover::kFirstOwnVariable + length_.id);
    if (index->terms().size() != (slope != 0 ? 1 : 0)) return std::nullopt;
    return Affine{index->constant(), slope};
  }
  // A slice's "to the end" is too large for an index.
  std::optional<int64_t> number;
  const bool is_constant = prover_.proves({}, [&] {
    const Symbol symbol = prover_.value(x.id, at);
    const auto* scalar = std::get_if<Scalar>(&symbol);
    if (scalar == nullptr || number.value_or(scalar->integer) != scalar->integer) return false;
    number = scalar->integer;
    return true;
  });
  return is_constant && number ? std::optional(Affine{*number, 0}) : std::nullopt;
}

std::vector<Affine> Growth::affine(Value x, std::string_view what) {
  require(!is_float(x.dtype()) && x.node().count() <= kLongestShape, what,
          " must be a few integers");
  const std::optional<Tensor> known = builder_.evaluate(x);
  std::vector<Affine> all;
  for (int64_t i = 0; i < x.node().count(); ++i) {
    const std::optional<Affine> n = known ? Affine{known->at(i).integer, 0} : affine_at(x, i);
    if (!n) {
      refuse(what, " is neither a constant nor the cache's length plus one; if it changes at some ",
             "length, such as that of a window, lower --max-length");
    }
    all.push_back(*n);
  }
  return all;
}

Affine Growth::size(const Operand& x, int axis) const {
  const int64_t largest = x.value.dim(axis);
  return grows(x, axis) ? Affine{largest - most_, 1} : Affine{largest, 0};
}

Value Growth::value_of(const Affine& n) const {
  const Value base = builder_.full({}, Scalar::of_integer(DType::I64, n.base));
  if (n.slope == 0) return base;
  return (n.slope == 1 ? length_ : length_ * static_cast<double>(n.slope)) + base;
}

Shape Growth::held_shape(const std::vector<Affine>& sizes) const {
  Shape shape;
  for (const Affine& n : sizes) {
    require(n.slope == 0 || (n.slope == 1 && n.base >= 0),
            "a size is neither a constant nor the cache's length plus one");
    shape.push_back(greatest(n));
  }
  return shape;
}

Operand Growth::with_sizes(Value value, const std::vector<Affine>& sizes) const {
  require(value.shape() == held_shape(sizes), "its sizes do not agree for every length of cache");
  std::vector<int> axes;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (sizes[axis].slope != 0) axes.push_back(axis);
  }
  return growing(value, std::move(axes));
}

Value Growth::inside(const Operand& x, int axis) const {
  const Value position = arange(builder_, DType::I64, x.value.dim(axis));
  return along(position < value_of(size(x, axis)), axis, x.value.rank());
}

Value Growth::filled(const Operand& x, int axis, double fill) const {
  return grows(x, axis) ? select(inside(x, axis), x.value, fill) : held(x);
}

std::vector<Index> Growth::within(const Operand& x, const Coords& at) {
  const Index length = prover_.index_of(length_.id, {}).value();
  std::vector<Index> facts;
  facts.reserve(x.growing_axes.size());
  for (const int axis : x.growing_axes) facts.push_back(length + size(x, axis).base - 1 - at[axis]);
  return facts;
}

std::optional<Scalar> Growth::uniform(const Operand& x) {
  const Coords at = variables(held(x).shape());
  std::optional<Scalar> common;
  const bool is_uniform = prover_.proves(within(x, at), [&] {
    const Symbol symbol = prover_.value(x.value.id, at);
    const auto* scalar = std::get_if<Scalar>(&symbol);
    if (scalar == nullptr || common.value_or(*scalar) != *scalar) return false;
    common = *scalar;
    return true;
  });
  return is_uniform ? common : std::nullopt;
}

}  // namespace ingot::frontend
