// Matrix products and convolutions, with their epilogues.
#include <algorithm>
#include <set>

#include "passes/analysis/chosen_weights.h"
#include "passes/analysis/patterns.h"
#include "passes/lowering/epilogue_rows.h"
#include "passes/lowering/layout.h"
#include "passes/lowering/operands.h"
#include "passes/lowering/summed_products.h"
#include "passes/templates/column_order.h"
#include "passes/templates/templates.h"

namespace ingot {
namespace {

constexpr int64_t kLibraryWorkspaceBytes = 32 << 20;
/// Packed matrices lie side by side only if each ends with a whole tile, and a whole shuffled
/// block.
constexpr int64_t kStackedColumns = 32;

class ProductLowering {
 public:
  ProductLowering(Lowering& lowering, int group)
      : lowering_(lowering),
        graph_(lowering.graph),
        group_(group),
        fused_(lowering.plan.groups[group]),
        node_(graph_[fused_.anchor()]),
        nodes_(fused_.members),
        chosen_(chosen_weights(graph_, node_)) {
    const ProductAxes axes = product_axes(graph_, node_);
    a_ = 1 - axes.weights;
    space_ = {node_.shape, axes.batch, axes.m, axes.n};
    for (const int64_t extent : node_.reduced) {
      space_.k_outer.push_back(static_cast<int>(space_.extents.size()));
      space_.extents.push_back(extent);
    }
    weights_ = {(chosen_ ? chosen_->batched : node_).inputs[axes.weights]};
    if (fused_.twin >= 0) weights_.push_back(graph_[fused_.twin].inputs[1]);
    kernel_ = {graph_[node_.inputs[a_]].dtype, chosen_ ? 1 : space_.size(space_.batch),
               space_.size(space_.m), space_.size(space_.n), space_.depth()};
    kernel_.parts = static_cast<int>(weights_.size());
    const bool may_pack = a_ == 0 && (!chosen_ || kernel_.n % kStackedColumns == 0);
    if (std::optional<QuantizedMatrix> matrix =
            may_pack ? quantized_matrix(graph_, chosen_ ? chosen_->side_by_side : node_)
                     : std::nullopt) {
      std::vector parts{std::move(*matrix)};
      if (fused_.twin >= 0) parts.push_back(quantized_matrix(graph_, graph_[fused_.twin]).value());
      packed_.emplace(lowering, parts);
      kernel_.b = packed_->operand();
    }
    if (fused_.addend >= 0) {
      summed_.emplace(lowering, fused_, space_);
      nodes_.insert(nodes_.begin(), fused_.addend);
    }
    kernel_.constant_b = packed_ || graph_[weights_[0]].op == Op::Constant;
    space_.any_depth =
        !lowering.options.target.is_gpu() && kernel_.element == DType::F32 && !packed_;
  }

  void run() {
    const std::optional<PipelineOptions> own = options_for_one_choice();
    const PipelineOptions& options = own ? *own : lowering_.options;
    ColumnOrder order(options, kernel_, weight_space().size(space_.batch), node_.origin);
    const bool lacks_terms = has_absent_terms();
    if (summed_) {
      summed_->prepare_a(kernel_, space_);
    } else if (!options.cublaslt && !lacks_terms && suits_matrix_vector(options.target, kernel_)) {
      order.adopt_depth(space_);
      stage_activations();
    } else {
      const Access access =
          prepare_activations(lowering_, node_.inputs[a_], node_.maps[a_], space_);
      kernel_.a = as_operand(lowering_, access, space_, space_.m).value();
      kernel_.k = space_.depth();
    }
    if (options.cublaslt && !lacks_terms && options.target.is_gpu() && is_float(kernel_.element) &&
        std::holds_alternative<rt::MatrixOperand>(kernel_.a.layout)) {
      call_library();
      return;
    }
    if (!options.target.is_gpu()) {
      lower_for_cpu(order);
      return;
    }
    if (is_half(kernel_.element) && kernel_.constant_b && !kernel_.a.computed && !packed_ &&
        !chosen_) {
      short_rows_ = short_rows_before(lowering_, group_);
      folds_blocks_ = folds_blocks_of(lowering_, group_, result_point(block_column()));
    }
    kernel_.load = epilogue_load();
    const ProductChoice choice = choose_product(
        options, kernel_, kernel_.load, folds_blocks_ ? LaneWishes{kBlockLanes} : order.wishes());
    kernel_.team = choice.team;
    const int lanes = order.settle(choice, space_);
    folds_blocks_ &= lanes == kBlockLanes && order.result_column(block_column()) == block_column();
    prepare_b(order.stored_lanes(), kernel_.a.computed || suits_unpacking(options, kernel_));
    if (chosen_) describe_choices();
    order.address_columns(kernel_);
    if (lacks_terms) describe_own_weights(order);
    build_epilogue(lanes, order);
    add_step(choice.choice, choice.without_boxes);
  }

