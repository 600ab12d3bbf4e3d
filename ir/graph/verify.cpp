// Checks the rules that ir/graph/graph.h states.
#include <algorithm>
#include <stdexcept>

#include "ir/graph/graph.h"
#include "runtime/suppression.h"

namespace ingot {
namespace {

/// Whether every variable in `index` is an axis of `space`, with that axis's extent.
bool is_over(const Index& index, const Shape& space) {
  return std::ranges::all_of(index.terms(), [&](const Index::Term& term) {
    const Atom& atom = *term.atom;
    if (atom.kind != Atom::Kind::Variable) return is_over(atom.dividend, space);
    return atom.id >= 0 && atom.id < std::ssize(space) && atom.number == space[atom.id];
  });
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class NodeChecker {
 public:
  NodeChecker(const Graph& graph, NodeId id) : graph_(graph), id_(id), node_(graph[id]) {}

  void check() const {
    using enum ScalarOp;
    for (const NodeId input : node_.inputs)
      require(input >= 0 && input < id_, "it reads a node that does not precede it");
    switch (node_.op) {
      case Op::Input:
        return require_counts(0, 0);
      case Op::Constant:
        require_counts(0, 0);
        return require(node_.value.dtype == node_.dtype && node_.value.shape == node_.shape &&
                           (node_.value.bytes || node_.count() == 0),
                       "its value has another type or shape");
      case Op::Iota:
        require_counts(0, 1);
        return require(
            node_.maps[0].coords.size() == 1 && is_over(node_.maps[0].coords[0], node_.shape),
            "it needs one index over its own axes");
      case Op::Map:
        return check_map();
      case Op::View:
        require_counts(1, 1);
        require(node_.maps[0].guards.empty() || node_.fill.dtype == node_.dtype,
                "its fill has another type");
        return check_access(0, node_.shape);
      case Op::Concat:
        return check_concat();
      case Op::Gather:
        require_counts(1 + node_.indexed_axes.size(), 1);
        return check_indices(1, node_.shape);
      case Op::Scatter:
        require_counts(2 + node_.indexed_axes.size(), 1);
        require_scalar({Select, Add, Mul, Min, Max});
        require_operand(0, node_.dtype, node_.shape);
        require_operand(1, node_.dtype, input(1).shape);
        return check_indices(2, input(1).shape);
      case Op::Reduce:
        require_counts(1, 0);
        require_scalar({Add, Mul, Min, Max});
        return require_operand(0, node_.dtype, joined(node_.shape, node_.reduced));
      case Op::Contract:
        require_counts(2, 2);
        check_access(0, joined(node_.shape, node_.reduced));
        return check_access(1, joined(node_.shape, node_.reduced));
      case Op::Scan:
        require_counts(1, 0);
        require_scalar({Add, Mul});
        require(node_.rank() > 0, "it has no axis");
        return require_operand(0, node_.dtype, node_.shape);
      case Op::ArgReduce:
      case Op::Sort:
        require_counts(1, 0);
        require_scalar({Min, Max});
        require(node_.dtype == DType::I64 && input(0).rank() > 0,
                "it must give int64 positions along an axis");
        return require_operand(
            0, input(0).dtype,
            node_.op == Op::Sort ? node_.shape : joined(node_.shape, {input(0).shape.back()}));
      case Op::Suppress:
        return check_suppress();
      case Op::Check:
        require_counts(1, 0);
        return require_operand(0, DType::Bool, {});
      case Op::Loop:
        return check_loop();
      case Op::Result:
        require_counts(1, 0);
        return require(input(0).op == Op::Loop &&
                           node_.axis < std::ssize(input(0).body->graph.outputs) &&
                           graph_[input(0).inputs[node_.axis]].shape == node_.shape,
                       "it is no carried value of a loop");
    }
  }

 private:
  const Node& input(size_t position) const { return graph_[node_.inputs[position]]; }

  void require(bool holds, const char* otherwise) const {
    if (holds) return;
    throw std::logic_error("invalid " + std::string(name_of(node_.op)) + " node %" +
                           std::to_string(id_) + " from '" + node_.origin + "': " + otherwise);
  }

  void require_counts(size_t inputs, size_t maps) const {
    require(node_.inputs.size() == inputs && node_.maps.size() == maps,
            "it has the wrong number of operands or maps");
  }

  void require_scalar(std::initializer_list<ScalarOp> allowed) const {
    require(std::ranges::count(allowed, node_.scalar) > 0, "it cannot use this scalar operation");
  }

  void require_operand(size_t position, DType dtype, const Shape& shape) const {
    require(input(position).dtype == dtype, "an operand has the wrong type");
    require(input(position).shape == shape, "an operand has the wrong shape");
  }

  void check_suppress() const {
    require_counts(4, 0);
    require_scalar({ScalarOp::Max});
    require(node_.dtype == DType::I64 && node_.rank() == 3 && input(0).rank() == 3,
            "it must give int64 positions for each image and class");
    const int64_t boxes = input(0).shape[2];
    require_operand(0, DType::F32, {node_.shape[0], node_.shape[1], boxes});
    require_operand(1, DType::F32, {node_.shape[0], boxes, rt::Box::Numbers});
    require_operand(2, DType::F32, {});
    require_operand(3, DType::I64, {});
  }

  void check_access(size_t position, const Shape& space) const {
    const IndexMap& map = node_.maps[position];
    const Node& source = input(position);
    const bool widens = node_.op == Op::Contract && is_level(source.dtype) &&
                        node_.dtype == (is_byte(source.dtype) ? DType::I32 : DType::F32);
    require(source.dtype == node_.dtype || widens, "an operand has the wrong type");
    require(map.coords.size() == source.shape.size(), "a map has the wrong rank");
    for (const Guard& guard : map.guards)
      require(is_over(guard.index, space), "a guard uses a foreign variable");
    for (size_t axis = 0; axis < map.coords.size(); ++axis) {
      const Index& index = map.coords[axis];
      require(is_over(index, space), "a map uses a foreign variable");
      // Only the bounds of an unguarded affine index are exact.
      require(!map.guards.empty() || !index.is_affine() ||
                  (index.min() >= 0 && index.max() < source.shape[axis]),
              "a map reaches outside its operand");
    }
  }

  void check_map() const {
    const ScalarOp op = node_.scalar;
    require_counts(operand_count(op), 0);
    const DType operand_type = graph_[node_.inputs.back()].dtype;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      require_operand(i, op == ScalarOp::Select && i == 0 ? DType::Bool : operand_type,
                      node_.shape);
    }
    require(!is_bitwise(op) || !is_float(operand_type), "floats have no bitwise operations");
    if (op == ScalarOp::Bitcast) {
      require(size_of(operand_type) == size_of(node_.dtype), "it changes the element size");
    } else if (op == ScalarOp::Quantize) {
      require(operand_type == DType::F32 && is_level(node_.dtype),
              "it must make levels of float32");
    } else if (op != ScalarOp::Cast) {
      require(node_.dtype == (is_predicate(op) ? DType::Bool : operand_type),
              "its result has the wrong type");
    }
  }

  void check_loop() const {
    const Graph& body = node_.body->graph;
    verify(body);
    require_counts(body.inputs.size(), 0);
    for (size_t i = 0; i < body.inputs.size(); ++i)
      require_operand(i, body[body.inputs[i].node].dtype, body[body.inputs[i].node].shape);
    for (size_t i = 0; i < body.outputs.size(); ++i)
      require_operand(i, body[body.outputs[i].node].dtype, body[body.outputs[i].node].shape);
    if (!node_.body->steps) require_operand(0, DType::Bool, {});
  }

  void check_concat() const {
    require(node_.axis >= 0 && node_.axis < node_.rank(), "its axis is out of range");
    int64_t total = 0;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      Shape part = node_.shape;
      if (input(i).rank() == node_.rank()) part[node_.axis] = input(i).shape[node_.axis];
      require_operand(i, node_.dtype, part);
      total += part[node_.axis];
    }
    require(total == node_.shape[node_.axis], "its parts do not add up");
  }

  void check_indices(size_t first, const Shape& space) const {
    check_access(0, space);
    require(node_.maps[0].guards.empty(), "its map has guards");
    for (size_t i = 0; i < node_.indexed_axes.size(); ++i) {
      const int axis = node_.indexed_axes[i];
      require(axis >= 0 && axis < input(0).rank() && node_.maps[0].coords[axis] == 0,
              "its map must hold 0 at each indexed axis");
      require(!is_float(input(first + i).dtype) && input(first + i).shape == space,
              "its indices have the wrong type or shape");
    }
  }

  const Graph& graph_;
  NodeId id_;
  const Node& node_;
};

}  // namespace

void verify(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) NodeChecker(graph, id).check();
  const auto exists = [&](NodeId id) { return id >= 0 && id < graph.size(); };
  for (const GraphInput& input : graph.inputs) {
    if (input.frozen ? input.node != -1
                     : !exists(input.node) || graph[input.node].op != Op::Input) {
      throw std::logic_error("input '" + input.name + "' must be either frozen or an input node");
    }
  }
  for (const GraphOutput& output : graph.outputs) {
    if (!exists(output.node)) throw std::logic_error("output '" + output.name + "' has no node");
  }
}

}  // namespace ingot
