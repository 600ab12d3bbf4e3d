// Builder functions that make constants or compute.
#include <algorithm>

#include "ir/error.h"
#include "ir/graph/builder.h"

namespace ingot {
namespace {

[[noreturn]] void refuse_arithmetic(DType dtype) {
  throw InputError(std::string("there is no arithmetic on ") + name_of(dtype) + "; use Cast first");
}

void require_arithmetic(Value x) {
  if (is_narrow(x.dtype())) refuse_arithmetic(x.dtype());
}

void require_same_type(const std::string& operation, Value a, Value b) {
  if (a.dtype() == b.dtype()) return;
  throw InputError("the operands of " + operation + " must have one type, not " +
                   name_of(a.dtype()) + " and " + name_of(b.dtype()));
}

/// A Scan or Sort, which work on the last axis, along any axis.
Value along_axis(Op op, ScalarOp scalar, DType dtype, Value x, int64_t axis) {
  require_arithmetic(x);
  const Value rows = x.builder->move_axis(x, axis, -1);
  Node node = make_node(op, dtype, rows.shape(), {rows.id});
  node.scalar = scalar;
  return x.builder->move_axis(x.builder->add(std::move(node)), -1, axis);
}

}  // namespace

Value Builder::constant(Tensor value) {
  Node node = make_node(Op::Constant, value.dtype, value.shape, {});
  node.value = std::move(value);
  return add(std::move(node));
}

Value Builder::full(const Shape& shape, Scalar value) {
  return broadcast(constant(Tensor::of(value)), shape);
}

Value Builder::like(Value other, double value) {
  return constant(Tensor::of(Scalar::of(other.dtype(), value)));
}

Value Builder::iota(DType dtype, const Shape& shape, const Index& index) {
  if (index.is_constant()) return full(shape, Scalar::of_integer(dtype, index.constant()));
  Node node = make_node(Op::Iota, dtype, shape, {});
  node.maps = {IndexMap{{index}, {}}};
  return add(std::move(node));
}

Value Builder::map(ScalarOp op, std::vector<Value> operands) {
  const std::string name = name_of(op);
  if (std::ssize(operands) != operand_count(op)) {
    throw InputError(name + " takes " + std::to_string(operand_count(op)) + " operands, not " +
                     std::to_string(operands.size()));
  }
  const DType dtype = operands.back().dtype();
  if (operands.size() > 1) require_same_type(name, operands[operands.size() - 2], operands.back());
  if (op == ScalarOp::Select && operands[0].dtype() != DType::Bool) {
    throw InputError(std::string("a condition must be bool, not ") + name_of(operands[0].dtype()));
  }
  if (op != ScalarOp::Select) require_arithmetic(operands.back());
  if (is_bitwise(op) && is_float(dtype))
    throw InputError(name + " is not defined on " + name_of(dtype));

  Node node = make_node(Op::Map, is_predicate(op) ? DType::Bool : dtype, {}, {});
  node.scalar = op;
  for (const Value& operand : operands) node.shape = broadcast_shapes(node.shape, operand.shape());
  for (const Value& operand : operands) node.inputs.push_back(broadcast(operand, node.shape).id);
  return add(std::move(node));
}

Value Builder::cast(Value x, DType dtype) {
  if (x.dtype() != dtype &&
      (is_minifloat(dtype) || (is_minifloat(x.dtype()) && !is_float8(x.dtype())))) {
    refuse_arithmetic(is_minifloat(dtype) ? dtype : x.dtype());
  }
  return add(make_node(Op::Map, dtype, x.shape(), {x.id}));
}

Value Builder::bitcast(Value x, DType dtype) {
  if (size_of(dtype) != size_of(x.dtype())) {
    throw InputError(std::string("cannot reinterpret ") + name_of(x.dtype()) + " as " +
                     name_of(dtype) + ": their sizes differ");
  }
  // Only the bytes 0 and 1 are valid bools.
  if (dtype == DType::Bool) return cast(x, dtype);
  Node node = make_node(Op::Map, dtype, x.shape(), {x.id});
  node.scalar = ScalarOp::Bitcast;
  return add(std::move(node));
}

Value Builder::quantize(Value x, DType dtype) {
  Node node = make_node(Op::Map, dtype, x.shape(), {x.id});
  node.scalar = ScalarOp::Quantize;
  return add(std::move(node));
}

Value Builder::select(Value condition, Value yes, Value no) {
  return map(ScalarOp::Select, {condition, yes, no});
}

Value Builder::reduce(ScalarOp op, Value x, std::vector<int64_t> axes, bool keep_dims) {
  require_arithmetic(x);
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  std::ranges::sort(axes);
  Node node = make_node(Op::Reduce, x.dtype(), {}, {});
  node.scalar = op;
  std::vector<int64_t> permutation;
  Shape kept = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::binary_search(axes, axis)) {
      node.reduced.push_back(x.dim(axis));
      kept[axis] = 1;
    } else {
      node.shape.push_back(x.dim(axis));
      permutation.push_back(axis);
    }
  }
  if (node.reduced.size() != axes.size()) throw InputError("an axis is given twice");
  permutation.insert(permutation.end(), axes.begin(), axes.end());
  node.inputs = {transpose(x, permutation).id};
  const Value result = add(std::move(node));
  return keep_dims ? reshape(result, kept) : result;
}

