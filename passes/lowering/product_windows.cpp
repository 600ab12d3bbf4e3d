// A convolution and the windows that read it, as one kernel. See "Windows after a product" in
// docs/kernels.md.
#include "passes/fusion/recomputation.h"
#include "passes/fusion/windows.h"
#include "passes/lowering/body_builder.h"
#include "passes/lowering/layout.h"
#include "passes/lowering/operands.h"
#include "passes/templates/windows_tiles.h"

namespace ingot {
namespace {

constexpr int kLanes = 8;

class WindowsLowering {
 public:
  WindowsLowering(Lowering& lowering, int group, const WindowsMatch& match)
      : lowering_(lowering),
        group_(group),
        first_(lowering.plan.groups[group]),
        second_(lowering.plan.groups[group + 1]),
        node_(lowering.graph[first_.anchor()]),
        match_(match),
        shape_(match.shape) {}

  bool run() {
    ProductSpace space{node_.shape, {}, {0, 2, 3}, {1}};
    for (const int64_t extent : node_.reduced) {
      space.k_outer.push_back(static_cast<int>(space.extents.size()));
      space.extents.push_back(extent);
    }
    const DType element = lowering_.graph[node_.inputs[0]].dtype;
    if (!suits_windows(element, space.depth())) return false;
    const Access access = prepare_activations(lowering_, node_.inputs[0], node_.maps[0], space);
    ProductSpace by_image = space;
    by_image.batch = {0};
    by_image.m = {2, 3};
    kernel_ = {element, shape_.images, by_image.size(by_image.m), shape_.channels, space.depth()};
    kernel_.constant_b = true;
    kernel_.a = as_operand(lowering_, access, by_image, by_image.m).value();
    kernel_.windows = {shape_, lowering_.graph[match_.image].dtype, match_.border};

    const bool weighs = lowering_.graph[second_.anchor()].op == Op::Contract;
    std::optional<TemplateChoice> choice =
        choose_windows(lowering_.options, kernel_, {work_of(first_), work_of(second_), weighs});
    if (!choice) return false;
    kernel_.b = prepare_weights(lowering_, {node_.inputs[1]}, node_.maps[1], space, kLanes,
                                kernel_.columns);
    build_epilogue();
    build_windows(*choice);
    std::vector<NodeId> nodes = first_.members;
    nodes.insert(nodes.end(), second_.members.begin(), second_.members.end());
    const double operations =
        2.0 * static_cast<double>(node_.count() * element_count(node_.reduced));
    lowering_.add_step(
        {std::move(kernel_), std::move(*choice), "convolution_windows", {}, operations}, nodes);
    return true;
  }

 private:
  int work_of(const Group& group) const {
    int work = 0;
    for (size_t i = 1; i < group.members.size(); ++i)
      work += cost_of(lowering_.graph[group.members[i]]);
    return work;
  }

  Index image() const { return Index::variable(kBatch, shape_.images); }

  void build_epilogue() {
    BodyBuilder builder(lowering_, kLanes, group_);
    builder.bind(first_.anchor(), 0);
    const Index pixel = Index::variable(kRow, kernel_.m);
    const Coords point{image(), builder.element(kColumn, kernel_.n), pixel / shape_.width,
                       pixel % shape_.width};
    builder.store({kOnChip, Index::variable(kLane, kLanes)}, builder.value(match_.image, point));
    kernel_.epilogue = builder.finish();
  }

  /// kRow counts an image's tiles, and within each the items of its threads. A step folds one
  /// column of the windows.
  void build_windows(const TemplateChoice& choice) {
    const int tile_y = choice.field("tile_y"), tile_x = choice.field("tile_x");
    const int tile_n = choice.field("tile_n"), run = choice.field("run"),
              lanes = choice.field("lanes");
    const Shape digits{ceil_div(shape_.output_height, tile_y),
                       ceil_div(shape_.output_width, tile_x),
                       ceil_div(shape_.channels, tile_n),
                       tile_y / run,
                       tile_x,
                       tile_n / lanes};
    const Coords at = unflatten(Index::variable(kRow, element_count(digits)), digits);
    const Index top = evenly_spread(at[0], shape_.output_height, tile_y);
    const Index left = evenly_spread(at[1], shape_.output_width, tile_x);
    const Index channel = at[2] * tile_n;
    const int64_t patch_x =
        (tile_x - 1) * shape_.stride_x + (shape_.window_width - 1) * shape_.dilation_x + 1;

    BodyBuilder builder(lowering_, lanes, group_ + 1);
    builder.find_on_chip(match_.image, [&](const Coords& coords) {
      const Index y = coords[2] - top * shape_.stride_y + shape_.pad_top;
      const Index x = coords[3] - left * shape_.stride_x + shape_.pad_left;
      return (y * patch_x + x) * tile_n + coords[1] - channel;
    });
    const Node& anchor = lowering_.graph[second_.anchor()];
    Coords point(anchor.rank() + anchor.reduced.size()), columns;
    const auto place = [&](int variable, const Index& index) {
      if (variable >= 0) point[variable] = index;
    };
    place(match_.x_tap, Index::variable(kColumn, shape_.window_width));
    for (int tap = 0; tap < shape_.window_height; ++tap) {
      place(match_.y_tap, tap);
      columns.push_back(flatten({point.begin() + anchor.rank(), point.end()}, anchor.reduced));
    }
    builder.set_columns(columns);
    point.resize(anchor.rank() + 1);
    place(match_.image_axis, image());
    place(match_.channel_axis, channel + at[5] * lanes + Index::variable(kLane, lanes));
    place(match_.x_axis, left + at[4]);
    std::vector<Coords> points;
    for (int i = 0; i < run; ++i) {
      place(match_.y_axis, top + at[3] * run + i);
      points.push_back(point);
    }
    store_members_like(lowering_, builder, second_.members, points, channels_last());
    kernel_.windows->folds = {element_count(digits), shape_.window_width, true, 1,
                              builder.finish()};
  }

  /// How far a step along each axis of the windows' anchor goes in memory.
  std::vector<int64_t> channels_last() const {
    std::vector<int64_t> strides(lowering_.graph[second_.anchor()].rank());
    int64_t stride = 1;
    for (const int axis : {match_.channel_axis, match_.x_axis, match_.y_axis, match_.image_axis}) {
      if (axis < 0) continue;
      strides[axis] = stride;
      stride *= lowering_.graph[second_.anchor()].shape[axis];
    }
    return strides;
  }

  Lowering& lowering_;
  int group_;
  const Group &first_, &second_;
  const Node& node_;
  const WindowsMatch& match_;
  const rt::ImageOperand& shape_;
  ProductKernel kernel_;
};

}  // namespace

bool lower_product_windows(Lowering& lowering, int group) {
  if (!lowering.options.target.is_gpu() || lowering.options.cublaslt ||
      !lowering.options.fuses_windows)
    return false;
  const auto match = match_windows(lowering.graph, lowering.plan, lowering.users, group);
  return match && WindowsLowering(lowering, group, *match).run();
}

}  // namespace ingot
