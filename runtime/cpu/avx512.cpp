// The kernels for AVX-512, with and without VNNI.
#ifdef __x86_64__

#include <immintrin.h>

// What the rest of the program shares must come first, or it would get these instructions too.
#include "runtime/cpu/kernels.h"
#include "runtime/math.h"

INGOT_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")

#include "runtime/cpu/x86.h"

namespace ingot::rt {
namespace {

struct Avx512 : vectors::X86<64> {
  static constexpr int Registers = 32;
  static constexpr __mmask16 All = 0xFFFF;  // g++ warns of the unmasked forms' undefined operand.

  static INGOT_FN Floats multiply_add(Floats a, Floats b, Floats c) {
    return _mm512_fmadd_ps(a, b, c);
  }
  static INGOT_FN Floats to_floats(Words x) { return _mm512_maskz_cvtepi32_ps(All, __m512i(x)); }
  static INGOT_FN Floats look_up(Floats table, Words indices) {
    return _mm512_maskz_permutexvar_ps(All, __m512i(indices), table);
  }
};

}  // namespace

extern constexpr Kernels Avx512Kernels = vectors::kernels_for<Avx512, vectors::SplitStep>("avx512");
extern constexpr Kernels Avx512VnniKernels =
    vectors::kernels_for<Avx512, vectors::DotStep>("avx512-vnni");

}  // namespace ingot::rt

INGOT_END_TARGET

#endif
