// A compiled model: buffers, and the kernels that fill them in order.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ir/graph/varying.h"
#include "ir/program/body.h"
#include "ir/program/target.h"
#include "runtime/operand.h"

namespace ingot {

/// A constant as a kernel wants it. The bytes are made only when the weights are written.
struct Packing {
  Tensor source;
  Shape shape;
  IndexMap map;  ///< Zero where a guard fails.
};

struct Buffer {
  enum class Kind : uint8_t { Unused, Interface, Temporary, Weight, State };

  Kind kind = Kind::Temporary;
  DType dtype = DType::F32;
  int64_t count = 0;
  size_t offset = 0;  ///< In the arena, or in the weights.
  /// A weight's contents: `run` elements from each packing in turn, if there are several.
  std::vector<Packing> packings;
  int64_t run = 0;

  size_t bytes() const { return static_cast<size_t>(count) * size_of(dtype); }
  /// What it takes up, with its alignment.
  size_t footprint() const;
  /// Packs a weight, and hands over its bytes piece by piece.
  void pack(const std::function<void(const std::byte*, size_t)>& take) const;
};

/// kRow counts packets.
struct PointwiseKernel {
  int64_t packets = 0;
  Body body;
  bool by_lines = false;  ///< Whether a point is a whole line, with code for each element.
};

/// A team of threads for each kRow, looping over kColumn. Both count packets or elements,
/// depending on which way the lanes lie.
struct RowsKernel {
  int64_t rows = 0, columns = 0;
  bool across_rows = false;
  int team = 1;
  Body body;
};

/// body.result is the key at (kRow, kColumn).
struct SortKernel {
  int64_t rows = 0, columns = 0;
  bool descending = false;
  Body body;
  BufferId positions = -1;
};

/// body.result is the term at (kRow, kColumn). See "Scans, scatters and suppression" in
/// docs/kernels.md, for this and the next two.
struct ScanKernel {
  int64_t rows = 0, columns = 0;
  Body body;
  BufferId totals = -1;
};

/// Updates of one row collide only if their targets are equal.
struct ScatterKernel {
  int64_t rows = 0, columns = 0;
  Body target, update;
};

/// In `box`, kBatch counts a box's numbers.
struct SuppressKernel {
  int64_t rows = 0, columns = 0, capacity = 0;
  Body score, box, threshold, most;
  BufferId positions = -1, workspace = -1;
};

using OperandLayout = std::variant<rt::GatheredOperand, rt::MatrixOperand, rt::ImageOperand,
                                   rt::HeadsOperand, rt::PackedOperand>;

/// A matrix at (kBatch, kRow, kColumn). Unless `computed`, body.result is a Load of a packet.
struct Operand {
  Body body;
  bool computed = false;
  OperandLayout layout;
  int64_t base = 0;  ///< Where `layout` starts in the buffer.

  /// Of one that is not `computed`.
  BufferId buffer() const { return body.code[body.result].place.buffer; }
};

/// See "Chosen weights" in docs/kernels.md. The product's batch is 1, and kBatch counts the
/// choices.
struct ChosenMatrices {
  int64_t choices = 0, matrices = 1;
  Body matrix;
  std::vector<int64_t> strides;  ///< From one matrix to the next, for each Load of B.
};

/// See "Convolutions in patches" in docs/kernels.md. The product's batch counts the images.
struct Patches {
  /// The windows over the product's result. If there are none, these have one tap and `folds` has
  /// no rows.
  rt::ImageOperand after{};
  DType staged = DType::F16;
  Scalar border;
  RowsKernel folds;
  /// The product's own windows, if `cell`, at (kBatch, kRow, kColumn), takes the place of A.
  std::optional<rt::ImageOperand> input;
  Body cell;
};

/// The start of k, if that is in another tensor. See "Sums of products" in docs/kernels.md.
struct FrontOperand {
  int64_t k = 0;
  Operand a;
};

/// A product of the results of another, in its kernel. See "Pairs" in docs/kernels.md.
struct NextProduct {
  DType element = DType::F16;
  int64_t n = 0, columns = 0;
  Operand b;
  Body epilogue;
};

/// A row kernel on a product's results, in its kernel. See "Whole rows" in docs/kernels.md.
struct WholeRows {
  DType staged = DType::F16;
  RowsKernel folds;  ///< kBatch counts the packets that a thread holds on the chip.
};

/// See "Attention" in docs/kernels.md.
struct AttentionKernel {
  DType element = DType::F16;
  int64_t batch = 1, queries = 0, keys = 0, depth = 0, value_depth = 0;
  int64_t band_low = 0, band_high = 0;
  bool zero_hidden_rows = false;
  std::optional<double> scale_only;
  std::optional<double> span_scale;  ///< The scale of plain keys, with a `key_span`.
  /// If spans vary with the query: how many neighbours in the batch have the same. Otherwise 0.
  int64_t span_sharers = 0;
  Operand q, k, v;
  Body score, epilogue;
  Body
      rounded_weight;  ///< What becomes of a result of the softmax. No result if it stays as it is.
  Body key_limit;      ///< How many keys there are at run time. It has no result if all are there.
  Body key_span;       ///< The first two lanes of an rt::KeySpan, or all four; or no result.
  Body key_terms;      ///< The start of a row of the mask over `span_scale`, or no result.
  /// With spans: a dot product plus a learnt bias over `span_scale`, or no result.
  Body biased;

