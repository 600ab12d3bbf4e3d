// Activation functions and the softmax family.
#include <algorithm>
#include <cctype>
#include <numbers>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

Value relu(Value x) { return max(x, 0.0); }
Value leaky_relu(Value x, double alpha) { return select(x < 0.0, x * alpha, x); }
Value thresholded_relu(Value x, double alpha) { return select(x > alpha, x, 0.0); }
Value hard_sigmoid(Value x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }
Value elu(Value x, double alpha) { return select(x < 0.0, map(ScalarOp::Expm1, x) * alpha, x); }
Value softsign(Value x) { return x / (abs(x) + 1.0); }
Value mish(Value x) { return x * tanh(softplus(x)); }
Value hard_swish(Value x) { return x * clamp(x / 6.0 + 0.5, 0, 1); }

template <Value (*function)(Value)>
Outputs plain(const Call& call) {
  return function(call.input(0));
}

Outputs import_leaky_relu(const Call& call) {
  return leaky_relu(call.input(0), call.real("alpha", 0.01));
}

Outputs import_thresholded_relu(const Call& call) {
  return thresholded_relu(call.input(0), call.real("alpha", 1));
}

Outputs import_hard_sigmoid(const Call& call) {
  return hard_sigmoid(call.input(0), call.real("alpha", 0.2), call.real("beta", 0.5));
}

Outputs import_elu(const Call& call) { return elu(call.input(0), call.real("alpha", 1)); }

Outputs import_gelu(const Call& call) {
  const bool exact = call.choice("approximate", {"none", "tanh"}) == "none";
  return exact ? gelu(call.input(0)) : gelu_tanh(call.input(0));
}

Outputs selu(const Call& call) {
  return elu(call.input(0), call.real("alpha", 1.6732632423543772)) *
         call.real("gamma", 1.0507009873554805);
}

Outputs celu(const Call& call) {
  const Value x = call.input(0);
  const double alpha = call.real("alpha", 1);
  return relu(x) + min(map(ScalarOp::Expm1, x / alpha) * alpha, 0.0);
}

Outputs swish(const Call& call) {
  const Value x = call.input(0);
  return x * sigmoid(x * call.real("alpha", 1));
}

Outputs gated(const Call& call, const Activation& activation) {
  const Value gate = call.input(0), x = call.input(1);
  require(gate.shape() == x.shape(), "its inputs must have one shape");
  return cast(activation(widen(gate)) * widen(x), x.dtype());
}

Outputs swiglu(const Call& call) {
  return gated(call, [&](Value x) { return x * sigmoid(x * call.real("alpha", 1)); });
}

Outputs geglu(const Call& call) {
  return gated(call, call.choice("approximate", {"none", "tanh"}) == "none" ? gelu : gelu_tanh);
}

Outputs prelu(const Call& call) {
  const Value x = call.input(0);
  Value slope = call.input(1);
  if (call.opset() < 7 && slope.rank() == 1 && x.rank() > 1) slope = along(slope, 1, x.rank());
  return select(x < 0.0, x * slope, x);
}

Outputs shrink(const Call& call) {
  const Value x = as_real(call.input(0));
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  return cast(select(x < -limit, x + bias, select(x > limit, x - bias, 0.0)),
              call.input(0).dtype());
}

/// Before opset 13 these operators span all the axes from "axis" on.
Integers softmax_axes(const Call& call) {
  const int rank = call.input(0).rank();
  return call.opset() < 13 ? range(call.axis(rank, 1), rank) : Integers{call.axis(rank, -1)};
}

Outputs softmax(const Call& call) {
  const Value x = call.input(0);
  return cast(call.builder().softmax(x, softmax_axes(call)), x.dtype());
}

