// Puts weights.bin into the library. The linker places .lrodata last, and code reaches it through
// a 64-bit pointer, so its size does not push anything out of a 32-bit offset's reach.
asm(R"(
  .pushsection .lrodata, "a"
  .balign 4096
.Lweights:
  .incbin "weights.bin"
  .popsection

  .pushsection .data.rel.ro, "aw"
  .balign 8
  .globl ingot_library_weights
ingot_library_weights:
  .quad .Lweights
  .popsection
)");
