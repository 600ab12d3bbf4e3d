// The result of a comparison of many tensors.
#pragma once

#include <string>
#include <vector>

#include "runtime/host/compare.h"

namespace ingot {

struct Verdict {
  std::string subject;    ///< The model or file that was judged.
  std::string reference;  ///< What it was compared with.
  std::vector<rt::Comparison> comparisons;
  std::string first_wrong_node, diagnosis;  ///< May be empty.
  std::vector<std::string> keep_fp32;       ///< The nodes that overflow float16.
};

}  // namespace ingot
