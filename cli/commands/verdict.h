// Reports the result of `diff` and `check` as text, JSON and JUnit XML.
#pragma once

#include <string>

#include "cli/check/verdict.h"
#include "cli/commands/commands.h"

namespace ingot {

std::string junit_text(const Verdict& verdict);

/// Reserves the file of --junit, if there is one.
void reserve_verdict(const ComparisonArguments& arguments);
/// Returns the exit status.
int report_verdict(const Verdict& verdict, const ComparisonArguments& arguments);

}  // namespace ingot
