# Compiles a model as part of a CMake build:
#
#   cmake -S examples/cmake -B out -DIngot_DIR=$PWD/cmake -DMODEL=$PWD/models/demo/model.onnx
#   cmake --build out
#
# With the package, give -DCMAKE_PREFIX_PATH=FOLDER in place of Ingot_DIR.
cmake_minimum_required(VERSION 3.21)
project(classify LANGUAGES C)

set(MODEL "" CACHE FILEPATH "The digit classifier")
set(MODEL_TARGET cpu CACHE STRING "cpu, sm_90, ...")

find_package(Ingot CONFIG REQUIRED)
ingot_add_model(digits "${MODEL}" TARGET ${MODEL_TARGET})

add_executable(classify ../c/classify.c)
target_link_libraries(classify PRIVATE digits)
