// Configurations of the pointwise, row and attention templates.
#include "passes/templates/templates.h"

#include <algorithm>
#include <bit>
#include <format>

#include "passes/templates/computed_attention.h"

namespace ingot {
namespace {

int power_of_two_from(int64_t least, int most) {
  return static_cast<int>(
      std::min<uint64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(least, 1)), most));
}

/// Small grids get small blocks, so that they reach more multiprocessors.
int block_threads(const Target& target, int64_t threads) {
  return std::max(64, power_of_two_from(threads / (int64_t{2} * target.multiprocessors), 256));
}

/// Whether a kernel runs long enough that a large L1 cache is worth more than an early start.
bool is_long(const Target& target, int64_t packets) {
  return packets >= int64_t{16384} * target.multiprocessors;
}

int loads_of(const Body& body) {
  return static_cast<int>(
      std::ranges::count(body.code, Instruction::Kind::Load, &Instruction::kind));
}

int team_for_rows(const Target& target, const RowsKernel& kernel) {
  const int64_t wanted = ceil_div(int64_t{256} * target.multiprocessors, kernel.rows);
  if (kernel.across_rows) {
    // A variance reads its row once if the team's registers can hold that.
    constexpr int64_t kHeld = 64;
    const bool has_stages =
        std::ranges::count(kernel.body.code, Instruction::Kind::Reduce, &Instruction::kind) > 1;
    const int64_t holders = ceil_div(kernel.columns * kernel.body.lanes, kHeld);
    const int64_t team =
        std::max(std::min(wanted, kernel.columns / 6), has_stages && holders <= 32 ? holders : 1);
    return kernel.columns <= 25 ? 1 : power_of_two_from(team, 256);
  }
  const int64_t within_warp = std::min({kernel.columns, int64_t{32}, wanted * 8});
  // A few rows are quickest with a packet or two for each thread.
  const int64_t spread = std::min({kernel.columns, wanted * 4 / 5, int64_t{256}});
  return power_of_two_from(std::max({ceil_div(kernel.columns, 4), within_warp, spread}), 1024);
}

struct MmaAttentionShape {
  int warps, tile_keys, splits, strips = 1, stages = 2;
};

/// Best guess first.
std::vector<MmaAttentionShape> mma_attention_shapes(const Target& target,
                                                    const AttentionKernel& kernel) {
  const int64_t strips = kernel.batch * ceil_div(kernel.queries, 16);
  const int64_t places = target.multiprocessors;
  std::vector<MmaAttentionShape> shapes{{4, 64, 1}, {2, 64, 2}, {4, 64, 2},
                                        {4, 32, 1}, {2, 32, 1}, {2, 16, 1}};
  const auto prefer = [&](std::initializer_list<MmaAttentionShape> better) {
    shapes.insert(shapes.begin(), better);
  };
  // Twice the queries for each warp, where a block has much to do and few of them would be padding.
  if (strips >= 16 * places && kernel.keys * kernel.depth >= 16 << 10 &&
      ceil_div(kernel.queries, 128) * 128 * 4 <= kernel.queries * 5) {
    prefer({{4, 64, 1, 2, 1}, {4, 32, 1, 2, 2}});
    // The queries then stay in registers, and leave their room to a second stage.
    if (kernel.depth + kernel.value_depth <= 128 && !target.is_turing()) prefer({{4, 64, 1, 2, 2}});
  }
  // A shared kernel does not know how few the keys are, and would multiply a whole tile.
  if (kernel.keys <= 32) prefer({{kernel.queries <= 16 ? 1 : 2, kernel.keys <= 16 ? 16 : 32, 1}});
  if (strips <= 3 * places) prefer({{2, 64, 4}, {2, 32, 4}, {1, 64, 4}});
  if (strips <= places) prefer({{1, 32, 4}, {1, 16, 8}, {1, 64, 2}});
  return shapes;
}

void add_mma_attention(const Target& target, const AttentionKernel& kernel,
                       std::vector<TemplateChoice>& all) {
  const int64_t row_bytes = (kernel.depth + kernel.value_depth + 32) * 2;
  const int64_t query_bytes = (kernel.depth + 16) * 2;
  for (const auto& [warps, tile_keys, splits, strips, stages] :
       mma_attention_shapes(target, kernel)) {
    const int64_t tiles = int64_t{splits} * (target.is_turing() ? 1 : stages);
    const int64_t bytes = tiles * tile_keys * row_bytes + query_bytes * warps * strips * 16;
    // Sums and scores. On Turing, also a tile on its way to shared memory.
    const int64_t registers =
        strips * (kernel.value_depth + tile_keys) / 2 +
        (target.is_turing() ? tile_keys * std::max(kernel.depth, kernel.value_depth) / 64 / warps
                            : 0);
    const bool too_many_registers = registers > 176 || (kernel.value_depth > 128 && tile_keys > 32);
    const int64_t merged_bytes = splits > 1 ? (kernel.value_depth + 8) * 64 * warps * splits : 0;
    const int64_t state_bytes =
        splits > 1 && kernel.rounded_weight.result >= 0 ? 512 * warps * splits : 0;
    if (std::max(bytes, merged_bytes) + state_bytes > target.shared_memory || too_many_registers)
      continue;
    if (splits > 1 && int64_t{tile_keys} * (splits - 1) >= kernel.keys) continue;
    all.push_back({"attention_mma",
                   "AttentionMmaConfig",
                   {{"warps", warps}, {"tile_keys", tile_keys}, {"key_splits", splits}}});
    // Tuning files name the other configurations without these.
    if (strips != 1) all.back().fields.emplace_back("strips", strips);
    if (stages != 2) all.back().fields.emplace_back("stages", stages);
  }
}

}  // namespace

