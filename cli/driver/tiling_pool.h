// Rungs share a product's kernel only if they tile it alike. This steers them to the tilings that
// earlier rungs chose, where the cost model expects little loss.
#pragma once

#include <map>
#include <set>

#include "ir/program/program.h"

namespace ingot {

class TilingPool {
 public:
  /// The nearer the pool comes to `most` tilings, the more a new one must gain.
  explicit TilingPool(size_t most) : most_(most) {}

  /// As PipelineOptions::pick.
  size_t pick(const std::string& problem, const std::vector<TemplateChoice>& candidates);

  size_t size() const { return count_; }

 private:
  size_t most_, count_ = 0;
  std::map<std::string, std::set<std::string>> known_;  ///< By a problem less its sizes.
  std::map<std::string, size_t> picked_;
};

}  // namespace ingot
