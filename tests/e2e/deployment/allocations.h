/* Counts the allocations of the whole process, for one C file to include. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

static atomic_int allocations;

void* __libc_malloc(size_t);
void* __libc_memalign(size_t, size_t);
void* malloc(size_t bytes) {
  ++allocations;
  return __libc_malloc(bytes);
}
void* aligned_alloc(size_t to, size_t bytes) {
  ++allocations;
  return __libc_memalign(to, bytes);
}
