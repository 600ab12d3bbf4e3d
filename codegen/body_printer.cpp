#include "codegen/body_printer.h"

#include <algorithm>
#include <bit>
#include <format>
#include <stdexcept>
#include <utility>

#include "codegen/spelling.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;

template <class T>
size_t slot_of(std::vector<T>& list, T item) {
  const size_t slot = std::ranges::find(list, item) - list.begin();
  if (slot == list.size()) list.push_back(item);
  return slot;
}

/// Their error is far below a 16-bit float's rounding.
bool has_fast_form(const Instruction& code, const Target& target) {
  using enum ScalarOp;
  const ScalarOp op = code.op;
  if (op == Sin || op == Cos) return code.dtype == DType::F16 && target.is_gpu();
  return is_half(code.dtype) &&
         (op == Exp || op == Erf || op == Tanh || op == Sigmoid || op == Rsqrt || op == Sqrt);
}

/// Whether its instruction is the same with a parameter as with a constant.
bool takes_any_factor(const Instruction& code) {
  using enum ScalarOp;
  return compute_type(code.dtype) == DType::F32 &&
         (code.op == Mul || code.op == Add || code.op == Sub);
}

/// A bound on every partial sum.
int64_t magnitude(const Index& index) {
  int64_t sum = std::abs(index.constant()), inner = 0;
  for (const auto& [scale, atom] : index.terms()) {
    sum += std::abs(scale) * std::max({std::abs(atom->min), std::abs(atom->max), int64_t{1}});
    inner = std::max({inner, magnitude(atom->dividend), atom->number});
  }
  return std::max(sum, inner);
}

}  // namespace

std::string FunctorFields::pointer(BufferId buffer) {
  return buffer == kOnChip ? "patch" : std::format("p{}", slot_of(buffers, buffer));
}

std::string FunctorFields::fault_site(int site) {
  return std::format("site{}", slot_of(fault_sites, site));
}

std::string FunctorFields::size(int64_t number, Blank blank) const {
  return blanks_sizes && std::in_range<int32_t>(number) ? marked(blank, number)
                                                        : std::to_string(number);
}

std::string FunctorFields::factor(const Scalar& value) const {
  if (!blanks_layers) return literal(value);
  return marked(Blank::Factor, std::bit_cast<int32_t>(static_cast<float>(value.real)));
}

std::string FunctorFields::start(int64_t offset) const {
  // Nearer ones are neighbours, whose distance an instruction holds for nothing.
  constexpr int64_t kNearest = 1 << 14;
  return blanks_layers && offset >= kNearest && std::in_range<int32_t>(offset)
             ? marked(Blank::Value, offset)
             : size(offset);
}

std::string marked(Blank blank, int64_t number) {
  return std::format("{0}{1}{2}{0}", kBlankMark, static_cast<char>(blank), number);
}

std::vector<int64_t> take_blanks(std::string& text) {
  std::vector<int64_t> numbers;
  std::string rest;
  size_t done = 0;
  for (size_t at = text.find(kBlankMark); at != std::string::npos;
       at = text.find(kBlankMark, done)) {
    rest.append(text, done, at + 2 - done);
    done = text.find(kBlankMark, at + 1) + 1;
    numbers.push_back(std::stoll(text.substr(at + 2, done - at - 3)));
  }
  text = rest.append(text, done);
  return numbers;
}

bool needs_wide_offsets(const Program& program, const Step& step) {
  constexpr int64_t kLimit = (int64_t{1} << 31) - (1 << 20);
  const auto is_wide = [&](const Place& place) {
    return place.buffer >= 0 &&
           std::max(program.buffers[place.buffer].count, magnitude(place.offset)) > kLimit;
  };
  const auto is_large = [&](BufferId id) { return program.buffers[id].count > kLimit; };
  return std::ranges::any_of(step.writes(), is_large) ||
         std::ranges::any_of(step.bodies(), [&](const Body* body) {
           return std::ranges::any_of(body->stores, is_wide, &Store::place) ||
                  std::ranges::any_of(body->code, [&](const Instruction& code) {
                    return is_wide(code.place) || magnitude(code.guard.index) > kLimit;
                  });
         });
}

BodyPrinter::BodyPrinter(const Body& body, FunctorFields& fields, VariableNames names,
                         bool across_rows)
    : body_(body),
      fields_(fields),
      variables_(names),
      varying_(body.varying(across_rows)),
      is_wide_(body.code.size()),
      names_(body.code.size()),
      raw_(body.code.size()),
      destinations_(body.code.size()) {}

void BodyPrinter::line(const std::string& text) {
  text_ += std::string(size_t{2} * depth_, ' ') + text + '\n';
}

void BodyPrinter::open(const std::string& header) {
  line(header.empty() ? "{" : header + " {");
  ++depth_;
}

void BodyPrinter::close() {
  --depth_;
  line("}");
}

std::string BodyPrinter::take() {
  std::ranges::fill(names_, "");
  return std::exchange(text_, "");
}

std::string BodyPrinter::each_lane() const { return std::format("INGOT_LANES({}) ", body_.lanes); }

