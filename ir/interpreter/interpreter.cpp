#include "ir/interpreter/interpreter.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "ir/error.h"
#include "ir/graph/canonical.h"
#include "ir/graph/elements.h"
#include "ir/graph/loop.h"
#include "ir/graph/random_key.h"
#include "ir/graph/text.h"
#include "ir/index/affine.h"
#include "ir/interpreter/observer.h"
#include "runtime/suppression.h"

namespace ingot {
namespace {

constexpr int64_t kProductsWorthAThread = 1 << 22;

/// Floats are summed in double, so that the reference is nearer the truth than any kernel.
template <class T>
using Accumulator = std::conditional_t<std::is_integral_v<T>, T, double>;

template <class T>
Accumulator<T> load_wide(const Tensor& tensor, int64_t position) {
  return rt::convert<Accumulator<T>>(load_element<T>(tensor.data(), position));
}

template <class T>
T combine(ScalarOp op, T a, T b) {
  if (op == ScalarOp::Add) return rt::op_add(a, b);
  if (op == ScalarOp::Mul) return rt::op_mul(a, b);
  if (op == ScalarOp::Min) return rt::op_min(a, b);
  return op == ScalarOp::Max ? rt::op_max(a, b) : b;
}

Tensor concat(const Node& node, const std::vector<Tensor>& parts) {
  Tensor result = Tensor::zeros(node.dtype, node.shape);
  const int64_t rows = element_count({node.shape.begin(), node.shape.begin() + node.axis});
  std::byte* to = result.mutable_data();
  for (int64_t row = 0; row < rows; ++row) {
    for (const Tensor& part : parts) {
      const size_t bytes = part.byte_size() / rows;
      to = std::copy_n(part.data() + row * bytes, bytes, to);
    }
  }
  return result;
}

/// Where in `data` each element of a Gather's result, or of a Scatter's updates, lies.
std::vector<int64_t> indexed_offsets(const Node& node, const Shape& data, const Shape& space,
                                     std::span<const Tensor> indices) {
  std::vector<int64_t> offsets = tabulate(flatten(node.maps[0].coords, data), space).integers();
  const std::vector<int64_t> strides = row_major_strides(data);
  for (size_t i = 0; i < indices.size(); ++i) {
    const int axis = node.indexed_axes[i];
    const std::vector<int64_t> positions = resolve_indices(indices[i], data[axis]);
    for (size_t j = 0; j < offsets.size(); ++j) offsets[j] += positions[j] * strides[axis];
  }
  return offsets;
}

Tensor gather(const Node& node, const std::vector<Tensor>& inputs) {
  const std::vector<int64_t> offsets =
      indexed_offsets(node, inputs[0].shape, node.shape, std::span(inputs).subspan(1));
  Tensor result = Tensor::zeros(node.dtype, node.shape);
  with_word(node.dtype, [&]<class Word>() {
    for (int64_t i = 0; i < std::ssize(offsets); ++i)
      store_element(result.mutable_data(), i, load_element<Word>(inputs[0].data(), offsets[i]));
  });
  return result;
}

Tensor scatter(const Node& node, const std::vector<Tensor>& inputs) {
  const std::vector<int64_t> offsets =
      indexed_offsets(node, node.shape, inputs[1].shape, std::span(inputs).subspan(2));
  Tensor result = Tensor::zeros(node.dtype, node.shape);
  std::copy_n(inputs[0].data(), result.byte_size(), result.mutable_data());
  with_type(node.dtype, [&]<class T>() {
    for (int64_t i = 0; i < std::ssize(offsets); ++i) {
      const auto value =
          combine(node.scalar, load_wide<T>(result, offsets[i]), load_wide<T>(inputs[1], i));
      store_element(result.mutable_data(), offsets[i], rt::convert<T>(value));
    }
  });
  return result;
}

/// A Reduce, or a Scan, which also keeps every partial result.
Tensor fold_rows(const Node& node, const Tensor& source) {
  Tensor result = Tensor::zeros(node.dtype, node.shape);
  const bool running = node.op == Op::Scan;
  const int64_t length = running ? node.shape.back() : element_count(node.reduced);
  const int64_t rows = running ? node.count() / length : node.count();
  const Tensor identity = Tensor::of(identity_of(node.scalar, node.dtype));
  with_type(node.dtype, [&]<class T>() {
    for (int64_t row = 0; row < rows; ++row) {
      auto total = load_wide<T>(identity, 0);
      for (int64_t i = row * length; i < (row + 1) * length; ++i) {
        total = combine(node.scalar, total, load_wide<T>(source, i));
        if (running) store_element(result.mutable_data(), i, rt::convert<T>(total));
      }
      if (!running) store_element(result.mutable_data(), row, rt::convert<T>(total));
    }
  });
  return result;
}

/// An ArgReduce or a Sort.
template <class T>
Tensor rank_rows(const Node& node, const Tensor& source) {
  const int64_t length = source.shape.back();
  std::vector<int64_t> positions;
  std::vector<int64_t> order(length);
  for (int64_t start = 0, total = source.count(); start < total; start += length) {
    // Min and Max both give NaN, so NaN wins every ArgReduce; a Sort takes it for the largest.
    const bool nan_first = node.op == Op::ArgReduce || node.scalar == ScalarOp::Max;
    const auto precedes = [&](int64_t i, int64_t j) {
      const T a = load_element<T>(source.data(), start + i);
      const T b = load_element<T>(source.data(), start + j);
      if (rt::op_is_nan(a) != rt::op_is_nan(b)) return rt::op_is_nan(a) == nan_first;
      return node.scalar == ScalarOp::Min ? a < b : a > b;
    };
    std::iota(order.begin(), order.end(), 0);
    if (node.op == Op::ArgReduce) {
      positions.push_back(*std::min_element(order.begin(), order.end(), precedes));
    } else {
      std::stable_sort(order.begin(), order.end(), precedes);
      positions.insert(positions.end(), order.begin(), order.end());
    }
  }
  return Tensor::of_integers(DType::I64, node.shape, positions);
}

Tensor rank(const Node& node, const Tensor& source) {
  if (is_float(source.dtype)) return rank_rows<double>(node, cast_tensor(source, DType::F64));
  if (source.dtype == DType::U64) return rank_rows<uint64_t>(node, source);
  return rank_rows<int64_t>(node, cast_tensor(source, DType::I64));
}

Tensor suppress(const Node& node, const std::vector<Tensor>& inputs) {
  const int64_t boxes = inputs[0].shape[2], capacity = node.shape[2];
  const int64_t most = std::min(inputs[3].at(0).integer, capacity);
  const auto number = [&](int input, int64_t i) {
    return load_element<float>(inputs[input].data(), i);
  };
  Node sort = make_node(Op::Sort, DType::I64, inputs[0].shape, {});
  sort.scalar = node.scalar;
  const std::vector<int64_t> order = rank(sort, inputs[0]).integers();
  std::vector<int64_t> positions;
  for (int64_t row = 0; row < node.count() / capacity; ++row) {
    std::vector<rt::Box> kept;
    for (int64_t place = 0; place < boxes && std::ssize(kept) < most; ++place) {
      const int64_t position = order[row * boxes + place];
      if (!rt::is_candidate(number(0, row * boxes + position))) break;
      const int64_t first = (row / node.shape[1] * boxes + position) * rt::Box::Numbers;
      const rt::Box box = rt::make_box([&](int i) { return number(1, first + i); });
      const auto hides = [&](const rt::Box& other) {
        return rt::overlap_exceeds(other, box, number(2, 0));
      };
      if (std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      positions.push_back(position);
    }
    positions.resize((row + 1) * capacity, -1);
  }
  return Tensor::of_integers(DType::I64, node.shape, positions);
}

/// One operand of a Contract as a dense tensor over its `axes`, then the reduced ones.
Tensor dense_operand(const Node& node, const Tensor& source, const IndexMap& map,
                     const std::vector<int>& axes) {
  Shape shape;
  Coords point(node.rank());
  for (const int axis : axes) {
    point[axis] = Index::variable(static_cast<int>(shape.size()), node.shape[axis]);
    shape.push_back(node.shape[axis]);
  }
  for (const int64_t extent : node.reduced) {
    point.push_back(Index::variable(static_cast<int>(shape.size()), extent));
    shape.push_back(extent);
  }
  const DType wide = is_float(node.dtype) ? compute_type(node.dtype) : DType::I64;
  return cast_tensor(apply_view(source, shape, map.at(point), Scalar::of(source.dtype, 0)), wide);
}

template <class T>
Accumulator<T> dot(const Tensor& a, int64_t a_start, const Tensor& b, int64_t b_start,
                   int64_t length) {
  constexpr int kLanes = 8;  // Independent sums, which the compiler can vectorise.
  Accumulator<T> sums[kLanes]{};
  const auto accumulate = [&](int lane, int64_t k) {
    sums[lane] = rt::op_add(sums[lane],
                            rt::op_mul(load_wide<T>(a, a_start + k), load_wide<T>(b, b_start + k)));
  };
  int64_t k = 0;
  for (; k + kLanes <= length; k += kLanes) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) accumulate(lane, k + lane);
  }
  for (; k < length; ++k) accumulate(0, k);
  for (int lane = 1; lane < kLanes; ++lane) sums[0] = rt::op_add(sums[0], sums[lane]);
  return sums[0];
}

template <class T>
Tensor contract(const Node& node, const std::vector<Tensor>& inputs) {
  const int64_t length = element_count(node.reduced);
  Tensor operands[2];
  std::vector<int64_t> starts[2];
  for (int side = 0; side < 2; ++side) {
    std::vector<int> axes;
    Index row;
    for (int axis = 0; axis < node.rank(); ++axis) {
      if (!map_uses(node.maps[side], axis)) continue;
      axes.push_back(axis);
      row = row * node.shape[axis] + Index::variable(axis, node.shape[axis]);
    }
    operands[side] = dense_operand(node, inputs[side], node.maps[side], axes);
    starts[side] = tabulate(row * length, node.shape).integers();
  }
  Tensor sums = Tensor::zeros(is_float(node.dtype) ? DType::F64 : DType::I64, node.shape);
  const int64_t count = node.count();
  const int64_t shares = std::clamp<int64_t>(count * length / kProductsWorthAThread, 1,
                                             std::max(std::thread::hardware_concurrency(), 1U));
  const auto sum_share = [&](int64_t share) {
    for (int64_t i = count * share / shares; i < count * (share + 1) / shares; ++i) {
      store_element(sums.mutable_data(), i,
                    dot<T>(operands[0], starts[0][i], operands[1], starts[1][i], length));
    }
  };
  std::vector<std::jthread> helpers;
  for (int64_t share = 1; share < shares; ++share) helpers.emplace_back(sum_share, share);
  sum_share(0);
  helpers.clear();
  return cast_tensor(sums, node.dtype);
}

}  // namespace

