// The part of BodyPrinter that keeps a packet in the CPU's vector registers, by
// runtime/cpu/lanes.h. What that has no form for stays a loop over lanes.
#include <algorithm>
#include <format>

#include "codegen/body_printer.h"
#include "codegen/model_file.h"
#include "codegen/spelling.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;

bool is_real(DType dtype) { return compute_type(dtype) == DType::F32 && !is_float8(dtype); }

bool has_wide_form(ScalarOp op, DType operands) {
  using enum ScalarOp;
  switch (op) {
    case Add:
    case Sub:
    case Mul:
      return is_real(operands) || operands == DType::I32;
    case Min:
    case Max:
    case Less:
    case LessEqual:
      return operands != DType::Bool;
    case Neg:
    case Abs:
    case Floor:
    case Ceil:
    case Round:
    case Sqrt:
    case Rsqrt:
    case Exp:
    case Expm1:
    case Log1p:
    case Tanh:
    case Erf:
    case Sigmoid:
    case IsNan:
    case Div:
      return is_real(operands);
    case Not:
    case And:
    case Or:
    case Xor:
      return operands == DType::Bool || size_of(operands) == 4;
    default:
      return op == Equal || op == Select;
  }
}

}  // namespace

bool BodyPrinter::can_be_wide(DType dtype) const {
  using enum DType;
  return !fields_.program.target.is_gpu() && body_.lanes >= 4 &&
         (is_real(dtype) || dtype == Bool || dtype == I32 || dtype == U32 || dtype == I8 ||
          dtype == U8);
}

bool BodyPrinter::folds_wide(const Instruction& fold) const {
  return can_be_wide(fold.dtype) && has_wide_form(fold.op, fold.dtype);
}

std::string BodyPrinter::wide(ValueId id) const {
  if (!varies(id)) return std::format("spread<{}>({})", body_.lanes, use(id));
  return is_wide_[id] ? names_[id] : std::format("load_lanes<{}>({})", body_.lanes, names_[id]);
}

bool BodyPrinter::is_contiguous(const Place& place) const {
  return !(place.offset - Index::variable(kLane, body_.lanes)).uses(kLane) &&
         std::ranges::none_of(place.indices, [&](ValueId id) { return varies(id); });
}

std::string BodyPrinter::wide_index(const Index& counted) const {
  const int64_t step = counted.coefficient(kLane);
  const Index first = counted - Index::variable(kLane, body_.lanes) * step;
  if (first.uses(kLane) || fields_.wide_offsets) return "";
  return std::format("counting<{}>({}, {})", body_.lanes, index(first), step);
}

std::string BodyPrinter::wide_application(const Instruction& code) const {
  const DType from = body_.code[code.operands.back()].dtype;
  if (!can_be_wide(from)) return "";
  const std::string last = wide(code.operands.back());
  if (code.op == ScalarOp::Quantize)
    return std::format("op_quantize<{}>({})", stored_type(code.dtype), last);
  if (code.op == ScalarOp::Cast) {
    if (!is_real(code.dtype) && (code.dtype != DType::I32 || is_real(from))) return "";
    if (from == DType::U32) return "";
    const std::string value =
        is_real(from) ? last : std::format("convert_lanes<{}>({})", value_type(code.dtype), last);
    return is_half(code.dtype)
               ? std::format("rounded_lanes<{}>({})", stored_type(code.dtype), value)
               : value;
  }
  if (!has_wide_form(code.op, from)) return "";
  std::vector<std::string> arguments;
  for (const ValueId operand : code.operands) arguments.push_back(wide(operand));
  if (code.op == ScalarOp::Select && !varies(code.operands[0]))
    arguments[0] = use(code.operands[0]);
  return std::format("op_{}({})", name_of(code.op), joined(arguments));
}

std::string BodyPrinter::wide_expression(ValueId id) {
  const Instruction& code = body_.code[id];
  if (!varies(id) || !can_be_wide(code.dtype)) return "";
  for (const ValueId needed : code.dependencies()) compute(needed);
  switch (code.kind) {
    case Kind::Argument:
      return std::format("load_lanes<{}>(sums[{}])", body_.lanes, code.number);
    case Kind::Load: {
      const bool is_guarded = !code.operands.empty();
      if (!is_contiguous(code.place) || (is_guarded && varies(code.operands[0]))) return "";
      return std::format("load_lanes<{}>({}, {}{})", body_.lanes,
                         fields_.pointer(code.place.buffer), offset(code.place, true),
                         is_guarded ? ", " + use(code.operands[0]) : "");
    }
    case Kind::Position:
      return code.dtype == DType::I32 ? wide_index(code.guard.index) : "";
    case Kind::Test: {
      const auto& [tested, low, high] = code.guard;
      const std::string lanes = wide_index(tested);
      if (lanes.empty()) return "";
      const std::string above = std::format("({} >= {})", lanes, low),
                        below = std::format("({} < {})", lanes, high);
      return tested.min() >= low ? below : tested.max() < high ? above : above + " & " + below;
    }
    case Kind::Apply:
      return wide_application(code);
    default:
      return "";
  }
}

bool BodyPrinter::store_wide(const Store& store, const std::string& guard) {
  if (store.place.buffer == kOnChip) return false;
  const DType stored = fields_.program.buffers[store.place.buffer].dtype,
              held = body_.code[store.value].dtype;
  if (!can_be_wide(stored) || !can_be_wide(held) || !is_contiguous(store.place) ||
      (!store.quantizes && compute_type(stored) != compute_type(held))) {
    return false;
  }
  std::string lanes = wide(store.value);
  if (store.quantizes) lanes = std::format("op_quantize<{}>({})", stored_type(stored), lanes);
  line(std::format("{}store_lanes({} + ({}), {});", guard, fields_.pointer(store.place.buffer),
                   offset(store.place, true), lanes));
  return true;
}

}  // namespace ingot
