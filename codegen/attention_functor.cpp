// See "Attention" in docs/kernels.md.
#include <format>

#include "codegen/functor_sizes.h"
#include "codegen/method_printer.h"
#include "codegen/spelling.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;

class AttentionPrinter : public MethodPrinter {
 public:
  using MethodPrinter::MethodPrinter;

  std::string members(const AttentionKernel& kernel) {
    std::string text = attention_sizes_text(fields_, kernel, choice_);
    text += std::format("  using Element = {};\n", stored_type(kernel.element));
    text += constants(kernel, "  ");
    for (const auto& [operand, name] :
         {std::pair{&kernel.q, "q"}, {&kernel.k, "k"}, {&kernel.v, "v"}}) {
      text += operand->computed ? computed(*operand, name) : addressed(*operand, name);
    }
    text += score(kernel.score, "score");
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
    text += spans(kernel);
    if (kernel.rounded_weight.result >= 0) {
      text += returning("float rounded_weight(float weight)", kernel.rounded_weight,
                        "const float sums[1][1]{{weight}};");
    }
    return text + finish(kernel.epilogue, "finish");
  }

  std::string members(const WholeHeads& heads) {
    const AttentionKernel& kernel = heads.attention;
    std::string text = std::format(
        "  using Staged = Element;\n  static constexpr int Keys = {0};\n  struct Heads {{\n"
        "    static constexpr int Count = {1}, Stride = {2};\n"
        "    static constexpr int StartQ = {3}, StartK = {4}, StartV = {5};\n"
        "    static constexpr int Queries = {0}, Keys = {0}, BandLow = {6}, BandHigh = {7};\n"
        "{8}  }};\n",
        kernel.keys, heads.count, heads.stride, heads.starts[0], heads.starts[1], heads.starts[2],
        kernel.band_low, kernel.band_high, constants(kernel, "    "));
    text += score(kernel.score, "score");
    text += spans(kernel);
    return text + finish(kernel.epilogue, "finish_head");
  }

 private:
  static std::string constants(const AttentionKernel& kernel, const char* indent) {
    const double scale = kernel.scale_only.value_or(kernel.span_scale.value_or(1));
    return std::format(
        "{0}static constexpr int Depth = {1}, ValueDepth = {2}, Lanes = {3};\n"
        "{0}static constexpr bool ZeroHiddenRows = {4}, ScaleOnly = {5};\n"
        "{0}static constexpr float Scale = {6};\n",
        indent, kernel.depth, kernel.value_depth, kernel.epilogue.lanes, kernel.zero_hidden_rows,
        kernel.scale_only.has_value(), literal(Scalar::of(DType::F32, scale)));
  }

  std::string finish(const Body& epilogue, const char* name) {
    BodyPrinter out(epilogue, fields_, {"b", "q", "packet"});
    out.line("const int packet = quotient(d, Lanes);");
    out.line("const float* const sums[1]{values};");
    for (const Store& store : epilogue.stores) out.store(store);
    return method(std::format("void {}(int b, int q, int d, const float (&values)[Lanes])", name),
                  out.take());
  }

  std::string spans(const AttentionKernel& kernel) {
    std::string text;
    if (kernel.key_span.result >= 0) text += key_span(kernel.key_span);
    if (kernel.biased.result >= 0) text += score(kernel.biased, "add_bias");
    if (const Body& terms = kernel.key_terms; terms.result >= 0) {
      BodyPrinter row(terms, fields_, {"b", "", ""});
      row.line(std::format("return {};", row.address(terms.result)));
      text += method("const float* key_terms(int b)", row.take());
    }
    return text;
  }

  std::string key_span(const Body& body) {
    const bool varies = body.lanes == 4;
    BodyPrinter out(body, fields_, {"b", "group", ""});
    out.line(std::format("const auto ends = load_packet<{}>({});", body.lanes,
                         out.address(body.result)));
    out.line(varies ? "return {ends[0], ends[1], ends[2], ends[3]};"
                    : "return {ends[0], ends[1]};");
    return method(varies ? "KeySpan key_span(int b, int group)" : "KeySpan key_span(int b)",
                  out.take());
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
  std::string score(const Body& body, const char* name) {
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
    return method(std::format("void {}(int b, int q, int key, float (&dots)[2])", name),
                  out.take());
  }
};

}  // namespace

std::string attention_members(FunctorFields& fields, const TemplateChoice& choice,
                              const AttentionKernel& kernel) {
  return AttentionPrinter(fields, choice).members(kernel);
}

std::string whole_heads_members(FunctorFields& fields, const TemplateChoice& choice,
                                const WholeHeads& heads) {
  return AttentionPrinter(fields, choice).members(heads);
}

}  // namespace ingot
