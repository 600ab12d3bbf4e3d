// RNN, GRU and LSTM. A long sequence is a loop on the device.
#include "frontend/importer/device_flow.h"
#include "frontend/ops/quantization.h"

namespace ingot::frontend {
namespace {

/// A GPU runs a loop as one kernel if each step is one product. Other steps go in blocks, which
/// share the kernels that count, store and carry.
constexpr int64_t kBlockSteps = 8, kFewestLoopedSteps = 4;

/// The hidden state, then for an LSTM the cell state.
using State = std::vector<Value>;

/// One direction of a layer. Products are in the model's type, and the rest in the compute type.
struct Cell {
  /// Gate i of a value whose last axis holds all the gates.
  Value gate(Value x, int64_t i) const { return slice(x, -1, i * hidden, hidden); }
  Value activate(size_t i, Value x) const {
    return activations[i](clip ? clamp(x, -*clip, *clip) : x);
  }
  /// What the hidden state adds to `count` gates from `first` on.
  Value recur(Value h, int64_t first, int64_t count) const {
    const Value y =
        widen(matmul(cast(h, weights.dtype()), slice(weights, 1, first * hidden, count * hidden)));
    return bias ? y + slice(*bias, 0, first * hidden, count * hidden) : y;
  }

  int64_t hidden = 0;
  Value weights;  ///< [hidden, gates * hidden]
  std::optional<Value> bias;
  std::optional<Value> peepholes;
  std::optional<double> clip;
  std::vector<Activation> activations;
};

State rnn_step(const Call& /*call*/, const Cell& cell, Value x, const State& state) {
  return {cell.activate(0, x + cell.recur(state[0], 0, 1))};
}

State gru_step(const Call& call, const Cell& cell, Value x, const State& state) {
  const Value h = state[0];
  const bool resets_after = call.flag("linear_before_reset");
  const Value recurrent = cell.recur(h, 0, resets_after ? 3 : 2);
  const Value update = cell.activate(0, cell.gate(x, 0) + cell.gate(recurrent, 0));
  const Value reset = cell.activate(0, cell.gate(x, 1) + cell.gate(recurrent, 1));
  const Value kept = resets_after ? reset * cell.gate(recurrent, 2) : cell.recur(reset * h, 2, 1);
  return {(1.0 - update) * cell.activate(1, cell.gate(x, 2) + kept) + update * h};
}

State lstm_step(const Call& call, const Cell& cell, Value x, const State& state) {
  const bool is_quantized = call.node().op_type == "DynamicQuantizeLSTM";
  const Value gates = x + cell.recur(is_quantized ? on_dynamic_grid(state[0]) : state[0], 0, 4);
  const auto opening = [&](int64_t i, Value c) {
    const Value gate = cell.gate(gates, i);
    return cell.activate(0, cell.peepholes ? gate + cell.gate(*cell.peepholes, i) * c : gate);
  };
  const Value input = opening(0, state[1]);
  const Value forget = call.flag("input_forget") ? 1.0 - input : opening(2, state[1]);
  const Value c = forget * state[1] + input * cell.activate(1, cell.gate(gates, 3));
  return {opening(1, c) * cell.activations[2](c), c};
}

struct LayerKind {
  int64_t gates;
  size_t states;
  std::vector<std::string> activations;
  State (*step)(const Call&, const Cell&, Value x, const State&);
};

class Layer {
 public:
  Layer(const Call& call, LayerKind kind)
      : call_(call),
        kind_(std::move(kind)),
        direction_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        hidden_(call.input(2, 3).dim(2)),
        x_(swap_if_batch_first(call.input(0, 3))),
        alphas_(call.reals("activation_alpha")),
        betas_(call.reals("activation_beta")) {
    const int64_t rows = kind_.gates * hidden_;
    call.ignore({"output_sequence"});  // The outputs that the node names say the same.
    require(call.integer("hidden_size", hidden_) == hidden_ &&
                call.input(1).shape() == Shape{directions_, rows, x_.dim(2)} &&
                call.input(2).shape() == Shape{directions_, rows, hidden_},
            "the weights do not fit the input, the direction and the hidden size");
  }

  Outputs import() {
    std::vector<std::vector<Value>> results(1 + kind_.states);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const std::vector<Value> one = run(direction);
      for (size_t i = 0; i < one.size(); ++i) results[i].push_back(one[i]);
    }
    const DType dtype = call_.input(0).dtype();
    const Value y = cast(stack(results[0], 1), dtype);
    Outputs outputs = call_.flag("layout") ? transpose(y, {2, 0, 1, 3}) : y;
    for (size_t i = 1; i < results.size(); ++i) {
      outputs.emplace_back(swap_if_batch_first(cast(stack(results[i], 0), dtype)));
    }
    return outputs;
  }

 private:
  Value swap_if_batch_first(Value x) const {
    return call_.flag("layout") ? transpose(x, {1, 0, 2}) : x;
  }

  Value parameter(size_t input, int64_t direction) const {
    return widen(pick(call_.input(input), 0, direction));
  }

  Value matrix(size_t input, int64_t direction) const {
    return swap_last_axes(cast(pick(call_.input(input), 0, direction), x_.dtype()));
  }

  bool has_one_product() const {
    if (call_.node().op_type == "GRU") return call_.flag("linear_before_reset");
    return call_.node().op_type != "DynamicQuantizeLSTM";
  }

