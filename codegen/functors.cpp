#include "codegen/functors.h"

#include <algorithm>
#include <format>

#include "codegen/functor_sizes.h"
#include "codegen/row_loops.h"
#include "codegen/spelling.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;

std::string method(const std::string& signature, const std::string& statements) {
  return std::format("  INGOT_METHOD {} const {{\n{}  }}\n", signature, statements);
}

bool folds(const Body& body) {
  return std::ranges::count(body.code, Kind::Reduce, &Instruction::kind) > 0;
}

class FunctorPrinter {
 public:
  FunctorPrinter(FunctorFields& fields, const TemplateChoice& choice)
      : fields_(fields), choice_(choice) {}

  std::string operator()(const PointwiseKernel& kernel) {
    return work_text(fields_, "Offset Packets", kernel.packets) +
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
    text += returning("auto key(Offset row, Offset column)", kernel.body);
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
    std::string text = work_text(fields_, "int M", kernel.m);
    text += std::format(
        "  using Element = {};\n  static constexpr int Batch = {}, N = {}, K = {};\n"
        "  static constexpr int Parts = {}, Lanes = {}, Columns = {};\n  static constexpr bool "
        "ConstantB = {};\n",
        stored_type(kernel.element), kernel.patches && fields_.is_outline ? 0 : kernel.batch,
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
    if (kernel.next || (kernel.patches && kernel.patches->folds.rows > 0))
      given += ", Staged* patch";
    if (folds(kernel.epilogue)) text += "  static constexpr bool FoldsBlocks = true;\n";
    return text + in_two_phases(kernel.epilogue, {batch, "m", "packet"}, "int b, int m, int n",
                                given, mends);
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
    std::string text = attention_sizes_text(fields_, kernel, choice_);
    text += std::format(
        "  using Element = {};\n  static constexpr int Depth = {}, ValueDepth = {};\n"
        "  static constexpr bool ZeroHiddenRows = {}, ScaleOnly = {};\n"
        "  static constexpr float Scale = {};\n",
        stored_type(kernel.element), kernel.depth, kernel.value_depth, kernel.zero_hidden_rows,
        kernel.scale_only.has_value(),
        literal(Scalar::of(DType::F32, kernel.scale_only.value_or(kernel.span_scale.value_or(1)))));
    for (const auto& [operand, name] :
         {std::pair{&kernel.q, "q"}, {&kernel.k, "k"}, {&kernel.v, "v"}}) {
      text += operand->computed ? computed(*operand, name) : addressed(*operand, name);
    }
    text += score(kernel.score);
    if (const Body& limit = kernel.key_limit; limit.result >= 0) {
      BodyPrinter count(limit, fields_, {"b", "", ""});
      count.compute(limit.result);
      count.line(std::format("return static_cast<int>({});", count.use(limit.result)));
      text += method("int key_limit(int b)", count.take());
    }
    if (kernel.k.computed && fields_.program.target.is_gpu()) {
      text += old_rows(kernel.k.body, kernel.element, "k");
      text += old_rows(kernel.v.body, kernel.element, "v");
    }
    if (const Body& span = kernel.key_span; span.result >= 0) {
      BodyPrinter ends(span, fields_, {"b", "", ""});
      ends.line(std::format("const auto ends = load_packet<2>({});", ends.address(span.result)));
      ends.line("return {ends[0], ends[1]};");
      text += method("KeySpan key_span(int b)", ends.take());
    }
    if (kernel.rounded_weight.result >= 0) {
      text += returning("float rounded_weight(float weight)", kernel.rounded_weight,
                        "const float sums[1][1]{{weight}};");
    }
    BodyPrinter out(kernel.epilogue, fields_, {"b", "q", "packet"});
    out.line("const int packet = quotient(d, Lanes);");
    out.line("const float* const sums[1]{values};");
    for (const Store& store : kernel.epilogue.stores) out.store(store);
    return text + std::format("  static constexpr int Lanes = {};\n", kernel.epilogue.lanes) +
           method("void finish(int b, int q, int d, const float (&values)[Lanes])", out.take());
  }

 private:
  template <class Kernel>
  static std::string line_sizes(const Kernel& kernel) {
    return std::format("  static constexpr Offset Rows = {}, Columns = {};\n", kernel.rows,
                       kernel.columns);
  }

  std::string returning(const std::string& signature, const Body& body,
                        const char* first = nullptr) {
    BodyPrinter out(body, fields_, {"number", "row", "column"});
    if (first != nullptr) out.line(first);
    out.compute(body.result);
    out.line(std::format("return {};", out.use(body.result)));
    return method(signature, out.take());
  }

  std::string pointing(const std::string& signature, BufferId buffer) {
    return method(signature, std::format("    return {};\n", fields_.pointer(buffer)));
  }

  std::string pointer_of(const Operand& operand) {
    return fields_.pointer(operand.body.code[operand.body.result].place.buffer);
  }

  static const char* element_of(const Operand& operand) {
    const DType dtype = operand.body.code[operand.body.result].dtype;
    return is_float(dtype) ? "Element" : stored_type(dtype);  // 8-bit operands may differ in type.
  }

  std::string addressed_a(const ProductKernel& kernel, const char* batch) {
    std::string text = kernel.patches || kernel.next ? "" : layout(kernel.a, "a");
    if (kernel.front) text += std::format("  static constexpr int FrontK = {};\n", kernel.front->k);
    if (choice_.name == "contract_wgmma" &&
        !std::holds_alternative<rt::GatheredOperand>(kernel.a.layout)) {
      // The copy engine needs no addresses, in which rungs differ most.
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

  std::string next_product(const NextProduct& next) {
    std::string text =
        std::format("  using Staged = {};\n  static constexpr int NextN = {}, NextColumns = {};\n",
                    stored_type(next.element), next.n, next.columns);
    text += address(next.b, "next", "b");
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

  std::string layout(const Operand& operand, const char* name) {
    const std::string layout = layout_members(fields_, operand.layout, name);
    return layout + std::format("  const {}* base_{}() const {{ return {} + {}; }}\n",
                                element_of(operand), name, pointer_of(operand),
                                fields_.size(operand.base));
  }

  std::string addressed(const Operand& operand, const char* name) {
    const std::string text = layout(operand, name);
    return text + address(operand, name, "b");
  }

  std::string address(const Operand& operand, const char* name, const char* batch) {
    BodyPrinter out(operand.body, fields_, {batch, "row", "packet"});
    out.line(std::format("const int packet = quotient(k, {});", operand.body.lanes));
    out.line(std::format("return {};", out.address(operand.body.result)));
    return method(
        std::format("const {}* address_{}(int b, int row, int k)", element_of(operand), name),
        out.take());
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

  std::string computed(const Operand& operand, const char* name) {
    BodyPrinter out(operand.body, fields_, {"b", "row", "packet"});
    out.line(std::format("const int packet = quotient(d, {});", operand.body.lanes));
    out.compute(operand.body.result);
    if (!fields_.program.target.is_gpu()) {
      out.line(std::format("return {};", out.wide(operand.body.result)));
      return method(std::format("Wide<float, 8> load_{}(int b, int row, int d)", name), out.take());
    }
    out.line(std::format("{}values[lane] = {};", out.each_lane(), out.use(operand.body.result)));
    return method(std::format("void load_{}(int b, int row, int d, float (&values)[8])", name),
                  out.take());
  }

  /// If the operand is a cache, or selects between a new row and one: the cache's packets.
  std::string old_rows(const Body& body, DType element, const char* name) {
    const Instruction& choice = body.code[body.result];
    const bool selects = choice.kind == Kind::Apply && choice.op == ScalarOp::Select;
    const ValueId load = selects ? choice.operands[2] : body.result;
    const Instruction& old = body.code[load];
    if (old.dtype != element || old.kind != Kind::Load || !old.place.indices.empty() ||
        !body.is_packet(old.place))
      return "";
    BodyPrinter out(body, fields_, {"b", "row", "packet"});
    out.line("const int packet = quotient(d, 8);");
    for (const ValueId present : old.operands) {
      if (body.code[present].kind != Kind::Test || out.varies(present)) return "";
      out.compute(present);
      out.line(
          std::format("if (!{}) return {};", out.use(present), fields_.pointer(old.place.buffer)));
    }
    out.line(std::format("return {};", out.address(load)));
    return method(std::format("const Element* address_old_{}(int b, int row, int d)", name),
                  out.take());
  }

  /// A body of one lane takes the pair's keys in turn, as the second may not exist.
  std::string score(const Body& body) {
    if (!fields_.program.target.is_gpu()) {
      return returning("float score(int number, int row, int column, float dot)", body,
                       "const float sums[1][1]{{dot}};");
    }
    BodyPrinter out(body, fields_, {"b", "q", "packet"});
    if (body.lanes == 1) {
      out.open("INGOT_LANES(2)");
      out.line("const int packet = op_max(op_min(key + lane, Keys - 1), 0);");
      out.line("const float sums[1][1]{{dots[lane]}};");
    } else {
      out.line("const int packet = quotient(key, 2);");
      out.line("const float sums[1][2]{{dots[0], dots[1]}};");
    }
    out.compute(body.result);
    out.line(std::format("{}dots[lane] = {};", body.lanes == 1 ? "" : out.each_lane(),
                         out.use(body.result)));
    if (body.lanes == 1) out.close();
    return method("void score(int b, int q, int key, float (&dots)[2])", out.take());
  }

  /// The loads that the stores need directly, and that do not wait for the template's sums.
  static std::vector<ValueId> early_loads(const Body& body) {
    std::vector<bool> late(body.code.size()), needed(body.code.size());
    for (size_t id = 0; id < body.code.size(); ++id) {
      late[id] = body.code[id].kind == Kind::Argument || body.code[id].kind == Kind::RowValue ||
                 std::ranges::any_of(body.code[id].dependencies(),
                                     [&](ValueId operand) { return late[operand]; });
    }
    for (const Store& store : body.stores) needed[store.value] = true;
    if (body.result >= 0) needed[body.result] = true;
    std::vector<ValueId> loads;
    for (auto id = static_cast<ValueId>(body.code.size()); id-- > 0;) {
      if (!needed[id]) continue;
      if (body.code[id].kind == Kind::Load && !late[id]) {
        loads.insert(loads.begin(), id);
      } else {
        for (const ValueId operand : body.code[id].dependencies()) needed[operand] = true;
      }
    }
    return loads;
  }

  /// A kernel may store where it loaded, so the loads come first here too.
  std::string in_one_phase(const Body& body, VariableNames names, const std::string& parameters,
                           const char* first = nullptr) {
    BodyPrinter out(body, fields_, names);
    if (first != nullptr) out.line(first);
    for (const ValueId id : early_loads(body)) out.compute(id);
    for (const Store& store : body.stores) out.store(store);
    return method(std::format("void finish({})", parameters), out.take());
  }

  std::string in_two_phases(const Body& body, VariableNames names, const std::string& point,
                            const std::string& sums, bool mends = false, bool is_next = false) {
    const char *type = is_next ? "NextFetched" : "Fetched", *suffix = is_next ? "_next" : "";
    BodyPrinter out(body, fields_, names);
    const auto begin = [&] {
      if (!sums.empty()) out.line("const int packet = quotient(n, Lanes);");
    };
    const std::vector<ValueId> loads = early_loads(body);
    std::string text = std::format("  struct {} {{\n", type);
    begin();
    out.line(std::format("{} fetched{{}};", type));
    for (const ValueId id : loads) {
      text += std::format("    {} v{};\n", out.raw_type(id), id);
      out.read_raw(id, std::format("fetched.v{}", id));
      out.set_raw(id, std::format("fetched.v{}", id));
    }
    out.line("return fetched;");
    text += "  };\n" + method(std::format("{} fetch{}({})", type, suffix, point), out.take());
    if (folds(body)) {
      out.line("const bool inside = m < M && n < N;");
      out.line("m = op_min(m, M - 1);");
      out.line("n = op_min(n, N - Lanes);");
    }
    if (mends) {
      out.line("float sums[Parts][Lanes];");
      out.line("mend_sums(*this, b, m, n, given, sums);");
    }
    begin();
    for (const Store& store : body.stores) out.store(store, folds(body) ? "inside" : "");
    if (body.result >= 0) {
      out.compute(body.result);
      out.line(std::format("return {};", out.use(body.result)));
    }
    return text +
           method(std::format("{} finish{}({}{}, const {}& fetched)",
                              body.result >= 0 ? "float" : "void", suffix, point, sums, type),
                  out.take());
  }

  FunctorFields& fields_;
  const TemplateChoice& choice_;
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

Functor print(const Program& program, const Step& step, bool is_outline) {
  FunctorFields fields{program, {}, {}, needs_wide_offsets(program, step), is_outline};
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
      is_outline ? step.backwards.value_or(false) : step.backwards;
  if (backwards) text += "  bool backwards;\n";
  if (is_outline) text += fields.size(0, Blank::Members);
  Functor functor{text + "\n" + methods, std::move(fields.buffers), std::move(fields.fault_sites),
                  backwards};
  if (is_outline) functor.blanks = take_blanks(functor.members);
  return functor;
}

}  // namespace

Functor print_functor(const Program& program, const Step& step) {
  return print(program, step, false);
}

Functor print_outline(const Program& program, const Step& step) {
  return print(program, step, true);
}

}  // namespace ingot
