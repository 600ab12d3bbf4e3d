// The samples of --calibrate. Each is read when it is needed, so there may be many.
#pragma once

#include <string>
#include <vector>

#include "cli/driver/options.h"

namespace ingot {

struct Sample {
  std::string path;
  Graph graph;  ///< The float model at the sample's shapes.
  std::vector<Tensor> inputs;
};

class Samples {
 public:
  /// Reads them all once, to refuse a bad one before the long work starts.
  Samples(const ModelOptions& model, LoadedModel& loaded);

  size_t size() const { return paths_.size(); }
  Sample read(size_t index) const;

 private:
  std::map<size_t, Tensor> tensors_in(const std::string& path) const;

  ImportOptions import_;
  LoadedModel& loaded_;
  std::vector<ValueInfo> inputs_;
  std::vector<std::string> paths_;
};

}  // namespace ingot
