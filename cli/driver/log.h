// Progress on standard error.
#pragma once

#include <string>

namespace ingot {

void show_progress(bool shown);
/// One line, with the time since the start.
void progress(const std::string& message);
double elapsed_seconds();

}  // namespace ingot
