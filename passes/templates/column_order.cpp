#include "passes/templates/column_order.h"

#include <algorithm>
#include <format>

#include "passes/lowering/layout.h"

namespace ingot {
namespace {

/// So few weights may be stored in a second order, if a variant's best tile cannot read the first.
constexpr int64_t kMostRepackedWeights = 32 << 10;
/// Likewise if it can, but would then scatter at least so many results.
constexpr int64_t kFewestScattered = 64 << 10;

/// How many neighbouring columns a thread holds.
int64_t run_of(int lanes) { return std::max(lanes, 2); }

Index shuffled(const Index& n, const Index& part, int parts, int64_t run) {
  const Index block = n / (4 * run) * parts + part;
  return block * (4 * run) + n / 2 % (run / 2) * 8 + n / run % 4 * 2 + n % 2;
}

}  // namespace

ColumnOrder::ColumnOrder(const PipelineOptions& options, const ProductKernel& kernel,
                         int64_t matrices, const std::string& origin)
    : options_(options), n_(kernel.n), parts_(kernel.parts) {
  // Packed weights have one layout for every template.
  if (!kernel.constant_b || kernel.b.computed) return;
  key_ = std::format("{} {}x{} {}", name_of(kernel.element), matrices * n_, parts_, origin);
  if (const auto found = options.weight_orders.find(key_); found != options.weight_orders.end()) {
    earlier_ = found->second.lanes;
    earlier_depth_ = found->second.depth;
    is_small_ = matrices * n_ * parts_ * kernel.k <= kMostRepackedWeights;
    has_own_order_ =
        options.target.is_gpu() && is_small_ && kernel.batch * kernel.m * n_ >= kFewestScattered;
  }
}

void ColumnOrder::adopt_depth(ProductSpace& space) const {
  if (std::ranges::is_permutation(earlier_depth_, space.k_outer)) space.k_outer = earlier_depth_;
}

LaneWishes ColumnOrder::wishes() const {
  return {is_small_ ? 0 : readable_lanes(), has_own_order_ ? 0 : earlier_.value_or(0)};
}

// A narrower tile holds a part of each thread's run. That works within whole blocks of one part.
int ColumnOrder::readable_lanes() const {
  const int stored = earlier_.value_or(0);
  return stored > 2 && (parts_ > 1 || n_ % (4 * run_of(stored)) != 0) ? stored : 0;
}

int ColumnOrder::settle(const ProductChoice& choice, const ProductSpace& space) {
  int lanes = lanes_for(n_, choice.most_lanes);
  stored_ = read_ = choice.shuffles_columns ? lanes : 0;
  if (earlier_ && !choice.shuffles_columns) {
    stored_ = *earlier_;
  } else if (earlier_ && !has_own_order_ && lanes >= readable_lanes() &&
             (*earlier_ > 0 || parts_ == 1)) {
    read_ = lanes = std::min<int>(lanes, static_cast<int>(run_of(*earlier_)));
    stored_ = std::max(*earlier_, lanes);
  }
  if (!key_.empty() && options_.note_weight_order) {
    AxisOrder depth = space.k_outer;
    depth.insert(depth.end(), space.k_inner.begin(), space.k_inner.end());
    options_.note_weight_order(key_, {stored_, depth});
  }
  return lanes;
}

void ColumnOrder::address_columns(ProductKernel& kernel) const {
  const int64_t run = run_of(stored_);
  if (read_ > 0 || stored_ == 0 || (run == 2 && parts_ == 1)) return;
  kernel.columns = n_ * parts_;
  const Index plain = Index::variable(kRow, kernel.columns);
  const Index row = shuffled(plain / parts_, plain % parts_, parts_, run);
  Body& body = kernel.b.body;
  const Coords point{Index::variable(kBatch, kernel.batch), row,
                     Index::variable(kColumn, kernel.k / body.lanes),
                     Index::variable(kLane, body.lanes)};
  Index& offset = body.code[body.result].place.offset;
  offset = offset.substitute(point);
  kernel.b.layout = rt::GatheredOperand{};
}

Index ColumnOrder::addressed_column(const Index& n, const Index& part) const {
  return read_ > 0 ? shuffled(n, part, parts_, run_of(read_)) : n * parts_ + part;
}

Index ColumnOrder::result_column(const Index& n) const {
  const int64_t wide = run_of(stored_), narrow = run_of(read_);
  if (read_ == 0 || narrow == wide) return n;
  return n / (4 * wide) * (4 * wide) + n / narrow % 4 * wide +
         n / (4 * narrow) % (wide / narrow) * narrow + n % narrow;
}

}  // namespace ingot
