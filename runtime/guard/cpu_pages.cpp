#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "runtime/guard/pages.h"
#include "runtime/host/text.h"

namespace ingot::rt::pages {
namespace {

const char* last_start = nullptr;
size_t last_bytes = 0;

/// The access then happens again and ends the process, where a debugger would want it to.
void name_the_buffer(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const size_t offset = static_cast<const char*>(info->si_addr) - last_start;
  if (offset >= last_bytes) return;
  fprintf(stderr, "error: a kernel reached %s\n", place_text(offset).c_str());
}

void allow(char* start, size_t bytes, int access) {
  if (mprotect(start, bytes, access) == 0) return;
  fail(MachineLacks, "cannot map a guarded buffer: %s", strerror(errno));
}

}  // namespace

size_t size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

char* reserve(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail(MachineLacks, "cannot reserve addresses: %s", strerror(errno));
  last_start = static_cast<char*>(start);
  last_bytes = bytes;
  struct sigaction report{};
  report.sa_sigaction = name_the_buffer;
  report.sa_flags = SA_SIGINFO | SA_RESETHAND;
  sigaction(SIGSEGV, &report, nullptr);
  return static_cast<char*>(start);
}

void release(char* start, size_t bytes) { munmap(start, bytes); }

void map(char* start, size_t bytes) {
  allow(start, bytes, PROT_READ | PROT_WRITE);
  memset(start, 0xFF, bytes);
}

void unmap(char* /*start*/, size_t /*bytes*/) {}  // release() takes all at once.

void protect(char* start, size_t bytes) { allow(start, bytes, PROT_READ); }

void copy(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); }

}  // namespace ingot::rt::pages
