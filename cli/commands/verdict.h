// Reports the result of `diff` and `check` as text, JSON and JUnit XML.
#pragma once

#include <string>
#include <vector>

#include "cli/commands/commands.h"

namespace ingot {

struct Verdict {
  std::string subject;    ///< The model or file that was judged.
  std::string reference;  ///< What it was compared with.
  std::vector<rt::Comparison> comparisons;
  std::string first_wrong_node, diagnosis;  ///< May be empty.
  std::vector<std::string> keep_fp32;       ///< The nodes that overflow float16.
};

std::string junit_text(const Verdict& verdict);

/// Returns the exit status.
int report_verdict(const Verdict& verdict, const ComparisonArguments& arguments);

}  // namespace ingot
