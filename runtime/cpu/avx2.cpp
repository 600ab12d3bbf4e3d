// The kernels for AVX2, with and without VNNI.
#ifdef __x86_64__

#include <immintrin.h>

// What the rest of the program shares must come first, or it would get these instructions too.
#include "runtime/cpu/kernels.h"
#include "runtime/math.h"

INGOT_BEGIN_TARGET("avx2,fma,f16c")

#include "runtime/cpu/x86.h"

namespace ingot::rt {
namespace {

struct Avx2 : vectors::X86<32> {
  static constexpr int Registers = 16;

  static INGOT_FN Floats multiply_add(Floats a, Floats b, Floats c) {
    return _mm256_fmadd_ps(a, b, c);
  }
  static INGOT_FN Floats to_floats(Words x) { return _mm256_cvtepi32_ps(__m256i(x)); }
};

}  // namespace

extern constexpr Kernels Avx2Kernels = vectors::kernels_for<Avx2, vectors::SplitStep>("avx2");
extern constexpr Kernels Avx2VnniKernels =
    vectors::kernels_for<Avx2, vectors::DotStep>("avx2-vnni");

}  // namespace ingot::rt

INGOT_END_TARGET

#endif
