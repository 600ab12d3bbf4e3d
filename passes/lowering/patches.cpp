// A shallow convolution, with the windows that read it if there are any. See "Convolutions in
// patches" in docs/kernels.md.
#include "passes/fusion/recomputation.h"
#include "passes/fusion/windows.h"
#include "passes/lowering/body_builder.h"
#include "passes/lowering/layout.h"
#include "passes/lowering/operands.h"
#include "passes/templates/patch_tiles.h"

namespace ingot {
namespace {

/// Windows that give each pixel of the result as it is.
rt::ImageOperand single_taps(const Shape& result) {
  const auto size = [&](int axis) { return static_cast<int>(result[axis]); };
  return {size(0), size(2), size(3), size(1), size(1), size(2), size(3), 1, 1, 1, 1, 1, 1, 0, 0};
}

class PatchLowering {
 public:
  PatchLowering(Lowering& lowering, int group)
      : lowering_(lowering),
        group_(group),
        first_(lowering.plan.groups[group]),
        node_(lowering.graph[first_.anchor()]),
        layer_(match_thin_layer(lowering.graph, first_)),
        match_(match_windows(lowering.graph, lowering.plan, lowering.users, group)) {}

  bool run() {
    if (!layer_ && !match_) return false;
    shape_ = match_ ? match_->shape : single_taps(node_.shape);
    ProductSpace space{node_.shape, {}, {0, 2, 3}, {1}};
    for (const int64_t extent : node_.reduced) {
      space.k_outer.push_back(static_cast<int>(space.extents.size()));
      space.extents.push_back(extent);
    }
    kernel_ = {lowering_.graph[node_.inputs[0]].dtype, shape_.images,
               int64_t{shape_.height} * shape_.width, shape_.channels};
    kernel_.constant_b = true;
    kernel_.patches = {shape_};
    if (!suits_patches(kernel_.element, space.depth())) return false;
    IndexMap weights = node_.maps[1];
    if (layer_) {
      stage_input(space, weights);
    } else {
      address_input(space);
    }
    kernel_.k = space.depth();

    PatchLoad load{work_of(first_)};
    const int lanes = patch_lanes(kernel_.n, match_.has_value());
    std::vector<NodeId> nodes = first_.members;
    if (match_) {
      load.after = work_of(second());
      load.weighs = lowering_.graph[second().anchor()].op == Op::Contract;
      kernel_.patches->staged = lowering_.graph[match_->image].dtype;
      kernel_.patches->border = match_->border;
      nodes.insert(nodes.end(), second().members.begin(), second().members.end());
    }
    std::optional<TemplateChoice> choice = choose_patches(lowering_.options, kernel_, load);
    if (!choice) return false;
    kernel_.b =
        prepare_weights(lowering_, {node_.inputs[1]}, weights, space, lanes, kernel_.columns);
    build_epilogue(lanes);
    if (match_) build_windows(*choice);
    const double operations =
        2.0 * static_cast<double>(node_.count() * element_count(node_.reduced));
    lowering_.add_step({std::move(kernel_),
                        std::move(*choice),
                        match_ ? "convolution_windows" : "convolution",
                        {},
                        operations},
                       nodes);
    return true;
  }

 private:
  const Group& second() const { return lowering_.plan.groups[group_ + 1]; }
  Index image() const { return Index::variable(kBatch, shape_.images); }

  int work_of(const Group& group) const {
    int work = 0;
    for (size_t i = 1; i < group.members.size(); ++i)
      work += cost_of(lowering_.graph[group.members[i]]);
    return work;
  }

  void address_input(ProductSpace& space) {
    const Access access = prepare_activations(lowering_, node_.inputs[0], node_.maps[0], space);
    ProductSpace by_image = space;
    by_image.batch = {0};
    by_image.m = {2, 3};
    kernel_.a = as_operand(lowering_, access, by_image, by_image.m).value();
  }

