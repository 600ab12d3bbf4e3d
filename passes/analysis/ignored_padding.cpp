// Two runs are compared: one at a request's own size, and one on its inputs padded with zeros. Each
// node gets the positions that must lie within the own size for an element to be equal in both. A
// node that folds such a position away must find only neutral terms beyond that size.
#include "passes/analysis/ignored_padding.h"

#include <algorithm>

#include "ir/graph/text.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/padding_values.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

using Place = PaddingValues::Place;

/// More than any layer has. It bounds the time for a chain of shifts.
constexpr size_t kMostPositions = 16;

struct Agreement {
  std::set<Index> positions;  ///< Over the node's axes.
  std::string obstacle = {};
};

bool mentions(const SizeFormula& formula, int dimension) {
  return (formula.kind == SizeFormula::Kind::Dimension && formula.number == dimension) ||
         std::ranges::any_of(formula.operands,
                             [&](const SizeFormula& part) { return mentions(part, dimension); });
}

class PaddingProver {
 public:
  PaddingProver(const Graph& graph, int dimension)
      : graph_(graph), number_(dimension), dimension_(graph, dimension) {}

  PaddingProof run() {
    if (least_size() < 1) return {"it may be zero"};
    for (NodeId id = 0; id < graph_.size(); ++id) agreements_.push_back(agreement_of(id));
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      if (std::string obstacle = check_output(i); !obstacle.empty()) return {obstacle};
    }
    if (mask_ < 0) return {};
    return {"", std::ranges::find(graph_.inputs, mask_, &GraphInput::node)->name};
  }

 private:
  int64_t least_size() const { return graph_.varying.dimensions[number_].range.low; }

  Agreement blame(NodeId id, const char* deed) const {
    return {{}, describe_origin(graph_[id]) + " " + deed};
  }

  Agreement of_input(NodeId id) const {
    const int axis = dimension_.axis_of(id);
    if (axis < 0) return {};
    const auto port = std::ranges::find(graph_.inputs, id, &GraphInput::node);
    const std::vector<int>& axes = graph_.varying.input_axes[port - graph_.inputs.begin()];
    if (std::ranges::count(axes, -1) + 1 < std::ssize(axes))
      return {{}, "the input '" + port->name + "' varies along two axes"};
    return {{variables(graph_[id].shape)[axis]}};
  }

  Agreement agreement_of(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::Input) return of_input(id);
    if (const auto tested = dimension_.tested_position(id, variables(node.shape)))
      return {{*tested}};
    const Dependence space = dependence_of(graph_, id, [](NodeId) { return true; });
    Agreement own;
    for (const Read& read : space.reads) {
      if (read.source < 0) continue;
      if (uses_size(id, read)) return blame(id, "uses the size as a value");
      const Agreement& source = agreements_[read.source];
      if (!source.obstacle.empty()) return source;
      for (const Index& position : source.positions) {
        const Index here = position.substitute(read.map.coords);
        if (here.max() < least_size()) continue;
        if (!space.folds(here)) {
          own.positions.insert(here);
        } else if (node.op == Op::Scan && here == read.map.coords.back()) {
          own.positions.insert(variables(node.shape).back());  // It reads nothing later.
        } else if (!has_neutral_terms(id, space, here)) {
          return blame(id, "would take in the padding");
        }
      }
    }
    if (own.positions.size() > kMostPositions || !has_fixed_updates(id))
      return blame(id, "moves elements along it");
    return own;
  }

  /// Views and casts only pass the size on, until something else reads it.
  bool uses_size(NodeId id, const Read& read) const {
    if (dimension_.is_size(id)) return false;
    if (read.source != graph_.inputs.back().node) return dimension_.is_size(read.source);
    return !read.map.coords[0].is_constant() || read.map.coords[0] == Index(number_);
  }

  bool has_fixed_updates(NodeId id) const {
    return graph_[id].op != Op::Scatter ||
           std::all_of(graph_[id].inputs.begin() + 1, graph_[id].inputs.end(), [&](NodeId input) {
             return agreements_[input].positions.empty() && agreements_[input].obstacle.empty() &&
                    !dimension_.is_size(input);
           });
  }

  bool has_neutral_terms(NodeId id, const Dependence& space, const Index& position) {
    const Node& node = graph_[id];
    const bool sums =
        node.op == Op::Contract || (node.op == Op::Reduce && node.scalar == ScalarOp::Add);
    if (!sums && (node.op != Op::Reduce || node.scalar != ScalarOp::Max)) return false;
    for (const Place place : {Place::Beyond, Place::Added}) {
      const auto is_neutral = [&](const Read& read) {
        const PaddingValue term =
            PaddingValues(dimension_, peaks_, place, position).of(read.source, read.map.coords);
        return sums ? term.is(0) : term.is_hidden();
      };
      if (std::ranges::none_of(space.reads, is_neutral)) return false;
    }
    return sums || keeps_the_first(id, space, position);
  }

  /// A finite mask hides nothing in a row that it lowers whole.
  bool keeps_the_first(NodeId id, const Dependence& space, const Index& position) {
    Coords point = variables(space.extents);
    const auto along = std::ranges::find(point, position);
    if (along == point.end()) return false;
    *along = 0;
    for (const GraphInput& input : graph_.inputs) {
      if (input.node < 0 || dimension_.axis_of(input.node) < 0 ||
          (mask_ >= 0 && input.node != mask_))
        continue;
      PaddingValues values(dimension_, peaks_, Place::First, 0, input.node);
      if (!values.of(graph_[id].inputs[0], point).is_ordinary()) continue;
      mask_ = input.node;
      peaks_.insert(id);
      return true;
    }
    return false;
  }

  /// The server cuts an output along the axes that have the dimension itself.
  std::string check_output(size_t i) const {
    const GraphOutput& output = graph_.outputs[i];
    const std::string name = "the output '" + output.name + "' ";
    if (output.shape_of >= 0) return name + "has a size that depends on data";
    if (dimension_.is_size(output.node)) return name + "is the size";
    Agreement own = agreements_[output.node];
    if (!own.obstacle.empty()) return own.obstacle;
    const auto& shapes = graph_.varying.output_shapes;
    for (size_t axis = 0; i < shapes.size() && axis < shapes[i].size(); ++axis) {
      const SizeFormula& size = shapes[i][axis];
      if (!mentions(size, number_)) continue;
      if (size.kind != SizeFormula::Kind::Dimension) return name + "has another length";
      own.positions.erase(variables(graph_[output.node].shape)[axis]);
    }
    return own.positions.empty() ? "" : name + "would show the padding";
  }

  const Graph& graph_;
  int number_;
  PaddedDimension dimension_;
  std::vector<Agreement> agreements_;
  std::set<NodeId> peaks_;
  NodeId mask_ = -1;
};

}  // namespace

PaddingProof prove_ignored_padding(const Graph& graph, int dimension) {
  const Graph plain = simplify(graph);
  return PaddingProver(plain, dimension).run();
}

}  // namespace ingot
