// Decides which nodes share a kernel.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph/graph.h"
#include "passes/fusion/attention.h"
#include "passes/pipeline.h"

namespace ingot {

/// One kernel: an anchor, and the later nodes that can be computed where its elements are.
struct Group {
  enum class Kind : uint8_t {
    Pointwise,
    Rows,
    Product,
    Attention,
    Scan,
    Sort,
    Suppress,
    Scatter,
    WideConcat,
    Loop
  };

  Kind kind = Kind::Pointwise;
  std::vector<NodeId> members;  ///< The anchor first.
  NodeId twin = -1;             ///< A second product of the same activations.
  NodeId addend = -1;           ///< An earlier product, whose sums the anchor's include.
  int64_t columns = 1;          ///< How many elements a Rows group folds for each row.
  std::optional<AttentionMatch> attention;
  const char* refusal = "";  ///< Why it is not part of the last group that it needs.

  NodeId anchor() const { return members[0]; }
};

/// A node in no group is recomputed by each kernel that reads it.
struct FusionPlan {
  std::vector<Group> groups;  ///< In an order in which they can run.
  std::vector<int> group_of;
  /// For each node, the last group that it needs, or -1.
  std::vector<int> latest;
  /// Where each member is computed, over its anchor's axes and then one variable for the column.
  std::vector<Coords> coords;
  /// For each node, whether all readers must see the same bits. One kernel computes and rounds it.
  std::vector<bool> settled;
  /// For each node, whether it is a sum whose terms are rounded first.
  std::vector<bool> rounds_terms;
  /// For each node, whether it is a group's addend, which its reader must take to be zero.
  std::vector<bool> is_addend;
};

FusionPlan plan_fusion(const Graph& graph, const PipelineOptions& options);

/// A Contract's output axes, by which operands change along them. `weights` is the operand that
/// the kernel takes as B.
struct ProductAxes {
  int weights = 1;
  std::vector<int> batch, m, n;
};

ProductAxes product_axes(const Graph& graph, const Node& contract);
int64_t extent_of(const Shape& shape, const std::vector<int>& axes);

/// Attention with at most this many queries uses the decode template.
constexpr int64_t kDecodeQueries = 4;
/// Deeper float32 heads do not fit the registers of tensor-core attention.
constexpr int64_t kDeepestFloatHead = 128;

}  // namespace ingot
