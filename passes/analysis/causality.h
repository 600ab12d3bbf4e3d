// Proves that a decoder's result for a token does not depend on the tokens after it. Only then may
// a prompt be cut into chunks, and the last chunk padded.
#pragma once

#include "ir/graph/graph.h"

namespace ingot {

/// `graph` is a DecoderGraph::every_row. Throws InputError, naming the node that stops the proof.
void require_causal(const Graph& graph);

}  // namespace ingot
