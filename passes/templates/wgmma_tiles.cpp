// The cost model that ranks configurations of the sm_90 product. Times are in clock cycles.
#include <algorithm>
#include <cmath>
#include <set>

#include "ir/program/boxes.h"
#include "passes/templates/wgmma_costs.h"

namespace ingot {
namespace {

constexpr int kRowBytes = 128;
/// Of both operands. Half of the shared memory holds few stages that have more.
constexpr int kMostNarrowRows = 128;
constexpr int kMostShortRows = 48;
/// A wider tile takes two instructions, and stages of half the depth.
constexpr int kWidestInstruction = 256;
/// Its sums take 192 of a consumer's 232 registers.
constexpr int kLongestWholeRow = 384;
/// Of 128 terms each. A float8 sum this long is off by far less than 8-bit rounding is.
constexpr int kLongestCoarseSum = 8;
/// A block that keeps its weights must use them this often, and this share of the GPU must have
/// one.
constexpr int kFewestUses = 2;
constexpr double kLeastKeepingShare = 0.9;

struct Tiling {
  int m, n, consumers;
  int split = 1;
  bool ping_pong = false;
  int cluster = 1;
  int resident = 0;  ///< Blocks of a persistent grid on each multiprocessor; 0 if it is not one.
  int stages = 0;
  int sum_steps = 1;
  int taps = 1;  ///< Above 1, the places in a line of the window, which slides.
  int reach = 0, row_bytes = kRowBytes;
  int rows = m;  ///< Of A, that a stage holds.
  int boxes = 0;
  bool keeps_b = false;

  int weight_bytes() const { return taps * n * row_bytes; }
  int stage_bytes() const {
    return static_cast<int>(round_up(int64_t{rows + reach} * row_bytes, 1024)) +
           (keeps_b ? 0 : weight_bytes());
  }
};

class CostModel {
 public:
  CostModel(const Target& target, const ProductKernel& kernel, const EpilogueLoad& epilogue,
            bool split_tf32, const WgmmaCosts& costs)
      : costs_(costs),
        target_(target),
        kernel_(kernel),
        epilogue_(epilogue),
        split_tf32_(split_tf32),
        sliding_(split_tf32 ? nullptr : sliding_windows(kernel)),
        gathered_(std::holds_alternative<rt::GatheredOperand>(kernel.a.layout)) {}

  std::vector<TemplateChoice> candidates() {
    if (kernel_.whole_rows) return for_whole_rows();
    for (const int m : {64, 128}) {
      for (const int n : {16, 32, 48, 64, 80, 96, 128, 160, 192, 256}) {
        for (const int split : {1, 2, 3, 4, 6, 8}) {
          // Half of the shared memory leaves room for the next kernel to fetch its weights.
          add({m, n, m / 64, split}, target_.shared_memory / 2 - 1024);
          add({m, n, m / 64, split}, target_.shared_memory);
        }
      }
    }
    for (const int cluster : {1, 2}) {
      for (const auto& [m, n] : {std::pair{128, 256},
                                 {128, 224},
                                 {128, 192},
                                 {128, 160},
                                 {256, 128},
                                 {128, 128},
                                 {256, 96},
                                 {256, 64}}) {
        add({m, n, 2, 1, false, cluster, 1}, target_.shared_memory);
      }
      for (const auto& [m, n] : {std::pair{128, 128},
                                 {64, 256},
                                 {64, 192},
                                 {128, 96},
                                 {64, 128},
                                 {128, 64},
                                 {256, 64},
                                 {256, 32},
                                 {128, 32},
                                 {128, 16}}) {
        add({m, n, 2, 1, true, cluster, 1}, target_.shared_memory);
      }
    }
    for (const auto& [m, n] : {std::pair{64, 192}, {64, 128}, {128, 96}, {128, 64}, {128, 32}}) {
      for (const int cluster : {1, 2}) add({m, n, 3, 1, true, cluster, 1}, target_.shared_memory);
    }
    for (const int n : {64, 96, 128, 160, 192}) {
      for (const int cluster : {1, 2})
        add({192, n, 3, 1, false, cluster, 1}, target_.shared_memory);
    }
    if (split_tf32_) {
      for (const int n : {32, 64, 96}) add({128, n, 2, 1, false, 1, 1}, target_.shared_memory);
    }
    for (const int n : {32, 64, 128})
      add({n < 128 ? 128 : 64, n, 2, 1, n == 128, 1, 2}, target_.shared_memory / 2 - 1024);
    return by_cost(std::move(ranked_));
  }