std::vector<TemplateChoice> by_cost(Ranked ranked) {
  std::ranges::stable_sort(ranked, {}, &Ranked::value_type::first);
  std::vector<TemplateChoice> choices;
  for (auto& [cost, choice] : ranked) {
    choice.cost = cost;
    const auto same = [&](const TemplateChoice& other) {
      return other.name == choice.name && other.fields == choice.fields;
    };
    if (std::ranges::none_of(choices, same)) choices.push_back(std::move(choice));
  }
  return choices;
}

TemplateChoice pick(const PipelineOptions& options, const std::string& problem,
                    const std::vector<TemplateChoice>& candidates) {
  TemplateChoice choice = candidates.at(options.pick ? options.pick(problem, candidates) : 0);
  choice.problem = problem;
  return choice;
}

TemplateChoice choose_pointwise(const PipelineOptions& options, const PointwiseKernel& kernel) {
  const Target& target = options.target;
  if (!target.is_gpu()) return {"pointwise"};
  const int loads = loads_of(kernel.body), threads = block_threads(target, kernel.packets);
  const bool large = is_long(target, kernel.packets);
  std::vector<TemplateChoice> all;
  for (const int unroll : {large && loads <= 4 ? 2 : 1, large && loads <= 4 ? 1 : 2, 4}) {
    for (const int size : {threads, threads == 128 ? 256 : 128}) {
      for (const bool cached : {large, !large}) {
        if (unroll > 1 && unroll * loads > 8) continue;
        all.push_back({"pointwise",
                       "PointwiseConfig",
                       {{"threads", size}, {"unroll", unroll}, {"cached", cached}}});
      }
    }
  }
  return pick(options,
              std::format("pointwise packets={} lanes={} loads={}", kernel.packets,
                          kernel.body.lanes, loads),
              all);
}

int lanes_across_rows(const Target& target, int64_t rows, int64_t columns, int most) {
  const int least = columns > 64 ? 4 : 2;
  // A team of threads shares a long row.
  if (columns > 64 && columns <= 256) rows *= 8;
  while (target.is_gpu() && most > least && rows / most < int64_t{128} * target.multiprocessors)
    most /= 2;
  return most;
}

TemplateChoice choose_rows(const PipelineOptions& options, const RowsKernel& kernel) {
  const Target& target = options.target;
  if (!target.is_gpu()) return {"rows"};
  const bool reduces = kernel.body.folds();
  const int best = reduces ? team_for_rows(target, kernel) : 1;
  const bool large = is_long(target, kernel.rows * kernel.columns);
  std::vector<TemplateChoice> all;
  for (const int team : {best, best * 2, best / 2}) {
    if (team != best && (!reduces || team < 1 ||
                         team > std::min<int64_t>(kernel.across_rows ? 256 : 1024, kernel.columns)))
      continue;
    const int least = team * (kernel.across_rows ? 4 : 1);
    const int threads =
        std::max(least, std::min(block_threads(target, kernel.rows * team), team > 32 ? 64 : 128));
    for (const int size : {threads, threads * 2}) {
      for (const bool cached : {large, !large}) {
        if (size > 1024) continue;
        all.push_back(
            {"rows", "RowsConfig", {{"team", team}, {"threads", size}, {"cached", cached}}});
      }
    }
  }
  return pick(options,
              std::format("{} rows={} columns={} lanes={} loads={}",
                          reduces ? kernel.across_rows ? "across" : "along" : "serial", kernel.rows,
                          kernel.columns, kernel.body.lanes, loads_of(kernel.body)),
              all);
}

TemplateChoice choose_attention(const PipelineOptions& options, const AttentionKernel& kernel) {
  const Target& target = options.target;
  if (!target.is_gpu()) return {"attention_cpu"};
  std::vector<TemplateChoice> all;
  if (kernel.q.computed) {
    all = computed_attention_candidates(options, kernel);
  } else {
    // With little work, wgmma's 64 queries at a time would leave most multiprocessors idle.
    // Splitting the keys gains less where one tile holds them all.
    const bool small = kernel.batch * ceil_div(kernel.queries, 64) * (kernel.keys <= 256 ? 3 : 2) <
                       target.multiprocessors;
    if (small) add_mma_attention(target, kernel, all);
    if (options.takes_wgmma())
      std::ranges::move(wgmma_attention_candidates(target, kernel), std::back_inserter(all));
    if (!small) add_mma_attention(target, kernel, all);
  }
  // A trial would run with an empty cache, and so say nothing.
  if (kernel.key_limit.result >= 0) return all.at(0);
  return pick(
      options,
      std::format("attention {} batch={} queries={} keys={} depth={},{} band={},{} score={}",
                  name_of(kernel.element), kernel.batch, kernel.queries, kernel.keys, kernel.depth,
                  kernel.value_depth, kernel.band_low, kernel.band_high,
                  kernel.scale_only ? "scale" : "general") +
          (kernel.rounded_weight.result >= 0 ? " rounded" : ""),
      all);
}

}  // namespace ingot