Outputs log_softmax(const Call& call) {
  const Integers axes = softmax_axes(call);
  const Value x = widen(call.input(0));
  const Value shifted = x - call.builder().reduce(ScalarOp::Max, x, axes, true);
  // The peak's own 1 is kept out of the sum, where it would swallow the small terms.
  const Value is_peak = equal(shifted, 0.0);
  const Value others = sum(select(is_peak, like(x, 0), exp(shifted)), axes, true) +
                       (sum(cast(is_peak, x.dtype()), axes, true) - 1.0);
  return cast(shifted - map(ScalarOp::Log1p, others), call.input(0).dtype());
}

Outputs hardmax(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call.input(0);
  const Integers axes = softmax_axes(call);
  const int64_t length = element_count(part(x.shape(), axes.front(), axes.back() + 1));
  const Value rows = reshape(x, {element_count(part(x.shape(), 0, axes.front())), length,
                                 element_count(part(x.shape(), axes.back() + 1))});
  const Value best = builder.arg_reduce(ScalarOp::Max, rows, 1, true);
  const Value is_best = equal(best, along(arange(builder, DType::I64, length), 1, 3));
  return reshape(cast(is_best, x.dtype()), x.shape());
}

}  // namespace

Value gelu(Value x) { return x * 0.5 * (map(ScalarOp::Erf, x * (std::numbers::sqrt2 / 2)) + 1.0); }

Value gelu_tanh(Value x) {
  constexpr double scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * 0.5 * (tanh((x + x * x * x * 0.044715) * scale) + 1.0);
}

// This form cannot overflow.
Value softplus(Value x) { return relu(x) + map(ScalarOp::Log1p, exp(-abs(x))); }

Activation named_activation(std::string name, std::vector<double>& alphas,
                            std::vector<double>& betas) {
  const auto next = [](std::vector<double>& values, double otherwise) {
    if (values.empty()) return otherwise;
    const double first = values.front();
    values.erase(values.begin());
    return first;
  };
  const auto with_one = [&](Value (*function)(Value, double), double alpha) -> Activation {
    return [function, alpha = next(alphas, alpha)](Value x) { return function(x, alpha); };
  };
  const auto with_two = [&](Value (*function)(Value, double, double), double alpha,
                            double beta) -> Activation {
    return [function, alpha = next(alphas, alpha), beta = next(betas, beta)](Value x) {
      return function(x, alpha, beta);
    };
  };
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name == "relu") return relu;
  if (name == "tanh") return tanh;
  if (name == "sigmoid") return sigmoid;
  if (name == "softsign") return softsign;
  if (name == "softplus") return softplus;
  if (name == "leakyrelu") return with_one(leaky_relu, 0.01);
  if (name == "thresholdedrelu") return with_one(thresholded_relu, 1);
  if (name == "elu") return with_one(elu, 1);
  if (name == "hardsigmoid") return with_two(hard_sigmoid, 0.2, 0.5);
  if (name == "clip") return with_two(clamp, 0, 0);
  if (name == "affine")
    return with_two([](Value x, double a, double b) { return x * a + b; }, 1, 0);
  if (name == "scaledtanh") {
    return with_two([](Value x, double a, double b) { return tanh(x * b) * a; }, 1, 1);
  }
  refuse("the activation ", quote(name), " is not supported");
}

Operators activation_operators() {
  return {
      {"Celu", celu},
      {"Elu", import_elu},
      {"GeGLU", geglu},
      {"Gelu", import_gelu},
      {"HardSigmoid", import_hard_sigmoid},
      {"HardSwish", plain<hard_swish>},
      {"Hardmax", hardmax},
      {"LeakyRelu", import_leaky_relu},
      {"LogSoftmax", log_softmax},
      {"Mish", plain<mish>},
      {"PRelu", prelu},
      {"Relu", plain<relu>},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Softmax", softmax},
      {"Softplus", plain<softplus>},
      {"Softsign", plain<softsign>},
      {"SwiGLU", swiglu},
      {"Swish", swish},
      {"ThresholdedRelu", import_thresholded_relu},
  };
}

}  // namespace ingot::frontend
