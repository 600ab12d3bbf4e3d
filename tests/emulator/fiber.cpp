#include "tests/emulator/fiber.h"

#ifndef __x86_64__
#error "The emulator's fibers are written for x86-64"
#endif

// Saves the registers that a call must preserve, and returns on the other stack.
extern "C" void ingot_switch_stack(void** save_top, void* new_top);
asm(R"(
  .pushsection .text
  .globl ingot_switch_stack
ingot_switch_stack:
  .irp name, rbx, rbp, r12, r13, r14, r15
  pushq %\name
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbp, rbx
  popq %\name
  .endr
  ret
  .popsection
)");

namespace ingot::rt::emulator {

void Fiber::restart(void (*entry)()) {
  constexpr int kStackWords = 1 << 15;
  constexpr int kSavedRegisters = 6;
  if (!stack_) stack_.reset(new void*[kStackWords]);
  // A null return address above the entry's ends backtraces, and aligns the stack as a call would.
  void** top = stack_.get() + kStackWords;
  *--top = nullptr;
  *--top = reinterpret_cast<void*>(entry);
  own_top_ = top - kSavedRegisters;
}

void Fiber::resume() { ingot_switch_stack(&caller_top_, own_top_); }

void Fiber::suspend() { ingot_switch_stack(&own_top_, caller_top_); }

}  // namespace ingot::rt::emulator
