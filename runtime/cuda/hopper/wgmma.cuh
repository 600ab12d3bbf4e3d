// Warpgroup matrix instructions, one for each width: ptxas may serialise a tile that is pieced
// together from narrower ones.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt::hopper {

/// Describes an operand of swizzled rows, of 128 or 64 bytes, which come in groups of 8.
/// A transposed operand is wider than one row: its panels of 64 columns are `panel_bytes` apart.
template <int Bytes>
struct SwizzledRows {
  uint32_t low;

  static INGOT_DEVICE SwizzledRows at(uint32_t address, uint32_t panel_bytes = 16) {
    return {(address & 0x3FFFF) >> 4 | panel_bytes >> 4 << 16};
  }
  INGOT_DEVICE SwizzledRows operator+(uint32_t bytes) const { return {low + (bytes >> 4)}; }
  INGOT_DEVICE uint64_t bits() const {
    return low | uint64_t{8 * Bytes >> 4} << 32 | uint64_t{128 / Bytes} << 62;
  }
};
using Descriptor = SwizzledRows<128>;

/// An operand with no swizzle, in blocks of 8 rows by 16 bytes. Neighbours along k follow each
/// other.
struct PlainBlocks {
  static constexpr int Bytes = 128;
  uint32_t low, high;

  static INGOT_DEVICE PlainBlocks at(uint32_t address, uint32_t bytes_to_next_rows) {
    return {SwizzledRows<128>::at(address, Bytes).low, bytes_to_next_rows >> 4};
  }
  INGOT_DEVICE PlainBlocks operator+(uint32_t bytes) const { return {low + (bytes >> 4), high}; }
  INGOT_DEVICE uint64_t bits() const { return low | uint64_t{high} << 32; }
};

/// One instruction sums over this many bytes of each row.
inline constexpr int SliceBytes = 32;

/// Comes before a batch of instructions, after the last ordinary access to their registers.
INGOT_DEVICE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INGOT_DEVICE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
INGOT_DEVICE void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Stops the compiler from moving uses of these registers across a begin or an await.
template <int Count>
INGOT_DEVICE void pin(float (&values)[Count]) {
  INGOT_UNROLL
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <class Integer, int Count>
INGOT_DEVICE void pin(Integer (&values)[Count]) {
  INGOT_UNROLL
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

/// What follows an instruction's operands in shared memory: factors of 1, and no transposition.
template <class Element>
struct WgmmaTail {
  static constexpr char Text[] = ", 1, 1";
};
template <class Element>
  requires is_half_v<Element>
struct WgmmaTail<Element> {
  static constexpr char Text[] = ", 1, 1, 0, 0";
};

/// A 64 x Width product, added to the sums `d` or, without `Add`, replacing them.
/// multiply() takes both operands from shared memory, with k along their rows.
/// multiply_held() takes A from four registers. If `Transposed`, B has one row for each k.
/// multiply_held_floats() is the same for tf32.
template <int Width>
struct Wgmma;

// clang-format off
#define INGOT_EIGHT(r, i) r(d[i]), r(d[i + 1]), r(d[i + 2]), r(d[i + 3]), \
                          r(d[i + 4]), r(d[i + 5]), r(d[i + 6]), r(d[i + 7])
#define INGOT_SUMS_16(r) INGOT_EIGHT(r, 0)
#define INGOT_SUMS_32(r) INGOT_SUMS_16(r), INGOT_EIGHT(r, 8)
#define INGOT_SUMS_48(r) INGOT_SUMS_32(r), INGOT_EIGHT(r, 16)
#define INGOT_SUMS_64(r) INGOT_SUMS_48(r), INGOT_EIGHT(r, 24)
#define INGOT_SUMS_80(r) INGOT_SUMS_64(r), INGOT_EIGHT(r, 32)
#define INGOT_SUMS_96(r) INGOT_SUMS_80(r), INGOT_EIGHT(r, 40)
#define INGOT_SUMS_112(r) INGOT_SUMS_96(r), INGOT_EIGHT(r, 48)
#define INGOT_SUMS_128(r) INGOT_SUMS_112(r), INGOT_EIGHT(r, 56)
#define INGOT_SUMS_144(r) INGOT_SUMS_128(r), INGOT_EIGHT(r, 64)
#define INGOT_SUMS_160(r) INGOT_SUMS_144(r), INGOT_EIGHT(r, 72)
#define INGOT_SUMS_176(r) INGOT_SUMS_160(r), INGOT_EIGHT(r, 80)
#define INGOT_SUMS_192(r) INGOT_SUMS_176(r), INGOT_EIGHT(r, 88)
#define INGOT_SUMS_208(r) INGOT_SUMS_192(r), INGOT_EIGHT(r, 96)
#define INGOT_SUMS_224(r) INGOT_SUMS_208(r), INGOT_EIGHT(r, 104)
#define INGOT_SUMS_240(r) INGOT_SUMS_224(r), INGOT_EIGHT(r, 112)
#define INGOT_SUMS_256(r) INGOT_SUMS_240(r), INGOT_EIGHT(r, 120)

#define INGOT_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define INGOT_NAMES_32 INGOT_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define INGOT_NAMES_48 INGOT_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define INGOT_NAMES_64 INGOT_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define INGOT_NAMES_80 INGOT_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define INGOT_NAMES_96 INGOT_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define INGOT_NAMES_112 INGOT_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define INGOT_NAMES_128 INGOT_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define INGOT_NAMES_144 INGOT_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define INGOT_NAMES_160 INGOT_NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define INGOT_NAMES_176 INGOT_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define INGOT_NAMES_192 INGOT_NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define INGOT_NAMES_208 INGOT_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define INGOT_NAMES_224 INGOT_NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define INGOT_NAMES_240 INGOT_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define INGOT_NAMES_256 INGOT_NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"

#define INGOT_FROM_SHARED(n, sum, held, tail, i0, i1, i2, i3, i4, i5, ...)                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k%" #i3 "." sum ".%" #i4 ".%" #i5          \
               " {" INGOT_NAMES_##n "}, %" #i0 ", %" #i1 ", %" #i2 tail ";"                       \
               : INGOT_SUMS_##n(held)                                                             \
               : "l"(a.bits()), "l"(b.bits()), "n"(int(Add)), "n"(SliceBytes / int(sizeof(A))),   \
                 "C"(TensorType<A>::Name), "C"(TensorType<B>::Name) __VA_OPT__(,) __VA_ARGS__)

#define INGOT_FROM_HELD(n, sum, held, tail, i0, i1, i2, i3, i4, type_a, type_b, last)             \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n sum ".%" #type_a ".%" #type_b               \
               " {" INGOT_NAMES_##n "}, {%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4          \
               ", 1" tail ";"                                                                     \
               : INGOT_SUMS_##n(held)                                                             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()),                       \
                 "C"(TensorType<A>::Name), last)