 private:
  /// Each choice has its share of the GPU. Only the portable templates take choices, and a trial
  /// would say nothing, since it chooses the same weights over and over.
  std::optional<PipelineOptions> options_for_one_choice() const {
    if (!chosen_) return {};
    PipelineOptions options = lowering_.options;
    int& share = options.target.multiprocessors;
    share = static_cast<int>(std::max<int64_t>(share / node_.shape[0], 1));
    options.portable_kernels = true;
    options.cublaslt = false;
    options.pick = nullptr;
    return options;
  }

  const IndexMap& weight_map() const { return (chosen_ ? chosen_->batched : node_).maps[1 - a_]; }

  /// Chosen weights are all there: packed ones side by side, and others as a batch.
  ProductSpace weight_space() const {
    ProductSpace space = space_;
    if (!chosen_) return space;
    space.extents[0] = packed_ ? 1 : chosen_->matrices;
    if (packed_) space.extents[2] *= chosen_->matrices;
    return space;
  }

  /// As widen_groups() leaves them: which weights a column has depends on the column.
  bool has_absent_terms() const {
    if (!lowering_.options.target.is_gpu() || !is_half(kernel_.element) || packed_ || chosen_)
      return false;
    return std::ranges::any_of(weight_map().guards, [&](const Guard& guard) {
      const auto uses = [&](int variable) { return guard.index.uses(variable); };
      return std::ranges::any_of(space_.n, uses) && std::ranges::any_of(space_.k_outer, uses);
    });
  }

  void describe_own_weights(const ColumnOrder& order) {
    const Index plain = Index::variable(kRow, kernel_.n * kernel_.parts), n = plain / kernel_.parts;
    const IndexMap point = space_.point(batch_index(), space_.n, order.result_column(n),
                                        Index::variable(kColumn, kernel_.k));
    BodyBuilder builder(lowering_, 1);
    const ValueId is_own = builder.all_of(guarded(weight_map(), point).guards);
    if (is_own < 0) return;
    const ValueId column =
        builder.position(order.addressed_column(n, plain % kernel_.parts), DType::I32);
    kernel_.own_weight = builder.finish(
        builder.apply(ScalarOp::Select, DType::I32,
                      {is_own, column, builder.literal(Scalar::of(DType::I32, -1))}));
  }

  void describe_choices() {
    const int64_t choices = node_.shape[0], matrices = chosen_->matrices;
    BodyBuilder builder(lowering_, 1);
    const NodeId chosen = graph_[node_.inputs[1]].inputs[1];
    kernel_.chosen = {
        choices, matrices,
        builder.finish(builder.value(chosen, {Index::variable(kBatch, choices), 0, 0}))};
    if (packed_) kernel_.columns /= matrices;
    for (const Instruction& code : kernel_.b.body.code) {
      if (code.kind != Instruction::Kind::Load) continue;
      kernel_.chosen.strides.push_back(
          packed_ ? lowering_.program.buffers[code.place.buffer].count / matrices
                  : code.place.offset.coefficient(kBatch));
    }
  }

  void lower_for_cpu(const ColumnOrder& order) {
    const IndexMap& map = weight_map();
    // A copy in panels would double a table that is also the output layer's weights.
    const bool in_panels = packed_ || kernel_.parts > 1 || chosen_ ||
                           !is_stored_in_rows(lowering_, weights_[0], map, space_);
    if (in_panels && !packed_) {
      kernel_.b = prepare_panels(lowering_, weights_, map, weight_space(), kernel_.columns);
    } else {
      prepare_b(0, true);
    }
    if (chosen_) describe_choices();
    // Fewer than four lanes are no vector, and g++ does better with a plain loop.
    const int lanes = lanes_for(kernel_.n, kWidestCpuLanes);
    build_epilogue(lanes < 4 ? 1 : lanes, order);
    const auto run = static_cast<int>(contiguous_run(kernel_.a, kernel_));
    add_step({"contract_cpu", "CpuProductConfig", {{"run", run}, {"panels", in_panels}}});
  }

  void add_step(TemplateChoice choice, TemplateChoice without_boxes = {}) {
    if (chosen_) choice.problem.clear();
    const char* role = chosen_                    ? "experts"
                       : kernel_.a.computed       ? "matrix_vector"
                       : node_.reduced.size() > 1 ? "convolution"
                                                  : "product";
    const double work = operations();
    Step step{std::move(kernel_), std::move(choice), role, {}, work};
    step.without_boxes = std::move(without_boxes);
    lowering_.add_step(std::move(step), nodes_);
  }

