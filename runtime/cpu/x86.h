// What AVX2 and AVX-512 share. It is included where their instructions are allowed.
#pragma once

#include <immintrin.h>

#include "runtime/cpu/vector_kernels.h"

namespace ingot::rt::vectors {

template <int Bytes>
struct X86 {
  // NOLINTBEGIN(modernize-use-using): g++ ignores a dependent size in an alias.
  typedef float Floats __attribute__((vector_size(Bytes)));
  typedef uint32_t Words __attribute__((vector_size(Bytes)));
  typedef int16_t Shorts __attribute__((vector_size(Bytes)));
  // NOLINTEND(modernize-use-using)

  /// As one statement, so that g++ does not run out of registers by multiplying far ahead.
  static INGOT_FN void add_pairs(Words& sum, Shorts a, Shorts b) {
    Words total = sum, pairs;
    asm("vpmaddwd %3, %2, %1\nvpaddd %1, %0, %0" : "+v"(total), "=&v"(pairs) : "v"(a), "v"(b));
    sum = total;
  }
  /// With the intrinsic, g++ 12 copies every sum before and after.
  template <bool SignedB>
  static INGOT_FN void add_dots(Words& sum, Words a, Words b) {
    Words total = sum, plain = SignedB ? a : b, with_sign = SignedB ? b : a;
    if constexpr (Bytes == 64) {
      asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(plain), "v"(with_sign));
    } else {  // Without the prefix, this would be AVX-512's form of the instruction.
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(plain), "x"(with_sign));
    }
    sum = total;
  }
  static INGOT_FN void widen_eight(const Half* from, float* to) {
    _mm256_storeu_ps(to, _mm256_cvtph_ps(load<__m128i>(from)));
  }
};

}  // namespace ingot::rt::vectors
