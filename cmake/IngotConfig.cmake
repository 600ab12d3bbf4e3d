# For other projects: find_package(Ingot CONFIG) gives
#
#   ingot_add_model(NAME MODEL.onnx [SHARED] [TARGET T] [OPTIONS ingot-options...] [DEPENDS files...])
#
# which compiles the model at build time, and defines the library NAME with its header NAME.h.
# DEPENDS lists what else should cause a new compilation, such as external data.

find_program(INGOT_EXECUTABLE ingot HINTS ${CMAKE_CURRENT_LIST_DIR}/../../../bin
             ${CMAKE_CURRENT_LIST_DIR}/../build/bin REQUIRED)

function(ingot_add_model name model)
  cmake_parse_arguments(PARSE_ARGV 2 arg SHARED TARGET "OPTIONS;DEPENDS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "ingot_add_model: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT arg_TARGET)
    set(arg_TARGET cpu)
  endif()
  get_filename_component(model "${model}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/ingot/${name}")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${folder}/${name}.h" "${folder}/lib${name}.a" "${folder}/lib${name}.so"
    BYPRODUCTS "${folder}/${name}"
    COMMAND "${INGOT_EXECUTABLE}" compile "${model}" -o "${folder}/${name}" --lib --quiet
            --target ${arg_TARGET} ${arg_OPTIONS}
    DEPENDS "${model}" "${INGOT_EXECUTABLE}" ${arg_DEPENDS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    VERBATIM)
  add_custom_target(${name}_compiled DEPENDS "${folder}/${name}.h")

  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_compiled)
  target_include_directories(${name} INTERFACE "${folder}")
  if(arg_SHARED)
    target_link_libraries(${name} INTERFACE "${folder}/lib${name}.so")
    return()
  endif()
  target_link_libraries(${name} INTERFACE "${folder}/lib${name}.a" stdc++ m pthread)
  if(NOT arg_TARGET STREQUAL cpu)
    find_package(CUDAToolkit REQUIRED)
    target_link_libraries(${name} INTERFACE CUDA::cudart_static)
    if("--cublaslt" IN_LIST arg_OPTIONS)
      target_link_libraries(${name} INTERFACE CUDA::cublasLt)
    endif()
  endif()
endfunction()
