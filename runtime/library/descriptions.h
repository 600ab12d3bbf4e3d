// The structs of the C interface that describe a model, and the memory that they point to.
#pragma once

#include <deque>
#include <vector>

#include "runtime/host/plan.h"
#include "runtime/library/api.h"

namespace ingot::rt {

class PlanDescription {
 public:
  PlanDescription(const Model& model, const Plan& plan);
  PlanDescription(const PlanDescription&) = delete;
  PlanDescription& operator=(const PlanDescription&) = delete;

  /// Allocates nothing.
  void describe(const Plan& plan);
  const ingot_description& summary() const { return summary_; }

 private:
  /// Returns how many it added.
  size_t add_tensors(const Plan& plan, List<TensorInfo> infos);

  const Model& model_;
  std::vector<ingot_tensor> tensors_;
  std::vector<int64_t> sizes_;
  ingot_description summary_{};
};

class Offer {
 public:
  explicit Offer(const Model& model);

  const ingot_offer& summary() const { return summary_; }
  const ingot_ranges& ranges() const { return all_ranges_; }

 private:
  void add_ranges(const Model& model);

  std::deque<PlanDescription> plans_;
  std::vector<ingot_description> variants_;
  std::vector<int> axes_;
  std::vector<ingot_tensor> states_;
  ingot_offer summary_{};
  std::vector<ingot_range> ranges_;
  std::deque<std::vector<int>> range_axes_;
  std::vector<const int*> range_axes_of_inputs_;
  ingot_ranges all_ranges_{};
};

}  // namespace ingot::rt
