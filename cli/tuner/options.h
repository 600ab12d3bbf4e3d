// What the user asks of the tuner.
#pragma once

#include <string>

namespace ingot {

struct TuningOptions {
  bool tune = false;
  std::string file, log;  ///< May be empty.
  int candidates = 16;
};

}  // namespace ingot
