// --max-length: a decoder's graphs for single tokens and for chunks of a prompt.
#pragma once

#include "cli/driver/variants.h"
#include "frontend/decoder/decoder.h"

namespace ingot {

/// The past inputs and present outputs that --state names.
std::vector<NamePair> cache_pairs(const ModelArguments& arguments, const LoadedModel& loaded);

ModelGraphs import_decoder_variants(const ModelArguments& arguments,
                                    const PipelineOptions& pipeline);

}  // namespace ingot
