// The text file that keeps the tuner's choices. docs/tuning.md describes it.
#pragma once

#include <map>
#include <string>

#include "passes/pipeline.h"

namespace ingot {

/// From a problem to the text of its TemplateChoice.
using Choices = std::map<std::string, std::string>;

struct Tuning {
  std::string target;
  int multiprocessors = 0;  ///< Candidates depend on it.
  Choices choices;
};

/// Throws InputError, naming `path` and the line.
Tuning parse_tuning(const std::string& text, const std::string& path);
std::string to_text(const Tuning& tuning);

/// Other problems get their best guess. So does one whose choice is not a candidate, with a notice.
PipelineOptions with_choices(PipelineOptions options, Choices choices);

}  // namespace ingot
