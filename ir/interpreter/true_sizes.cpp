#include "ir/interpreter/true_sizes.h"

#include <algorithm>
#include <cmath>

#include "ir/error.h"
#include "ir/interpreter/interpreter.h"

namespace ingot {
namespace {

Tensor in_poisoned_room(const Tensor& tensor, const Shape& room) {
  const DType dtype = tensor.dtype;
  const Scalar poison = is_float(dtype)    ? Scalar::of(dtype, NAN)
                        : is_narrow(dtype) ? Scalar::of_integer(dtype, 1)
                                           : Scalar::highest(dtype);
  Tensor padded = Tensor::zeros(dtype, room);
  std::copy_n(tensor.data(), tensor.byte_size(), padded.mutable_data());
  for (int64_t i = tensor.count(), end = padded.count(); i < end; ++i) padded.set(i, poison);
  return padded;
}

}  // namespace

std::vector<Tensor> interpret_at_true_sizes(const Graph& graph, const std::vector<Tensor>& inputs) {
  const VaryingSizes& varying = graph.varying;
  if (varying.dimensions.empty()) return interpret(graph, inputs);
  std::vector<int64_t> sizes(varying.dimensions.size(), -1);
  std::vector<Tensor> padded;
  for (size_t i = 0; i < varying.input_axes.size(); ++i) {
    if (graph.inputs[i].frozen) continue;
    const Tensor& given = inputs.at(padded.size());
    const Shape& room = graph[graph.inputs[i].node].shape;
    bool fits = given.shape.size() == room.size();
    for (size_t axis = 0; fits && axis < room.size(); ++axis) {
      const int64_t size = given.shape[axis];
      const int dimension = varying.input_axes[i][axis];
      if (dimension >= 0 && sizes[dimension] < 0) sizes[dimension] = size;
      fits = dimension < 0
                 ? size == room[axis]
                 : size == sizes[dimension] && varying.dimensions[dimension].range.holds(size);
    }
    if (!fits) {
      throw InputError("the input '" + graph.inputs[i].name + "' cannot have the shape " +
                       to_string(given.shape));
    }
    padded.push_back(in_poisoned_room(given, room));
  }
  padded.push_back(Tensor::of_integers(DType::I64, {std::ssize(sizes)}, sizes));
  std::vector<Tensor> outputs = interpret(graph, padded);
  for (size_t i = 0; i < varying.output_shapes.size(); ++i) {
    for (size_t axis = 0; axis < varying.output_shapes[i].size(); ++axis)
      outputs[i].shape[axis] = varying.output_shapes[i][axis].evaluate(sizes);
  }
  return outputs;
}

}  // namespace ingot
