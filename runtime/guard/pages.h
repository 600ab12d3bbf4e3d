// A target's virtual memory. A guarded program links cpu_pages.cpp or cuda_pages.cpp.
#pragma once

#include <cstddef>
#include <string>

namespace ingot::rt::pages {

size_t size();
/// Addresses with no memory behind them, starting at a multiple of size().
char* reserve(size_t bytes);
void release(char* start, size_t bytes);
/// Gives whole pages memory in which every bit is set.
void map(char* start, size_t bytes);
void unmap(char* start, size_t bytes);
/// Forbids writes, where the target can.
void protect(char* start, size_t bytes);
/// To or from the host's memory. It has happened on return.
void copy(void* to, const void* from, size_t bytes);

/// Such as "4 bytes past the end of buffer 7, which has 400". Defined in guards.cpp.
std::string place_text(size_t offset);

}  // namespace ingot::rt::pages
