// A few neighbouring elements that move as one aligned load or store.
#pragma once

#include "runtime/scalar.h"

namespace ingot::rt {

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Packet {
  T lanes[N];

  INGOT_FN T& operator[](int lane) { return lanes[lane]; }
  INGOT_FN const T& operator[](int lane) const { return lanes[lane]; }
};

/// What a product of such elements is summed in.
template <class Element>
using Sum = std::conditional_t<std::is_integral_v<Element>, int32_t, float>;

/// The second operand of an 8-bit product may differ from the first in its sign or its format.
template <class F>
using ElementOfB =
    std::remove_cvref_t<decltype(*static_cast<const F*>(nullptr)->address_b(0, 0, 0))>;

namespace detail {

// nvcc splits the copy of a struct of small members, but never that of these words.
template <int Bytes>
struct Word;
template <>
struct Word<1> {
  using Type = uint8_t;
};
template <>
struct Word<2> {
  using Type = uint16_t;
};
template <>
struct Word<4> {
  using Type = uint32_t;
};
#ifdef __CUDACC__
template <>
struct Word<8> {
  using Type = uint2;
};
template <>
struct Word<16> {
  using Type = uint4;
};
#endif

}  // namespace detail

template <int N, class T>
INGOT_FN Packet<T, N> load_packet(const T* from) {
  Packet<T, N> packet;
#ifdef __CUDA_ARCH__
  using Word = typename detail::Word<alignof(Packet<T, N>)>::Type;
  Word words[sizeof(packet) / sizeof(Word)];
  INGOT_UNROLL
  for (int i = 0; i < int(sizeof(packet) / sizeof(Word)); ++i) {
    words[i] = reinterpret_cast<const Word*>(from)[i];
  }
  memcpy(&packet, words, sizeof(packet));
#else
  __builtin_memcpy(&packet, from, sizeof(packet));
#endif
  return packet;
}

/// Zeros unless it is `wanted`.
template <int N, class T>
INGOT_FN Packet<T, N> load_packet(const T* from, bool wanted) {
  Packet<T, N> packet{};
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) < 4 && sizeof(packet) % 4 == 0) {
    constexpr int Words = sizeof(packet) / 4;
    Packet<uint32_t, Words> words{};
    if (wanted) words = load_packet<Words>(reinterpret_cast<const uint32_t*>(from));
    // Or nvcc chooses lane by lane, which takes an instruction or two for each.
    INGOT_UNROLL
    for (int i = 0; i < Words; ++i) asm("" : "+r"(words[i]));
    memcpy(&packet, &words, sizeof(packet));
  } else
#endif
  {
    if (wanted) packet = load_packet<N>(from);
  }
  return packet;
}

template <int N, class T>
INGOT_FN void store_packet(T* to, const Packet<T, N>& packet) {
#ifdef __CUDA_ARCH__
  using Word = typename detail::Word<alignof(Packet<T, N>)>::Type;
  Word words[sizeof(packet) / sizeof(Word)];
  memcpy(words, &packet, sizeof(packet));
  INGOT_UNROLL
  for (int i = 0; i < int(sizeof(packet) / sizeof(Word)); ++i) {
    reinterpret_cast<Word*>(to)[i] = words[i];
  }
#else
  __builtin_memcpy(to, &packet, sizeof(packet));
#endif
}

/// Rounds computed values to their stored type, two at a time where the hardware can.
template <class T, class Wide, int N>
INGOT_FN Packet<T, N> narrow(const Wide (&values)[N]) {
  Packet<T, N> packet;
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 2 && sizeof(Wide) == 4 && N % 2 == 0) {
    uint32_t pairs[N / 2];
    INGOT_UNROLL
    for (int i = 0; i < N / 2; ++i) pairs[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    memcpy(&packet, pairs, sizeof(packet));
  } else
#endif
  {
    INGOT_UNROLL
    for (int i = 0; i < N; ++i) packet[i] = convert<T>(values[i]);
  }
  return packet;
}

/// op_quantize of each value, two at a time where the hardware can.
template <class Level, int N>
INGOT_FN Packet<Level, N> quantized(const float (&values)[N]) {
  Packet<Level, N> packet;
#ifdef __CUDA_ARCH__
  if constexpr (N % 2 == 0) {
    uint32_t words[(N + 3) / 4];
    INGOT_UNROLL
    for (int i = 0; i < N; i += 4) {
      const uint32_t above = i + 2 < N ? quantize_pair<Level>(values[i + 2], values[i + 3], 0) : 0;
      words[i / 4] = quantize_pair<Level>(values[i], values[i + 1], above);
    }
    memcpy(&packet, words, sizeof(packet));
  } else
#endif
  {
    INGOT_UNROLL
    for (int i = 0; i < N; ++i) packet[i] = op_quantize<Level>(values[i]);
  }
  return packet;
}

}  // namespace ingot::rt
