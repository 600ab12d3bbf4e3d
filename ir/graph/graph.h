// The tensor IR: pure, statically shaped, in topological order. Each node has one result.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph/tensor.h"
#include "ir/graph/varying.h"
#include "ir/index/index.h"

namespace ingot {

using NodeId = int;

// clang-format off
/// Operands share one type and so does the result, except that predicates give Bool, Select's first
/// operand is Bool, and Cast, Bitcast and Quantize give the node's type. Quantize takes a float32 to
/// the nearest int8, uint8 or float8, and saturates.
enum class ScalarOp : uint8_t {
  Cast, Bitcast, Quantize, Neg, Abs, Sign, Floor, Ceil, Round, Sqrt, Rsqrt, Exp, Expm1, Log, Log1p,
  Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Sigmoid,
  Not,  // Logical on Bool and bitwise on integers, as are And, Or and Xor.
  IsNan,
  Add, Sub, Mul,
  Div,  // Integers truncate.
  Mod,  // Takes the divisor's sign.
  Rem,  // Takes the dividend's sign.
  Pow, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight, Equal, Less, LessEqual,
  Select,
};
// clang-format on

/// The lower-case name in the text form. runtime/scalar.h defines it as `op_<name>`.
const char* name_of(ScalarOp op);
int operand_count(ScalarOp op);
/// IsNan, Equal, Less and LessEqual.
bool is_predicate(ScalarOp op);
/// Not, And, Or, Xor and the shifts, which floats lack.
bool is_bitwise(ScalarOp op);

enum class Op : uint8_t {
  Input,
  Constant,  ///< `value`
  Iota,      ///< Each element is maps[0].coords[0] at its position.
  Map,       ///< `scalar` of the inputs, which all have the node's shape.
  View,      ///< inputs[0] at maps[0], or `fill` where a guard fails.
  Concat,    ///< Along `axis`.
  /// inputs[0] at maps[0], except that its coordinate indexed_axes[i] is the value of inputs[1 + i]
  /// (maps[0] holds 0 there). Indices have the node's shape; negative ones count from the end.
  Gather,
  /// inputs[0] with each element of inputs[1], in row-major order, combined by `scalar` (Select
  /// replaces) into the place that maps[0] and the indices inputs[2...] give, as for Gather.
  Scatter,
  /// Folds the last `reduced.size()` axes of inputs[0] with `scalar`: Add, Mul, Min or Max.
  Reduce,
  /// The int64 position along the last axis of the first element that is `scalar`: Min or Max.
  ArgReduce,
  /// The sum over `reduced` of inputs[0] at maps[0] times inputs[1] at maps[1]. The maps' variables
  /// are the node's axes, then the reduced ones. An operand is zero where a guard fails. Operands
  /// and result share one type, except that int8 and uint8 operands may give int32, and float8 ones
  /// float32. 16-bit floats accumulate in float32.
  Contract,
  Scan,  ///< Inclusive running `scalar` (Add or Mul) along the last axis.
  /// The int64 positions that stably sort the last axis: `scalar` Min puts the smallest first and
  /// Max the largest. NaN counts as the largest value.
  Sort,
  /// Non-maximum suppression. Each row of inputs[0], float32 [images, classes, boxes], is taken
  /// from its best score down, leaving out minus infinity. A box is kept unless it overlaps a kept
  /// one by more than inputs[2], until inputs[3] are. inputs[1] is [images, boxes, 5], as rt::Box
  /// has them. Gives each row's int64 positions, and then -1. `scalar` is Max.
  Suppress,
  /// An int64 zero, if the Bool scalar inputs[0] is true. Otherwise the run fails with `complaint`.
  Check,
  /// Repeats `body`; see ir/graph/loop.h. Its value is the bytes of all its results, one after
  /// another.
  Loop,
  Result,  ///< The carried value number `axis` of inputs[0], a Loop, after its last step.
};

const char* name_of(Op op);

struct LoopBody;

struct Node {
  Op op = Op::Input;
  DType dtype = DType::F32;
  Shape shape;
  std::vector<NodeId> inputs;
  ScalarOp scalar = ScalarOp::Cast;
  std::vector<IndexMap> maps;
  Scalar fill;
  Shape reduced;
  int axis = 0;
  std::vector<int> indexed_axes;
  Tensor value;
  std::string complaint;  ///< Completes a sentence that starts with the node's name.
  std::shared_ptr<const LoopBody> body;
  /// The ONNX node that this came from, for messages and profiles.
  std::string origin;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const { return element_count(shape); }
  /// The extents of its maps' variables: its own axes, then the reduced ones.
  Shape space() const;
  /// Extends a point of the result by a variable for each reduced axis.
  void add_reduced_axes(Coords& point) const;
};

Node make_node(Op op, DType dtype, Shape shape, std::vector<NodeId> inputs);

struct GraphInput {
  std::string name;
  NodeId node = -1;  ///< An Input node, or -1 if frozen.
  /// Set if the compiler relied on this value; the program then refuses any other.
  std::optional<Tensor> frozen;
};

struct GraphOutput {
  std::string name;
  NodeId node = -1;
  /// If set, this is no output of the model but the true shape of that one, whose size depends on
  /// data and whose elements lie at the front of its node. These come after all the others.
  int shape_of = -1;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<GraphInput> inputs;
  std::vector<GraphOutput> outputs;
  VaryingSizes varying = {};

  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  /// For each node, the nodes that read it, each once, in order.
  std::vector<std::vector<NodeId>> users() const;
  std::vector<bool> output_flags() const;
};

/// The graph's inputs stand for the Loop's: the carried values, then what it only reads. Its
/// outputs are the next carried values.
struct LoopBody {
  Graph graph;
  /// If unset, the loop runs while its first carried value, a Bool scalar, is true.
  std::optional<int64_t> steps;
};

/// Throws std::logic_error, naming the node, if the graph breaks a rule stated above.
void verify(const Graph& graph);

}  // namespace ingot
