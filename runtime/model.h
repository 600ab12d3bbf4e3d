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

/// The sizes low, low + step, ... high.
struct SizeSpan {
  int64_t low, high, step;

  bool holds(int64_t size) const { return size >= low && size <= high && (size - low) % step == 0; }
};

/// A dimension that takes every size in a range, and perhaps some listed ones.
struct RangeInfo {
  const char* name;
  SizeSpan span;
  List<int64_t> listed;
};

/// How one axis of a tensor follows the ranges.
struct AxisInfo {
  /// Its true size, from that of each of Model::ranges. Null if it is fixed.
  int64_t (*size)(const int64_t* sizes) = nullptr;
  const char* formula = "";  ///< The same, for people.
  int range = -1;            ///< For an input: the position in Model::ranges that it has.
};

/// A graph input or output: row-major, at `offset` in the arena. Runs overwrite no input but
/// state. If its first axis has the rows, the fixed axes that come first keep their strides
/// whatever the others' true sizes.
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
  /// The axis whose size follows Model::row_dimension, or -1.
  int row_axis = -1;
  /// For either end of a state: its position in Model::states.
  int state = -1;
  /// For an output whose size depends on data: where its true shape is in the arena, as int64
  /// values; otherwise -1. `shape` is then the capacity, and the values lie dense at the front.
  int64_t size_offset = -1;
  /// Empty, unless its shape follows a range. The same then holds of `shape` and the values.
  List<AxisInfo> axes = {};

  bool varies_along(size_t axis) const { return axis < axes.size() && axes[axis].size != nullptr; }
};

/// A tensor that stays in the arena between runs. Variants share it if it has one shape in them.
struct StateInfo {
  const char* input;
  const char* output;
  DType dtype;
  List<int64_t> shape;
  size_t offset;
  size_t bytes;
  /// Where its first value is in the weights; -1 for zeros.
  int64_t initial = -1;
  /// Not shown among the program's outputs.
  bool internal = false;
};

/// Memory of the target: the GPU's or the host's. Every pointer is aligned to 256 bytes.
struct Context {
  char* arena;
  const char* weights;
  /// Zero, or one plus the position in Model::fault_sites of an index that was out of range.
  int* fault;
  /// A cudaStream_t on a GPU, a ThreadPool* on the CPU.
  void* queue;
  const int32_t* arguments = nullptr;  ///< Those of the step that is being launched.
  bool is_full = false;  ///< Whether the launch is only for runs with all of the rung's rows.

  /// For a number that takes two of them, the low bits first.
  int64_t wide_argument(int first) const {
    return int64_t{arguments[first + 1]} << 31 | arguments[first];
  }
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
  bool checks = false;  ///< Whether it may set the fault word.
  /// The steps that it waits for, with -1 for the start of the run. Empty for just the one before.
  List<int> awaited = {};
  /// In a rung on a GPU, steps share their `launch`. This has the step's offsets and sizes.
  const int32_t* arguments = nullptr;

  void run(Context context) const {
    context.arguments = arguments;
    launch(context);
  }
};

struct DimInfo {
  const char* name;
  int64_t size;
};

/// The kernels for one set of shapes or, in a rung, for all that fit in them. All variants have the
/// same tensors, by name and type.
struct Variant {
  List<DimInfo> dims;
  List<TensorInfo> inputs;  ///< In the order of ONNX's input_N files, frozen ones included.
  List<TensorInfo> outputs;
  List<StepInfo> steps;
  /// Its size of Model::row_dimension, or 0.
  int64_t rows = 0;
  /// The first variant that differs from this one in nothing but `rows` and Model::ranges.
  size_t family = 0;
  /// A rough time for one run, to choose between padding and splitting.
  double cost = 0;
  List<SizeSpan> spans = {};  ///< The sizes that it takes of each of Model::ranges.
  /// In a rung: where in the arena its kernels read the true sizes, as int64 values, and which of
  /// Model::ranges those are. Nothing else has that place.
  int64_t sizes_offset = -1;
  List<int> sizes_read = {};
  /// If the model has random operators: where they read the run's key, a uint64.
  int64_t key_offset = -1;
  const char* entry = "";  ///< What it is for, if it is one of Model::entries.
  /// In a rung that skips its spare rows: where it reads the number of the others, as an int32,
  /// and what is left of `cost` with none.
  int64_t rows_offset = -1;
  double idle_cost = 0;
  bool reads_spare_rows = true;
};

struct Property {
  const char* key;
  const char* value;
};

/// The largest size of a row dimension. The compiler's proof covers every size up to it.
constexpr int64_t MostRows = 1 << 20;
constexpr size_t MostVariants = 512, MostRanges = 16;

struct Model {
  const char* name;
  const char* hash;
  const char* compiler_version;
  const char* target;  ///< "cpu", "sm_90", ...
  const char* precision;
  List<Variant> variants;  ///< At least one.
  List<StateInfo> states;
  List<Property> properties;
  List<const char*> fault_sites;
  size_t weight_bytes;
  size_t arena_bytes;
  /// The dimension whose rows are independent, so that it takes any size; or "".
  const char* row_dimension = "";
  /// Why there is none, if the compiler looked for one; or "".
  const char* row_obstacle = "";
  List<RangeInfo> ranges = {};
  int row_range = -1;  ///< The row dimension's position in `ranges`, if it has one.
  /// Further kernels that generation runs. They have their own tensors, and serve no plan.
  List<Variant> entries = {};

  /// Counts the variants, and then the entries.
  const Variant& runnable(size_t index) const {
    return index < variants.size() ? variants[index] : entries[index - variants.size()];
  }
};

/// Defined by the generated model.cpp.
const Model& model();

/// For each of Variant::inputs, the N of its input_N file. Inputs that --const removed leave gaps.
List<size_t> input_file_numbers();

}  // namespace ingot::rt
