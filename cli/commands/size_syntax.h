// The spelling of sizes, ranges and shapes on the command line. Mistakes throw InputError.
#pragma once

#include <functional>

#include "cli/driver/options.h"

namespace ingot {

/// NAME=N, NAME=N,N,... or NAME=LOW..HIGH[:STEP][,N...].
DimSizes parse_dim(const std::string& argument);

/// A size, a dimension's name or a range.
using Axis = std::variant<int64_t, std::string, SizeRange>;
using TypedShapes = std::map<std::string, std::vector<Axis>>;

/// Each argument is NAME=1x3, NAME=N,3 or trtexec's NAME:1x3,NAME2:4. `is_input` is asked only
/// where a word may be an axis or the start of a name that holds commas.
TypedShapes parse_shapes(const std::string& flag, const std::vector<std::string>& arguments,
                         const std::function<bool(const std::string&)>& is_input);

}  // namespace ingot
