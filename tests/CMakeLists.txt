# Each folder that has *_test.cpp files becomes the Catch2 executable <folder>_tests.
find_package(Catch2 3 CONFIG REQUIRED)

set(ir_libraries ingot_ir)
set(frontend_libraries ingot_frontend ONNX::onnx ONNX::onnx_proto)
set(passes_libraries ingot_passes)
set(codegen_libraries ingot_codegen ingot_passes)
set(cli_libraries ingot_cli)

file(GLOB_RECURSE folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)

foreach(folder ${folders})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_tests ${sources})
  if(NOT DEFINED ${folder}_libraries)
    set(${folder}_libraries ingot_runtime)
  endif()
  target_link_libraries(${folder}_tests PRIVATE ${${folder}_libraries} Catch2::Catch2WithMain)
  add_test(NAME ${folder} COMMAND ${folder}_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

if(TARGET emulator_tests)
  # Its hardware header takes the place of the real one.
  target_include_directories(emulator_tests BEFORE PRIVATE emulator/include)
endif()

add_subdirectory(fuzz)
