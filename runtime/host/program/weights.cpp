#include "runtime/host/program/weights.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "runtime/host/file_roles.h"
#include "runtime/host/text.h"
#include "runtime/host/weights_trailer.h"

namespace ingot::rt {

const char* map_weights(size_t weight_bytes) {
  const int file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
  if (file < 0) fail(MachineLacks, "cannot read weights from /proc/self/exe: %s", strerror(errno));
  note_input("/proc/self/exe");
  WeightsTrailer found;
  const off_t trailer_at = lseek(file, -static_cast<off_t>(sizeof(found)), SEEK_END);
  const off_t start = trailer_at - static_cast<off_t>(weight_bytes);
  if (read(file, &found, sizeof(found)) != sizeof(found) || !found.ends(weight_bytes) ||
      start <= 0 || start % WeightAlignment != 0) {
    fail(BadInput,
         "this executable is truncated or was altered: it should end with %s of weights. "
         "Copy it again, and do not strip it",
         size_text(static_cast<double>(weight_bytes)).c_str());
  }
  void* weights = mmap(nullptr, weight_bytes + sizeof(found), PROT_READ, MAP_PRIVATE, file, start);
  if (weights == MAP_FAILED) fail(MachineLacks, "cannot map the weights: %s", strerror(errno));
  close(file);
  return static_cast<const char*>(weights);
}

const char* map_weights(size_t weight_bytes, const char* path) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) fail(BadInput, "cannot read %s: %s", path, strerror(errno));
  note_input(path);
  if (lseek(file, 0, SEEK_END) < static_cast<off_t>(weight_bytes)) {
    fail(BadInput, "%s is too short to hold this program's weights", path);
  }
  void* weights = mmap(nullptr, weight_bytes + 1, PROT_READ, MAP_PRIVATE, file, 0);
  if (weights == MAP_FAILED) fail(BadInput, "cannot map %s: %s", path, strerror(errno));
  close(file);
  return static_cast<const char*>(weights);
}

void verify_weights(const Model& model, const char* weights) {
  if (weights_are_intact(weights, model.weight_bytes, model.hash)) return;
  fail(BadInput,
       "this executable's weights are damaged: they do not match their hash. Copy it again");
}

}  // namespace ingot::rt
