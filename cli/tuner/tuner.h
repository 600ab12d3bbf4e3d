// Finds each problem's fastest candidate, given a way to measure whole programs.
#pragma once

#include <string>
#include <vector>

#include "cli/tuner/tuning_file.h"

namespace ingot {

/// From a problem to its candidates, best guess first.
using Problems = std::map<std::string, std::vector<std::string>>;

struct StepTime {
  std::string problem, choice;  ///< The problem is empty if the step has no choice.
  double us = 0;
};

struct Round {
  std::string failure;  ///< Empty if the program built, ran and was right.
  std::vector<StepTime> steps;
};

struct Final {
  std::string failure;
  double untuned_us = 0, tuned_us = 0;
};

class Trials {
 public:
  virtual ~Trials() = default;

  /// Profiles one program for each set of choices. The first is untuned, and its outputs are taken
  /// as right: its failure is thrown.
  virtual std::vector<Round> profile(const std::vector<Choices>& rounds) = 0;
  /// Times the winners' program and the untuned one, each as a whole.
  virtual Final compare(const Choices& winners) = 0;
};

struct TunerResult {
  Choices choices;  ///< One for every problem.
  std::string log;  ///< Tab-separated, with a row for each measurement.
};

TunerResult tune(const Problems& problems, size_t most_candidates, Trials& trials);

}  // namespace ingot
