// Puts the tree's tokenizer.bin into the program.
asm(R"(
.pushsection .rodata
.balign 8
.globl ingot_tokenizer
ingot_tokenizer:
.incbin "tokenizer.bin"
.popsection
)");
