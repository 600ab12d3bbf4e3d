// Random operators. Each number is a hash of the run's key, the node, the loops' steps and its own
// position, so a kernel can work it out wherever it is needed.
#include <cmath>
#include <numbers>
#include <random>

#include "frontend/importer/scope.h"
#include "frontend/ops/formulas.h"
#include "ir/graph/elements.h"

namespace ingot::frontend {
namespace {

/// The most numbers of another runtime's first run that a program stores for a node.
constexpr int64_t kMostStoredDraws = int64_t{1} << 24;

Value word(Builder& builder, uint64_t bits) {
  return builder.full({}, Scalar::of_integer(DType::U64, static_cast<int64_t>(bits)));
}

/// SplitMix64: number `counter` of the sequence that starts at `state`. Both are uint64.
Value split_mix(Value state, Value counter) {
  Builder& builder = *state.builder;
  const auto folded = [](Value x, int shift) {
    return map(ScalarOp::Xor, x, map(ScalarOp::ShiftRight, x, like(x, shift)));
  };
  const Value start = state + (counter + 1.0) * word(builder, 0x9E3779B97F4A7C15);
  const Value middle = folded(start, 30) * word(builder, 0xBF58476D1CE4E5B9);
  return folded(folded(middle, 27) * word(builder, 0x94D049BB133111EB), 31);
}

std::optional<int64_t> seed_of(const Call& call) {
  if (!call.has("seed")) return std::nullopt;
  if (call.node().op_type == "Dropout") return call.integer("seed");
  return rt::convert<int64_t>(call.real("seed", 0));
}

/// Multiples of 2^-digits in [0, 1). They are float64, which no --precision lowers.
Value fractions(const Call& call, const Shape& shape, int digits = 53) {
  Builder& builder = call.builder();
  Randomness& randomness = call.scope().context().randomness;
  Value key = randomness.key;
  for (const Value step : randomness.steps) key = split_mix(key, cast(step, DType::U64));
  const Value own =
      split_mix(word(builder, seed_of(call).value_or(0)), word(builder, randomness.draws++));
  const Value bits =
      split_mix(key + own, builder.iota(DType::U64, shape, flatten(variables(shape), shape)));
  return cast(map(ScalarOp::ShiftRight, bits, like(bits, 64 - digits)), DType::F64) *
         std::ldexp(1, -digits);
}

/// `drawn`, except that a node with a seed starts with the numbers that `next` makes from an
/// Engine. Expected outputs that another runtime stored then still hold.
template <class Engine, class Next>
Value after_first_run(const Call& call, Value drawn, Next next) {
  const Randomness& randomness = call.scope().context().randomness;
  const std::optional<int64_t> seed = seed_of(call);
  if (!seed || randomness.nesting > 0 || drawn.node().count() > kMostStoredDraws) return drawn;
  Engine engine(static_cast<uint32_t>(*seed));
  Tensor values = Tensor::zeros(drawn.dtype(), drawn.shape());
  for (int64_t i = 0, count = values.count(); i < count; ++i)
    store_element(values.mutable_data(), i, next(engine));
  return select(equal(randomness.key, 0.0), call.builder().constant(std::move(values)), drawn);
}

/// Rounds float64 numbers of a distribution with these two parameters, which ONNX Runtime takes
/// from the C++ library.
template <template <class> class Distribution>
Value sample(const Call& call, Value drawn, DType dtype, double first, double second) {
  require(is_float(dtype), "it cannot draw ", dtype, " numbers");
  require(std::isfinite(first) && std::isfinite(second), "its parameters must be finite");
  const auto in = [&]<class T>(DType type, T a, T b) {
    return cast(after_first_run<std::minstd_rand0>(call, cast(drawn, type), Distribution<T>(a, b)),
                dtype);
  };
  if (dtype == DType::F64) return in(dtype, first, second);
  return in(DType::F32, static_cast<float>(first), static_cast<float>(second));
}

/// By Box and Muller's transform.
Value normal(const Call& call, DType dtype, const Shape& shape) {
  const double mean = call.real("mean", 0), scale = call.real("scale", 1);
  require(scale >= 0, "'scale' must not be negative");
  const Value radius = sqrt(log(1.0 - fractions(call, shape)) * -2.0);
  const Value angle = fractions(call, shape) * (2 * std::numbers::pi);
  if (scale == 0) return call.builder().full(shape, Scalar::of(dtype, mean));
  return sample<std::normal_distribution>(call, radius * map(ScalarOp::Cos, angle) * scale + mean,
                                          dtype, mean, scale);
}

Value uniform(const Call& call, DType dtype, const Shape& shape) {
  const double low = call.real("low", 0), high = call.real("high", 1);
  require(low <= high, "'low' must not be above 'high'");
  // No more digits than the type holds, so that a fraction is never rounded up to 1.
  const int digits = dtype == DType::F64   ? 53
                     : dtype == DType::F32 ? 24
                     : dtype == DType::F16 ? 11
                                           : 8;
  const Value drawn = fractions(call, shape, digits) * (high - low) + low;
  return sample<std::uniform_real_distribution>(call, drawn, dtype, low, high);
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

/// In training mode the first mask is that of ONNX's reference: numpy's numbers for the seed.
Outputs dropout(const Call& call) {
  const Value x = call.input(0);
  // They concern only training, which before opset 12 no runtime does.
  if (call.opset() < 12) call.ignore({"is_test", "ratio"});
  call.ignore({"seed"});
  call.ignore_inputs({1});
  if (!call.has_input(2) || call.known_integer(2, "its 'training_mode'") == 0) {
    const DType mask_type = call.opset() < 10 ? x.dtype() : DType::Bool;
    return {x, call.builder().full(x.shape(), Scalar::of(mask_type, 1))};
  }
  const double ratio = call.has_input(1) ? call.known_real(1, "its 'ratio'") : 0.5;
  require(ratio >= 0 && ratio < 1, "its 'ratio' must be at least 0 and below 1");
  if (ratio == 0) return {x, call.builder().full(x.shape(), Scalar::of(DType::Bool, 1))};
  const Value kept = after_first_run<std::mt19937>(
      call, fractions(call, x.shape()) >= ratio, [&](std::mt19937& engine) {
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