std::string BodyPrinter::index(const Index& index, bool is_offset) const {
  std::vector<std::pair<std::string, bool>> terms;
  for (const auto& [scale, atom] : index.terms()) {
    std::string part;
    if (atom->kind == Atom::Kind::Variable) {
      part = atom->id == kLane ? "lane" : variables_.at(atom->id);
      if (fields_.wide_offsets) part = "Offset{" + part + "}";
    } else {
      part = std::format("{}{}<Offset>({}, {})", atom->dividend.min() < 0 ? "floor_" : "",
                         atom->kind == Atom::Kind::Quotient ? "quotient" : "modulo",
                         this->index(atom->dividend), fields_.size(atom->number, Blank::Divisor));
    }
    if (std::abs(scale) != 1) part += " * " + fields_.size(std::abs(scale));
    terms.emplace_back(std::move(part), scale < 0);
  }
  // An index orders its terms by their numbers too, which must not show in an outline.
  if (fields_.blanks_sizes) {
    std::ranges::stable_sort(terms, {}, [](std::pair<std::string, bool> term) {
      take_blanks(term.first);
      return term;
    });
  }
  std::string text;
  for (const auto& [part, is_negative] : terms)
    text += (is_negative ? (text.empty() ? "-" : " - ") : (text.empty() ? "" : " + ")) + part;
  if (text.empty()) return fields_.size(index.constant());
  if (index.constant() == 0) return text;
  if (is_offset && index.constant() > 0) return text + " + " + fields_.start(index.constant());
  return std::format("{} {} {}", text, index.constant() < 0 ? '-' : '+',
                     fields_.size(std::abs(index.constant())));
}

std::string BodyPrinter::offset(const Place& place, bool first_lane) const {
  std::string text =
      index(first_lane ? place.offset - Index::variable(kLane, body_.lanes) : place.offset, true);
  for (size_t i = 0; i < place.indices.size(); ++i) {
    text +=
        std::format(" + Offset({}) * {}", use(place.indices[i]), fields_.size(place.strides[i]));
  }
  return text;
}

bool BodyPrinter::moves_as_packet(const Place& place) const {
  return body_.lanes > 1 && body_.is_packet(place) &&
         std::ranges::none_of(place.indices, [&](ValueId id) { return varies(id); });
}

std::string BodyPrinter::use(ValueId id) const {
  if (body_.code[id].kind != Kind::Literal) return varies(id) ? names_[id] + "[lane]" : names_[id];
  const Scalar& value = body_.code[id].literal;
  const bool may_be_size =
      (value.dtype == DType::I32 || value.dtype == DType::I64) && value.integer > 1;
  if (!may_be_size) return literal(value);
  return std::format("{}({})", value_type(value.dtype), fields_.size(value.integer));
}

std::string BodyPrinter::address(ValueId load) {
  const Instruction& code = body_.code[load];
  for (const ValueId needed : code.place.indices) compute(needed);
  return std::format("{} + ({})", fields_.pointer(code.place.buffer), offset(code.place, true));
}

std::string BodyPrinter::raw_type(ValueId load) const {
  return std::format("Packet<{}, {}>", stored_type(body_.code[load].dtype),
                     varies(load) ? body_.lanes : 1);
}

void BodyPrinter::read_raw(ValueId load, const std::string& target) {
  const Instruction& code = body_.code[load];
  for (const ValueId needed : code.dependencies()) compute(needed);
  const std::string pointer = fields_.pointer(code.place.buffer);
  const std::string guard =
      code.operands.empty() ? "" : std::format("if ({}) ", use(code.operands[0]));
  if (!varies(load) && code.place.buffer == fields_.program.true_sizes) {
    line(std::format("{}{}[0] = load_fixed({} + ({}));", guard, target, pointer,
                     offset(code.place, false)));
  } else if (!varies(load)) {
    line(std::format("{}{}[0] = {}[{}];", guard, target, pointer, offset(code.place, false)));
  } else if (moves_as_packet(code.place) && (code.operands.empty() || !varies(code.operands[0]))) {
    line(std::format("{} = load_packet<{}>({} + ({}){});", target, body_.lanes, pointer,
                     offset(code.place, true), guard.empty() ? "" : ", " + use(code.operands[0])));
  } else {
    line(std::format("{}{}{}[lane] = {}[{}];", each_lane(), guard, target, pointer,
                     offset(code.place, false)));
  }
}

std::string BodyPrinter::application(const Instruction& code) const {
  std::string arguments;
  for (const ValueId operand : code.operands) {
    const Instruction& given = body_.code[operand];
    arguments += arguments.empty() ? "" : ", ";
    arguments += given.kind == Kind::Literal && takes_any_factor(code)
                     ? fields_.factor(given.literal)
                     : use(operand);
  }
  if (code.op == ScalarOp::Quantize)
    return std::format("op_quantize<{}>({})", stored_type(code.dtype), arguments);
  if (code.op == ScalarOp::Cast || code.op == ScalarOp::Bitcast) {
    const DType from = body_.code[code.operands[0]].dtype;
    if (code.op == ScalarOp::Bitcast)
      arguments = std::format("convert<{}>({})", stored_type(from), arguments);
    const std::string cast =
        std::format("{}<{}>({})", code.op == ScalarOp::Cast ? "convert" : "bit_cast",
                    stored_type(code.dtype), arguments);
    return is_half(code.dtype) ? "widen(" + cast + ")" : cast;
  }
  return std::format("{}_{}({})", has_fast_form(code, fields_.program.target) ? "fast" : "op",
                     name_of(code.op), arguments);
}