 private:
  /// One tile across.
  std::vector<TemplateChoice> for_whole_rows() {
    if (kernel_.n > kLongestWholeRow || kernel_.n % 32 != 0 || gathered_ ||
        size_of(kernel_.element) > 2)
      return {};
    const auto n = static_cast<int>(kernel_.n);
    if (n > kWidestInstruction && !std::holds_alternative<rt::MatrixOperand>(kernel_.a.layout))
      return {};
    for (const int consumers : {2, 3}) {
      for (const int slabs : {1, 2}) {
        for (const bool ping_pong : {false, true}) {
          const int m = 64 * slabs * (ping_pong ? 1 : consumers);
          if (m > 256 || slabs * n > (consumers == 2 ? kLongestWholeRow : 192)) continue;
          if (ping_pong && n > kWidestInstruction) continue;  // Its loads would hold it up.
          for (const int cluster : {1, 2}) {
            Tiling t{m, n, consumers, 1, ping_pong, cluster, 1};
            if (n > kWidestInstruction) t.row_bytes /= 2;
            consider(t, target_.shared_memory);
            t.keeps_b = true;
            if (may_keep_weights(t)) consider(t, target_.shared_memory);
          }
        }
      }
    }
    return by_cost(std::move(ranked_));
  }

  int64_t steps(const Tiling& t) const {
    return ceil_div(kernel_.k * static_cast<int64_t>(size_of(kernel_.element)),
                    int64_t{t.taps} * t.row_bytes);
  }

  bool is_short() const {
    return kernel_.m <= kMostShortRows && !split_tf32_ &&
           std::holds_alternative<rt::MatrixOperand>(kernel_.a.layout);
  }

  bool promotes(const Tiling& t) const {
    return is_float8(kernel_.element) && steps(t) > t.sum_steps;
  }

  int64_t tiles(const Tiling& t) const {
    const int64_t rows =
        kernel_.m + (t.taps > 1 ? kernel_.m / sliding_->output_width * t.reach : 0);
    return kernel_.batch * round_up(ceil_div(rows, t.m), t.cluster) *
           ceil_div(kernel_.n * kernel_.parts, t.n);
  }

  /// A persistent grid's size.
  int64_t grid(const Tiling& t) const {
    const int64_t across = t.keeps_b ? ceil_div(kernel_.n * kernel_.parts, t.n) : 1;
    return int64_t{t.resident} * target_.multiprocessors / across * across;
  }

  /// How many boxes hold a consumer's results, or 0 if they do not come out even.
  int boxes_in_a_tile(const Tiling& t) const {
    const int bytes = epilogue_.bytes / (1 + epilogue_.tensors_read);
    if (bytes > 2 || size_of(kernel_.element) > 2 || !kernel_.constant_b || gathered_ ||
        t.taps > 1 || t.n * bytes % (kBoxRowBytes * kernel_.parts) != 0)
      return 0;
    return t.m / 64 / (t.ping_pong ? 1 : t.consumers) * t.n / kernel_.parts * bytes / kBoxRowBytes;
  }

  /// With whole rows: the stages that a residual takes.
  static int64_t residual_steps(const Tiling& t) {
    const int sharers = t.ping_pong ? 1 : t.consumers;
    return ceil_div(t.m / kBoxRows / sharers * t.n / 32,
                    t.stage_bytes() / (sharers * kBoxRows * kBoxRowBytes));
  }

  /// For a tiling with `keeps_b`.
  bool may_keep_weights(const Tiling& t) const {
    return t.cluster == 1 && kernel_.constant_b && kernel_.batch == 1 && !gathered_ &&
           !split_tf32_ && !promotes(t) &&
           static_cast<double>(grid(t)) >= kLeastKeepingShare * target_.multiprocessors &&
           tiles(t) > kFewestUses * grid(t);
  }

