# Puts the text of runtime/ into the compiler, which copies it into each emitted tree.
# The assembler reads the files, so editing one costs no C++ compilation to speak of.
file(GLOB_RECURSE runtime_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     runtime/*.h runtime/*.cuh runtime/*.cpp runtime/*.mk)

set(directives "")
foreach(path ${runtime_files})
  string(APPEND directives ".asciz \"${path}\"\n.incbin \"${PROJECT_SOURCE_DIR}/${path}\"\n.byte 0\n")
endforeach()

set(embedded ${PROJECT_BINARY_DIR}/runtime_files.s)
file(CONFIGURE OUTPUT ${embedded} CONTENT [[
.section .note.GNU-stack,"",@progbits
.section .rodata
.globl ingot_runtime_files
ingot_runtime_files:
@directives@.byte 0
]] @ONLY)

list(TRANSFORM runtime_files PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(
  OUTPUT runtime_files.o
  COMMAND ${CMAKE_CXX_COMPILER} -c ${embedded} -o runtime_files.o
  DEPENDS ${embedded} ${runtime_files}
  VERBATIM)
target_sources(ingot_codegen PRIVATE ${PROJECT_BINARY_DIR}/runtime_files.o)