Tensor evaluate_node(const Node& node, const std::vector<Tensor>& inputs) {
  if (node.count() == 0) return Tensor::zeros(node.dtype, node.shape);
  switch (node.op) {
    case Op::Input:
      break;
    case Op::Constant:
      return node.value;
    case Op::Iota:
      return cast_tensor(tabulate(node.maps[0].coords[0], node.shape), node.dtype);
    case Op::Map:
      return apply_map(node.scalar, node.dtype, inputs);
    case Op::View:
      return apply_view(inputs[0], node.shape, node.maps[0], node.fill);
    case Op::Concat:
      return concat(node, inputs);
    case Op::Gather:
      return gather(node, inputs);
    case Op::Scatter:
      return scatter(node, inputs);
    case Op::Reduce:
    case Op::Scan:
      return fold_rows(node, inputs[0]);
    case Op::ArgReduce:
    case Op::Sort:
      return rank(node, inputs[0]);
    case Op::Suppress:
      return suppress(node, inputs);
    case Op::Contract:
      if (node.dtype == DType::F64) return contract<double>(node, inputs);
      return is_float(node.dtype) ? contract<float>(node, inputs) : contract<int64_t>(node, inputs);
    case Op::Check:
      if (inputs[0].at(0).integer == 0) throw InputError("it " + node.complaint);
      return Tensor::zeros(node.dtype, node.shape);
    case Op::Loop:
      return interpret_loop(node, inputs);
    case Op::Result:
      return result_of_loop(node, inputs[0]);
  }
  throw std::logic_error("input '" + node.origin + "' has no value");
}

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs) {
  return interpret(graph, inputs, {});
}

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs,
                              const Observer& observe) {
  std::vector<Tensor> values(graph.nodes.size());
  size_t next = 0;
  for (const GraphInput& input : graph.inputs) {
    if (input.frozen) continue;
    const Node& node = graph[input.node];
    if (next == inputs.size() || inputs[next].dtype != node.dtype ||
        inputs[next].shape != node.shape) {
      throw InputError("input '" + input.name + "' needs a " + name_of(node.dtype) +
                       " tensor of shape " + to_string(node.shape));
    }
    values[input.node] = inputs[next++];
  }

  const std::vector<std::vector<NodeId>> users = graph.users();
  const std::vector<bool> is_output = graph.output_flags();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (is_random_key(node)) values[id] = Tensor::zeros(node.dtype, node.shape);
    if (node.op == Op::Input) continue;
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) operands.push_back(values[input]);
    try {
      values[id] = evaluate_node(node, operands);
    } catch (const InputError& error) {
      throw InputError(describe_origin(node) + ": " + error.what());
    }
    if (observe) observe(id, operands, values[id]);
    for (const NodeId input : node.inputs) {
      if (users[input].back() == id && !is_output[input]) values[input] = {};
    }
  }
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const GraphOutput& output : graph.outputs) {
    if (output.shape_of < 0) {
      outputs.push_back(values[output.node]);
    } else {
      outputs[output.shape_of].shape = values[output.node].integers();
    }
  }
  return outputs;
}

}  // namespace ingot
