#include "cli/check/diagnose.h"

#include <algorithm>
#include <cmath>

namespace ingot {
namespace {

constexpr long double LargestFloat16 = 65504;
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
                           Precision precision) {
  std::string overflow;
  for (size_t i = 0; i < reference.size(); ++i) {
    rt::Array expected = reference[i];
    rt::Array actual = compiled[i];
    clear_masked(expected, actual);
    const Magnitudes sizes = magnitudes(expected);
    // Only an overflow that lasts until the wrong node explains it: a norm's squares are float32.
    if (precision != Precision::Fp16 || !is_float(expected.dtype) ||
        sizes.largest <= LargestFloat16) {
      overflow.clear();
    } else if (overflow.empty()) {
      overflow = rt::text("\nThe result of '%s' reaches %.3Lg, and float16 ends at 65504.",
                          expected.name.c_str(), sizes.largest);
    }
    rt::Comparison comparison = rt::compare(expected, actual, tolerance, name_of(precision));
    if (!comparison.passed()) {
      // Inner results come at any scale, and their rounding errors follow that scale.
      rt::Tolerance scaled = comparison.tolerance;
      scaled.absolute += scaled.relative * static_cast<double>(sizes.mean);
      comparison = rt::compare(expected, actual, scaled, name_of(precision));
    }
    if (comparison.passed()) continue;
    return {expected.name, "The first node that goes wrong is '" + expected.name +
                               "': " + rt::describe(comparison) + ".\nIts values should be " +
                               range_text(reference[i]) + "; they are " + range_text(compiled[i]) +
                               "." + overflow};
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
