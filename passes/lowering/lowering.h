// The state shared while fused groups become kernels: where each node's value lives.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/program/program.h"
#include "passes/fusion/plan.h"

namespace ingot {

/// Axes from the slowest to the fastest.
using AxisOrder = std::vector<int>;

/// A node's value in a buffer: dense, with its axes in `order`.
struct Storage {
  BufferId buffer = -1;
  Shape shape;
  AxisOrder order;

  std::vector<int64_t> strides() const;
  Place at(const Coords& coords) const;
};

/// A copy of a node's value in the buffer of a Concat, from `start` on along that one's axis.
struct Share {
  NodeId concat = -1;
  int64_t start = 0;
};

class Lowering {
 public:
  /// Adds to `start`, which for a loop's body is the program around it.
  Lowering(const Graph& graph, const FusionPlan& plan, const PipelineOptions& options,
           Program start);

  const Graph& graph;
  const FusionPlan& plan;
  const PipelineOptions& options;
  const std::vector<std::vector<NodeId>> users;
  Program program;

  /// Adds all the steps, once the inputs are assigned. `outputs` has a buffer for each output.
  void lower_into(const std::vector<BufferId>& outputs);

  const Storage* find(NodeId id) const { return stored_[id] ? &*stored_[id] : nullptr; }
  /// A graph output gets its own row-major buffer, whatever the order asked for.
  const Storage& allocate(NodeId id, AxisOrder order);
  void assign(NodeId id, Storage storage) { stored_[id] = std::move(storage); }
  /// The node in memory, through a kernel of its own if need be. A constant is stored with axis
  /// `fastest` last; anything else only if it was not stored before.
  Storage require(NodeId id, int fastest = -1);

  /// Says that readers may as well take the node from there. If all do, its own store is pruned.
  void note_share(NodeId id, Share share) { shares_.try_emplace(id, share); }
  bool is_shared(NodeId id) const { return shares_.contains(id); }
  /// As require(), but where it is best to read the node. Moves `coords` to that storage's.
  Storage to_read(NodeId id, Coords& coords, int fastest = -1);

  BufferId add_buffer(Buffer buffer);
  /// Equal packings of the same bytes share one buffer.
  BufferId add_weight(std::vector<Packing> packings, int64_t run = 0);
  int add_fault_site(const Node& node);
  void add_step(Step step, const std::vector<NodeId>& nodes);

 private:
  std::vector<std::optional<Storage>> stored_;
  std::map<NodeId, Share> shares_;
  std::map<NodeId, BufferId> output_of_;
  std::multimap<const std::byte*, BufferId> weights_;
};

void lower_pointwise(Lowering& lowering, const std::vector<NodeId>& members, int group,
                     int fastest = -1);
/// Fills a new row-major buffer, or `into`, with what a View would give.
BufferId lower_copy(Lowering& lowering, NodeId source, const Shape& shape, const IndexMap& map,
                    BufferId into = -1);
void add_rows_kernel(Lowering& lowering, RowsKernel kernel, const char* role,
                     const std::vector<NodeId>& nodes);
void lower_rows(Lowering& lowering, int group);
void lower_scan(Lowering& lowering, int group);
void lower_sort(Lowering& lowering, int group);
void lower_suppress(Lowering& lowering, int group);
void lower_scatter(Lowering& lowering, int group);
void lower_wide_concat(Lowering& lowering, int group);
void lower_loop(Lowering& lowering, int group);
void lower_product(Lowering& lowering, int group);
/// May also lower the group after it. False if the product does not suit.
bool lower_in_patches(Lowering& lowering, int group);
void lower_attention(Lowering& lowering, int group);

Program lower(const Graph& graph, const FusionPlan& plan, const PipelineOptions& options);

}  // namespace ingot