  /// A block that stays for several tiles has other uses for shared memory than stages.
  void consider_uses(Tiling t, int shared_bytes) {
    consider(t, shared_bytes);
    if (t.resident != 1 || tiles(t) <= grid(t)) return;
    const int whole = boxes_in_a_tile(t);
    // A residual must arrive well before the epilogue needs it.
    const int half = whole % 2 == 0 && epilogue_.tensors_read == 0 ? whole / 2 : 0;
    for (const int boxes : std::set{0, half, whole}) {
      t.boxes = boxes;
      t.keeps_b = false;
      if (boxes > 0) consider(t, shared_bytes);
      t.keeps_b = true;
      if (may_keep_weights(t)) consider(t, shared_bytes);
    }
  }

  void add(Tiling t, int shared_bytes) {
    consider_uses(t, shared_bytes);
    if (is_short() && t.m == 64 && t.resident == 0) {
      Tiling cut = t;
      cut.rows = static_cast<int>(round_up(kernel_.m, 8));
      consider(cut, shared_bytes);
    }
    if (sliding_ != nullptr && t.split == 1) {
      t.taps = sliding_->window_width;
      t.reach = (t.taps - 1) * sliding_->dilation_x;
      if (sliding_->channels * size_of(kernel_.element) % kRowBytes != 0) t.row_bytes /= 2;
      consider_uses(t, shared_bytes);
    }
    if (!promotes(t) || !epilogue_.is_coarse) return;
    t.sum_steps = kLongestCoarseSum;
    if (!promotes(t) || t.m == 64 * t.consumers) consider_uses(t, shared_bytes);
  }

  /// An upper bound. Each rank has room for its share of the pieces, of up to 16 x 64 sums.
  int inbox_bytes(const Tiling& t) const {
    if (t.rows == t.m) return (t.m + 16 * t.split) * t.n * 4;
    const int64_t columns =
        ceil_div(t.rows, 16) * t.n + (t.split - 1) * std::min(t.n, 32 * kernel_.parts);
    return static_cast<int>(columns) * 16 * 4;
  }

  static int64_t most_stages(const Tiling& t, int64_t own_steps) {
    if (t.resident > 0) return t.keeps_b ? 12 : 8;
    return std::min<int64_t>(own_steps, t.rows < t.m ? 32 : 16);
  }

  void consider(Tiling t, int shared_bytes) {
    const int64_t own_steps = ceil_div(steps(t), t.split), blocks = tiles(t) * t.split;
    // Split floats need twice the sums, and two more stages for their low parts.
    if (split_tf32_ && (t.ping_pong || t.m != 64 * t.consumers ||
                        t.n > (t.consumers < 3 ? 128
                               : gathered_     ? 64
                                               : 96) ||
                        t.cluster > 1 || t.resident > 1))
      return;
    // Float8 needs the sums of one more slab, and another warpgroup at work while it adds them.
    if (promotes(t) && (t.ping_pong || t.resident > 1 ||
                        (t.m / t.consumers + 64) * t.n / 128 > (t.consumers > 2 ? 96 : 192)))
      return;
    if (t.keeps_b && steps(t) * t.weight_bytes() > shared_bytes) return;
    const int extra = (t.split > 1 ? inbox_bytes(t) : 0) +
                      (split_tf32_ ? 2 * (t.m + t.n) * kRowBytes : 0) +
                      t.consumers * t.boxes * (kBoxRows * kBoxRowBytes + 16) +
                      (t.keeps_b ? static_cast<int>(steps(t)) * t.weight_bytes() : 0);
    const int fit = (shared_bytes - extra - (t.rows < t.m ? 1024 : 512)) / t.stage_bytes();
    t.stages = static_cast<int>(std::min<int64_t>(fit, most_stages(t, own_steps)));
    if (t.stages < std::min<int64_t>(t.resident > 0 ? 3 : own_steps, 3) || t.split > steps(t))
      return;
    if (kernel_.whole_rows && residual_steps(t) >= t.stages) return;
    if (t.split > 1 && blocks > int64_t{2} * target_.multiprocessors) return;
    if (t.resident > 0 &&
        blocks <= int64_t{target_.multiprocessors} * t.resident / (t.ping_pong ? 1 : 2))
      return;
    if (gathered_ && t.resident == 2) return;
    if (t.ping_pong && t.consumers > 2 && (gathered_ || blocks <= 2 * grid(t))) return;
    TemplateChoice choice{"contract_wgmma",
                          "WgmmaConfig",
                          {{"tile_m", t.m},
                           {"tile_n", t.n},
                           {"consumers", t.consumers},
                           {"stages", t.stages},
                           {"split_k", t.split},
                           {"ping_pong", t.ping_pong},
                           {"cluster_m", t.cluster},
                           {"blocks", static_cast<int>(grid(t))}}};
    if (split_tf32_) choice.fields.emplace_back("split_tf32", 1);
    if (t.sum_steps > 1) choice.fields.emplace_back("sum_steps", t.sum_steps);
    if (t.rows < t.m) choice.fields.emplace_back("rows", t.rows);
    if (t.taps > 1) choice.fields.emplace_back("slides", 1);
    if (t.boxes > 0) choice.fields.emplace_back("boxes", t.boxes);
    if (t.keeps_b) choice.fields.emplace_back("keeps_b", 1);
    if (t.resident > 0 && blocks <= choice.field("blocks") && !kernel_.whole_rows)
      choice.unshared = {"blocks"};
    ranked_.emplace_back(cycles(t, t.stages * t.stage_bytes() + extra), std::move(choice));
  }