  /// Whether rows with spans find their mask's terms stored, if they take wgmma.
  bool has_terms() const { return span_scale && span_sharers == 0; }
  /// Whether the softmax loads something for its usual scores, if it takes wgmma.
  bool loads_scores() const { return !scale_only && (!has_terms() || biased.result >= 0); }
};

/// Attention on a product's results, in its kernel. See "Whole heads" in docs/kernels.md.
struct WholeHeads {
  AttentionKernel attention;  ///< It has no operands.
  int64_t count = 0, stride = 0;
  std::array<int64_t, 3> starts{};  ///< The columns of the first head's queries, keys and values.
};

/// What a product's epilogue does for each element.
struct EpilogueLoad {
  int operations = 0;
  int tensors_read = 0;
  int bytes = 0;           ///< That it reads from those tensors, and writes.
  bool is_coarse = false;  ///< Rounding to 8 bits hides a float8 sum's last digits.
};

/// See "Products" in docs/kernels.md.
struct ProductKernel {
  DType element = DType::F16;
  int64_t batch = 1, m = 0, n = 0, k = 0, columns = 0;
  int parts = 1;
  bool constant_b = false;
  Operand a, b;
  int team = 0;  ///< The threads that stage a computed A.
  Body epilogue;
  ChosenMatrices chosen;
  /// If B holds zeros for terms that the sum lacks: see "Absent terms" in docs/kernels.md.
  Body own_weight = {};
  RowsKernel row_values;  ///< For the epilogue, if it takes any.
  std::optional<Patches> patches;
  std::optional<FrontOperand> front;
  std::optional<NextProduct> next;
  std::optional<WholeRows> whole_rows;
  std::optional<WholeHeads> whole_heads;
  EpilogueLoad load = {};
  bool b_passes = false;  ///< Whether B is of no use in the cache once it has been read.

  /// Whether it has so few rows and so many weights that it keeps the memory busy.
  bool streams_weights() const;
};

/// See "Recurrences" in docs/kernels.md. In `cell`, kBatch counts the steps and the result is what
/// the next step multiplies. `weights` holds one Load, of the first element.
struct RecurrenceKernel {
  DType element = DType::F16;
  int64_t steps = 0, m = 0, n = 0, k = 0;
  int parts = 1;
  Body weights, first, cell;
  BufferId exchange = -1;
};

/// A product by cuBLASLt. The bodies each hold one Load or Store, of the first element.
struct LibraryKernel {
  DType element = DType::F16;
  int64_t batch = 1, m = 0, n = 0, k = 0;
  Operand a, b;
  std::optional<Operand> bias;
  bool relu = false;
  bool tf32 = false;
  BufferId result = -1, workspace = -1;
};

/// A kernel template of the runtime, with its configuration.
struct TemplateChoice {
  std::string name;    ///< Its header and launch function, such as "contract_wgmma".
  std::string config;  ///< The configuration's type, or empty if it takes none.
  std::vector<std::pair<std::string, int>> fields;
  std::string problem;  ///< What a tuning file knows the kernel by. Empty if there was no choice.
  double cost = 0;      ///< By its cost model, which has units of its own. Zero if there is none.
  /// Fields that a shared functor has as members, or that have no effect at this size.
  std::vector<std::string> unshared = {};

