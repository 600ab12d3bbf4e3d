// The copy engine (TMA): descriptors made on the host, and the loads that use them. An operand
// arrives in swizzled rows of 128 or 64 bytes. What lies outside the tensor reads as zeros.
#pragma once

#include <cuda.h>

#include "runtime/cuda/hopper/barrier.cuh"
#include "runtime/cuda/launch_failure.h"
#include "runtime/operand.h"

namespace ingot::rt::hopper {

inline constexpr int RowBytes = 128;

template <class Element>
inline constexpr CUtensorMapDataType MapType =
    sizeof(Element) == 1                ? CU_TENSOR_MAP_DATA_TYPE_UINT8
    : std::is_same_v<Element, Half>     ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
    : std::is_same_v<Element, BFloat16> ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
                                        : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;

/// For values that are only moved.
template <class Value>
inline constexpr CUtensorMapDataType UnsignedType =
    sizeof(Value) == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
    : sizeof(Value) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                         : CU_TENSOR_MAP_DATA_TYPE_UINT32;

constexpr CUtensorMapSwizzle swizzle_of(int row_bytes) {
  return row_bytes == RowBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B;
}

/// Calls one of the driver's encoders, found at run time so that programs need not link libcuda.
template <class Encoder, class... Arguments>
CUtensorMap encode_map(const char* name, CUtensorMapSwizzle swizzle, Arguments... arguments) {
  void* encoder = nullptr;
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion(name, &encoder, 12000, cudaEnableDefault);
  if (status != cudaSuccess || encoder == nullptr) {
    throw LaunchFailure{name, "the NVIDIA driver lacks it; update the driver", status};
  }
  CUtensorMap map;
  const CUresult result = reinterpret_cast<Encoder*>(encoder)(
      &map, arguments..., CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw LaunchFailure{name, "it refused an operand's layout; try --portable-kernels", result};
  }
  return map;
}

/// An outer axis of a tensor. With a stride of 0, loads must give it the coordinate 0.
struct MapAxis {
  int64_t extent, stride;
  int box = 1;
};

template <class Element, int Outer>
CUtensorMap boxed_map(const Element* base, int row_length, const MapAxis (&axes)[Outer],
                      int box_length, CUtensorMapDataType type, CUtensorMapSwizzle swizzle) {
  cuuint64_t extents[Outer + 1]{cuuint64_t(row_length)}, strides[Outer];
  cuuint32_t box[Outer + 1]{cuuint32_t(box_length)}, steps[Outer + 1]{1};
  for (int i = 0; i < Outer; ++i) {
    const bool single = axes[i].extent == 1 || (i > 0 && axes[i].stride == 0);
    extents[i + 1] = single ? 1 : axes[i].extent;
    strides[i] = single ? (i > 0 ? strides[i - 1] * extents[i] : row_length * sizeof(Element))
                        : axes[i].stride * sizeof(Element);
    box[i + 1] = axes[i].box;
    steps[i + 1] = 1;
  }
  return encode_map<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled", swizzle, type,
                                                      Outer + 1, const_cast<Element*>(base),
                                                      extents, strides, box, steps);
}

/// For boxes of `box_rows` swizzled rows along the first axis.
template <class Element, int Outer>
CUtensorMap tiled_map(const Element* base, int row_length, const MapAxis (&given)[Outer],
                      int box_rows, CUtensorMapDataType type = MapType<Element>,
                      int row_bytes = RowBytes) {
  MapAxis axes[Outer];
  for (int i = 0; i < Outer; ++i)
    axes[i] = {given[i].extent, given[i].stride, i == 0 ? box_rows : 1};
  return boxed_map(base, row_length, axes, row_bytes / sizeof(Element), type,
                   swizzle_of(row_bytes));
}

/// How far the last window starts beyond the image's last pixel, along one axis.
constexpr int last_window_offset(int size, int outputs, int stride, int pad) {
  return (outputs - 1) * stride - pad - (size - 1);
}

/// The limits of the im2col mode, along one axis.
constexpr bool windows_fit(int size, int outputs, int window, int stride, int dilation, int pad) {
  const int last = last_window_offset(size, outputs, stride, pad);
  return stride <= 8 && pad >= -127 && pad <= 128 && last >= -128 && last <= 127 &&
         (window - 1) * dilation <= 255;
}

