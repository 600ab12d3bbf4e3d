# Puts text files into the compiler. The assembler reads them, so editing one costs no C++
# compilation to speak of.

# list_files(LIST FOLDER PREFIX PATTERN...) appends a name and a path for each file in FOLDER.
macro(list_files list folder prefix)
  set(patterns ${ARGN})
  list(TRANSFORM patterns PREPEND ${folder}/)
  file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${folder} ${patterns})
  foreach(name ${names})
    list(APPEND ${list} ${prefix}${name} ${folder}/${name})
  endforeach()
endmacro()

# embed_files(TARGET SYMBOL NAME PATH ...) defines SYMBOL as names and texts in turn, each ending
# with a zero byte.
function(embed_files target symbol)
  set(rest ${ARGN})
  while(rest)
    list(POP_FRONT rest name path)
    list(APPEND paths ${path})
    string(APPEND directives ".asciz \"${name}\"\n.incbin \"${path}\"\n.byte 0\n")
  endwhile()
  set(source ${PROJECT_BINARY_DIR}/${symbol}.s)
  file(CONFIGURE OUTPUT ${source} CONTENT [[
.section .note.GNU-stack,"",@progbits
.section .rodata
.globl @symbol@
@symbol@:
@directives@.byte 0
]] @ONLY)
  add_custom_command(
    OUTPUT ${symbol}.o
    COMMAND ${CMAKE_CXX_COMPILER} -c ${source} -o ${symbol}.o
    DEPENDS ${source} ${paths}
    VERBATIM)
  target_sources(${target} PRIVATE ${PROJECT_BINARY_DIR}/${symbol}.o)
endfunction()

# What emitted trees are made of. With the server's two libraries, make alone can build any tree.
find_path(JSON_INCLUDE nlohmann/json.hpp REQUIRED)
set(tree_files third_party/httplib.h ${HTTPLIB_INCLUDE}/httplib.h)
list_files(tree_files ${JSON_INCLUDE}/nlohmann third_party/nlohmann/ *.hpp)
list_files(tree_files ${PROJECT_SOURCE_DIR}/runtime runtime/ *.h *.cuh *.cpp *.mk)
embed_files(ingot_codegen ingot_runtime_files ${tree_files})

list_files(page_files ${PROJECT_SOURCE_DIR}/cli/report "" *.html *.css *.js)
embed_files(ingot_cli ingot_report_files ${page_files})
