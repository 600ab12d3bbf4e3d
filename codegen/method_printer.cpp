#include "codegen/method_printer.h"

#include <algorithm>
#include <format>

#include "codegen/functor_sizes.h"
#include "codegen/spelling.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;

const char* element_of(const Operand& operand) {
  const DType dtype = operand.body.code[operand.body.result].dtype;
  return is_float(dtype) ? "Element" : stored_type(dtype);  // 8-bit operands may differ in type.
}

/// The loads that the stores need directly, and that do not wait for the template's sums.
std::vector<ValueId> early_loads(const Body& body) {
  std::vector<bool> late(body.code.size()), needed(body.code.size());
  for (size_t id = 0; id < body.code.size(); ++id) {
    late[id] = body.code[id].kind == Kind::Argument || body.code[id].kind == Kind::RowValue ||
               body.code[id].place.buffer == kOnChip ||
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

}  // namespace

std::string method(const std::string& signature, const std::string& statements) {
  return std::format("  INGOT_METHOD {} const {{\n{}  }}\n", signature, statements);
}

std::string MethodPrinter::returning(const std::string& signature, const Body& body,
                                     const char* first) {
  BodyPrinter out(body, fields_, {"number", "row", "column"});
  if (first != nullptr) out.line(first);
  out.compute(body.result);
  out.line(std::format("return {};", out.use(body.result)));
  return method(signature, out.take());
}

std::string MethodPrinter::pointing(const std::string& signature, BufferId buffer) {
  return std::format("  INGOT_FN {} const {{ return {}; }}\n", signature, fields_.pointer(buffer));
}

std::string MethodPrinter::pointer_of(const Operand& operand) {
  return fields_.pointer(operand.body.code[operand.body.result].place.buffer);
}

std::string MethodPrinter::layout(const Operand& operand, const char* name) {
  const std::string layout = layout_members(fields_, operand.layout, name);
  return layout + std::format("  const {}* base_{}() const {{ return {} + {}; }}\n",
                              element_of(operand), name, pointer_of(operand),
                              fields_.size(operand.base));
}

std::string MethodPrinter::addressed(const Operand& operand, const char* name) {
  const std::string text = layout(operand, name);
  return text + address(operand, name, "b");
}

std::string MethodPrinter::address(const Operand& operand, const char* name, const char* batch) {
  BodyPrinter out(operand.body, fields_, {batch, "row", "packet"});
  out.line(std::format("const int packet = quotient(k, {});", operand.body.lanes));
  out.line(std::format("return {};", out.address(operand.body.result)));
  return method(
      std::format("const {}* address_{}(int b, int row, int k)", element_of(operand), name),
      out.take());
}

std::string MethodPrinter::in_one_phase(const Body& body, VariableNames names,
                                        const std::string& parameters, const char* first) {
  BodyPrinter out(body, fields_, names);
  if (first != nullptr) out.line(first);
  for (const ValueId id : early_loads(body)) out.compute(id);
  for (const Store& store : body.stores) out.store(store);
  return method(std::format("void finish({})", parameters), out.take());
}

std::string MethodPrinter::in_two_phases(const Body& body, VariableNames names,
                                         const std::string& point, const std::string& sums,
                                         bool mends, bool is_next) {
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
  if (body.folds()) {
    out.line("const bool inside = m < M && n < N;");
    out.line("m = op_min(m, M - 1);");
    out.line("n = op_min(n, N - Lanes);");
  }
  if (mends) {
    out.line("float sums[Parts][Lanes];");
    out.line("mend_sums(*this, b, m, n, given, sums);");
  }
  begin();
  // A result takes the place of what was on the chip.
  for (ValueId id = 0; id < std::ssize(body.code); ++id) {
    if (body.code[id].place.buffer == kOnChip) out.compute(id);
  }
  for (const Store& store : body.stores) out.store(store, body.folds() ? "inside" : "");
  if (body.result >= 0) {
    out.compute(body.result);
    out.line(std::format("return {};", out.use(body.result)));
  }
  return text + method(std::format("{} finish{}({}{}, const {}& fetched)",
                                   body.result >= 0 ? "float" : "void", suffix, point, sums, type),
                       out.take());
}

}  // namespace ingot