  /// What a step waits for memory, if the weights come straight from there.
  double streaming(const Tiling& t, double active_blocks) const {
    if (!kernel_.streams_weights()) return 0;
    const double bytes = t.weight_bytes();
    return std::max(costs_.streamed_step, slower_of(bytes / costs_.own_memory_rate,
                                                    bytes * active_blocks / costs_.memory_rate));
  }

  /// How many multiprocessors have work.
  double slots_for(const Tiling& t, bool leaves_room) const {
    if (t.keeps_b) return static_cast<double>(grid(t));
    // Large clusters cannot use the last multiprocessors of each group on the chip.
    return target_.multiprocessors * (t.split > 2 && !leaves_room ? costs_.cluster_reach : 1.0);
  }

  /// For the sums of one tile.
  double main_loop(const Tiling& t, bool leaves_room) const {
    const auto blocks = static_cast<double>(tiles(t) * t.split);
    const double slots = slots_for(t, leaves_room);
    const double rounds = std::ceil(blocks / slots), active = std::min(blocks, slots);
    const bool is_wide = t.m + t.n > kMostNarrowRows;
    const double total_rate =
        rounds == 1 && is_wide ? costs_.burst_load_rate : costs_.total_load_rate;
    const double bytes_per_cycle = std::min(costs_.own_load_rate, total_rate / active);
    const int slices = t.taps * t.row_bytes / 32;
    double multiply =
        t.m / 64.0 * slices * std::max(t.n / 2.0, costs_.least_instruction + t.n / 4.0);
    if (split_tf32_) {
      // Splitting reads a stage once and writes B twice, beside the instructions' own reads.
      const double shared_traffic = t.m / 64.0 * 12 * t.n / 4.0 + t.m + 3.0 * t.n;
      multiply = std::max(3 * multiply, shared_traffic) + costs_.split_step + t.n / 2.0;
    }
    if (promotes(t)) {
      multiply *= 1 + ((t.consumers > 1 ? costs_.promotion_shared : costs_.promotion_alone) - 1) /
                          t.sum_steps;
    }
    const double load = (t.rows * (gathered_ ? costs_.gather_factor : 1.0) + t.reach +
                         1.0 * t.taps * t.n / (t.keeps_b ? rounds : t.cluster)) *
                        t.row_bytes / bytes_per_cycle;
    // Weights that mostly arrive while the kernel before runs do not mind where they land.
    const bool is_early =
        kernel_.streams_weights() && int64_t{2} * t.stages > ceil_div(steps(t), t.split);
    const double crowding = !leaves_room || blocks > slots || is_early ? 1.0
                            : is_wide                                  ? costs_.wide_crowding
                                                                       : costs_.crowding;
    const double latency = t.boxes > 0 || t.keeps_b ? costs_.busy_trip / (t.stages - 0.5)
                           : t.stages < ceil_div(steps(t), t.split) ? costs_.trip / (t.stages - 0.5)
                                                                    : 0.0;
    const double step = std::max({multiply, load, latency, streaming(t, active)});
    return static_cast<double>(ceil_div(steps(t), t.split)) * crowding *
           (t.keeps_b ? step * costs_.kept_step + load * costs_.kept_load : step);
  }

