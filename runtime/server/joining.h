// Which requests can share a run, and how their tensors are joined and parted again.
#pragma once

#include "runtime/host/plan.h"
#include "runtime/server/protocol.h"

namespace ingot::rt {

/// Requests that lie one after another along the rows. Where the compiler proved that safe, the
/// shorter ones are padded with zeros.
class JoinedRun {
 public:
  /// The model has rows, and a run takes at most `most` requests, which must outlast this.
  JoinedRun(const Model& model, size_t most);

  /// Forgets all others. Neither this nor add() allocates.
  void start(const InferRequest& first);
  /// Takes the request in if it fits, and if padding costs less than another run would.
  bool add(const InferRequest& request);

  const Plan& plan() const { return plan_; }
  std::vector<Array> inputs() const;
  /// The share of request number `member` in output `index`.
  Array share_of(const Array& joined, size_t index, size_t member) const;
  bool is_padded(size_t member) const {
    return length_of(requests_[member]->plan) < length_of(plan_);
  }

 private:
  int64_t length_of(const Plan& plan) const { return range_ < 0 ? 0 : plan.sizes[range_]; }
  Plan with_length(int64_t rows, int64_t length) const;
  bool can_be_padded(const InferRequest& request) const;
  bool has_equal_shared_inputs(const InferRequest& request) const;
  /// Cuts the axes that have the padded dimension, or fills them up with zeros.
  Array resized(Array array, const TensorInfo& info, int64_t length) const;

  const Model& model_;
  int range_ = -1, mask_ = -1;  ///< Positions in Model::ranges and among the inputs.
  const Variant* general_ = nullptr;
  std::vector<const InferRequest*> requests_;
  Plan plan_;
  int64_t own_positions_ = 0;  ///< In all rows together.
  bool may_pad_ = false;
};

}  // namespace ingot::rt
