// What generated functors use besides the scalar functions.
#pragma once

#include "runtime/model.h"
#include "runtime/operand.h"
#include "runtime/packet.h"

#define INGOT_LANES(count) INGOT_UNROLL for (int lane = 0; lane < (count); ++lane)

#ifdef __CUDACC__
#define INGOT_METHOD __device__ __forceinline__
#define INGOT_ROLLED _Pragma("unroll 1")
#else
#define INGOT_METHOD INGOT_FN
#define INGOT_ROLLED
#endif

namespace ingot::rt {

// Index arithmetic. The plain forms are for dividends that cannot be negative.
template <class T>
INGOT_FN T quotient(T a, T b) {
  return static_cast<T>(std::make_unsigned_t<T>(a) / std::make_unsigned_t<T>(b));
}
template <class T>
INGOT_FN T modulo(T a, T b) {
  return a - quotient(a, b) * b;
}
template <class T>
INGOT_FN T floor_quotient(T a, T b) {
  return a / b - (a % b < 0 ? 1 : 0);
}
template <class T>
INGOT_FN T floor_modulo(T a, T b) {
  return a - floor_quotient(a, b) * b;
}

/// A positive divisor that is known only at the launch. Dividing by it costs what a constant does.
struct Divisor {
  int value;
  int shift = 31;
  uint32_t multiplier = 0;

  explicit Divisor(int64_t divisor) : value(static_cast<int>(divisor)) {
    while (int64_t{1} << (shift - 31) < divisor) ++shift;
    multiplier = static_cast<uint32_t>(((uint64_t{1} << shift) + value - 1) / value);
  }
};

template <class T>
INGOT_FN T quotient(T a, const Divisor& b) {
  static_assert(sizeof(T) == 4);
  return static_cast<T>(uint64_t{static_cast<uint32_t>(a)} * b.multiplier >> b.shift);
}
template <class T>
INGOT_FN T modulo(T a, const Divisor& b) {
  return a - quotient(a, b) * b.value;
}
template <class T>
INGOT_FN T floor_quotient(T a, const Divisor& b) {
  return a < 0 ? ~quotient(~a, b) : quotient(a, b);
}
template <class T>
INGOT_FN T floor_modulo(T a, const Divisor& b) {
  return a - floor_quotient(a, b) * b.value;
}

/// What a shared kernel's ImageOperand leaves out.
struct ImageSizes {
  int images, height, width;
  Divisor output_height, output_width;
};

inline ImageOperand with_sizes(ImageOperand image, const ImageSizes& sizes) {
  image.images = sizes.images;
  image.height = sizes.height;
  image.width = sizes.width;
  image.output_height = sizes.output_height.value;
  image.output_width = sizes.output_width.value;
  return image;
}

/// Whether several rungs share the kernel. Its sizes are then members, not constants.
template <class F>
constexpr bool shared_v = requires { F::Grain; };

/// Whether a kernel's Packets, Rows, Queries or M is a multiple of `unit` in every launch.
template <class F>
constexpr bool comes_in(int unit) {
  if constexpr (shared_v<F>) {
    return F::Grain % unit == 0;
  } else if constexpr (requires { F::Packets; }) {
    return F::Packets % unit == 0;
  } else if constexpr (requires { F::Queries; }) {
    return F::Queries % unit == 0;
  } else if constexpr (requires { F::Rows; }) {
    return F::Rows % unit == 0;
  } else {
    return F::M % unit == 0;
  }
}
template <class F, int Unit>
constexpr bool comes_in_v = comes_in<F>(Unit);

/// An index from data, counted from the end if negative. One out of range gives 0, and is reported
/// unless an earlier fault, which may be its cause, was.
INGOT_FN int64_t checked_index(int64_t index, int64_t extent, int* fault, int site,
                               bool wanted = true) {
  if (index >= -extent && index < extent) return index < 0 ? index + extent : index;
  if (wanted && *fault == 0) *fault = site + 1;
  return 0;
}

/// Reads what is set before a run and stays, so that all that follows from it is computed once.
template <class T>
INGOT_METHOD T load_fixed(const T* place) {
#ifdef __CUDACC__
  return __ldg(place);
#else
  return *place;
#endif
}

/// How many of a kernel's `all` rows or packets, or of its batch, this run needs. The rest hold
/// only a rung's spare rows. These may be asked before await_previous().
template <class F, class Count>
INGOT_METHOD Count live_rows(const F& functor, Count all) {
  if constexpr (requires { &F::live_rows; }) all = functor.live_rows();
  return all;
}

template <class F>
INGOT_METHOD int live_batch(const F& functor, int all) {
  if constexpr (requires { &F::live_batch; }) all = functor.live_batch();
  return all;
}

template <class F>
constexpr bool skips_v = requires { &F::live_rows; } || requires { &F::live_batch; };

/// Which of `count` pieces of work comes at this turn. Later turns stay as they are.
template <class F>
INGOT_METHOD int at_turn(const F& functor, int turn, int count) {
  if constexpr (requires { functor.backwards; }) {
    if (functor.backwards && turn < count) turn = count - 1 - turn;
  }
  return turn;
}

/// Copies a product's sums. A NaN may come from a zero that B holds for an absent term, so such a
/// sum is taken again without those. See "Absent terms" in docs/kernels.md.
template <class F, int Parts, int Lanes>
INGOT_METHOD void mend_sums(const F& functor, int b, int m, int n,
                            const float (&given)[Parts][Lanes], float (&sums)[Parts][Lanes]) {
  constexpr int PacketLength = 16 / sizeof(typename F::Element);
  bool has_nan = false;
  INGOT_LANES(Parts * Lanes) {
    const float sum = sums[lane / Lanes][lane % Lanes] = given[lane / Lanes][lane % Lanes];
    has_nan |= sum != sum;
  }
  if (__builtin_expect(!has_nan, true)) return;
  INGOT_ROLLED for (int which = 0; which < Parts * Lanes; ++which) {
    const int column = (n + which % Lanes) * Parts + which / Lanes;
    float again = 0;
    INGOT_ROLLED for (int k = 0; k < F::K && again == again; ++k) {
      const int row = functor.own_weight(b, column, k), start = k - k % PacketLength;
      if (row < 0 || !functor.has_a(b, m, start)) continue;
      again += convert<float>(functor.address_a(b, m, start)[k - start]) *
               convert<float>(functor.address_b(b, row, start)[k - start]);
    }
    INGOT_LANES(Parts * Lanes) {
      float& sum = sums[lane / Lanes][lane % Lanes];
      if (lane == which && sum != sum) sum = again;
    }
  }
}

template <class T>
T* in_arena(const Context& context, size_t offset) {
  return reinterpret_cast<T*>(context.arena + offset);
}

/// Null if the run has no spare rows, so that its kernels need not wait for the number.
inline const int32_t* count_of_rows(const Context& context, size_t offset) {
  return context.is_full ? nullptr : in_arena<int32_t>(context, offset);
}

template <class T>
const T* in_weights(const Context& context, size_t offset) {
  return reinterpret_cast<const T*>(context.weights + offset);
}

/// The order of a stable sort, in which NaN is the largest value.
template <bool Descending, class Key>
INGOT_METHOD bool key_sorts_before(Key a, Key b, bool a_is_earlier) {
  if (a == b || (a != a && b != b)) return a_is_earlier;
  return (a < b || b != b) != Descending;
}

template <class F>
INGOT_METHOD bool sorts_before(const F& functor, int64_t row, int64_t first, int64_t second) {
  return key_sorts_before<F::Descending>(functor.key(row, first), functor.key(row, second),
                                         first < second);
}

}  // namespace ingot::rt
