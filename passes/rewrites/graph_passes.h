// The passes from Graph to Graph. optimize_graph.cpp says in which order they run.
#pragma once

#include "ir/graph/graph.h"
#include "ir/program/target.h"
#include "passes/quantization/calibration.h"
#include "passes/rewrites/precision.h"

namespace ingot {

/// Applies algebraic identities, and computes broadcast values once instead of at every copy.
Graph simplify(Graph graph);

/// A folded result may have this many elements, or as many as the constants that it is made from.
inline constexpr int64_t kFreeElements = int64_t{1} << 20;

/// Computes what depends on no input, unless storing it would cost more than computing it.
/// Constants that repeat themselves become broadcasts. Quantised weights stay so.
Graph fold_constants(Graph graph);

/// Turns causal and sliding-window masks into a View of a scalar with one guard on `key - query`.
Graph find_band_masks(Graph graph);

/// Keeps one value for each `key - query` of what depends on nothing else, as a relative bias does.
Graph fold_diagonals(Graph graph);

/// Computes only those rows of a product that something reads, if they are few.
Graph trim_unread(Graph graph);

/// Moves constant factors that follow a product into its weights, leaving one bias. New float32
/// weights must also keep their range in `storage`, the type that they will end up in. Nodes in
/// `kept` stay apart.
Graph fold_scales(Graph graph, DType storage = DType::F32, const NodeNames& kept = {});

/// Turns products of dequantised 8-bit operands into products of the bytes themselves. `storage` is
/// the type that float32 values will end up in. `reasons` gains those that it lacks.
Graph find_byte_products(Graph graph, const Target& target, DType storage,
                         FloatReasons* reasons = nullptr);

/// Quantises as early as gives the same levels, and with as little arithmetic.
Graph move_quantizers(Graph graph);

/// Gives quantised weights the form that the kernels read: packed into words, a row for each of a
/// product's columns, and gathered before they are dequantised.
Graph pack_weights(Graph graph);

/// Lets products whose weights are gathered read them in place. See analysis/chosen_weights.h.
Graph route_experts(Graph graph, const Target& target);

/// Where one token weighs every expert, but all except a few by zero, computes only those few.
Graph skip_unchosen_experts(Graph graph);

/// Where a product reads an enlarged image beside others, takes its share before it is enlarged.
Graph multiply_before_enlarging(Graph graph);

/// Makes two products of one whose halves meet in a gate.
Graph split_gates(Graph graph);

/// Makes one wide product of those that multiply the same activations by different weights.
Graph merge_products(Graph graph);

/// Moves a small norm between 16-bit products into their epilogues.
Graph defer_norms(Graph graph);

/// Rounds up the widths between products, so that their rows lie in whole packets.
Graph pad_channels(Graph graph);

/// Joins the narrow groups of 16-bit convolutions, for tensor cores.
Graph widen_groups(Graph graph);

/// Makes attention that is written transposed, as V times the softmax, one that fusion finds.
Graph turn_attention(Graph graph);

/// Rounds the depth of 16-bit attention up to one that its kernels take.
Graph pad_heads(Graph graph);

/// Takes the sums and variances of a convolution's planes in two rounds, first for each channel.
Graph split_planes(Graph graph, bool for_gpu);

/// Folds a few very long rows in two rounds, so that the first can use the whole machine.
Graph split_reductions(Graph graph);

/// Sums a few very long rows in pieces, side by side.
Graph split_scans(Graph graph, bool for_gpu);

/// Sorts a long row in pieces if only its first few positions are read.
Graph shorten_sorts(Graph graph);

/// Runs many like branches as one, with an axis for them. Nodes in `except` stay apart.
Graph batch_branches(Graph graph, const NodeNames& except = {});

/// Makes one Scatter of a long chain of like ones.
Graph merge_scatters(Graph graph);

/// Turns a Scatter with constant indices into a selection between its data and its updates.
Graph invert_scatters(Graph graph, const NodeNames& except = {});

}  // namespace ingot
