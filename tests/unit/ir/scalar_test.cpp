#include "runtime/scalar.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>

#include "ir/interpreter/interpreter.h"

namespace ingot {
namespace {

using namespace rt;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// The largest `error(x)` over a spread of floats of both signs, up to `limit` in size.
template <class Error>
double worst(float limit, Error error) {
  double largest = 0;
  for (uint32_t bits = 1; bits < bit_cast<uint32_t>(limit); bits += 2477) {
    for (const float x : {bit_cast<float>(bits), -bit_cast<float>(bits)})
      largest = op_max(largest, error(x));
  }
  return largest;
}

double ulps(float actual, double expected) {
  const float size = std::abs(static_cast<float>(expected));
  return std::abs(actual - expected) / (std::nextafter(size, kInfinity) - size);
}

TEST_CASE("integers wrap") {
  CHECK(op_add(INT32_MAX, 1) == INT32_MIN);
  CHECK(op_sub<uint8_t>(0, 1) == 255);
  CHECK(op_mul<uint16_t>(65535, 65535) == 1);
  CHECK(op_mul<int64_t>(INT64_MAX, 2) == -2);
  CHECK(op_neg(INT64_MIN) == INT64_MIN);
  CHECK(op_abs<int8_t>(-128) == -128);
}

TEST_CASE("integer division never traps") {
  CHECK(op_div(-7, 2) == -3);
  CHECK(op_div(7, 0) == 0);
  CHECK(op_div(INT32_MIN, -1) == INT32_MIN);
  CHECK(op_div(UINT32_MAX - 1, UINT32_MAX) == 0);
  CHECK(op_rem<int64_t>(INT64_MIN, -1) == 0);
  CHECK(op_mod(7, 0) == 0);
}

TEST_CASE("mod follows the divisor and rem the dividend") {
  CHECK(op_mod(-7, 3) == 2);
  CHECK(op_mod(7, -3) == -2);
  CHECK(op_mod(-6, 3) == 0);
  CHECK(op_rem(-7, 3) == -1);
  CHECK(op_mod(-7.5F, 2.0F) == 0.5F);
  CHECK(op_rem(-7.5, 2.0) == -1.5);
}

TEST_CASE("powers and shifts") {
  CHECK(op_pow(-3, 3) == -27);
  CHECK(op_pow<int64_t>(3, 39) == 4052555153018976267);
  CHECK(op_pow(0, 0) == 1);
  CHECK(op_pow(2, -1) == 0);
  CHECK(op_pow(-1, -3) == -1);
  CHECK(op_pow(-2.0F, 3.0F) == -8);
  CHECK(op_shift_left<uint8_t>(129, 1) == 2);
  CHECK(op_shift_left(1U, 32U) == 0);
  CHECK(op_shift_left(1, -1) == 0);
  CHECK(op_shift_right<uint64_t>(UINT64_MAX, 64) == 0);
  CHECK(op_shift_right(-8, 40) == -1);
}

TEST_CASE("NaN survives min, max and sign, and ties round to even") {
  for (const float result : {op_min(kNan, 1.0F), op_min(1.0F, kNan), op_max(kNan, 1.0F),
                             op_max(1.0F, kNan), op_sign(kNan)}) {
    CHECK(std::isnan(result));
  }
  CHECK(op_round(2.5F) == 2);
  CHECK(op_round(-3.5) == -4);
}

TEST_CASE("bools add as or, and multiply as and") {
  CHECK(op_add(true, true));
  CHECK(op_max(false, true));
  CHECK_FALSE(op_mul(true, false));
  CHECK_FALSE(op_min(true, false));
  CHECK_FALSE(op_not(true));
}

TEST_CASE("casts saturate from floats and wrap from integers") {
  CHECK(Scalar::of(DType::I32, 1e20).integer == INT32_MAX);
  CHECK(Scalar::of(DType::I64, kNan).integer == 0);
  CHECK(Scalar::of_integer(DType::I8, 200).integer == -56);
  CHECK(Scalar::of(DType::F16, 65519).real == 65504);
  CHECK(Scalar::of(DType::F16, 65520).real == kInfinity);
  CHECK(Scalar::of(DType::F16, 2049).real == 2048);
  CHECK(Scalar::highest(DType::U64).as_double() == 0x1p64);
  CHECK(evaluate_scalar(ScalarOp::Bitcast, DType::U16, {Scalar::of(DType::BF16, 1)}).integer ==
        0x3F80);
  CHECK(evaluate_scalar(ScalarOp::Sqrt, DType::I32, {Scalar::of(DType::I32, 17)}).integer == 4);
}

TEST_CASE("the host's exp, erf and tanh are within 2 ulp") {
  CHECK(worst(88.72F, [](float x) { return ulps(op_exp(x), std::exp(double{x})); }) <= 2);
  CHECK(worst(100, [](float x) { return ulps(op_erf(x), std::erf(double{x})); }) <= 2);
  CHECK(worst(100, [](float x) { return ulps(op_tanh(x), std::tanh(double{x})); }) <= 2);
  CHECK(op_tanh(-kInfinity) == -1);
  CHECK(std::signbit(op_tanh(-0.0F)));
  CHECK(std::isnan(op_tanh(kNan)));
  CHECK(op_exp(0.0F) == 1);
  CHECK(op_exp(-kInfinity) == 0);
  CHECK(op_exp(-103.0F) == std::exp(-103.0F));
  CHECK(op_exp(88.73F) == kInfinity);
  CHECK(op_exp(kInfinity) == kInfinity);
  CHECK(op_erf(-kInfinity) == -1);
  CHECK(std::isnan(op_exp(kNan)));
  CHECK(std::isnan(op_erf(kNan)));
}

TEST_CASE("so are its expm1 and log1p") {
  CHECK(worst(88.72F, [](float x) { return ulps(op_expm1(x), std::expm1(double{x})); }) <= 2);
  CHECK(worst(kInfinity,
              [](float x) { return x > -1 ? ulps(op_log1p(x), std::log1p(double{x})) : 0; }) <= 2);
  for (const auto function : {op_expm1<float>, op_log1p<float>}) {
    CHECK(function(kInfinity) == kInfinity);
    CHECK(std::signbit(function(-0.0F)));
    CHECK(!std::signbit(function(0.0F)));
    CHECK(std::isnan(function(kNan)));
  }
  CHECK(op_expm1(88.73F) == kInfinity);
  CHECK(op_expm1(-kInfinity) == -1);
  CHECK(op_log1p(-1.0F) == -kInfinity);
  for (const float below : {-1.0000001F, -2.0F, -3e38F, -kInfinity})
    CHECK(std::isnan(op_log1p(below)));
}

TEST_CASE("the host's sigmoid is within 3 ulp") {
  CHECK(worst(87, [](float x) { return ulps(op_sigmoid(x), 1 / (1 + std::exp(-double{x}))); }) <=
        3);
  for (const float large : {87.5F, 88.5F, 89.0F, 200.0F, 3e38F, kInfinity}) {
    CHECK(op_sigmoid(large) == 1);
    CHECK(op_sigmoid(-large) >= 0);
    CHECK(op_sigmoid(-large) < std::numeric_limits<float>::min());
  }
  CHECK(op_sigmoid(-kInfinity) == 0);
  CHECK(op_sigmoid(0.0F) == 0.5F);
  CHECK(std::isnan(op_sigmoid(kNan)));
}

TEST_CASE("the fast forms keep their bounds") {
  CHECK(worst(100, [](float x) { return std::abs(fast_erf(x) - std::erf(double{x})); }) < 4e-7);
  CHECK(worst(100, [](float x) { return std::abs(fast_tanh(x) / std::tanh(double{x}) - 1); }) <
        1e-5);
  CHECK(worst(80, [](float x) {
          return std::abs(fast_sigmoid(x) * (1 + std::exp(-double{x})) - 1);
        }) < 1e-5);
  for (const auto function : {fast_erf, fast_tanh, fast_sigmoid}) {
    CHECK(function(kInfinity) == 1);
    CHECK(function(-kInfinity) == (function == fast_sigmoid ? 0 : -1));
    CHECK(std::isnan(function(kNan)));
  }
}

TEST_CASE("the fast sine and cosine keep their bounds for every float16, and a little beyond") {
  double error = 0;
  for (uint16_t bits = 1; bits < 0x7C00; ++bits) {
    for (const float factor : {1.0F, -1.0F, 3.999F}) {
      const float x = widen(bit_cast<Half>(bits)) * factor;
      error = std::max({error, std::abs(fast_sin(x) / std::sin(double{x}) - 1),
                        std::abs(fast_cos(x) / std::cos(double{x}) - 1)});
      REQUIRE((std::abs(fast_sin(x)) <= 1 && std::abs(fast_cos(x)) <= 1));
    }
  }
  CHECK(error < 1e-5);
  CHECK(fast_cos(0) == 1);
  CHECK(std::signbit(fast_sin(-0.0F)));
  for (const float x : {kInfinity, -kInfinity, kNan, 1e9F}) {
    CHECK(std::isnan(fast_sin(x)));
    CHECK(std::isnan(fast_cos(x)));
  }
}

TEST_CASE("the shortcuts for GELU keep their bounds") {
  for (const float c : {0.5F, 0.70710678F, 0.70703125F, 1.0F}) {
    CHECK(worst(100, [&](float x) {
            const double exact = x * std::erfc(-double{c} * x) / 2;
            return std::abs(fast_gelu(x, c) - exact) / std::max(1.0, std::abs(exact));
          }) < 1e-6);
    CHECK(fast_gelu(kInfinity, c) == kInfinity);
    CHECK(std::isnan(fast_gelu(-kInfinity, c)));
    CHECK(std::isnan(fast_gelu(kNan, c)));
  }
  CHECK(worst(100, [](float x) {
          return std::abs(fast_one_plus_tanh(x) - (1 + std::tanh(double{x})));
        }) < 1e-6);
  CHECK(fast_one_plus_tanh(kInfinity) == 2);
  CHECK(fast_one_plus_tanh(-kInfinity) == 0);
  CHECK(std::isnan(fast_one_plus_tanh(kNan)));
}

}  // namespace
}  // namespace ingot