  double cycles(const Tiling& t, int shared_bytes) const {
    const bool leaves_room = shared_bytes <= target_.shared_memory / 2;
    const double rounds =
        std::ceil(static_cast<double>(tiles(t) * t.split) / slots_for(t, leaves_room));
    const double main = main_loop(t, leaves_room);
    const double elements = 1.0 * t.rows * t.n / t.split;
    const int warpgroups = t.ping_pong ? 1 : t.consumers;
    const double arithmetic =
        elements * (costs_.plain_operations + 1.0 * epilogue_.operations / kernel_.parts) /
        (warpgroups > 1 ? costs_.shared_operation_rate : costs_.lone_operation_rate);
    const double traffic = elements * epilogue_.bytes /
                           (t.n % 32 == 0 ? costs_.wide_store_rate : costs_.narrow_store_rate) /
                           kernel_.parts;
    // Many sums leave few registers for the loads of a residual, which then wait in turn.
    const double stalls =
        costs_.stall *
        std::max(0, epilogue_.tensors_read - (t.boxes > 0 || kernel_.whole_rows ? 1 : 0)) *
        std::max(0, t.m * t.n / (128 * warpgroups) - 64);
    const double exchange = t.split > 1 ? costs_.exchange + costs_.exchange_element * t.rows * t.n *
                                                                (t.split - 1) / t.split
                                        : 0;
    // What the boxes hold goes out, and comes in, while the next tile is multiplied.
    const double held = t.boxes > 0 ? costs_.box_gain * t.boxes / boxes_in_a_tile(t) : 0;
    const double finish =
        std::max(arithmetic, traffic * (1 - held)) + stalls + costs_.tile_end + exchange;

    const double start = (leaves_room ? 0 : costs_.late_start) +
                         (t.cluster > 1 ? costs_.cluster_start : 0) +
                         (t.boxes > 0 ? costs_.box_end : 0);
    const double flow = t.boxes > 0 ? traffic * costs_.box_traffic : traffic;
    const double drain = traffic * held / 2;
    const bool is_slow = t.boxes == 0 && (epilogue_.tensors_read > 0 || epilogue_.bytes == 1);
    if (t.ping_pong)
      return start +
             rounds * (std::max({main, (main + finish) / t.consumers, flow}) +
                       (is_slow ? traffic * costs_.slow_traffic : 0)) +
             std::min(main, finish) + drain;
    if (t.resident == 2)
      return start +
             rounds *
                 std::max({main * costs_.shared_multiprocessor, (main + finish) / 2, traffic}) +
             finish;
    if (t.resident == 1) return start + rounds * std::max(main + finish, flow) + drain;
    const double whole = main + finish + costs_.block_change;
    const double later_round =
        leaves_room ? std::max(main * costs_.shared_multiprocessor, whole / 2) : whole;
    return start + main + finish + (rounds - 1) * later_round;
  }

  const WgmmaCosts& costs_;
  const Target& target_;
  const ProductKernel& kernel_;
  const EpilogueLoad& epilogue_;
  bool split_tf32_;
  const rt::ImageOperand* sliding_;
  bool gathered_;
  Ranked ranked_;
};

}  // namespace

const rt::ImageOperand* sliding_windows(const ProductKernel& kernel) {
  // The copy engine's windows may start at most 127 pixels beyond the image.
  constexpr int kMostReach = 64, kFurthest = 127;
  const auto* image = std::get_if<rt::ImageOperand>(&kernel.a.layout);
  if (image == nullptr || image->stride_x != 1 || image->window_width < 2 ||
      is_float8(kernel.element))
    return nullptr;
  const int reach = (image->window_width - 1) * image->dilation_x;
  const int beyond = image->output_width + reach - image->pad_left - image->width;
  return reach <= kMostReach && 4 * reach <= image->output_width && beyond <= kFurthest ? image
                                                                                        : nullptr;
}

std::vector<TemplateChoice> wgmma_candidates(const Target& target, const ProductKernel& kernel,
                                             const EpilogueLoad& epilogue, bool split_tf32,
                                             const WgmmaCosts& costs) {
  return CostModel(target, kernel, epilogue, split_tf32, costs).candidates();
}

}  // namespace ingot
