// See "Products" in docs/kernels.md.
#include <algorithm>
#include <format>

#include "codegen/functor_sizes.h"
#include "codegen/method_printer.h"
#include "codegen/row_loops.h"
#include "codegen/spelling.h"
#include "ir/program/boxes.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;

class ProductPrinter : public MethodPrinter {
 public:
  using MethodPrinter::MethodPrinter;

  std::string members(const ProductKernel& kernel) {
    std::string text = work_text(fields_, "int M", kernel.m);
    text += std::format(
        "  using Element = {};\n  static constexpr int Batch = {}, N = {}, K = {};\n"
        "  static constexpr int Parts = {}, Lanes = {}, Columns = {};\n  static constexpr bool "
        "ConstantB = {};\n",
        stored_type(kernel.element), kernel.patches && fields_.blanks_sizes ? 0 : kernel.batch,
        kernel.n, kernel.k, kernel.parts, kernel.epilogue.lanes, kernel.columns, kernel.constant_b);
    const char* batch = kernel.chosen.choices > 0 ? "choice" : "b";
    if (kernel.chosen.choices > 0) text += choices(kernel);
    if (kernel.a.computed) {
      const RowsKernel staging{kernel.m, kernel.k / kernel.a.body.lanes, false, kernel.team,
                               kernel.a.body};
      text +=
          "  template <class Team, class Row>\n" +
          method("void stage_a(int row, Team& team, Row out)", print_row_loops(staging, fields_));
    } else if (kernel.a.body.result >= 0) {
      text += addressed_a(kernel, batch);
    }
    text += kernel.b.computed ? packed(kernel) : addressed(kernel.b, "b");
    if (!fields_.program.target.is_gpu()) {
      return text + in_one_phase(kernel.epilogue, {batch, "m", "packet"},
                                 "int b, int m, int n, const Sum<Element>* const* sums",
                                 "const int packet = quotient(n, Lanes);");
    }
    if (kernel.b_passes) text += "  static constexpr bool PassingB = true;\n";
    const bool mends = kernel.own_weight.result >= 0;
    if (mends)
      text += returning("int own_weight(int number, int row, int column)", kernel.own_weight);
    std::string given =
        std::format(", const Sum<Element> (&{})[Parts][Lanes]", mends ? "given" : "sums");
    if (!kernel.row_values.body.row_values.empty()) {
      text += row_values(kernel.row_values);
      given += ", const Row& row";
    }
    if (kernel.patches)
      text += patch_sizes_text(fields_, kernel, choice_) + patches(*kernel.patches);
    if (kernel.next) text += next_product(*kernel.next);
    Body epilogue = kernel.epilogue;
    const bool has_boxes = choice_.field("boxes") > 0;
    if (has_boxes) text += boxes(kernel, epilogue);
    if (kernel.whole_rows) text += whole_rows(kernel, epilogue);
    if (kernel.whole_heads) text += whole_heads_members(fields_, choice_, *kernel.whole_heads);
    if (has_boxes || kernel.whole_rows || kernel.whole_heads || kernel.next ||
        (kernel.patches && kernel.patches->folds.rows > 0))
      given += ", Staged* patch";
    if (kernel.epilogue.folds()) text += "  static constexpr bool FoldsBlocks = true;\n";
    return text +
           in_two_phases(epilogue, {batch, "m", "packet"}, "int b, int m, int n", given, mends);
  }

 private:
  bool is_wgmma_pair() const { return choice_.name == "contract_pair_wgmma"; }

  std::string addressed_a(const ProductKernel& kernel, const char* batch) {
    if (is_wgmma_pair()) return layout(kernel.a, "a");
    std::string text = kernel.patches || kernel.next ? "" : layout(kernel.a, "a");
    if (kernel.front) text += std::format("  static constexpr int FrontK = {};\n", kernel.front->k);
    if (choice_.name == "contract_wgmma" && kernel.own_weight.result < 0 &&
        !std::holds_alternative<rt::GatheredOperand>(kernel.a.layout)) {
      // The copy engine needs no addresses, in which rungs differ most. mend_sums() does.
      return kernel.front ? text + layout(kernel.front->a, "front") : text;
    }
    text += address(kernel.a, kernel.front ? "rest" : "a", batch);
    if (kernel.front) {
      text += address(kernel.front->a, "front", batch);
      text += method(
          "const Element* address_a(int b, int row, int k)",
          "    return k < FrontK ? address_front(b, row, k) : address_rest(b, row, k - FrontK);\n");
    }
    return text + presence(kernel.a.body, batch);
  }

  /// Describes the matrix for the copy engine, and moves its `place` in the epilogue to the chip.
  std::string boxed(const BoxedMatrix& matrix, const char* name, Place& place) {
    place = {kOnChip, Index::variable(kLane, kBoxLanes)};
    return layout_members(fields_, matrix.layout, name) +
           std::format("  const Staged* base_{}() const {{ return {} + {}; }}\n", name,
                       fields_.pointer(matrix.buffer), fields_.size(matrix.base));
  }

  std::string staging(DType dtype, const std::optional<BoxedMatrix>& residual, Body& epilogue) {
    const std::string text = std::format("  using Staged = {};\n", stored_type(dtype));
    return residual ? text + boxed(*residual, "residual", epilogue.code[residual->number].place)
                    : text;
  }