  /// Zero if there is no such field.
  int field(const std::string& key) const;
  /// The configuration for a kernel that rungs share.
  TemplateChoice shared() const;
};

/// For example "contract_mma tile_m=64 tile_n=64".
std::string to_string(const TemplateChoice& choice);

struct Step;

/// Repeats its steps `count` times or, if that is zero, while `control` holds a true Bool. With a
/// count, `control` is an int64 for a GPU to count in; without it, each step is launched that
/// often.
struct LoopKernel {
  std::vector<Step> steps;
  int64_t count = 0;
  BufferId control = -1;
};

/// A run of r rows needs only the first r * per_row / lanes values of a variable, rounded up.
struct RowLimit {
  int variable = kRow;
  int64_t per_row = 0;  ///< Zero if there is no limit.
  int lanes = 1;
  int64_t extent = 0;  ///< What all the rows need.
};

struct Step {
  std::variant<PointwiseKernel, RowsKernel, SortKernel, ScanKernel, ScatterKernel, SuppressKernel,
               ProductKernel, RecurrenceKernel, LibraryKernel, AttentionKernel, LoopKernel>
      kernel;
  TemplateChoice choice;
  std::string role;  ///< Such as "convolution": the start of the kernel's name.
  std::vector<std::string> origins;
  double operations = 0;
  const char* refusal = "";  ///< Why it was not fused into the last kernel that it needs.
  RowLimit limit = {};
  /// The steps that it waits for, unless that is just the one before it.
  std::optional<std::vector<int>> awaited = {};
  int overtakes = 0;  ///< How far back the first step lies that may still be running beside it.
  /// Whether it starts at the end of its tensors. Unset if it is too short for that to matter.
  std::optional<bool> backwards = {};
  /// If `choice` has boxes: the one to take if the stores that remain do not suit them.
  TemplateChoice without_boxes = {};

  /// A loop has none of its own, but it reads and writes all that its steps do.
  std::vector<Body*> bodies();
  std::vector<const Body*> bodies() const;
  std::vector<BufferId> reads() const;
  std::vector<BufferId> writes() const;
  void replace_buffer(BufferId from, BufferId to);
};

struct Port {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
  BufferId buffer = -1;
  std::optional<Tensor> frozen;
  int64_t index_limit = 0;
  int row_axis = -1;  ///< See Bundle::row_dimension.
  /// For an output whose size depends on data: its true shape, as int64 values.
  BufferId size_buffer = -1;
};

/// Asks that an output feed an input of the next run.
struct StatePair {
  std::string input, output;
  std::optional<Tensor> initial;  ///< Zeros if unset.
  bool internal = false;          ///< The program does not show it among its outputs.
};

/// An input and an output that share a buffer.
struct KeptState {
  size_t input = 0, output = 0;  ///< Positions among the ports.
  BufferId initial = -1;         ///< A weight, or -1 for zeros.
  bool internal = false;
  bool copied = false;  ///< A last step copies it back, since updating it in place was not safe.
};

struct Program {
  Target target;
  Precision precision = Precision::Model;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Port> inputs, outputs;
  std::vector<KeptState> states;
  std::vector<std::string> fault_sites;
  size_t weight_bytes = 0, arena_bytes = 0;
  bool uses_cublaslt = false;
  /// As in the Graph. The input that holds the true sizes is not among `inputs`.
  VaryingSizes varying = {};
  BufferId true_sizes = -1;
  /// In a rung that skips its spare rows: how many are not spare, as an int32.
  BufferId live_rows = -1;
  bool reads_spare_rows = true;  ///< Of its inputs, which must then hold valid values.
  BufferId random_key = -1;
};

std::string to_text(const Program& program);

}  // namespace ingot
