#include <algorithm>
#include <limits>

#include "runtime/cuda/attention_decode.cuh"
#include "runtime/cuda/attention_mma.cuh"
#include "tests/emulator/checks.h"

namespace ingot::rt::testing {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct AttentionShape {
  int batch = 2, queries, keys, depth, value_depth = depth;
  int low = -queries, high = keys;
  bool masked = false, zero_hidden_rows = false;
};

template <class T, AttentionShape Shape, int Lanes = 2>
struct Attention {
  using Element = T;
  static constexpr int Batch = Shape.batch, Queries = Shape.queries, Keys = Shape.keys;
  static constexpr int Depth = Shape.depth, ValueDepth = Shape.value_depth;
  static constexpr int BandLow = Shape.low, BandHigh = Shape.high;
  static constexpr bool ZeroHiddenRows = Shape.zero_hidden_rows, ScaleOnly = !Shape.masked;
  static constexpr float Scale = 0.75F;

  const T *queries, *keys, *values;
  float* out;

  /// The first rows are the hard ones: hidden, all at the lowest float, NaN, and visible late.
  static float mask(int q, int key) {
    constexpr float kLowest = std::numeric_limits<float>::lowest();
    if (!Shape.masked) return 0.0F;
    if (q == 0) return -kInfinity;
    if (q == 1) return kLowest;
    if (q == 2 && key == Keys / 2) return std::numeric_limits<float>::quiet_NaN();
    if (q == 3) return key == Keys - 1 ? -200.0F : -kInfinity;
    return (q + key) % 3 == 0 ? kLowest : static_cast<float>(key % 4);
  }

  static void expect(bool in_range) {
    if (!in_range) emulator::fail("a functor's argument is out of range");
    emulator::require_previous_finished();
  }

  void score(int b, int q, int key, float (&dots)[2]) const {
    expect(b < Batch && q < Queries && key >= 0 && key < Keys && key % 2 == 0);
    dots[0] = dots[0] * Scale + mask(q, key);
    dots[1] = key + 1 < Keys ? dots[1] * Scale + mask(q, key + 1) : kInfinity;
  }

  static const T* address(const T* base, int rows, int depth, int b, int row, int d) {
    expect(b < Batch && row >= 0 && row < rows && d < depth && d % 8 == 0);
    return base + (b * rows + row) * depth + d;
  }
  static constexpr HeadsOperand LayoutQ{1, 1, 0, 0, Depth}, LayoutK = LayoutQ;
  static constexpr HeadsOperand LayoutV{1, 1, 0, 0, ValueDepth};
  const T* address_q(int b, int q, int d) const {
    return address(queries, Queries, Depth, b, q, d);
  }
  const T* address_k(int b, int key, int d) const { return address(keys, Keys, Depth, b, key, d); }
  const T* address_v(int b, int key, int d) const {
    return address(values, Keys, ValueDepth, b, key, d);
  }

  static void load(const T* from, float (&to)[8]) {
    for (int i = 0; i < 8; ++i) to[i] = convert<float>(from[i]);
  }
  void load_q(int b, int q, int d, float (&to)[8]) const { load(address_q(b, q, d), to); }
  void load_k(int b, int key, int d, float (&to)[8]) const { load(address_k(b, key, d), to); }
  void load_v(int b, int key, int d, float (&to)[8]) const { load(address_v(b, key, d), to); }

