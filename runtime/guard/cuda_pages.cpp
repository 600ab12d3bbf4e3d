// Works in the calling thread's context, which the executor has made its own.
#include "runtime/cuda/device.h"
#include "runtime/guard/layout.h"
#include "runtime/guard/pages.h"

namespace ingot::rt::pages {
namespace {

CUdeviceptr address(const char* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

CUmemAllocationProp on_this_device() {
  CUmemAllocationProp kind{};
  kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  check(INGOT_DRIVER(cuCtxGetDevice)(&kind.location.id), "guarding the buffers");
  return kind;
}

}  // namespace

size_t size() {
  const CUmemAllocationProp kind = on_this_device();
  size_t page = 0;
  check(INGOT_DRIVER(cuMemGetAllocationGranularity)(&page, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "guarding the buffers");
  if (GuardGranule % page != 0) fail(MachineLacks, "pages of %zu bytes are too large", page);
  return page;
}

char* reserve(size_t bytes) {
  CUdeviceptr start = 0;
  check(INGOT_DRIVER(cuMemAddressReserve)(&start, bytes, GuardGranule, 0, 0),
        "reserving addresses");
  return reinterpret_cast<char*>(start);  // NOLINT(performance-no-int-to-ptr)
}

void release(char* start, size_t bytes) { INGOT_DRIVER(cuMemAddressFree)(address(start), bytes); }

void map(char* start, size_t bytes) {
  const CUmemAllocationProp kind = on_this_device();
  CUmemGenericAllocationHandle memory = 0;
  check(INGOT_DRIVER(cuMemCreate)(&memory, bytes, &kind, 0), "allocating a guarded buffer");
  const CUresult mapped = INGOT_DRIVER(cuMemMap)(address(start), bytes, 0, memory, 0);
  INGOT_DRIVER(cuMemRelease)(memory);  // The mapping keeps it.
  check(mapped, "mapping a guarded buffer");
  const CUmemAccessDesc access{kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  check(INGOT_DRIVER(cuMemSetAccess)(address(start), bytes, &access, 1),
        "opening a guarded buffer");
  check(cudaMemset(start, 0xFF, bytes), "filling a guarded buffer");
}

void unmap(char* start, size_t bytes) {
  cudaDeviceSynchronize();  // Unlike cudaFree, unmapping need not wait for kernels.
  INGOT_DRIVER(cuMemUnmap)(address(start), bytes);
}

void protect(char* /*start*/, size_t /*bytes*/) {}

void copy(void* to, const void* from, size_t bytes) {
  check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copying a guarded buffer");
}

}  // namespace ingot::rt::pages
