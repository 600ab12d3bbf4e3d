// Builds graphs in numpy's terms. Wrong shapes, types or axes throw InputError.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph/graph.h"

namespace ingot {

class Builder;

/// A node under construction, so that formulas read as formulas.
struct Value {
  Builder* builder = nullptr;
  NodeId id = -1;

  const Node& node() const;
  const Shape& shape() const { return node().shape; }
  DType dtype() const { return node().dtype; }
  int rank() const { return node().rank(); }
  /// A negative axis counts from the end, here and in every Builder function.
  int64_t dim(int64_t axis) const;
};

using RewriteRule = std::function<std::optional<Value>(Builder&, NodeId old_id, const Node& node)>;

class Builder {
 public:
  /// Appends a node, or finds an equal earlier one. A View of a View becomes one View where their
  /// fills allow it, a Contract's maps take in its operands' Views, and identities vanish.
  Value add(Node node);
  /// References stay valid while the builder lives.
  const Node& node(NodeId id) const;
  /// Names the nodes added from now on.
  void set_origin(std::string origin);
  Value input(const std::string& name, DType dtype, Shape shape);
  Value frozen_input(const std::string& name, Tensor value);
  void output(const std::string& name, Value value, int shape_of = -1);
  VaryingSizes& varying();
  /// The graph without dead nodes. Unused inputs stay.
  Graph finish();
  /// The value, if it depends on no input and no Loop. Results are remembered.
  std::optional<Tensor> evaluate(Value value);
  /// From now on evaluate() gives nothing if it would have to compute this many elements at once.
  void limit_evaluation(int64_t count);

  Value constant(Tensor value);
  Value full(const Shape& shape, Scalar value);
  /// A rank-0 constant with the type of `other`.
  Value like(Value other, double value);
  /// `index` is over variables(shape).
  Value iota(DType dtype, const Shape& shape, const Index& index);

  /// Broadcasts the operands against each other.
  Value map(ScalarOp op, std::vector<Value> operands);
  Value cast(Value x, DType dtype);
  Value bitcast(Value x, DType dtype);
  /// `x` is float32.
  Value quantize(Value x, DType dtype);
  Value select(Value condition, Value yes, Value no);

  /// `map` is over variables(shape). The fill is zero unless given.
  Value view(Value x, Shape shape, IndexMap map, std::optional<Scalar> fill = {});
  Value reshape(Value x, const Shape& shape);
  Value transpose(Value x, const std::vector<int64_t>& permutation);
  Value move_axis(Value x, int64_t from, int64_t to);
  Value broadcast(Value x, const Shape& shape);
  Value slice(Value x, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
  /// Negative amounts crop.
  Value pad(Value x, const Shape& before, const Shape& after, Scalar fill);
  Value concat(const std::vector<Value>& parts, int64_t axis);

  /// `coords` is over variables(shape); the indices are broadcast to `shape`.
  Value gather(Value data, const Shape& shape, Coords coords, std::vector<int> indexed_axes,
               std::vector<Value> indices);
  /// numpy.take. Constant indices in arithmetic progression give a View.
  Value take(Value data, Value indices, int64_t axis);
  /// `coords` is over variables(updates.shape()); the indices are broadcast to that shape.
  Value scatter(Value data, Value updates, Coords coords, std::vector<int> indexed_axes,
                std::vector<Value> indices, ScalarOp combine);

  Value reduce(ScalarOp op, Value x, std::vector<int64_t> axes, bool keep_dims);
  Value arg_reduce(ScalarOp op, Value x, int64_t axis, bool keep_dims);
  /// The maps are over variables(shape), then variables(reduced, shape.size()).
  Value contract(Value a, IndexMap a_map, Value b, IndexMap b_map, Shape shape, Shape reduced);
  /// numpy.matmul.
  Value matmul(Value a, Value b);
  Value scan(ScalarOp op, Value x, int64_t axis);
  Value sort_positions(ScalarOp first, Value x, int64_t axis);
  /// In compute_type: e = exp(x - max(x)), then e / sum(e). Attention fusion knows this form.
  Value softmax(Value x, const std::vector<int64_t>& axes);

  /// An int64 zero. Wherever it is used, the run fails with `complaint` unless `condition` holds.
  Value check(Value condition, std::string complaint);

  /// While one lives, new nodes belong to a nested graph: later nodes never share them.
  class Enclosure {
   public:
    explicit Enclosure(Builder& builder);
    ~Enclosure();
    Enclosure(const Enclosure&) = delete;
    Enclosure& operator=(const Enclosure&) = delete;

    /// An Input node that is no input of the graph.
    Value placeholder(DType dtype, Shape shape) const;
    /// Whether the node was made before this, and depends on an input or a placeholder.
    bool comes_from_outside(NodeId id) const;

   private:
    Builder& builder_;
    NodeId first_;
  };

  Builder();
  ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

 private:
  friend Graph rewrite(Graph&& graph, const RewriteRule& rule);

  struct State;
  std::unique_ptr<State> state_;
};

Shape broadcast_shapes(const Shape& a, const Shape& b);
/// `axis` in [0, rank), or InputError.
int normalize_axis(int64_t axis, int rank);

Value operator-(Value a);
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator+(Value a, double b);
Value operator-(Value a, double b);
Value operator*(Value a, double b);
Value operator/(Value a, double b);
Value operator+(double a, Value b);
Value operator-(double a, Value b);
Value operator*(double a, Value b);
Value operator/(double a, Value b);

/// The one way in which a pass makes a new graph. `rule` sees each old node in order, with its id
/// and a copy whose inputs are already new ids; it returns the replacement, or nothing to keep it.
/// The rule may read `graph`, which is only taken apart at the end. Up to the first change, no node
/// is copied, so a pass that finds nothing to do costs little.
Graph rewrite(Graph&& graph, const RewriteRule& rule);
Graph rewrite(const Graph& graph, const RewriteRule& rule);

}  // namespace ingot
