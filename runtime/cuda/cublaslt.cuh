// Products by cuBLASLt, for programs compiled with --cublaslt.
#pragma once

#include <cublasLt.h>

#include <map>
#include <mutex>

#include "runtime/cuda/hardware.cuh"
#include "runtime/cuda/launch_failure.h"
#include "runtime/operand.h"

namespace ingot::rt {
namespace library {

inline void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw LaunchFailure{"cuBLASLt", "compile without --cublaslt", status};
}

/// The current device's. Made on first use, which may be while a graph is being captured.
inline cublasLtHandle_t handle() {
  static std::mutex mutex;
  static auto& on_device = *new std::map<int, cublasLtHandle_t>;
  int device = 0;
  cudaGetDevice(&device);
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = on_device[device];
  if (handle != nullptr) return handle;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  cublasLtHandle_t made = nullptr;
  const cublasStatus_t status = cublasLtCreate(&made);
  cudaThreadExchangeStreamCaptureMode(&mode);
  check(status);
  return handle = made;
}

/// cuBLASLt is column-major, so each of our rows is one of its columns.
template <class F>
cublasLtMatrixLayoutOpaque_t layout(int64_t rows, int64_t length, MatrixOperand strides) {
  using Element = typename F::Element;
  constexpr cudaDataType Type = std::is_same_v<Element, Half>       ? CUDA_R_16F
                                : std::is_same_v<Element, BFloat16> ? CUDA_R_16BF
                                                                    : CUDA_R_32F;
  cublasLtMatrixLayoutOpaque_t matrix;
  const int32_t batch = F::Batch;
  check(cublasLtMatrixLayoutInit(&matrix, Type, length, rows, strides.row_stride));
  check(cublasLtMatrixLayoutSetAttribute(&matrix, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                         sizeof(batch)));
  check(cublasLtMatrixLayoutSetAttribute(&matrix, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                         &strides.batch_stride, sizeof(strides.batch_stride)));
  return matrix;
}

inline uint32_t alignment_of(const void* pointer) {
  const auto bits = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(pointer)) | 256U;
  return bits & -bits;
}

}  // namespace library

/// Computes the transposed product, B times A transposed, so that the bias lies along its rows.
template <class F>
void launch_cublaslt(const F& functor, const Context& context) {
  using library::check;
  cublasLtMatmulDescOpaque_t product;
  check(cublasLtMatmulDescInit(
      &product, F::Tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    check(cublasLtMatmulDescSetAttribute(&product, name, &value, sizeof(value)));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (functor.bias() != nullptr) {
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, functor.bias());
    set(CUBLASLT_MATMUL_DESC_EPILOGUE,
        F::Relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
  } else if (F::Relu) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU);
  }
  auto a = library::layout<F>(F::M, F::K, F::LayoutA),
       b = library::layout<F>(F::N, F::K, F::LayoutB);
  auto result = library::layout<F>(F::M, F::N, {F::N, int64_t{F::M} * F::N});

  cublasLtMatmulPreferenceOpaque_t wishes;
  check(cublasLtMatmulPreferenceInit(&wishes));
  const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(&wishes, name, &value, sizeof(value)));
  };
  wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{F::WorkspaceBytes});
  // Partial sums kept in the output's type could overflow float16.
  wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
       uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, library::alignment_of(functor.base_b()));
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, library::alignment_of(functor.base_a()));

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(library::handle(), &product, &b, &a, &result, &result,
                                       &wishes, 1, &best, &found));
  if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);
  const float one = 1, zero = 0;
  check(cublasLtMatmul(library::handle(), &product, &one, functor.base_b(), &b, functor.base_a(),
                       &a, &zero, functor.result(), &result, functor.result(), &result, &best.algo,
                       functor.workspace(), F::WorkspaceBytes,
                       static_cast<cudaStream_t>(context.queue)));
}

}  // namespace ingot::rt
