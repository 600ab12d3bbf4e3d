#include "cli/tuner/lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "cli/build/process.h"
#include "ir/error.h"

namespace ingot {

GpuLock::GpuLock() {
  std::string path = environment_value("INGOT_GPU_LOCK");
  if (path.empty()) path = "/tmp/ingot-gpu-" + std::to_string(getuid()) + ".lock";
  file_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  // Polls, so that Ctrl-C is seen whichever thread it reaches.
  while (file_ < 0 || flock(file_, LOCK_EX | LOCK_NB) != 0) {
    const int error = errno;
    if (error != EWOULDBLOCK || rt::DeferredSignals::pending()) {
      close(file_);
      rt::DeferredSignals::throw_if_pending();
      throw MachineError("cannot lock " + path + ": " + std::strerror(error) +
                         "; set INGOT_GPU_LOCK to another file");
    }
    usleep(5000);
  }
}

GpuLock::~GpuLock() {
  flock(file_, LOCK_UN);  // A child that is just starting still shares the descriptor.
  close(file_);
}

}  // namespace ingot