constexpr bool windows_fit(const ImageOperand& image) {
  return windows_fit(image.width, image.output_width, image.window_width, image.stride_x,
                     image.dilation_x, image.pad_left) &&
         windows_fit(image.height, image.output_height, image.window_height, image.stride_y,
                     image.dilation_y, image.pad_top);
}

/// For one pixel from each of `box_rows` consecutive windows. The corners bound the windows'
/// starts.
template <class Element>
CUtensorMap image_map(const Element* base, const ImageOperand& image, int box_rows, int row_bytes,
                      CUtensorMapDataType type) {
  const cuuint64_t pixel = image.pixel_stride * sizeof(Element);
  const cuuint64_t extents[]{cuuint64_t(image.channels), cuuint64_t(image.width),
                             cuuint64_t(image.height), cuuint64_t(image.images)};
  const cuuint64_t strides[]{pixel, pixel * image.width, pixel * image.width * image.height};
  const int lower[]{-image.pad_left, -image.pad_top};
  const int upper[]{
      last_window_offset(image.width, image.output_width, image.stride_x, image.pad_left),
      last_window_offset(image.height, image.output_height, image.stride_y, image.pad_top)};
  const cuuint32_t steps[]{1, cuuint32_t(image.stride_x), cuuint32_t(image.stride_y), 1};
  return encode_map<decltype(cuTensorMapEncodeIm2col)>(
      "cuTensorMapEncodeIm2col", swizzle_of(row_bytes), type, 4, const_cast<Element*>(base),
      extents, strides, lower, upper, row_bytes / sizeof(Element), box_rows, steps);
}

INGOT_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

INGOT_DEVICE void load_box(uint32_t to, const CUtensorMap& map, Barrier done, int k, int row,
                           int batch) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(k), "r"(row), "r"(batch)
      : "memory");
}

/// As load_box(), for what is to leave the L2 cache before anything else.
INGOT_DEVICE void load_passing_box(uint32_t to, const CUtensorMap& map, Barrier done, int k,
                                   int row, int batch) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".L2::cache_hint [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(k), "r"(row), "r"(batch), "l"(read_once_policy())
      : "memory");
}

INGOT_DEVICE void load_box(uint32_t to, const CUtensorMap& map, Barrier done, int k, int row,
                           int inner, int outer) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(k), "r"(row), "r"(inner), "r"(outer)
      : "memory");
}

/// To the L2 cache.
INGOT_DEVICE void prefetch_box(const CUtensorMap& map, int k, int row) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(k),
               "r"(row), "r"(0));
}

/// Both addresses and the size are multiples of 16.
INGOT_DEVICE void load_bytes(uint32_t to, const void* from, Barrier done, int bytes) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %3, [%2];" ::
          "r"(to),
      "l"(from), "r"(done.address), "r"(bytes)
      : "memory");
}

/// What lies outside the tensor is dropped.
INGOT_DEVICE void store_box(const CUtensorMap& map, uint32_t from, int column, int row, int batch) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map),
      "r"(from), "r"(column), "r"(row), "r"(batch)
      : "memory");
}

/// Until this thread's stores have read their shared memory.
INGOT_DEVICE void await_stored_boxes() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

/// Writes the box, and counts its bytes, at the same places in all `Blocks` of the cluster.
template <int Blocks>
INGOT_DEVICE void multicast_box(uint32_t to, const CUtensorMap& map, Barrier done, int k, int row,
                                int batch) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(k), "r"(row), "r"(batch), "h"(uint16_t((1 << Blocks) - 1))
      : "memory");
}

template <int Blocks>
INGOT_DEVICE void multicast_passing_box(uint32_t to, const CUtensorMap& map, Barrier done, int k,
                                        int row, int batch) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%3, %4, %5}], [%2], %6, %7;" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(k), "r"(row), "r"(batch), "h"(uint16_t((1 << Blocks) - 1)),
      "l"(read_once_policy())
      : "memory");
}

/// The first window starts at (x, y) of `image`; the pixel taken is (dx, dy) from each start.
INGOT_DEVICE void load_windows(uint32_t to, const CUtensorMap& map, Barrier done, int channel,
                               int x, int y, int image, int dx, int dy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(uint16_t(dx)),
      "h"(uint16_t(dy))
      : "memory");
}

}  // namespace ingot::rt::hopper