Value Builder::arg_reduce(ScalarOp op, Value x, int64_t axis, bool keep_dims) {
  require_arithmetic(x);
  const Value rows = move_axis(x, axis, -1);
  Node node = make_node(Op::ArgReduce, DType::I64, rows.shape(), {rows.id});
  node.scalar = op;
  node.reduced = {node.shape.back()};
  node.shape.pop_back();
  const Value result = add(std::move(node));
  Shape kept = x.shape();
  kept[normalize_axis(axis, x.rank())] = 1;
  return keep_dims ? reshape(result, kept) : result;
}

Value Builder::contract(Value a, IndexMap a_map, Value b, IndexMap b_map, Shape shape,
                        Shape reduced) {
  require_same_type("a product", a, b);
  require_arithmetic(a);
  if (std::ssize(a_map.coords) != a.rank() || std::ssize(b_map.coords) != b.rank()) {
    throw InputError("this product cannot take shapes " + to_string(a.shape()) + " and " +
                     to_string(b.shape()));
  }
  Node node = make_node(Op::Contract, a.dtype(), std::move(shape), {a.id, b.id});
  node.maps = {std::move(a_map), std::move(b_map)};
  node.reduced = std::move(reduced);
  return add(std::move(node));
}

Value Builder::matmul(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0 || a.dim(-1) != b.dim(b.rank() == 1 ? -1 : -2)) {
    throw InputError("cannot multiply matrices of shapes " + to_string(a.shape()) + " and " +
                     to_string(b.shape()));
  }
  const auto batch_of = [](Value x) {
    return Shape(x.shape().begin(), x.shape().end() - std::min(x.rank(), 2));
  };
  Shape shape = broadcast_shapes(batch_of(a), batch_of(b));
  const auto batch_coords = [&](Value x) {
    const Shape batch = batch_of(x);
    return variables(batch, static_cast<int>(shape.size() - batch.size()));
  };
  Coords a_coords = batch_coords(a);
  Coords b_coords = batch_coords(b);
  const auto new_axis = [&](int64_t extent) {
    shape.push_back(extent);
    return Index::variable(static_cast<int>(shape.size()) - 1, extent);
  };
  const Index k =
      Index::variable(static_cast<int>(shape.size()) + (a.rank() > 1) + (b.rank() > 1), a.dim(-1));
  if (a.rank() > 1) a_coords.push_back(new_axis(a.dim(-2)));
  a_coords.push_back(k);
  b_coords.push_back(k);
  if (b.rank() > 1) b_coords.push_back(new_axis(b.dim(-1)));
  return contract(a, {std::move(a_coords), {}}, b, {std::move(b_coords), {}}, std::move(shape),
                  {a.dim(-1)});
}

Value Builder::scan(ScalarOp op, Value x, int64_t axis) {
  return along_axis(Op::Scan, op, x.dtype(), x, axis);
}

Value Builder::sort_positions(ScalarOp first, Value x, int64_t axis) {
  return along_axis(Op::Sort, first, DType::I64, x, axis);
}

Value Builder::softmax(Value x, const std::vector<int64_t>& axes) {
  const Value wide = cast(x, compute_type(x.dtype()));
  const Value e = map(ScalarOp::Exp, {wide - reduce(ScalarOp::Max, wide, axes, true)});
  return cast(e / reduce(ScalarOp::Add, e, axes, true), x.dtype());
}

Value operator-(Value a) { return a.builder->map(ScalarOp::Neg, {a}); }
Value operator+(Value a, Value b) { return a.builder->map(ScalarOp::Add, {a, b}); }
Value operator-(Value a, Value b) { return a.builder->map(ScalarOp::Sub, {a, b}); }
Value operator*(Value a, Value b) { return a.builder->map(ScalarOp::Mul, {a, b}); }
Value operator/(Value a, Value b) { return a.builder->map(ScalarOp::Div, {a, b}); }
Value operator+(Value a, double b) { return a + a.builder->like(a, b); }
Value operator-(Value a, double b) { return a - a.builder->like(a, b); }
Value operator*(Value a, double b) { return a * a.builder->like(a, b); }
Value operator/(Value a, double b) { return a / a.builder->like(a, b); }
Value operator+(double a, Value b) { return b.builder->like(b, a) + b; }
Value operator-(double a, Value b) { return b.builder->like(b, a) - b; }
Value operator*(double a, Value b) { return b.builder->like(b, a) * b; }
Value operator/(double a, Value b) { return b.builder->like(b, a) / b; }

}  // namespace ingot
