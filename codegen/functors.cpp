#include "codegen/functors.h"

#include <algorithm>
#include <format>

#include "codegen/functor_sizes.h"
#include "codegen/method_printer.h"
#include "codegen/row_loops.h"
#include "codegen/spelling.h"

namespace ingot {
namespace {

class FunctorPrinter : public MethodPrinter {
 public:
  using MethodPrinter::MethodPrinter;

  std::string operator()(const PointwiseKernel& kernel) {
    return work_text(fields_, "Offset Packets", kernel.packets) +
           (kernel.by_lines ? "  static constexpr bool ByLines = true;\n" : "") +
           (fields_.program.target.is_gpu()
                ? in_two_phases(kernel.body, {"", "i", ""}, "Offset i", "")
                : in_one_phase(kernel.body, {"", "i", ""}, "Offset i"));
  }

  /// A loop has no functor: only its steps do.
  std::string operator()(const LoopKernel& /*loop*/) { return ""; }

  std::string operator()(const RowsKernel& kernel) {
    return work_text(fields_, "Offset Rows", kernel.rows) +
           std::format(
               "  static constexpr Offset Columns = {};\n  static constexpr int TeamSize = {};\n"
               "  static constexpr bool AcrossRows = {};\n  template <class Team>\n",
               kernel.columns, kernel.team, kernel.across_rows) +
           method("void run(Offset row, bool active, const Team& team)",
                  print_row_loops(kernel, fields_));
  }

  std::string operator()(const SortKernel& kernel) {
    std::string text = line_sizes(kernel);
    text += std::format("  static constexpr bool Descending = {};\n", kernel.descending);
    // Not `auto`: nvcc's pass for the host, which chooses the kernel, does not see the body.
    const DType dtype = kernel.body.code[kernel.body.result].dtype;
    text +=
        returning(std::format("{} key(Offset row, Offset column)", value_type(dtype)), kernel.body);
    return text + pointing("int64_t* positions()", kernel.positions);
  }

  std::string operator()(const ScanKernel& kernel) {
    const DType dtype = fields_.program.buffers[kernel.totals].dtype;
    std::string text =
        line_sizes(kernel) + std::format("  using Element = {};\n", stored_type(dtype));
    text += returning(std::format("{} term(Offset row, Offset column)", value_type(dtype)),
                      kernel.body);
    return text + pointing("Element* totals()", kernel.totals);
  }

  std::string operator()(const ScatterKernel& kernel) {
    const std::string text =
        line_sizes(kernel) + returning("int64_t target(Offset row, Offset column)", kernel.target);
    BodyPrinter out(kernel.update, fields_, {"", "row", "column"});
    for (const Store& store : kernel.update.stores) out.store(store);
    return text + method("void update(Offset row, Offset column)", out.take());
  }

  std::string operator()(const SuppressKernel& kernel) {
    std::string text = line_sizes(kernel) +
                       std::format("  static constexpr Offset Capacity = {};\n", kernel.capacity);
    text += returning("float score(Offset row, Offset column)", kernel.score);
    text += returning("float box(Offset row, Offset column, int number)", kernel.box);
    text += returning("float threshold()", kernel.threshold);
    text += returning("int64_t most()", kernel.most);
    text += pointing("int64_t* positions()", kernel.positions);
    return text + pointing("uint64_t* workspace()", kernel.workspace);
  }

  std::string operator()(const ProductKernel& kernel) {
    return product_members(fields_, choice_, kernel);
  }

  std::string operator()(const RecurrenceKernel& kernel) {
    std::string text = std::format(
        "  using Element = {};\n  static constexpr int Steps = {}, M = {}, N = {}, K = {};\n"
        "  static constexpr int Parts = {}, Lanes = 1;\n",
        stored_type(kernel.element), kernel.steps, kernel.m, kernel.n, kernel.k, kernel.parts);
    text += pointing("const Element* weights()",
                     kernel.weights.code[kernel.weights.result].place.buffer);
    text += pointing("Element* exchange()", kernel.exchange);
    text += returning("float first(int row, int column)", kernel.first);
    return text + in_two_phases(kernel.cell, {"step", "m", "packet"}, "int step, int m, int n",
                                ", const float (&sums)[Parts][Lanes]");
  }

