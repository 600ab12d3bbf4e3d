#include "cli/check/diagnose.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace ingot {
namespace {

constexpr long double LargestFloat16 = 65504;
/// Below this, rounding to float16 costs more than a hundredth.
constexpr long double CoarseFloat16 = 3e-6L;
/// Attention masks stand near the lowest float, and any very low value serves as well.
constexpr long double MaskLevel = -1e30L;

std::string range_text(const rt::Array& array) {
  const rt::ValueRange range = rt::value_range(array);
  if (range.nans == array.count()) return "all NaN";
  std::string text = rt::value_text(array.dtype, range.lowest) + " to " +
                     rt::value_text(array.dtype, range.highest);
  return range.nans > 0 ? text + rt::text(", with %zu NaN", range.nans) : text;
}

/// Both copies have zeros where both hold a mask's value.
void clear_masked(rt::Array& reference, rt::Array& compiled) {
  for (size_t i = 0; i < reference.count(); ++i) {
    if (reference.at(i) < MaskLevel && compiled.at(i) < -LargestFloat16 / 8) {
      reference.set(i, 0);
      compiled.set(i, 0);
    }
  }
}

struct Magnitudes {
  long double mean = 0, largest = 0;  ///< Of the finite values.
};

Magnitudes magnitudes(const rt::Array& array) {
  Magnitudes result;
  for (size_t i = 0; i < array.count(); ++i) {
    if (!std::isfinite(array.at(i))) continue;
    result.mean += std::abs(array.at(i)) / array.count();
    result.largest = std::max(result.largest, std::abs(array.at(i)));
  }
  return result;
}

/// One node's result, from both runs.
class Result {
 public:
  Result(const rt::Array& reference, const rt::Array& compiled, Precision precision)
      : reference_(reference),
        compiled_(compiled),
        expected_(reference),
        actual_(compiled),
        precision_(precision) {
    clear_masked(expected_, actual_);
    sizes_ = magnitudes(expected_);
  }

  /// Inner results come at any scale, and their rounding errors follow that scale.
  rt::Comparison compared(rt::Tolerance tolerance) const {
    return at_scale(tolerance, sizes_.mean);
  }
  /// An error in small values passes any absolute tolerance, until they are scaled up.
  rt::Comparison compared_alone() const { return at_scale({.absolute = 0}, sizes_.largest); }

  /// A result that is kept stays in float32, so only its readers show that float16 cannot hold it.
  std::string misfit() const {
    if (precision_ != Precision::Fp16 || !is_float(expected_.dtype) || sizes_.largest == 0)
      return "";
    if (sizes_.largest <= LargestFloat16 && sizes_.largest >= CoarseFloat16) return "";
    return rt::text("The result of '%s' reaches %s%.3Lg, and float16 %s.", expected_.name.c_str(),
                    sizes_.largest < 1 ? "only " : "", sizes_.largest,
                    sizes_.largest < 1 ? "has steps of 6e-08" : "ends at 65504");
  }

  std::string described(const rt::Comparison& comparison) const {
    return "'" + reference_.name + "': " + rt::describe(comparison) + ".\nIts values should be " +
           range_text(reference_) + "; they are " + range_text(compiled_) + ".";
  }

 private:
  rt::Comparison at_scale(rt::Tolerance tolerance, long double scale) const {
    const rt::Comparison plain = rt::compare(expected_, actual_, tolerance, name_of(precision_));
    if (plain.passed()) return plain;
    rt::Tolerance scaled = plain.tolerance;
    scaled.absolute += scaled.relative * static_cast<double>(scale);
    return rt::compare(expected_, actual_, scaled, name_of(precision_));
  }

  const rt::Array &reference_, &compiled_;
  rt::Array expected_, actual_;  ///< Without masks.
  Precision precision_;
  Magnitudes sizes_;
};

/// The earliest result from which a chain of suspects leads to result number `wrong`. One that a
/// sound result follows explains nothing: a norm's squares, for example, are float32.
size_t first_suspect(const Graph& probed, size_t wrong,
                     const std::function<bool(size_t result)>& is_suspect) {
  std::vector<bool> reached(probed.size());
  reached[probed.outputs[wrong].node] = true;
  size_t first = wrong, later = wrong;
  for (NodeId id = probed.outputs[wrong].node; id >= 0; --id) {
    const bool is_result = later > 0 && probed.outputs[later - 1].node == id;
    if (is_result) --later;
    if (!reached[id] || (is_result && !is_suspect(later))) continue;
    if (is_result) first = later;
    for (const NodeId input : probed[id].inputs) reached[input] = true;
  }
  return first;
}

}  // namespace

Graph with_node_results(Graph graph) {
  std::vector<bool> live = graph.output_flags();
  std::vector<bool> leaves_its_node = live;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    for (const NodeId input : graph[id].inputs) {
      live[input] = true;
      if (graph[input].origin != graph[id].origin) leaves_its_node[input] = true;
    }
  }
  graph.outputs.clear();
  std::vector<bool> varies(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool computed = std::ranges::any_of(node.inputs, [&](NodeId i) { return varies[i]; });
    varies[id] = computed || node.op == Op::Input;
    if (computed && leaves_its_node[id]) graph.outputs.push_back({node.origin, id});
  }
  return graph;
}

Diagnosis first_wrong_node(const std::vector<rt::Array>& reference,
                           const std::vector<rt::Array>& compiled, rt::Tolerance tolerance,
                           Precision precision, const Graph* probed) {
  const auto result = [&](size_t i) { return Result(reference[i], compiled[i], precision); };
  const auto is_suspect = [&](size_t i) {
    const Result one = result(i);
    return !one.misfit().empty() || !one.compared_alone().passed();
  };
  for (size_t i = 0; i < reference.size(); ++i) {
    const rt::Comparison comparison = result(i).compared(tolerance);
    if (comparison.passed()) continue;
    const size_t first = probed != nullptr ? first_suspect(*probed, i, is_suspect) : i;
    const Result cause = result(first);
    const rt::Comparison own = first == i ? comparison : cause.compared_alone();
    std::string text = "The first node that goes wrong is ";
    text += own.passed() ? "'" + reference[first].name + "'." : cause.described(own);
    if (!cause.misfit().empty()) text += "\n" + cause.misfit();
    if (first != i) text += "\nThe error shows at " + result(i).described(comparison);
    return {reference[first].name, text};
  }
  return {"",
          "No node goes wrong when each one's result is kept. Either small errors add up, or the "
          "fault lies in a fusion: compare with -O0."};
}

Diagnosis first_nan(const std::vector<rt::Array>& results) {
  for (const rt::Array& result : results) {
    if (rt::value_range(result).nans == 0) continue;
    return {result.name, "The reference interpreter gives NaN too, first at node '" + result.name +
                             "', whose values are " + range_text(result) + "."};
  }
  return {};
}

}  // namespace ingot
