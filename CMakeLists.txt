cmake_minimum_required(VERSION 3.25)
project(ingot VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

find_package(Threads REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_path(HTTPLIB_INCLUDE httplib.h REQUIRED)
find_library(XXHASH NAMES libxxhash.a xxhash REQUIRED)
find_path(XXHASH_INCLUDE xxhash.h REQUIRED)
find_package(mimalloc 3 CONFIG REQUIRED)
find_library(PCRE2 pcre2-32 REQUIRED)
find_library(UTF8PROC utf8proc REQUIRED)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(NOT CMAKE_BUILD_TYPE)
  # Builds quickly, and is quick enough everywhere but in the loops of ir/.
  add_compile_options(-O1)
  set(HOT_LOOP_OPTIONS -O2)
endif()

# add_folder(NAME [EXCLUDE patterns...]) makes the library ingot_NAME from the sources under NAME/.
function(add_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" EXCLUDE)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${name}/*.cpp)
  foreach(pattern ${arg_EXCLUDE})
    list(FILTER sources EXCLUDE REGEX ${pattern})
  endforeach()
  add_library(ingot_${name} STATIC ${sources})
endfunction()

# The excluded files only make sense in a compiled program.
add_folder(runtime EXCLUDE runtime/host/program/ runtime/library/ runtime/server/
                          runtime/guard/ runtime/text/program/ executor.cpp)
target_link_libraries(ingot_runtime PUBLIC Threads::Threads)

# Never built here: this only tells clang-tidy how to read those files.
file(GLOB program_sources CONFIGURE_DEPENDS runtime/host/program/*.cpp runtime/library/*.cpp
     runtime/server/*.cpp runtime/server/openai/*.cpp runtime/guard/*.cpp
     runtime/text/program/*.cpp runtime/*/executor.cpp)
add_library(ingot_program OBJECT EXCLUDE_FROM_ALL ${program_sources})
target_link_libraries(ingot_program PRIVATE nlohmann_json::nlohmann_json)

add_folder(ir)
target_compile_options(ingot_ir PRIVATE ${HOT_LOOP_OPTIONS})
target_link_libraries(ingot_ir PUBLIC Threads::Threads PRIVATE ${XXHASH})

add_folder(frontend)
target_link_libraries(ingot_frontend PUBLIC ingot_ir PRIVATE ingot_runtime ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
target_link_libraries(ingot_frontend PRIVATE nlohmann_json::nlohmann_json ${PCRE2} ${UTF8PROC})

add_folder(passes)
target_link_libraries(ingot_passes PUBLIC ingot_ir PRIVATE ${XXHASH})
set_source_files_properties(passes/memory/shared_weights.cpp PROPERTIES INCLUDE_DIRECTORIES ${XXHASH_INCLUDE})

add_folder(codegen)
target_link_libraries(ingot_codegen PUBLIC ingot_ir)

add_folder(cli EXCLUDE cli/commands/main.cpp cli/commands/allocator.cpp)
cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH tool_folder)
target_compile_definitions(ingot_cli PUBLIC INGOT_VERSION="${PROJECT_VERSION}"
                                            INGOT_TOOL_FOLDER="${tool_folder}")
target_link_libraries(
  ingot_cli PUBLIC ingot_frontend ingot_passes ingot_codegen ingot_runtime spdlog::spdlog
                   ${CMAKE_DL_LIBS} PRIVATE nlohmann_json::nlohmann_json ${XXHASH})
include(cmake/embed_files.cmake)

add_executable(ingot cli/commands/main.cpp cli/commands/allocator.cpp)
target_link_libraries(ingot PRIVATE ingot_cli CLI11::CLI11 mimalloc)

include(cmake/package.cmake)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
