// A decoder is imported once for a chunk of tokens and once for a single token, and the number of
// tokens is a constant in each graph. Only the two together show whether a result depends on it.
#pragma once

#include "ir/graph/graph.h"

namespace ingot {

/// Both are a DecoderGraph::every_row, and `chunk` has passed require_causal(). Throws InputError,
/// naming a node, if a token of the chunk is seen to be computed otherwise than it would be alone.
void require_same_as_single_tokens(const Graph& chunk, const Graph& single, int64_t max_length);

}  // namespace ingot
