// Sequences and optionals, which exist only while importing.
#include <algorithm>

#include "frontend/sizes/sized.h"

namespace ingot::frontend {
namespace {

Outputs sequence(std::vector<Operand> items) { return {Operand::sequence(std::move(items))}; }

/// Input i as a position from 0 to `last`, which is also the default.
int64_t position(const Call& call, size_t i, int64_t length, int64_t last) {
  const int64_t given = call.has_input(i) ? call.known_integer(i, "its position") : last;
  const int64_t at = given < 0 ? given + length : given;
  require(at >= 0 && at <= last, "position ", given, " is outside a sequence of ", length);
  return at;
}

Outputs sequence_empty(const Call& call) {
  call.ignore({"dtype"});
  return sequence({});
}

Operand item(const Operand& operand) { return Sized::in_place(operand); }

Outputs sequence_construct(const Call& call) {
  std::vector<Operand> items;
  for (size_t i = 0; i < call.input_count(); ++i) items.push_back(item(call.operand(i)));
  return sequence(items);
}

Outputs sequence_length(const Call& call) {
  const int64_t length = std::ssize(call.operand(0).elements());
  return call.builder().full({}, Scalar::of_integer(DType::I64, length));
}

Outputs sequence_at(const Call& call) {
  const std::vector<Operand>& items = call.operand(0).elements();
  return {items[position(call, 1, std::ssize(items), std::ssize(items) - 1)]};
}

Outputs sequence_insert(const Call& call) {
  std::vector<Operand> items = call.operand(0).elements();
  items.insert(items.begin() + position(call, 2, std::ssize(items), std::ssize(items)),
               item(call.operand(1)));
  return sequence(items);
}

Outputs sequence_erase(const Call& call) {
  std::vector<Operand> items = call.operand(0).elements();
  items.erase(items.begin() + position(call, 1, std::ssize(items), std::ssize(items) - 1));
  return sequence(items);
}

Outputs split_to_sequence(const Call& call) {
  const Sized x = Sized::in_place(call.operand(0));
  const int axis = call.axis(x.value.rank(), 0);
  require(!x.axes[axis].count, "the length of its sequence would vary from run to run");
  const bool has_split = call.has_input(1);
  const bool keeps_axis = call.flag("keepdims", true) || has_split;
  Integers sizes;
  if (has_split && call.input(1).rank() > 0) {
    sizes = call.known_integers(1, "its 'split'");
  } else {
    const int64_t size = has_split ? call.known_integer(1, "its 'split'") : 1;
    require(size > 0, "'split' must be positive");
    for (int64_t left = x.value.dim(axis); left > 0; left -= size)
      sizes.push_back(std::min(size, left));
  }
  std::vector<Operand> items;
  for (const Value piece : split_axis(x.value, axis, sizes)) {
    Extents axes = x.axes;
    axes[axis] = {piece.dim(axis)};
    if (!keeps_axis) axes.erase(axes.begin() + axis);
    items.push_back(Sized(reshape(piece, capacities(axes)), axes));
  }
  return sequence(items);
}

Outputs concat_from_sequence(const Call& call) {
  const std::vector<Operand>& items = call.operand(0).elements();
  require(!items.empty(), "the sequence is empty");
  const int rank = items[0].value.rank();
  if (call.flag("new_axis")) return {stacked(call, items, call.axis(rank + 1, {}))};
  const int axis = call.axis(rank, {});
  std::vector<Sized> pieces;
  std::ranges::transform(items, std::back_inserter(pieces), Sized::in_place);
  return {concatenated(call, pieces, axis)};
}

Outputs sequence_map(const Call& call) {
  const ModelGraph& body = call.graph("body");
  const size_t length = call.operand(0).elements().size();
  std::vector<Operand> inputs;
  for (size_t i = 0; i < call.input_count(); ++i) inputs.push_back(call.operand(i));
  Outputs outputs(body.outputs.size(), Operand::sequence({}));
  for (size_t step = 0; step < length; ++step) {
    std::vector<Operand> arguments;
    for (const Operand& input : inputs) {
      const bool is_sequence = input.kind == Operand::Kind::Sequence;
      require(!is_sequence || input.items.size() == length, "the sequences differ in length");
      arguments.push_back(is_sequence ? input.items[step] : input);
    }
    const Outputs results = call.run(body, arguments);
    for (size_t i = 0; i < results.size(); ++i) outputs[i].items.push_back(item(results[i]));
  }
  return outputs;
}

Outputs optional(const Call& call) {
  call.ignore({"type"});
  return {call.has_input(0) ? call.operand(0) : Operand()};
}

Outputs optional_has_element(const Call& call) {
  call.ignore_inputs({0});
  return call.builder().full({}, Scalar::of(DType::Bool, call.has_input(0) ? 1 : 0));
}

Outputs optional_get_element(const Call& call) {
  require(call.has_input(0), "the optional is empty");
  return {call.operand(0)};
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"Optional", optional},
      {"OptionalGetElement", optional_get_element},
      {"OptionalHasElement", optional_has_element},
      {"SequenceAt", sequence_at},
      {"SequenceConstruct", sequence_construct},
      {"SequenceEmpty", sequence_empty},
      {"SequenceErase", sequence_erase},
      {"SequenceInsert", sequence_insert},
      {"SequenceLength", sequence_length},
      {"SequenceMap", sequence_map},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace ingot::frontend