  /// k runs over the taps, with whole cells of channels for each, and whole loads for each line.
  void stage_input(ProductSpace& space, IndexMap& weights) {
    const int channel = node_.rank();
    const rt::ImageOperand& input = kernel_.patches->input.emplace(layer_->shape);
    const int bytes = static_cast<int>(size_of(kernel_.element));
    const int lanes = rt::cell_channels(input.channels, bytes);
    const int taps = rt::in_whole_loads(input, bytes).window_width;
    const int64_t cells = ceil_div(input.channels, lanes);
    space.extents[channel] = cells * lanes;
    space.extents[channel + 2] = taps;
    space.k_outer = {};
    space.k_inner = {channel + 1, channel + 2, channel};
    space.inner_extent = round_up(space.size(space.k_inner), 16 / bytes);
    weights.guards.push_back({Index::variable(channel, cells * lanes), 0, input.channels});
    weights.guards.push_back({Index::variable(channel + 2, taps), 0, input.window_width});

    BodyBuilder builder(lowering_, lanes);
    const Index lane = Index::variable(kLane, lanes);
    const Index cell = Index::variable(kColumn, input.width * cells);
    const Index own = cell % cells * lanes + lane;
    IndexMap pixel{substitute(node_.maps[0].coords, {image(), 0, 0, 0, own, 0, 0}),
                   {{own, 0, input.channels}}};
    pixel.coords[layer_->y_axis] = Index::variable(kRow, input.height);
    pixel.coords[layer_->x_axis] = cell / cells;
    builder.store({kOnChip, lane},
                  builder.value(node_.inputs[0], pixel, Scalar::of(kernel_.element, 0)));
    kernel_.patches->cell = builder.finish();
  }

  void build_epilogue(int lanes) {
    BodyBuilder builder(lowering_, lanes, group_);
    builder.bind(first_.anchor(), 0);
    const Index pixel = Index::variable(kRow, kernel_.m);
    const Coords point{image(), builder.element(kColumn, kernel_.n), pixel / shape_.width,
                       pixel % shape_.width};
    if (match_) {
      builder.store({kOnChip, Index::variable(kLane, lanes)}, builder.value(match_->image, point));
    } else {
      store_members(lowering_, builder, first_.members, {point},
                    {kernel_.m * kernel_.n, kernel_.n, lanes, 1});
    }
    kernel_.epilogue = builder.finish();
  }

  /// kRow is the first of a thread's packets of results, which lie above each other. Places on the
  /// chip count from that packet's window. A step folds one column of the windows.
  void build_windows(const TemplateChoice& choice) {
    const int tile_n = choice.field("tile_n"), run = choice.field("run"),
              lanes = choice.field("lanes");
    const Shape digits{shape_.output_height - run + 1, shape_.output_width,
                       shape_.channels / lanes};
    const Coords at = unflatten(Index::variable(kRow, element_count(digits)), digits);
    const int64_t patch_x = columns_under(shape_, choice.field("tile_x"));

    BodyBuilder builder(lowering_, lanes, group_ + 1);
    builder.find_on_chip(match_->image, [&](const Coords& coords) {
      const Index y = coords[2] - at[0] * shape_.stride_y + shape_.pad_top;
      const Index x = coords[3] - at[1] * shape_.stride_x + shape_.pad_left;
      return (y * patch_x + x) * tile_n + coords[1] - at[2] * lanes;
    });
    const Node& anchor = lowering_.graph[second().anchor()];
    Coords point(anchor.rank() + anchor.reduced.size()), columns;
    const auto place = [&](int variable, const Index& index) {
      if (variable >= 0) point[variable] = index;
    };
    place(match_->x_tap, Index::variable(kColumn, shape_.window_width));
    for (int tap = 0; tap < shape_.window_height; ++tap) {
      place(match_->y_tap, tap);
      columns.push_back(flatten({point.begin() + anchor.rank(), point.end()}, anchor.reduced));
    }
    builder.set_columns(columns);
    point.resize(anchor.rank() + 1);
    place(match_->image_axis, image());
    place(match_->channel_axis, at[2] * lanes + Index::variable(kLane, lanes));
    place(match_->x_axis, at[1]);
    std::vector<Coords> points;
    for (int i = 0; i < run; ++i) {
      place(match_->y_axis, at[0] + i);
      points.push_back(point);
    }
    store_members_like(lowering_, builder, second().members, points, channels_last());
    kernel_.patches->folds = {element_count(digits), shape_.window_width, true, 1,
                              builder.finish()};
  }

  /// How far a step along each axis of the windows' anchor goes in memory.
  std::vector<int64_t> channels_last() const {
    std::vector<int64_t> strides(lowering_.graph[second().anchor()].rank());
    int64_t stride = 1;
    for (const int axis :
         {match_->channel_axis, match_->x_axis, match_->y_axis, match_->image_axis}) {
      if (axis < 0) continue;
      strides[axis] = stride;
      stride *= lowering_.graph[second().anchor()].shape[axis];
    }
    return strides;
  }

  Lowering& lowering_;
  int group_;
  const Group& first_;
  const Node& node_;
  std::optional<ThinLayer> layer_;
  std::optional<WindowsMatch> match_;
  rt::ImageOperand shape_{};
  ProductKernel kernel_;
};

}  // namespace

bool lower_in_patches(Lowering& lowering, int group) {
  const PipelineOptions& options = lowering.options;
  return options.target.is_gpu() && !options.cublaslt && PatchLowering(lowering, group).run();
}

}  // namespace ingot
