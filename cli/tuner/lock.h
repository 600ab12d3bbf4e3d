// Keeps one user's tuners from measuring at the same time.
#pragma once

namespace ingot {

/// Waits for a flock on $INGOT_GPU_LOCK, or else on /tmp/ingot-gpu-UID.lock.
class GpuLock {
 public:
  GpuLock();
  ~GpuLock();
  GpuLock(const GpuLock&) = delete;
  GpuLock& operator=(const GpuLock&) = delete;

 private:
  int file_;
};

}  // namespace ingot