  double operations() const {
    const int64_t depth = summed_ ? kernel_.k : element_count(node_.reduced);
    return 2.0 * static_cast<double>(node_.count() * depth * std::ssize(weights_));
  }

  /// Whether every path from the sums out of the kernel passes through a quantiser.
  bool gives_only_levels() const {
    std::set<NodeId> exact{fused_.anchor()};
    if (fused_.twin >= 0) exact.insert(fused_.twin);
    for (const NodeId id : fused_.members) {
      if (!exact.contains(id) || is_map(graph_[id], ScalarOp::Quantize)) continue;
      if (std::ranges::count(graph_.outputs, id, &GraphOutput::node) > 0) return false;
      for (const NodeId user : lowering_.users[id]) {
        if (lowering_.plan.group_of[user] != group_) return false;
        exact.insert(user);
      }
    }
    return true;
  }

  EpilogueLoad epilogue_load() const {
    EpilogueLoad load;
    for (const NodeId id : fused_.members) {
      const Node& member = graph_[id];
      if (member.op != Op::Map) continue;
      load.operations +=
          member.scalar >= ScalarOp::Sqrt && member.scalar <= ScalarOp::Sigmoid ? 10 : 1;
      for (const NodeId input : member.inputs) {
        const int latest = lowering_.plan.latest[input];
        const bool is_row_value =
            short_rows_ >= 0 && lowering_.plan.group_of[behind_views(graph_, input)] == short_rows_;
        if (latest >= 0 && latest != group_ && !is_row_value) ++load.tensors_read;
      }
    }
    // Only an 8-bit product's results commonly have another size than its operands.
    const DType stored =
        size_of(kernel_.element) == 1 ? graph_[fused_.members.back()].dtype : kernel_.element;
    load.bytes = static_cast<int>(size_of(stored)) * (1 + load.tensors_read);
    load.is_coarse =
        is_float8(kernel_.element) && (lowering_.options.quantized_here || gives_only_levels());
    return load;
  }

  /// `unpacks` says whether the template takes packed weights as they are.
  void prepare_b(int shuffled_lanes, bool unpacks) {
    if (summed_) {
      kernel_.b = summed_->prepare_b(shuffled_lanes, kernel_.columns);
    } else if (!packed_) {
      kernel_.b = prepare_weights(lowering_, weights_, weight_map(), weight_space(), shuffled_lanes,
                                  kernel_.columns);
    } else if (unpacks) {
      kernel_.columns = packed_->stored_columns();
    } else {
      kernel_.b = unpack_weights(lowering_, *packed_, weights_, weight_space(), shuffled_lanes,
                                 kernel_.columns);
      kernel_.constant_b = false;
    }
  }

  /// Each block computes A for itself, the norm before it included if that runs over the same rows.
  void stage_activations() {
    const NodeId source = node_.inputs[a_];
    int norm = lowering_.plan.latest[source];
    if (norm >= 0) {
      const Group& before = lowering_.plan.groups[norm];
      if (before.kind != Group::Kind::Rows || before.columns != kernel_.k ||
          graph_[before.anchor()].op != Op::Reduce) {
        norm = -1;
      }
    }
    for (const int inlined : {norm, -1}) {
      BodyBuilder builder(lowering_, widest_packet(lowering_.options.target, size_of(node_.dtype)),
                          inlined);
      const Index k = builder.element(kColumn, kernel_.k);
      builder.set_columns({k});
      const Coords point =
          space_.point(batch_index(), space_.m, Index::variable(kRow, kernel_.m), k).coords;
      const ValueId value =
          builder.value(source, node_.maps[a_].at(point), Scalar::of(node_.dtype, 0));
      if (!builder.reductions_fit()) continue;
      const std::vector<NodeId> before = builder.nodes();
      nodes_.insert(nodes_.begin(), before.begin(), before.end());
      kernel_.a = {builder.finish(value), true};
      return;
    }
  }

  Index batch_index() const { return Index::variable(kBatch, space_.size(space_.batch)); }

  Coords result_point(const Index& b, const Index& m, const Index& n) const {
    Coords point(node_.rank() + 1);
    spread(b, space_.extents, space_.batch, point);
    spread(m, space_.extents, space_.m, point);
    spread(n, space_.extents, space_.n, point);
    return point;
  }

  Coords result_point(const Index& n) const {
    return result_point(batch_index(), Index::variable(kRow, kernel_.m), n);
  }

  Index block_column() const {
    return BodyBuilder(lowering_, kBlockLanes).element(kColumn, kernel_.n);
  }

  /// Groups of a convolution lie next to its channels; other batches lie outermost.
  Pace pace(int lanes) const {
    if (node_.reduced.size() > 1) return {kernel_.n, kernel_.n * kernel_.batch, lanes, 1};
    return {kernel_.n * kernel_.m, kernel_.n, lanes, 1};
  }

