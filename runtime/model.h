// What a generated model tells the fixed runtime about itself.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/dtype.h"

namespace ingot::rt {

template <class T>
struct List {
  const T* items = nullptr;
  size_t count = 0;

  const T* begin() const { return items; }
  const T* end() const { return items + count; }
  size_t size() const { return count; }
  const T& operator[](size_t index) const { return items[index]; }
};

/// A graph input or output: row-major, at `offset` in the arena. Runs never overwrite inputs.
struct TensorInfo {
  const char* name;
  DType dtype;
  List<int64_t> shape;
  size_t offset;
  size_t bytes;
  /// For an input that was frozen while compiling: its only accepted value. It has no arena space.
  const unsigned char* frozen = nullptr;
  /// For an integer input that indexes a table: the table's length, so random inputs are valid.
  int64_t index_limit = 0;
};

/// Memory of the target: the GPU's or the host's. Every pointer is aligned to 256 bytes.
struct Context {
  char* arena;
  const char* weights;
  /// Zero, or one plus the position in Model::fault_sites of an index that was out of range.
  int* fault;
  /// A cudaStream_t on a GPU, a ThreadPool* on the CPU.
  void* queue;
};

/// One kernel launch.
struct StepInfo {
  const char* kernel;
  const char* nodes;
  double bytes;
  double operations;
  void (*launch)(const Context&);
  /// The most operations that one multiprocessor can do in a cycle, on the units that the step
  /// uses.
  double operations_per_cycle = 0;
};

struct Model {
  const char* name;
  const char* hash;
  const char* compiler_version;
  const char* target;  ///< "cpu", "sm_90", ...
  const char* precision;
  List<TensorInfo> inputs;  ///< In the order of ONNX's input_N files, frozen ones included.
  List<TensorInfo> outputs;
  List<StepInfo> steps;
  List<const char*> fault_sites;
  size_t weight_bytes;
  size_t arena_bytes;
};

/// Defined by the generated model.cpp.
const Model& model();

/// For each of Model::inputs, the N of its input_N file. Inputs that --const removed leave gaps.
List<size_t> input_file_numbers();

}  // namespace ingot::rt
