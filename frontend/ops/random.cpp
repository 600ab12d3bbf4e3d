// Random operators. A program is a pure function, so their numbers are drawn while compiling.
#include <cmath>
#include <random>

#include "frontend/importer/scope.h"
#include "frontend/ops/formulas.h"
#include "ir/graph/elements.h"

namespace ingot::frontend {
namespace {

constexpr int64_t kMostDraws = int64_t{1} << 28;

/// Nodes without a seed must still differ from each other.
uint32_t seed_of(const Call& call, std::optional<double> given) {
  call.notice("its random numbers are drawn while compiling, and are the same in every run");
  if (!given) return static_cast<uint32_t>(call.scope().context().imported_nodes) * 0x9E3779B1U + 1;
  return static_cast<uint32_t>(rt::convert<int64_t>(*given));
}

/// ONNX Runtime's engine, so that a seed gives the numbers of its first run.
std::minstd_rand0 engine_of(const Call& call) {
  return std::minstd_rand0(
      seed_of(call, call.has("seed") ? std::optional(call.real("seed", 0)) : std::nullopt));
}

template <class Draw>
Value draw(const Call& call, DType dtype, const Shape& shape, Draw next) {
  require(element_count(shape) <= kMostDraws, "it needs more than ", kMostDraws, " random numbers");
  Tensor values = Tensor::zeros(dtype, shape);
  for (int64_t i = 0, count = values.count(); i < count; ++i) {
    store_element(values.mutable_data(), i, next());
  }
  return call.builder().constant(std::move(values));
}

template <template <class> class Distribution>
Value sample(const Call& call, DType dtype, const Shape& shape, double first, double second) {
  require(is_float(dtype), "it cannot draw ", dtype, " numbers");
  require(std::isfinite(first) && std::isfinite(second), "its parameters must be finite");
  std::minstd_rand0 engine = engine_of(call);
  const auto of_type = [&]<class T>(DType drawn, T a, T b) {
    Distribution<T> distribution(a, b);
    return cast(draw(call, drawn, shape, [&] { return distribution(engine); }), dtype);
  };
  if (dtype == DType::F64) return of_type(dtype, first, second);
  return of_type(DType::F32, static_cast<float>(first), static_cast<float>(second));
}

Value normal(const Call& call, DType dtype, const Shape& shape) {
  const double mean = call.real("mean", 0), scale = call.real("scale", 1);
  require(scale >= 0, "'scale' must not be negative");
  call.ignore({"seed"});
  if (scale == 0) return call.builder().full(shape, Scalar::of(dtype, mean));
  return sample<std::normal_distribution>(call, dtype, shape, mean, scale);
}

Value uniform(const Call& call, DType dtype, const Shape& shape) {
  const double low = call.real("low", 0), high = call.real("high", 1);
  require(low <= high, "'low' must not be above 'high'");
  return sample<std::uniform_real_distribution>(call, dtype, shape, low, high);
}

template <auto distribution>
Outputs of_shape(const Call& call) {
  require(call.has("shape"), "the attribute 'shape' is missing");
  return distribution(call, call.dtype("dtype", DType::F32), call.integers("shape"));
}

template <auto distribution>
Outputs like_input(const Call& call) {
  return distribution(call, call.dtype("dtype", call.input(0).dtype()), call.input(0).shape());
}

Outputs bernoulli(const Call& call) {
  const Value chance = widen(call.input(0));
  return cast(uniform(call, chance.dtype(), chance.shape()) < chance,
              call.dtype("dtype", call.input(0).dtype()));
}

/// A draw picks the first class whose running weight passes it.
Outputs multinomial(const Call& call) {
  Builder& builder = call.builder();
  const Value logits = cast(call.input(0, 2), DType::F64);
  const int64_t classes = logits.dim(1), samples = call.integer("sample_size", 1);
  require(classes > 0 && samples > 0, "it needs at least one class and one sample");
  const Value weights = exp(logits - builder.reduce(ScalarOp::Max, logits, {1}, true));
  const Value running = unsqueeze(builder.scan(ScalarOp::Add, weights, 1), 1);
  const Value draws = uniform(call, DType::F64, {logits.dim(0), samples, 1});
  const Value passed = running <= draws * slice(running, 2, classes - 1, 1);
  return sum(cast(passed, call.dtype("dtype", DType::I32)), {2}, false);
}

/// In training mode the mask is that of ONNX's reference: numpy's uniform numbers for the seed.
Outputs dropout(const Call& call) {
  const Value x = call.input(0);
  // They concern only training, which before opset 12 no runtime does.
  call.ignore({"is_test", "ratio", "seed"});
  call.ignore_inputs({1});
  if (!call.has_input(2) || call.known_integer(2, "its 'training_mode'") == 0) {
    const DType mask_type = call.opset() < 10 ? x.dtype() : DType::Bool;
    return {x, call.builder().full(x.shape(), Scalar::of(mask_type, 1))};
  }
  const double ratio = call.has_input(1) ? call.known_real(1, "its 'ratio'") : 0.5;
  require(ratio >= 0 && ratio < 1, "its 'ratio' must be at least 0 and below 1");
  if (ratio == 0) return {x, call.builder().full(x.shape(), Scalar::of(DType::Bool, 1))};
  std::mt19937 engine(
      seed_of(call, call.has("seed") ? std::optional<double>(call.integer("seed")) : std::nullopt));
  const Value kept = draw(call, DType::Bool, x.shape(), [&] {
    const uint64_t high = engine() >> 5, low = engine() >> 6;
    return std::ldexp(static_cast<double>(high << 26 | low), -53) >= ratio;
  });
  return {cast(select(kept, widen(x) * (1 / (1 - ratio)), 0.0), x.dtype()), kept};
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", of_shape<normal>},
      {"RandomNormalLike", like_input<normal>},
      {"RandomUniform", of_shape<uniform>},
      {"RandomUniformLike", like_input<uniform>},
  };
}

}  // namespace ingot::frontend