  void finish(int b, int q, int d, const float (&results)[Lanes]) const {
    float* to = out + (b * Queries + q) * ValueDepth + d;
    expect(b < Batch && q < Queries && d < ValueDepth && d % Lanes == 0 && *to == kUnwritten);
    std::copy_n(results, Lanes, to);
  }
};

template <class F>
void append_expected_row(const F& f, int b, int q, std::vector<double>& expected) {
  std::vector<double> scores(F::Keys, -kInfinity);
  double peak = -kInfinity, total = 0;
  for (int key = std::max(q + F::BandLow, 0); key < std::min(q + F::BandHigh, F::Keys); ++key) {
    double dot = 0;
    for (int d = 0; d < F::Depth; ++d) {
      dot += convert<double>(f.queries[(b * F::Queries + q) * F::Depth + d]) *
             convert<double>(f.keys[(b * F::Keys + key) * F::Depth + d]);
    }
    scores[key] = dot * F::Scale + F::mask(q, key);
    peak = std::max(peak, scores[key]);
  }
  for (double& score : scores) total += score = std::exp(score - peak);
  for (int d = 0; d < F::ValueDepth; ++d) {
    double sum = 0;
    for (int key = 0; key < F::Keys; ++key) {
      sum += scores[key] * convert<double>(f.values[(b * F::Keys + key) * F::ValueDepth + d]);
    }
    expected.push_back(F::ZeroHiddenRows && peak == -kInfinity ? 0 : sum / total);
  }
}

template <class F>
void check_attention(void (*launcher)(const F&, const Context&), double tolerance) {
  using T = typename F::Element;
  const auto queries = random_values<T>(F::Batch * F::Queries * F::Depth, 1);
  const auto keys = random_values<T>(F::Batch * F::Keys * F::Depth, 2);
  const auto values = random_values<T>(F::Batch * F::Keys * F::ValueDepth, 3);
  std::vector<float> out(F::Batch * F::Queries * F::ValueDepth, kUnwritten);
  const F functor{queries.data(), keys.data(), values.data(), out.data()};
  launcher(functor, {});
  std::vector<double> expected;
  for (int row = 0; row < F::Batch * F::Queries; ++row) {
    append_expected_row(functor, row / F::Queries, row % F::Queries, expected);
  }
  check_close(out, expected, tolerance);
}

/// The weights are rounded to the element type, and the values are at most 1.
template <class T, AttentionShape Shape, AttentionMmaConfig Config>
void check_prefill() {
  using F = Attention<T, Shape, Config.key_splits == 1 ? 8 : 2>;
  check_attention(launch_attention_mma<F, Config>, std::is_same_v<T, Half> ? 0x1p-11 : 0x1p-8);
}

template <class T, AttentionShape Shape, DecodeConfig Config>
void check_decode() {
  using F = Attention<T, Shape>;
  check_attention(launch_attention_decode<F, Config>, 1e-5);
}

TEST_CASE("Prefill attention covers ragged tiles and depths") {
  check_prefill<Half, {.queries = 32, .keys = 64, .depth = 64}, {.warps = 2}>();
  check_prefill<Half, {.queries = 1, .keys = 1, .depth = 8}, AttentionMmaConfig{}>();
  check_prefill<BFloat16, {.queries = 37, .keys = 101, .depth = 40, .value_depth = 24}, {2, 32}>();
  check_prefill<Half, {.queries = 5, .keys = 40, .depth = 256}, {1, 16}>();
  check_prefill<Half, {.queries = 21, .keys = 20, .depth = 8, .value_depth = 88}, {2, 16}>();
}

TEST_CASE("Prefill attention merges split keys") {
  check_prefill<Half, {.queries = 20, .keys = 128, .depth = 64}, {1, 32, 4}>();
  check_prefill<Half, {.queries = 35, .keys = 131, .depth = 16, .value_depth = 40}, {2, 16, 3}>();
  check_prefill<Half, {.queries = 16, .keys = 9, .depth = 8}, {1, 16, 4}>();
}

TEST_CASE("Prefill attention gives a warp two strips, in one stage or two") {
  check_prefill<Half, {.queries = 64, .keys = 96, .depth = 32}, {2, 32, 1, 2, 1}>();
  check_prefill<Half, {.queries = 40, .keys = 200, .depth = 64}, {1, 64, 1, 2, 2}>();
  check_prefill<Half, {.queries = 90, .keys = 121, .depth = 24, .low = -7, .high = 32},
                {2, 16, 1, 2, 2}>();
}

TEST_CASE("Prefill attention applies bands") {
  check_prefill<Half, {.queries = 100, .keys = 100, .depth = 16, .high = 1}, {2, 16, 2}>();
  check_prefill<Half, {.queries = 90, .keys = 121, .depth = 8, .low = -7, .high = 32}, {2, 16}>();
  check_prefill<Half, {.queries = 90, .keys = 30, .depth = 8, .low = -25, .high = -20}, {1, 32}>();
}

TEST_CASE("Prefill attention survives extreme masks") {
  check_prefill<Half, {.queries = 19, .keys = 77, .depth = 16, .masked = true}, {1, 32}>();
  check_prefill<Half,
                {.queries = 40,
                 .keys = 77,
                 .depth = 16,
                 .low = -11,
                 .masked = true,
                 .zero_hidden_rows = true},
                {1, 16, 2}>();
}

TEST_CASE("Decode attention covers any number of keys and any depth") {
  check_decode<Half, {.queries = 1, .keys = 1, .depth = 8}, {.threads = 32}>();
  check_decode<float, {.queries = 3, .keys = 131, .depth = 40, .value_depth = 80},
               {.threads = 96}>();
  check_decode<BFloat16, {.queries = 1, .keys = 70, .depth = 256, .value_depth = 24},
               {.threads = 1024}>();
}

TEST_CASE("Decode attention merges the blocks of a cluster") {
  check_decode<Half, {.queries = 1, .keys = 513, .depth = 64}, {.splits = 4}>();
  check_decode<Half, {.queries = 2, .keys = 5, .depth = 128}, {.threads = 64, .splits = 8}>();
}

TEST_CASE("Decode attention applies bands and survives extreme masks") {
  check_decode<Half, {.queries = 8, .keys = 45, .depth = 64, .masked = true}, {.threads = 32}>();
  check_decode<Half, {.queries = 9, .keys = 3, .depth = 16, .low = -4, .high = -2},
               {.threads = 32}>();
  check_decode<Half,
               {.queries = 6,
                .keys = 99,
                .depth = 64,
                .low = 9,
                .high = 97,
                .masked = true,
                .zero_hidden_rows = true},
               {64, 2}>();
}

}  // namespace
}  // namespace ingot::rt::testing