  std::string boxes(const ProductKernel& kernel, Body& epilogue) {
    const auto [result, residual] =
        boxed_matrices(fields_.program, kernel, choice_.field("tile_n")).value();
    const std::string text =
        staging(fields_.program.buffers[result.buffer].dtype, residual, epilogue);
    return text + boxed(result, "result", epilogue.stores[result.number].place);
  }

  std::string whole_rows(const ProductKernel& kernel, Body& epilogue) {
    const auto& [dtype, rows] = kernel.whole_rows.value();
    const std::string text = staging(dtype, residual_of(fields_.program, kernel, dtype), epilogue);
    return text + "  static constexpr bool WholeRows = true;\n  template <class Team>\n" +
           method("void fold_row(int row, bool active, const Team& team, const Staged* patch)",
                  print_row_loops(rows, fields_, "item", true));
  }

  std::string next_product(const NextProduct& next) {
    std::string text =
        std::format("  using Staged = {};\n  static constexpr int NextN = {}, NextColumns = {};\n",
                    stored_type(next.element), next.n, next.columns);
    text += is_wgmma_pair() ? layout(next.b, "next") : address(next.b, "next", "b");
    return text + in_two_phases(next.epilogue, {"b", "m", "packet"}, "int b, int m, int n",
                                ", const Sum<Element> (&sums)[Parts][Lanes]", false, true);
  }

  std::string choices(const ProductKernel& kernel) {
    const ChosenMatrices& chosen = kernel.chosen;
    std::string moves = "    auto own = *this;\n    own.choice = number;\n";
    auto stride = chosen.strides.begin();
    for (const Instruction& code : kernel.b.body.code) {
      if (code.kind != Kind::Load) continue;
      moves += std::format("    own.{} += matrix * int64_t{{{}}};\n",
                           fields_.pointer(code.place.buffer), *stride++);
    }
    return std::format("  static constexpr int Choices = {};\n  int choice = 0;\n",
                       chosen.choices) +
           returning("int matrix(int number)", chosen.matrix) +
           method("auto for_choice(int number, int matrix)", moves + "    return own;\n");
  }

  std::string row_values(const RowsKernel& kernel) {
    const RowPhases phases = print_row_phases(kernel, fields_);
    const std::string start = "int b, int row, const Team& team, ";
    return std::format(
               "  struct Row {{\n    float values[{}];\n  }};\n  struct RowFetched {{\n{}  }};\n",
               kernel.body.row_values.size(), phases.members) +
           "  template <class Team>\n" +
           method("void fetch_row(" + start + "RowFetched& fetched)", phases.fetch) +
           "  template <class Team>\n" +
           method("void row_values(" + start + "const RowFetched& fetched, Row& out)",
                  phases.compute);
  }

  std::string patches(const Patches& patches) {
    std::string text;
    if (patches.input) {
      BodyPrinter out(patches.cell, fields_, {"b", "y", "x"});
      out.line("using Staged = Element;");
      out.store(patches.cell.stores.at(0));
      text += method("void cell(int b, int y, int x, Element* patch)", out.take());
    }
    if (patches.folds.rows == 0) return text;
    return text + std::format("  using Staged = {};\n", stored_type(patches.staged)) +
           method("Staged border()",
                  std::format("    return convert<Staged>({});\n", literal(patches.border))) +
           "  template <class Team>\n" +
           method(
               "void fold_windows(int b, int row, bool active, const Team& team, const Staged* "
               "patch)",
               print_row_loops(patches.folds, fields_, "b"));
  }

  /// B's loads are of its words, its scales, and any zero points.
  std::string packed(const ProductKernel& kernel) {
    const Operand& operand = kernel.b;
    std::vector<const Instruction*> loads;
    for (const Instruction& code : operand.body.code) {
      if (code.kind == Kind::Load) loads.push_back(&code);
    }
    const bool has_zeros = loads.size() > 2;
    std::string text = std::format(
        "  static constexpr auto LayoutB = {};\n  static constexpr bool HasZeros = {};\n"
        "  using Scale = {};\n  using Zero = {};\n",
        layout_text(std::get<rt::PackedOperand>(operand.layout)), has_zeros,
        stored_type(loads[1]->dtype), stored_type(has_zeros ? loads[2]->dtype : DType::U8));
    if (!fields_.program.target.is_gpu()) {
      const auto length = [&](size_t i) {
        return fields_.program.buffers[loads[i]->place.buffer].count / kernel.chosen.matrices /
               kernel.columns;
      };
      text += std::format("  static constexpr Offset RowWords = {}, RowBlocks = {};\n", length(0),
                          length(1));
    }
    constexpr const char* kNames[]{"words", "scales", "zeros"};
    for (size_t i = 0; i < loads.size(); ++i) {
      text += pointing(std::format("const auto* {}()", kNames[i]), loads[i]->place.buffer);
    }
    return text;
  }

  /// Whether the packet of A lies inside its tensor. If not, its address means nothing.
  std::string presence(const Body& body, const char* batch) {
    const std::vector<ValueId>& predicate = body.code[body.result].operands;
    BodyPrinter out(body, fields_, {batch, "row", "packet"});
    if (!predicate.empty()) {
      out.line(std::format("const int packet = quotient(k, {});", body.lanes));
      out.compute(predicate[0]);
    }
    out.line(std::format("return {};", predicate.empty() ? "true" : out.use(predicate[0])));
    return method("bool has_a(int b, int row, int k)", out.take());
  }
};

}  // namespace

std::string product_members(FunctorFields& fields, const TemplateChoice& choice,
                            const ProductKernel& kernel) {
  return ProductPrinter(fields, choice).members(kernel);
}

}  // namespace ingot
