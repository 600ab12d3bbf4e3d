# Each folder of unit/, and emulator/, becomes the Catch2 executable <folder>_tests.
find_package(Catch2 3 CONFIG REQUIRED)

# add_suite(FOLDER LIBRARY...)
function(add_suite folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE ${ARGN} Catch2::Catch2WithMain)
  add_test(NAME ${name} COMMAND ${name}_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

add_suite(unit/cli ingot_cli)
add_suite(unit/frontend ingot_frontend ONNX::onnx ONNX::onnx_proto)
add_suite(unit/ir ingot_ir)
add_suite(unit/passes ingot_passes)
add_suite(unit/runtime ingot_runtime)

add_suite(emulator ingot_runtime)
# Its hardware header takes the place of the real one.
target_include_directories(emulator_tests BEFORE PRIVATE emulator/include)

add_executable(render_templates support/render_templates.cpp
                                ${PROJECT_SOURCE_DIR}/runtime/server/openai/json_reader.cpp)
target_link_libraries(render_templates PRIVATE ingot_frontend ingot_runtime nlohmann_json::nlohmann_json)

add_executable(fit_costs tools/fit_costs.cpp)
target_link_libraries(fit_costs PRIVATE ingot_passes)

add_subdirectory(fuzz)