// i0 to i6 number the operands that follow the sums.
#define INGOT_WGMMA(n, i0, i1, i2, i3, i4, i5, i6)                                                \
  template <>                                                                                     \
  struct Wgmma<n> {                                                                               \
    template <class A, bool Add = true, class B = A, class RowsA, class RowsB>                    \
    static INGOT_DEVICE void multiply(Sum<A>* d, RowsA a, RowsB b) {                              \
      if constexpr (std::is_integral_v<A>) {                                                      \
        INGOT_FROM_SHARED(n, "s32", "+r", "", i0, i1, i2, i3, i4, i5);                            \
      } else {                                                                                    \
        INGOT_FROM_SHARED(n, "f32", "+f", "%" #i6, i0, i1, i2, i3, i4, i5,                        \
                          "C"(WgmmaTail<A>::Text));                                               \
      }                                                                                           \
    }                                                                                             \
    template <class A, bool Transposed, class B = A, class RowsB>                                 \
    static INGOT_DEVICE void multiply_held(Sum<A> (&d)[n / 2], const uint32_t* a, RowsB b) {      \
      if constexpr (std::is_integral_v<A>) {                                                      \
        INGOT_FROM_HELD(n, "k32.s32", "+r", "", i0, i1, i2, i3, i4, i5, i6,                       \
                        "C"(TensorType<B>::Name));                                                \
      } else {                                                                                    \
        INGOT_FROM_HELD(n, "k16.f32", "+f", ", 1, 1, %" #i6, i0, i1, i2, i3, i4, i5, i5,          \
                        "n"(int(Transposed)));                                                    \
      }                                                                                           \
    }                                                                                             \
    template <bool Add>                                                                           \
    static INGOT_DEVICE void multiply_held_floats(float (&d)[n / 2], const uint32_t* a,           \
                                                  Descriptor b) {                                 \
      asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k8.f32.tf32.tf32"                      \
                   " {" INGOT_NAMES_##n "}, {%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4      \
                   ", %" #i5 ", 1, 1;"                                                            \
                   : INGOT_SUMS_##n("+f")                                                         \
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "n"(int(Add)));   \
    }                                                                                             \
  };

INGOT_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
INGOT_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
INGOT_WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
INGOT_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
INGOT_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
INGOT_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
INGOT_WGMMA(112, 56, 57, 58, 59, 60, 61, 62)
INGOT_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
INGOT_WGMMA(144, 72, 73, 74, 75, 76, 77, 78)
INGOT_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
INGOT_WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
INGOT_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
INGOT_WGMMA(208, 104, 105, 106, 107, 108, 109, 110)
INGOT_WGMMA(224, 112, 113, 114, 115, 116, 117, 118)
INGOT_WGMMA(240, 120, 121, 122, 123, 124, 125, 126)
INGOT_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

/// Starts the product of two operands whose rows have `Depth` 16-bit values, in panels of 64.
template <class Element, int Depth, int PanelA, int PanelB, bool Add, int Count, class Rows>
INGOT_DEVICE void start_panels(float (&sums)[Count], Rows a, Rows b) {
  using Product = Wgmma<2 * Count>;
  begin_wgmma();
  Product::template multiply<Element, Add>(sums, a, b);
  INGOT_UNROLL
  for (int slice = 1; slice < divide_up(Depth, 16); ++slice) {
    const int panel = slice / 4, within = slice % 4 * SliceBytes;
    Product::template multiply<Element>(sums, a + (panel * PanelA + within),
                                        b + (panel * PanelB + within));
  }
  commit_wgmma();
}

}  // namespace ingot::rt::hopper