  Cell make_cell(int64_t direction) {
    Cell cell;
    cell.hidden = hidden_;
    cell.weights = matrix(2, direction);
    const int64_t rows = kind_.gates * hidden_;
    if (call_.has_input(3)) cell.bias = slice(parameter(3, direction), 0, rows, rows);
    if (kind_.states > 1 && call_.has_input(7)) cell.peepholes = parameter(7, direction);
    if (call_.has("clip")) cell.clip = call_.real("clip", 0);
    const std::vector<std::string> given = call_.texts("activations");
    const size_t count = kind_.activations.size();
    require(given.empty() || given.size() >= count * directions_, "it has too few activations");
    for (size_t i = 0; i < count; ++i) {
      const std::string& name = given.empty() ? kind_.activations[i] : given[direction * count + i];
      cell.activations.push_back(named_activation(name, alphas_, betas_));
    }
    return cell;
  }

  State initial_state(int64_t direction) const {
    State state(kind_.states, call_.builder().full({x_.dim(1), hidden_},
                                                   Scalar::of(compute_type(x_.dtype()), 0)));
    for (size_t i = 0; i < kind_.states; ++i) {
      if (!call_.has_input(5 + i)) continue;
      state[i] = widen(pick(swap_if_batch_first(call_.input(5 + i)), 0, direction));
    }
    return state;
  }

  /// All the hidden states, then the final state.
  std::vector<Value> run(int64_t direction) {
    const Cell cell = make_cell(direction);
    // The inputs of all steps are multiplied at once.
    Value projected = widen(matmul(x_, matrix(1, direction)));
    if (cell.bias) projected = projected + slice(parameter(3, direction), 0, 0, projected.dim(2));

    Value times = arange(call_.builder(), DType::I64, x_.dim(0));
    const bool backwards = direction == 1 || direction_ == "reverse";
    if (backwards) {
      projected = flip(projected, 0);
      times = flip(times, 0);
    }

    State state = initial_state(direction);
    std::vector<Value> hidden;
    const int64_t length = x_.dim(0);
    const int64_t block = has_one_product() ? 1 : kBlockSteps;
    const bool loops = block == 1 ? length >= kFewestLoopedSteps : length > kAlwaysUnrolledSteps;
    const int64_t looped = loops ? length / block * block : 0;
    if (loops) hidden.push_back(run_blocks(cell, length / block, block, projected, times, state));
    if (looped < length || length == 0) {
      hidden.push_back(run_steps(cell, slice(projected, 0, looped, length - looped),
                                 slice(times, 0, looped, length - looped), state));
    }
    if (call_.has_input(4)) {
      // Like ONNX Runtime, gives zeros for an empty sequence.
      for (Value& last : state) last = select(along(call_.input(4), 0, 2) > 0.0, last, 0.0);
    }
    const Value all = call_.builder().concat(hidden, 0);
    return joined({backwards ? flip(all, 0) : all}, state);
  }

  /// Moves `state` on, and returns the hidden state after each step.
  Value run_steps(const Cell& cell, Value projected, Value times, State& state) const {
    std::vector<Value> hidden;
    for (int64_t step = 0; step < times.dim(0); ++step) {
      State next = kind_.step(call_, cell, pick(projected, 0, step), state);
      hidden.push_back(next[0]);
      if (call_.has_input(4)) {
        const Value active = pick(times, 0, step) < along(cast(call_.input(4), DType::I64), 0, 2);
        hidden.back() = select(active, next[0], 0.0);
        for (size_t i = 0; i < next.size(); ++i) next[i] = select(active, next[i], state[i]);
      }
      state = std::move(next);
    }
    return cast(stack(hidden, 0), x_.dtype());
  }

  Value run_blocks(const Cell& cell, int64_t blocks, int64_t steps, Value projected, Value times,
                   State& state) const {
    Builder& builder = call_.builder();
    const auto in_blocks = [&](Value x) {
      return reshape(slice(x, 0, 0, blocks * steps), joined({blocks, steps}, part(x.shape(), 1)));
    };
    const Value all_projected = in_blocks(projected), first_times = slice(times, 0, 0, steps);
    const Value stride = pick(times, 0, steps) - pick(times, 0, 0);
    const Value yes = mask(builder, {}, {});
    const BodyImport body = [&](Value block, const Outputs& carried) {
      State next;
      for (const Operand& operand : carried) next.push_back(operand.tensor());
      const Value hidden = run_steps(cell, builder.take(all_projected, block, 0),
                                     first_times + block * stride, next);
      const std::vector<Value> results = joined(joined({yes}, next), {hidden});
      return Outputs(results.begin(), results.end());
    };
    const Outputs last = loop_on_device(call_, Extent{blocks}.size(builder), yes,
                                        {state.begin(), state.end()}, body);
    for (size_t i = 0; i < state.size(); ++i) state[i] = last[i].tensor();
    return reshape(last.back().tensor(), {blocks * steps, x_.dim(1), hidden_});
  }

  const Call& call_;
  LayerKind kind_;
  std::string direction_;
  int64_t directions_;
  int64_t hidden_;
  Value x_;  ///< [time, batch, features]
  std::vector<double> alphas_;
  std::vector<double> betas_;
};

Outputs rnn(const Call& call) { return Layer(call, {1, 1, {"Tanh"}, rnn_step}).import(); }

Outputs gru(const Call& call) {
  return Layer(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step}).import();
}

Outputs lstm(const Call& call) {
  return Layer(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}).import();
}

}  // namespace

Operators recurrent_operators() { return {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}}; }

}  // namespace ingot::frontend
