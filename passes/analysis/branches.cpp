#include "passes/analysis/branches.h"

#include <algorithm>
#include <bit>
#include <map>

namespace ingot {
namespace {

constexpr size_t kFewestBranches = 16;
/// Branches that are larger fill the machine one at a time, and side by side only take more memory.
constexpr int64_t kMostElements = 1 << 18, kMostProducts = 1 << 22, kLargestConstant = 1 << 16;

/// What the nodes of a family have in common.
struct Likeness {
  std::vector<int64_t> numbers;
  std::vector<IndexMap> maps;
  std::string complaint;

  auto operator<=>(const Likeness&) const = default;

  template <class List>
  void add_list(const List& list) {
    numbers.push_back(std::ssize(list));
    numbers.insert(numbers.end(), list.begin(), list.end());
  }

  void add(const Node& node) {
    numbers.insert(numbers.end(), {static_cast<int>(node.op), static_cast<int>(node.scalar),
                                   static_cast<int>(node.dtype), node.axis, node.fill.integer,
                                   std::bit_cast<int64_t>(node.fill.real)});
    add_list(node.shape);
    add_list(node.reduced);
    add_list(node.indexed_axes);
    maps.insert(maps.end(), node.maps.begin(), node.maps.end());
  }
};

class Finder {
 public:
  Finder(const Graph& graph, const std::set<std::string>& except)
      : graph_(graph), except_(except), places_(graph.size()) {}

  std::vector<Family> run() {
    find_starts();
    if (families_.empty()) return {};
    for (NodeId id = 0; id < graph_.size(); ++id) follow(id);
    std::vector<bool> is_whole(families_.size());
    std::vector<Family> found;
    for (size_t i = 0; i < families_.size(); ++i) {
      const Family& family = families_[i];
      is_whole[i] = std::ranges::count(family, -1) == 0 && goes_in_steps(family) &&
                    std::ranges::all_of(graph_[family[0]].inputs, [&](NodeId input) {
                      return places_[input].family < 0 || is_whole[places_[input].family];
                    });
      if (is_whole[i]) found.push_back(family);
    }
    return found;
  }

 private:
  struct Place {
    int family = -1;
    size_t branch = 0;
  };

  bool is_small_constant(NodeId id) const {
    const Node& node = graph_[graph_[id].op == Op::View ? graph_[id].inputs[0] : id];
    return node.op == Op::Constant && node.count() <= kLargestConstant;
  }

  bool may_join(const Node& node) const {
    const bool is_product = node.op == Op::Contract;
    const bool has_rule = node.op >= Op::Map && node.op <= Op::Check &&
                          !(is_product && size_of(graph_[node.inputs[0]].dtype) == 1);
    return has_rule && node.count() <= kMostElements && !except_.contains(node.origin) &&
           node.count() * element_count(node.reduced) <=
               (is_product ? kMostProducts : kMostElements);
  }

  Likeness likeness_of(const Node& node) const {
    Likeness likeness{.complaint = node.complaint};
    likeness.add(node);
    for (IndexMap& map : likeness.maps) {
      for (Index& index : map.coords) index = index - index.constant();
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const NodeId input = node.inputs[i];
      const bool is_setting = node.op == Op::Suppress && i >= 2;  // One serves all its rows.
      if (!is_setting && places_[input].family >= 0) {
        likeness.add_list(std::vector{-1, places_[input].family});
      } else if (!is_setting && is_small_constant(input)) {
        likeness.add(graph_[input]);
        if (graph_[input].op == Op::View) likeness.add(graph_[graph_[input].inputs[0]]);
      } else {
        likeness.add_list(std::vector{-2, input});
      }
    }
    return likeness;
  }

  /// Branches start where many like nodes read one value.
  void find_starts() {
    const std::vector<std::vector<NodeId>> users = graph_.users();
    const auto is_much_read = [&](NodeId input) {
      return users[input].size() >= kFewestBranches && !is_small_constant(input);
    };
    std::map<Likeness, Family> alike;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (std::ranges::any_of(node.inputs, is_much_read) && may_join(node))
        alike[likeness_of(node)].push_back(id);
    }
    for (auto& [likeness, family] : alike) {
      if (family.size() >= kFewestBranches) families_.push_back(std::move(family));
    }
    std::ranges::sort(families_);
    for (int family = 0; family < std::ssize(families_); ++family) {
      for (size_t branch = 0; branch < families_[family].size(); ++branch)
        places_[families_[family][branch]] = {family, branch};
    }
  }

  /// A node that reads one branch only belongs to it.
  void follow(NodeId id) {
    const Node& node = graph_[id];
    size_t branch = 0, count = 0;
    for (const NodeId input : node.inputs) {
      const Place& place = places_[input];
      if (place.family < 0) continue;
      if (count > 0 && (place.branch != branch || families_[place.family].size() != count)) return;
      branch = place.branch;
      count = families_[place.family].size();
    }
    if (count == 0 || places_[id].family >= 0 || !may_join(node)) return;
    // A branch may have several like nodes, which pair up in their order.
    std::vector<int>& candidates = by_likeness_[likeness_of(node)];
    auto family = std::ranges::find_if(candidates, [&](int f) { return families_[f][branch] < 0; });
    if (family == candidates.end()) {
      family = candidates.insert(family, static_cast<int>(families_.size()));
      families_.emplace_back(count, -1);
    }
    families_[*family][branch] = id;
    places_[id] = {*family, branch};
  }

  bool goes_in_steps(const Family& family) const {
    const std::vector<IndexMap>& maps = graph_[family[0]].maps;
    for (size_t map = 0; map < maps.size(); ++map) {
      for (size_t axis = 0; axis < maps[map].coords.size(); ++axis) {
        const auto start = [&](size_t i) {
          return graph_[family[i]].maps[map].coords[axis].constant();
        };
        for (size_t i = 2; i < family.size(); ++i) {
          if (start(i) - start(i - 1) != start(1) - start(0)) return false;
        }
      }
    }
    return true;
  }

  const Graph& graph_;
  const std::set<std::string>& except_;
  std::vector<Place> places_;
  std::vector<Family> families_;  ///< With -1 for the branches that lack the node.
  std::map<Likeness, std::vector<int>> by_likeness_;
};

}  // namespace

std::vector<Family> find_branches(const Graph& graph, const std::set<std::string>& except) {
  return Finder(graph, except).run();
}

}  // namespace ingot