std::string BodyPrinter::expression(ValueId id) {
  const Instruction& code = body_.code[id];
  if (code.kind == Kind::Load) {
    std::string raw = raw_[id];
    if (raw.empty()) {
      raw = std::format("raw{}", id);
      line(std::format("{} {}{{}};", raw_type(id), raw));
      read_raw(id, raw);
    }
    raw += varies(id) ? "[lane]" : "[0]";
    return is_half(code.dtype) ? "widen(" + raw + ")" : raw;
  }
  for (const ValueId needed : code.operands) compute(needed);
  switch (code.kind) {
    case Kind::Position:
      return std::format("convert<{}>(Offset({}))", value_type(code.dtype),
                         index(code.guard.index));
    case Kind::Test: {
      const auto& [tested, low, high] = code.guard;
      const std::string above = std::format("{} >= {}", index(tested), fields_.size(low)),
                        below = std::format("{} < {}", index(tested), fields_.size(high));
      return tested.min() >= low ? below : tested.max() < high ? above : above + " && " + below;
    }
    case Kind::Argument:
      return std::format("sums[{}][{}]", code.number, varies(id) ? "lane" : "0");
    case Kind::RowValue:
      return std::format("row.values[{}]", code.number);
    case Kind::Apply:
      return application(code);
    case Kind::Gelu:
      return std::format("fast_gelu({}, {})", use(code.operands[0]), literal(code.literal));
    case Kind::ToScale:
      return std::format("over_scale({}, {})", use(code.operands[0]), literal(code.literal));
    case Kind::OnePlusTanh:
      return std::format("fast_one_plus_tanh({})", use(code.operands[0]));
    case Kind::Reduce:  // Row kernels have defined theirs, so this is a product's epilogue.
      return std::format(
          "fold_block<Lanes>([&](int lane) {{ return {0}; }}, []({1} a, {1} b) {{ return "
          "op_{2}(a, b); }})",
          use(code.operands[0]), value_type(code.dtype), name_of(code.op));
    case Kind::CheckIndex:
      return std::format("checked_index({}, {}, fault, {}{})", use(code.operands[0]),
                         fields_.size(code.guard.high), fields_.fault_site(code.number),
                         code.operands.size() > 1 ? ", " + use(code.operands[1]) : "");
    default:
      throw std::logic_error("a running total was needed outside a row kernel's loops");
  }
}

void BodyPrinter::compute(ValueId id) {
  if (is_defined(id) || body_.code[id].kind == Kind::Literal) return;
  if (const std::string lanes = wide_expression(id); !lanes.empty()) {
    define(id, std::format("v{}", id), true);
    // Not const, or g++ 12 keeps it in memory.
    line(std::format("auto {} = {};", names_[id], lanes));
    return;
  }
  const std::string value = expression(id);
  const char* type = value_type(body_.code[id].dtype);
  const bool declares = destinations_[id].empty();
  names_[id] = declares ? std::format("v{}", id) : destinations_[id];
  if (varies(id)) {
    const std::string declaration =
        declares ? std::format("{} {}[{}]; ", type, names_[id], body_.lanes) : "";
    line(std::format("{}{}{} = {};", declaration, each_lane(), use(id), value));
  } else {
    line(std::format("{}{} = {};", declares ? std::format("const {} ", type) : "", names_[id],
                     value));
  }
}

void BodyPrinter::store(const Store& store, const std::string& condition) {
  const Place& place = store.place;
  compute(store.value);
  for (const ValueId needed : place.indices) compute(needed);
  const char* type =
      place.buffer == kOnChip ? "Staged" : stored_type(fields_.program.buffers[place.buffer].dtype);
  const std::string pointer = fields_.pointer(place.buffer);
  const std::string guard = condition.empty() ? "" : "if (" + condition + ") ";
  if (store_wide(store, guard)) return;
  if (!moves_as_packet(place)) {
    line(std::format("{}{}{}[{}] = {}<{}>({});",
                     place.offset.uses(kLane) || varies(store.value) ? each_lane() : "", guard,
                     pointer, offset(place, false), store.quantizes ? "op_quantize" : "convert",
                     type, use(store.value)));
    return;
  }
  std::string lanes = names_[store.value];
  if (!varies(store.value) || is_wide_[store.value]) {
    lanes = std::format("same{}", &store - body_.stores.data());
    line(std::format("{} {}[{}]; {}{}[lane] = {};", value_type(body_.code[store.value].dtype),
                     lanes, body_.lanes, each_lane(), lanes, use(store.value)));
  }
  line(std::format("{}store_packet({} + ({}), {}<{}>({}));", guard, pointer, offset(place, true),
                   store.quantizes ? "quantized" : "narrow", type, lanes));
}

}  // namespace ingot
