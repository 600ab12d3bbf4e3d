// Any bytes as a model: the importer gives a graph or InputError.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "frontend/importer/import.h"
#include "ir/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const int file = memfd_create("model", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes, size, 0) < 0) std::abort();
  try {
    ingot::import_model("/proc/self/fd/" + std::to_string(file));
  } catch (const ingot::InputError&) {
    return 0;
  }
  return 0;
}
