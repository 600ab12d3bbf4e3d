// `--report`: one offline page about a compiled model.
#pragma once

#include <string>

#include "cli/build/build.h"

namespace ingot {

/// `profile` names what the program's `--profile --json` printed, or is empty. Throws InputError if
/// it belongs to another program.
std::string report_page(const Bundle& bundle, const Provenance& provenance, size_t onnx_nodes,
                        const std::string& profile);

}  // namespace ingot
