// --max-length: a decoder's graphs for single tokens and for chunks of a prompt.
#pragma once

#include "cli/variants.h"

namespace ingot {

ModelGraphs import_decoder_variants(const ModelArguments& arguments,
                                    const PipelineOptions& pipeline);

}  // namespace ingot
