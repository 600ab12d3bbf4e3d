// A graph is millions of small blocks, which each pass frees and makes again. glibc scatters them,
// so that a large graph misses the cache at every node; mimalloc keeps them together. Weights stay
// with glibc, which returns their memory at once.
#include <mimalloc.h>

#include <cstdlib>
#include <new>

void* operator new(size_t bytes) {
  constexpr size_t kLargestSmallBlock = 32 << 20;
  void* block = bytes <= kLargestSmallBlock ? mi_malloc(bytes) : nullptr;
  if (block == nullptr) block = std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept {
  if (mi_is_in_heap_region(block)) {
    mi_free(block);
  } else {
    std::free(block);
  }
}

void operator delete(void* block, size_t /*bytes*/) noexcept { operator delete(block); }