  void build_epilogue(int lanes, const ColumnOrder& order) {
    BodyBuilder builder(lowering_, lanes, group_);
    builder.bind(fused_.anchor(), 0);
    if (fused_.twin >= 0) builder.bind(fused_.twin, 1);
    builder.leave_to_row(short_rows_);
    const Coords point = result_point(order.result_column(builder.element(kColumn, kernel_.n)));
    store_members(lowering_, builder, fused_.members, {point}, pace(lanes));
    if (folds_blocks_) {
      fold_blocks(lowering_, builder, group_, point, pace(lanes));
      const std::vector<NodeId>& folds = lowering_.plan.groups[group_ + 1].members;
      nodes_.insert(nodes_.end(), folds.begin(), folds.end());
    }
    kernel_.row_values = row_values_kernel(lowering_, builder, short_rows_);
    kernel_.epilogue = builder.finish();
  }

  /// The other operand of the member `op` that alone reads `id`.
  std::optional<std::pair<NodeId, NodeId>> sole_step(NodeId id, ScalarOp op) const {
    const std::vector<NodeId>& users = lowering_.users[id];
    if (users.size() != 1 || std::ranges::count(graph_.outputs, id, &GraphOutput::node) > 0)
      return {};
    const Node& user = graph_[users[0]];
    if (user.op != Op::Map || user.scalar != op || lowering_.plan.group_of[users[0]] != group_)
      return {};
    return std::pair{users[0], user.inputs[user.inputs[0] == id ? 1 : 0]};
  }

  std::optional<Operand> library_bias(NodeId id) {
    const Node& view = graph_[id];
    if (view.op != Op::View || !view.maps[0].guards.empty() ||
        graph_[view.inputs[0]].op != Op::Constant)
      return {};
    const Coords point = result_point(Index::variable(1, kernel_.batch),
                                      Index::variable(2, kernel_.m), Index::variable(0, kernel_.n));
    const IndexMap map = view.maps[0].at(point);
    if (std::ranges::any_of(map.coords, [](const Index& i) { return i.uses(1) || i.uses(2); }))
      return {};
    BodyBuilder builder(lowering_, 1);
    const BufferId buffer =
        lowering_.add_weight({{graph_[view.inputs[0]].value, {kernel_.n}, map}});
    return Operand{builder.finish(builder.load({buffer}))};
  }

  /// cuBLASLt applies a bias and a ReLU; a pointwise kernel does the rest of the epilogue.
  void call_library() {
    prepare_b(0, false);
    LibraryKernel call{node_.dtype, kernel_.batch, kernel_.m, kernel_.n,
                       kernel_.k,   kernel_.a,     kernel_.b};
    call.tf32 = lowering_.options.precision == Precision::Tf32;
    NodeId last = fused_.anchor();
    if (const auto add = sole_step(last, ScalarOp::Add);
        add && (call.bias = library_bias(add->second))) {
      last = add->first;
    }
    if (const auto max = sole_step(last, ScalarOp::Max)) {
      const auto floor = uniform_value(graph_, max->second);
      call.relu = floor && floor->as_double() == 0;
      if (call.relu) last = max->first;
    }
    AxisOrder order = space_.batch;
    order.insert(order.end(), space_.m.begin(), space_.m.end());
    order.insert(order.end(), space_.n.begin(), space_.n.end());
    call.result = lowering_.add_buffer({Buffer::Kind::Temporary, node_.dtype, node_.count()});
    call.workspace =
        lowering_.add_buffer({Buffer::Kind::Temporary, DType::U8, kLibraryWorkspaceBytes});
    lowering_.assign(last, {call.result, node_.shape, order});
    lowering_.program.uses_cublaslt = true;
    const auto rest = std::ranges::find(fused_.members, last);
    lowering_.add_step({std::move(call), {"cublaslt"}, "library_product", {}, operations()},
                       {fused_.members.begin(), rest + 1});
    lower_pointwise(lowering_, {rest, fused_.members.end()},
                    static_cast<int>(lowering_.plan.groups.size()));
  }

  Lowering& lowering_;
  const Graph& graph_;
  int group_;
  const Group& fused_;
  const Node& node_;
  std::vector<NodeId> nodes_;  ///< Named in profiles.
  std::optional<ChosenWeights> chosen_;
  int a_ = 0;
  int short_rows_ = -1;
  bool folds_blocks_ = false;
  std::vector<NodeId> weights_;
  std::optional<PackedWeights> packed_;
  std::optional<SummedProducts> summed_;
  ProductSpace space_;
  ProductKernel kernel_;
};

}  // namespace

void lower_product(Lowering& lowering, int group) { ProductLowering(lowering, group).run(); }

}  // namespace ingot
