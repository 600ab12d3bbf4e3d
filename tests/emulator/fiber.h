// A stack of its own for each emulated thread. swapcontext would make a system call at each switch.
#pragma once

#include <memory>

namespace ingot::rt::emulator {

class Fiber {
 public:
  /// The next resume() calls `entry`, which must never return.
  void restart(void (*entry)());
  /// Runs the fiber until it calls suspend().
  void resume();
  void suspend();

 private:
  std::unique_ptr<void*[]> stack_;
  void* own_top_ = nullptr;
  void* caller_top_ = nullptr;
};

}  // namespace ingot::rt::emulator
