#include "cli/driver/states.h"

#include <algorithm>
#include <format>

#include "cli/driver/arrays.h"
#include "ir/error.h"
#include "ir/interpreter/interpreter.h"
#include "runtime/host/tensor_file.h"

namespace ingot {
namespace {

Tensor first_value(const std::filesystem::path& file, const std::string& name, const Node& input) {
  const rt::Array wanted{name, input.dtype, input.shape};
  return to_tensor(rt::conformed(rt::read_array_like(file, wanted), wanted, file));
}

Tensor first_value(double number, const std::string& name, const Node& input) {
  const Scalar scalar = Scalar::of(input.dtype, number);
  if (!is_float(input.dtype) && scalar.as_double() != number) {
    throw InputError(std::format("--state-init: {} does not fit the state '{}', which is {}",
                                 number, name, name_of(input.dtype)));
  }
  return apply_view(Tensor::of(scalar), input.shape, {}, scalar);
}

}  // namespace

std::vector<StatePair> state_pairs(const std::vector<StateOption>& states, const Graph& graph) {
  std::vector<StatePair> pairs;
  for (const StateOption& state : states) {
    StatePair& pair = pairs.emplace_back(StatePair{state.input, state.output});
    const NodeId node = std::ranges::find(graph.inputs, state.input, &GraphInput::name)->node;
    if (!state.initial || node < 0) continue;
    pair.initial =
        std::visit([&](const auto& given) { return first_value(given, state.input, graph[node]); },
                   *state.initial);
  }
  return pairs;
}

}  // namespace ingot