  std::string operator()(const LibraryKernel& kernel) {
    std::string text = std::format(
        "  using Element = {};\n  static constexpr int Batch = {}, M = {}, N = {}, K = {};\n"
        "  static constexpr bool Relu = {}, Tf32 = {};\n  static constexpr size_t WorkspaceBytes = "
        "{};\n",
        stored_type(kernel.element), kernel.batch, kernel.m, kernel.n, kernel.k, kernel.relu,
        kernel.tf32 && kernel.element == DType::F32,
        fields_.program.buffers[kernel.workspace].bytes());
    text += layout(kernel.a, "a");
    text += layout(kernel.b, "b");
    text += std::format("  const void* bias() const {{ return {}; }}\n",
                        kernel.bias ? pointer_of(*kernel.bias) : "nullptr");
    text +=
        std::format("  void* result() const {{ return {}; }}\n", fields_.pointer(kernel.result));
    return text + std::format("  void* workspace() const {{ return {}; }}\n",
                              fields_.pointer(kernel.workspace));
  }

  std::string operator()(const AttentionKernel& kernel) {
    return attention_members(fields_, choice_, kernel);
  }

 private:
  template <class Kernel>
  static std::string line_sizes(const Kernel& kernel) {
    return std::format("  static constexpr Offset Rows = {}, Columns = {};\n", kernel.rows,
                       kernel.columns);
  }
};

std::string live_count(const RowLimit& limit, FunctorFields& fields) {
  if (limit.per_row == 0) return "";
  const std::string count = fields.pointer(fields.program.live_rows);
  return method("bool is_full()", std::format("    return {} == nullptr;\n", count)) +
         method(limit.variable == kRow ? "Offset live_rows()" : "int live_batch()",
                std::format(
                    "    return {0} ? quotient<Offset>(*{0} * Offset{{{1}}} + {2}, {3}) : {4};\n",
                    count, fields.size(limit.per_row), limit.lanes - 1, limit.lanes,
                    fields.size(limit.extent)));
}

Functor print(const Program& program, const Step& step, bool is_outline, bool with_sizes) {
  FunctorFields fields{program, {}, {}, needs_wide_offsets(program, step), is_outline, with_sizes};
  std::string methods = std::visit(FunctorPrinter(fields, step.choice), step.kernel);
  methods += live_count(step.limit, fields);
  const std::vector<BufferId> written = step.writes();
  std::string text = std::format("  using Offset = {};\n", fields.wide_offsets ? "int64_t" : "int");
  for (size_t slot = 0; slot < fields.buffers.size(); ++slot) {
    const BufferId id = fields.buffers[slot];
    text += std::format("  {}{}* p{};\n", std::ranges::count(written, id) > 0 ? "" : "const ",
                        stored_type(program.buffers[id].dtype), slot);
  }
  if (!fields.fault_sites.empty()) text += "  int* fault;\n";
  for (size_t slot = 0; slot < fields.fault_sites.size(); ++slot)
    text += std::format("  int site{};\n", slot);
  // Only large steps have a direction, which must not keep them from sharing with small ones.
  const std::optional<bool> backwards =
      with_sizes ? step.backwards.value_or(false) : step.backwards;
  if (backwards) text += "  bool backwards;\n";
  if (is_outline) text += marked(Blank::Members, 0);
  Functor functor{text + "\n" + methods, std::move(fields.buffers), std::move(fields.fault_sites),
                  backwards};
  if (is_outline) functor.blanks = take_blanks(functor.members);
  return functor;
}

}  // namespace

Functor print_functor(const Program& program, const Step& step) {
  return print(program, step, false, false);
}

Functor print_outline(const Program& program, const Step& step, bool with_sizes) {
  // On the CPU, a member would be loaded again after each store.
  return print(program, step, program.target.is_gpu(), with_sizes);
}

}  // namespace ingot
