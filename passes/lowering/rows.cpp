// Kernels that loop along rows: staged reductions, windows and plain products.
#include <algorithm>
#include <ranges>

#include "passes/lowering/body_builder.h"
#include "passes/lowering/enlarged_image.h"
#include "passes/lowering/layout.h"
#include "passes/lowering/window_runs.h"
#include "passes/lowering/windowed_image.h"
#include "passes/templates/templates.h"

namespace ingot {
namespace {

/// How a Rows group's axes are shared out among threads, lanes and loop steps.
struct RowWalk {
  AxisOrder row_order, column_order;
  bool across = false;
  bool columns_are_fastest = false;
  /// If not, how many rows lie within one column in memory, as an image's channels do.
  int64_t rows_in_column = 1;
  int lanes = 1;
  /// For windows: a step folds a whole line of the window, for `run` neighbours along `run_axis`,
  /// which share most of their loads.
  int64_t line = 1;
  WindowRun run;
  int run_axis = 0;
  /// If the lanes do not divide the axis that they lie along, its packets overlap a little.
  bool overlaps = false;
  int lane_axis = 0;  ///< That axis, if they lie across rows.
};

Shape reduced_shape(const Node& anchor, const Group& fused) {
  return anchor.op == Op::ArgReduce ? Shape{fused.columns} : anchor.reduced;
}

void plan_windows(const Lowering& lowering, const Group& fused, const MainRead& read,
                  RowWalk& walk) {
  constexpr int64_t kLongLine = 11, kLongestGpuLine = 33, kGpuSums = 32;
  constexpr int64_t kCpuSums = 8;  // In vectors, which are half of AVX2's registers.
  const Node& anchor = lowering.graph[fused.anchor()];
  AxisOrder axes = walk.row_order;
  std::erase_if(axes, [&](int axis) { return anchor.shape[axis] == 1; });
  const bool one_stage =
      std::all_of(fused.members.begin() + 1, fused.members.end(), [&](NodeId id) {
        return lowering.graph[id].op != Op::Reduce && lowering.graph[id].count() == anchor.count();
      });
  if (!one_stage || anchor.op == Op::ArgReduce || axes.size() < 2 || walk.column_order.empty())
    return;
  const int last = walk.column_order.back(), neighbour = axes[axes.size() - 2];
  const int64_t line = anchor.reduced[last];
  const int64_t stride = read.strides[neighbour], gap = read.strides[anchor.rank() + last];
  const Target& target = lowering.options.target;
  // A long line's weights leave registers for few lanes.
  const bool is_long = line > kLongLine && anchor.op == Op::Contract && target.is_gpu();
  if (line > (is_long ? kLongestGpuLine : kLongLine) || stride >= line * gap ||
      (!walk.overlaps && anchor.shape[axes.back()] % walk.lanes != 0))
    return;

  if (line > 3 && target.is_gpu()) walk.lanes = std::min(walk.lanes, is_long ? 2 : 4);
  walk.line = line;
  walk.run_axis = neighbour;
  // Wide windows are bound by arithmetic, which a longer run saves, and not by waits.
  const int64_t fewest_threads = int64_t{line > 3 ? 128 : 384} * target.multiprocessors;
  const int64_t most = target.is_gpu()
                           ? std::clamp<int64_t>(anchor.count() / walk.lanes / fewest_threads, 1,
                                                 kGpuSums / std::max(walk.lanes, 4))
                           : kCpuSums;
  // Rungs keep to one form, so that they can share a kernel.
  walk.run = target.is_gpu() && !lowering.options.is_rung && stride > 0
                 ? quickest_run({anchor.shape[neighbour], line, stride, gap}, most)
                 : dividing_run(anchor.shape[neighbour], most);
  if (!target.is_gpu() && 2 * walk.run.length > kCpuSums)
    walk.lanes = std::min(walk.lanes, kWidestCpuLanes / 2);
}

/// A CPU loads a vector from any address, but only elements that lie in one line.
void fit_cpu_lanes(const Node& anchor, int64_t columns, int64_t dense, const MainRead& read,
                   RowWalk& walk) {
  const auto fastest = std::find_if(walk.row_order.rbegin(), walk.row_order.rend(),
                                    [&](int axis) { return anchor.shape[axis] > 1; });
  if (walk.across && fastest == walk.row_order.rend()) return;
  if (walk.across) walk.lane_axis = *fastest;
  const int64_t line = walk.across ? anchor.shape[*fastest] : dense;
  const int lanes = lanes_for(line, kWidestCpuLanes);
  const int widest = line > 8 ? 8 : 4;
  if (lanes < widest && line > widest &&
      (walk.across ? read.strides[*fastest] == 1 : dense == columns)) {
    walk.lanes = widest;
    walk.overlaps = true;
  } else if (lanes >= 4 && columns % (walk.across ? 1 : lanes) == 0) {
    walk.lanes = lanes;
  }
}

/// The column of each lane. One that the next packet has too counts there.
Index overlapping_column(BodyBuilder& builder, int64_t columns, int lanes) {
  const int64_t steps = ceil_div(columns, lanes);
  const Index step = Index::variable(kColumn, steps);
  const Index column = evenly_spread(step, columns, lanes) + Index::variable(kLane, lanes);
  const Index beyond_next =
      column - evenly_spread(step + 1, columns, lanes) - step / (steps - 1) * lanes;
  builder.count_only({beyond_next, beyond_next.min(), 0});
  return column;
}

/// A GPU's packets are aligned. One that ran on into the next pixel would be loaded lane by lane.
int lanes_within_pixel(const Node& anchor, const RowWalk& walk, const MainRead& read) {
  int64_t dense = 1;
  for (const int axis : walk.row_order | std::views::reverse) {
    if (anchor.shape[axis] == 1) continue;
    // Where windows slide, each pixel has borders of its own.
    const auto slides = std::find(read.strides.begin() + anchor.rank(), read.strides.end(), dense);
    if (read.strides[axis] != dense || slides != read.strides.end()) break;
    dense *= anchor.shape[axis];
  }
  return dense > 1 ? lanes_for(dense, walk.lanes) : walk.lanes;
}

RowWalk plan_walk(Lowering& lowering, int group) {
  const Group& fused = lowering.plan.groups[group];
  const Node& anchor = lowering.graph[fused.anchor()];
  const Target& target = lowering.options.target;
  const Shape reduced = reduced_shape(anchor, fused);
  const int rank = anchor.rank(), folded = static_cast<int>(reduced.size());

  BodyBuilder trial(lowering, 1, group);
  trial.set_columns({flatten(variables(reduced, kBodyVariables + rank), reduced)});
  trial.value(fused.anchor(), variables(anchor.shape, kBodyVariables));
  const MainRead read = main_read(lowering.program, trial.finish(), rank + folded);
  const std::vector<int64_t> column_strides(read.strides.begin() + rank, read.strides.end());
  RowWalk walk{by_stride(natural_order(rank), read.strides),
               by_stride(natural_order(folded), column_strides)};

  // Lanes follow memory: along a row if a long enough run of it is dense, and else across rows.
  int64_t dense = 1;
  for (size_t i = walk.column_order.size(); i-- > 0;) {
    if (column_strides[walk.column_order[i]] == dense) dense *= reduced[walk.column_order[i]];
  }
  const bool rows_are_dense = std::count(read.strides.begin(), read.strides.begin() + rank, 1) > 0;
  walk.across = fused.columns < 8 || (dense < 8 && (rows_are_dense || fused.columns < 64));
  walk.columns_are_fastest = !walk.across || (!rows_are_dense && dense > 1);
  for (int axis = 0; axis < rank; ++axis) {
    const auto is_slower = [&](int64_t stride) { return stride > read.strides[axis]; };
    if (std::ranges::any_of(column_strides, is_slower)) walk.rows_in_column *= anchor.shape[axis];
  }
  int widest = widest_packet(target, read.element_bytes);
  for (const NodeId id : fused.members) {
    if (size_of(lowering.graph[id].dtype) == 8) widest = std::min(widest, 4);
  }
  if (walk.across)
    widest = lanes_across_rows(target, anchor.count(), fused.columns, rows_are_dense ? widest : 1);
  walk.lanes = lanes_for(walk.across ? anchor.count() : fused.columns, widest);
  if (target.is_gpu() && walk.across) walk.lanes = lanes_within_pixel(anchor, walk, read);
  if (!target.is_gpu() && widest >= 8) fit_cpu_lanes(anchor, fused.columns, dense, read, walk);
  if (walk.across && rows_are_dense && !read.is_lookup && fused.columns > 0 &&
      lowering.options.optimize)
    plan_windows(lowering, fused, read, walk);
  return walk;
}

}  // namespace

void add_rows_kernel(Lowering& lowering, RowsKernel kernel, const char* role,
                     const std::vector<NodeId>& nodes) {
  TemplateChoice choice = choose_rows(lowering.options, kernel);
  kernel.team = std::max(1, choice.field("team"));
  lowering.add_step({std::move(kernel), std::move(choice), role}, nodes);
}

void lower_rows(Lowering& lowering, int group) {
  const Group& fused = lowering.plan.groups[group];
  const Node& anchor = lowering.graph[fused.anchor()];
  const Shape reduced = reduced_shape(anchor, fused);
  store_costly_image(lowering, anchor);
  store_widened_lines(lowering, fused.anchor());
  const RowWalk walk = plan_walk(lowering, group);
  Shape runs = anchor.shape;
  if (walk.run.length > 1) runs[walk.run_axis] = walk.run.count();
  const int64_t rows = element_count(runs), steps = fused.columns / walk.line;
  RowsKernel kernel{rows / (walk.across ? walk.lanes : 1),
                    ceil_div(steps, walk.across ? 1 : walk.lanes), walk.across};
  BodyBuilder builder(lowering, walk.lanes, group);

  const Index step = walk.across     ? Index::variable(kColumn, steps)
                     : walk.overlaps ? overlapping_column(builder, steps, walk.lanes)
                                     : builder.element(kColumn, steps);
  Coords columns, coords(reduced.size());
  for (int64_t i = 0; i < walk.line; ++i) {
    spread(step * walk.line + i, reduced, walk.column_order, coords);
    columns.push_back(flatten(coords, reduced));
  }
  builder.set_columns(columns);

  Coords first(anchor.rank());
  if (walk.across && walk.overlaps) {
    const int64_t extent = runs[walk.lane_axis];
    runs[walk.lane_axis] = ceil_div(extent, walk.lanes);
    kernel.rows = element_count(runs);
    spread(Index::variable(kRow, kernel.rows), runs, walk.row_order, first);
    first[walk.lane_axis] = evenly_spread(first[walk.lane_axis], extent, walk.lanes) +
                            Index::variable(kLane, walk.lanes);
  } else {
    spread(walk.across ? builder.element(kRow, rows) : Index::variable(kRow, rows), runs,
           walk.row_order, first);
  }
  first.push_back(columns[0]);
  std::vector<Coords> points(walk.run.length, first);
  for (int64_t i = 0; walk.run.length > 1 && i < walk.run.length; ++i)
    points[i][walk.run_axis] = walk.run.place(first[walk.run_axis], i);
  store_members(
      lowering, builder, fused.members, points,
      walk.columns_are_fastest ? Pace{0, fused.columns * walk.lanes, walk.lanes, 1}
                               : Pace{0, walk.lanes, anchor.count(), 1},
      walk.columns_are_fastest || walk.rows_in_column == 1 ? INT64_MAX : walk.rows_in_column);

  const std::vector<NodeId> nodes = builder.nodes();
  kernel.body = builder.finish();
  const bool is_product = anchor.op == Op::Contract;
  add_rows_kernel(lowering, std::move(kernel), is_product ? "plain_product" : "reduce", nodes);
  if (is_product)
    lowering.program.steps.back().operations =
        2.0 * static_cast<double>(anchor.count() * fused.columns);
}

}  // namespace ingot
