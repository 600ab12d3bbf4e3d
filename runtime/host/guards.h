// Memory for tests, in which each buffer lies between holes. runtime/guard implements it.
#pragma once

namespace ingot::rt {

class Guards {
 public:
  virtual ~Guards() = default;

  /// The start of both the arena and the weights.
  virtual char* base() const = 0;
  /// Throws Failure if the poison beside a buffer has changed. No run may be under way.
  virtual void check() const = 0;
};

/// The caller deletes the result. Weak, since only a guarded program has it.
__attribute__((weak)) Guards* open_guards(const char* weights);

}  // namespace ingot::rt
