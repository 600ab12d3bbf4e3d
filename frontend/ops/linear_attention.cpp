// The recurrent layers that take attention's place: LinearAttention and the convolution before it.
#include <cmath>

#include "frontend/importer/device_flow.h"
#include "frontend/ops/attention.h"

namespace ingot::frontend {
namespace {

void require_unused(const Call& call, std::string_view name, int64_t usual = 0) {
  require(call.integer(name, usual) == usual, "'", name, "' is not supported");
}

Outputs causal_conv(const Call& call) {
  Builder& builder = call.builder();
  for (const char* name : {"channels_last", "input_channel_offset", "input_channels",
                           "state_length", "state_update_capacity", "state_window"}) {
    require_unused(call, name);
  }
  require_unused(call, "ndim", 1);
  require_unused(call, "state_channels_last", -1);
  const Value x = call.input(0, 3), weight = call.input(1, 3);
  const int64_t dilation = call.integer("dilation", 1), taps = weight.dim(2);
  require(dilation > 0 && dilation < kMaxExtent && taps > 0 && taps < kMaxExtent,
          "the kernel size and 'dilation' must be positive");
  require(weight.dim(0) == x.dim(1) && weight.dim(1) == 1, "it needs one filter for each channel");
  const int64_t history = (taps - 1) * dilation;
  const Value all =
      call.has_input(3) ? builder.concat({call.input(3, 3), x}, 2) : pad_axis(x, 2, history, 0, 0);
  require(all.dim(2) == history + x.dim(2), "its past must have ", history, " samples");
  const Shape shape = joined(x.shape(), {taps});
  const Coords at = variables(shape);
  const Value windows = builder.view(all, shape, {{at[0], at[1], at[2] + at[3] * dilation}, {}});
  Value y = sum(widen(windows) * widen(weight), {3}, false);
  if (call.has_input(2)) y = y + along(widen(call.input(2, 1)), 1, 3);
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") y = silu(y);
  return {cast(y, x.dtype()), slice(all, 2, x.dim(2), history)};
}

/// All in float32, as [batch, heads, length, size]. The state is [batch, heads, key size, value
/// size].
struct Recurrence {
  explicit Recurrence(const Call& call) {
    const auto heads_in = [&](size_t i, int64_t heads) {
      return split_heads(cast(call.input(i), DType::F32), heads);
    };
    queries = heads_in(0, call.integer("q_num_heads"));
    const int64_t given = call.integer("v_num_heads", 0), shared = call.integer("kv_num_heads");
    const int64_t heads = given != 0 ? given : shared;
    values = heads_in(2, heads);
    require(queries.dim(3) > 0 && call.input(1, 3).dim(2) >= queries.dim(3),
            "its keys do not fit its queries");
    keys = share_heads(heads_in(1, call.input(1).dim(2) / queries.dim(3)), heads);
    queries = share_heads(queries, std::max(queries.dim(1), heads));
    const std::string rule =
        call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
    if (rule.starts_with("gated")) decays = exp(heads_in(4, heads));
    if (rule.ends_with("delta")) rates = heads_in(5, call.input(5, 3).dim(2));
  }

  /// The next state, and the output as [batch, heads, size].
  std::pair<Value, Value> step(Value state, Value time) const {
    const auto row = [&](Value x) { return unsqueeze(state.builder->take(x, time, 2), 2); };
    const Value key = swap_last_axes(row(keys));
    if (decays) state = state * swap_last_axes(row(*decays));
    Value update = row(values);
    if (rates) update = row(*rates) * (update - sum(state * key, {2}, true));
    state = state + key * update;
    return {state,
            sum(share_heads(state, queries.dim(1)) * swap_last_axes(row(queries)), {2}, false)};
  }

  Value queries, keys, values;
  std::optional<Value> decays, rates;
};

Outputs linear_attention(const Call& call) {
  Builder& builder = call.builder();
  require_unused(call, "state_window");
  call.ignore({"chunk_size"});
  const Recurrence layer(call);
  const int64_t batch = layer.queries.dim(0), length = layer.queries.dim(2);
  const Shape shape{batch, layer.values.dim(1), layer.keys.dim(3), layer.values.dim(3)};
  const DType dtype = call.input(0).dtype();
  const DType state_type = call.has_input(3) ? call.input(3).dtype() : dtype;
  Value state = call.has_input(3) ? cast(call.input(3), DType::F32)
                                  : builder.full(shape, Scalar::of(DType::F32, 0));
  require(state.shape() == shape, "its past must have the shape ", shape);

  // These have the time as their first axis.
  Value outputs =
      builder.full({0, batch, layer.queries.dim(1), shape[3]}, Scalar::of(DType::F32, 0));
  Value states = builder.full(joined({0}, shape), Scalar::of(DType::F32, 0));
  if (length > kAlwaysUnrolledSteps) {
    const Value yes = mask(builder, {}, {});
    const Outputs last = loop_on_device(
        call, Extent{length}.size(builder), yes, state, [&](Value time, const Outputs& carried) {
          const auto [next, y] = layer.step(carried[0].tensor(), time);
          return call.wants_output(2) ? Outputs{yes, next, y, next} : Outputs{yes, next, y};
        });
    state = last[0].tensor();
    outputs = last[1].tensor();
    if (call.wants_output(2)) states = last[2].tensor();
  } else if (length > 0) {
    std::vector<Value> each_output, each_state;
    for (int64_t time = 0; time < length; ++time) {
      std::tie(state, each_output.emplace_back()) = layer.step(state, Extent{time}.size(builder));
      each_state.push_back(state);
    }
    outputs = stack(each_output, 0);
    states = stack(each_state, 0);
  }
  double scale = call.real("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<double>(shape[2]));
  return {cast(merge_heads(transpose(outputs, {1, 2, 0, 3})) * scale, dtype),
          cast(state, state_type), cast(builder.move_axis(states, 0, 1), state_type)};
}

Outputs linear_attention_gate(const Call& call) {
  const Value a = call.input(0);
  const Value decay =
      cast(call.input(2) * softplus(cast(a, DType::F32) + call.input(1)), a.dtype());
  if (!call.has_input(3)) return decay;
  return {decay, sigmoid(call.input(3))};
}

Outputs gated_rms_norm(const Call& call) {
  const Value x = call.input(0), scale = widen(call.input(1, 1)), gate = widen(call.input(2));
  require(scale.dim(0) > 0, "its scale is empty");
  const Value rows = reshape(
      x, joined(part(x.shape(), 0, x.rank() - 1), {x.dim(-1) / scale.dim(0), scale.dim(0)}));
  const Value y =
      reshape(normalize_rms(rows, {-1}, call.real("epsilon", 1e-5)).values * scale, x.shape());
  const bool is_sigmoid = call.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  return cast(y * (is_sigmoid ? sigmoid(gate) : silu(gate)), x.dtype());
}

}  // namespace

Operators linear_attention_operators() {
  return {
      {"CausalConvWithState", causal_conv},
      {"LinearAttention", linear_attention, "One token at a time."},
      {"com.microsoft.CausalConvWithState", causal_conv, "Only what the standard's operator has."},
      {"com.microsoft.GatedRMSNorm", gated_rms_norm},
      {"com.microsoft.LinearAttention", linear_attention,
       "One token at a time. No `state_window`."},
      {"com.microsoft.LinearAttentionGate", linear_attention_gate},
  };
}

}  // namespace ingot::frontend
