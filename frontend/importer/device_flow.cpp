#include "frontend/importer/device_flow.h"

#include "frontend/importer/scope.h"

#include <algorithm>
#include <cmath>

namespace ingot::frontend {
namespace {

/// The fixed room that a value keeps from step to step, or whichever branch makes it.
struct Slot : CarriedRoom {
  explicit Slot(const Sized& x)
      : CarriedRoom{x.value.shape(), std::vector<bool>(x.axes.size())},
        dtype(x.value.dtype()),
        first(x.axes) {}

  /// Makes room for x too, and says whether anything changed. An axis that outgrows its room twice
  /// grows with each step, of which there are at most `steps`.
  bool admit(const Call& call, const Sized& x, double steps = HUGE_VAL) {
    require(x.value.dtype() == dtype && x.axes.size() == shape.size(),
            "a value has different types or ranks in different steps or branches");
    bool changed = false;
    for (size_t i = 0; i < shape.size(); ++i) {
      const int64_t capacity = x.axes[i].capacity;
      if (!varies[i] && x.axes[i].same_size(first[i])) continue;
      if (!varies[i]) changed = varies[i] = true;
      if (capacity <= shape[i] || (outgrown > 1 && shape[i] >= final_room)) continue;
      const int64_t growth = capacity - shape[i];
      shape[i] = capacity;
      if (++outgrown > 1) {
        // A list that each step lengthens alike needs no more than all the steps add.
        const bool is_steady = capacity - first[i].capacity == 2 * growth &&
                               call.scope().context().options.capacity == 0;
        const double in_all =
            static_cast<double>(first[i].capacity) + static_cast<double>(growth) * steps;
        final_room = static_cast<int64_t>(
            std::min(is_steady ? in_all : HUGE_VAL, static_cast<double>(open_capacity(call))));
        // Each level of a nest would otherwise add to the room of the one around it.
        const bool is_inner = call.scope().context().randomness.steps.size() > 1;
        shape[i] = std::max(is_inner && first[i].count && first[i].capacity >= final_room
                                ? first[i].capacity
                                : capacity,
                            final_room);
      }
      changed = true;
    }
    return changed;
  }

  /// Appends x's elements, then its counts.
  void store(const Call& call, Sized x, Values& values) const {
    Values counts;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      x.value = with_capacity(x.value, axis, shape[axis]);
      if (varies[axis])
        counts.push_back(squeezed_into(call, x.axes[axis], shape[axis]).size(call.builder()));
    }
    values = joined(joined(values, {x.value}), counts);
  }

  Sized load(Values::const_iterator& next) const {
    Sized x = Operand(*next++);
    for (size_t i = 0; i < shape.size(); ++i) {
      x.axes[i].count = varies[i] ? integer_scalar(clamp(*next++, 0, static_cast<double>(shape[i])))
                                  : first[i].count;
    }
    return x;
  }

  DType dtype;
  Extents first;
};

struct Slots : std::vector<Slot> {
  explicit Slots(const Outputs& operands) {
    for (const Operand& operand : operands) emplace_back(operand);
  }

  bool admit(const Call& call, const Outputs& operands, size_t first, double steps) {
    require(operands.size() >= first + size(), "a graph has too few outputs");
    bool changed = false;
    for (size_t i = 0; i < size(); ++i)
      changed |= (*this)[i].admit(call, operands[first + i], steps);
    return changed;
  }

  Values store(const Call& call, const Outputs& operands, size_t first = 0) const {
    Values values;
    for (size_t i = 0; i < size(); ++i) (*this)[i].store(call, operands[first + i], values);
    return values;
  }

  Outputs load(Values::const_iterator next) const {
    Outputs operands;
    for (const Slot& slot : *this) operands.push_back(slot.load(next));
    return operands;
  }
};

/// Finding a loop's rooms imports its body several times, and each level of a nest would multiply
/// that. So a deep loop starts from what it found before. Null for any other.
std::vector<CarriedRoom>* rooms_found_before(const Call& call, const Slots& slots, double steps) {
  constexpr size_t kLevelsThatStartAfresh = 3;
  Context& context = call.scope().context();
  if (context.randomness.steps.size() < kLevelsThatStartAfresh || !call.has("body")) return nullptr;
  std::vector<Shape> shapes;
  for (const Slot& slot : slots) shapes.push_back(slot.shape);
  return &context.rooms[{&call.graph("body"), steps, shapes}];
}

Value as_condition(const Operand& operand) {
  return reshape(cast(operand.tensor(), DType::Bool), {});
}

bool is_always_true(Value condition) { return constant_integer(condition) == 1; }

Slots slots_for_either(const Call& call, const Outputs& yes, const Outputs& no) {
  require(yes.size() == no.size(), "its branches differ in their number of outputs");
  Slots slots(yes);
  for (size_t i = 0; i < slots.size(); ++i) {
    slots[i].outgrown = -kMaxExtent;
    slots[i].admit(call, no[i]);
  }
  return slots;
}

}  // namespace

Outputs loop_on_device(const Call& call, Value trips, Value starts, const Outputs& carried,
                       const BodyImport& body) {
  Builder& builder = call.builder();
  trips = integer_scalar(max(trips, 0.0));
  // The bounds let slices by the step's number have a fixed size.
  const double last_step = std::clamp(interval_of(trips).high - 1, 0.0, 0x1p62);

  const Trial trial(builder);
  Slots slots(carried);
  std::vector<CarriedRoom>* const rooms = rooms_found_before(call, slots, last_step);
  for (size_t i = 0; rooms != nullptr && i < rooms->size(); ++i)
    static_cast<CarriedRoom&>(slots[i]) = (*rooms)[i];
  // The body takes its step's number and the carried values. It gives whether to go on, the layers
  // to stack, and the next carried values.
  Values takes, gives;
  std::vector<Extents> layers;
  std::vector<std::string>& notices = call.scope().context().notices;
  const size_t earlier_notices = notices.size();
  while (gives.empty()) {
    const Builder::Enclosure enclosure(builder);
    takes = joined({trips}, slots.store(call, carried));
    for (Value& value : takes) {
      if (value.node().count() > 0) value = enclosure.placeholder(value.dtype(), value.shape());
    }
    const Nesting nesting(call.scope().context(), takes[0]);
    const Outputs results = body(clamp(takes[0], 0, last_step), slots.load(takes.begin() + 1));
    if (slots.admit(call, results, 1, last_step + 1)) {
      notices.resize(earlier_notices);  // They are of rooms that the next import changes.
      continue;
    }
    gives.push_back(as_condition(results[0]));
    for (size_t i = 1 + slots.size(); i < results.size(); ++i) {
      const Sized layer = results[i];
      Extents& axes = layers.emplace_back(layer.axes);
      for (Extent& extent : axes) {
        if (extent.count && depends_on_step(*extent.count)) extent.count.reset();
      }
      gives.push_back(conformed(layer, axes).value);
    }
    gives = joined(gives, slots.store(call, results, 1));
  }

  if (rooms != nullptr) rooms->assign(slots.begin(), slots.end());

  const size_t stacks = gives.size() - takes.size();
  const bool is_counted = is_always_true(starts) && is_always_true(gives[0]);
  const std::optional<int64_t> fixed = is_counted ? constant_integer(trips) : std::nullopt;
  const bool is_foreseen = is_counted && follows_from_dimensions(trips);
  require(fixed.value_or(0) <= kMaxExtent, "it never ends, or takes over a billion steps");
  const int64_t room = last_step < kMaxExtent ? static_cast<int64_t>(last_step) + 1 : INT64_MAX;
  const auto extent_of = [&](Value steps) {
    return extent_for(call, is_foreseen ? trips : max(steps, 0.0), room);
  };

  // The loop carries whether it goes on, its step's number, the stacks, then the body's values.
  Values initial{starts & (trips > 0.0), like(trips, 0)};
  for (size_t i = 0; i < stacks; ++i) {
    const Value layer = gives[1 + i];
    const Builder::Enclosure enclosure(builder);
    const int64_t capacity = extent_of(enclosure.placeholder(DType::I64, {})).capacity;
    initial.push_back(
        builder.full(joined({capacity}, layer.shape()), Scalar::of(layer.dtype(), 0)));
  }
  const LoopStep step = [&](const Values& now) {
    const Values results = trial.replay(gives, takes, joined({now[1]}, part(now, 2 + stacks)));
    const Value done = now[1] + 1.0;
    Values next{fixed ? now[0] : results[0] & (done < trips), done};
    for (size_t i = 0; i < stacks; ++i) {
      const Value layer = results[1 + i];
      const Value position = is_foreseen ? now[1] : extent_of(done).size(builder) - 1.0;
      next.push_back(builder.scatter(now[2 + i], layer,
                                     joined({Index(0)}, variables(layer.shape())), {0}, {position},
                                     ScalarOp::Select));
    }
    return joined(next, part(results, 1 + stacks));
  };
  initial = joined(initial, slots.store(call, carried));
  const Values last = fixed ? repeat(*fixed, initial, step) : repeat_while(initial, step);

  Outputs outputs = slots.load(last.begin() + 2 + static_cast<int64_t>(stacks));
  for (size_t i = 0; i < stacks; ++i)
    outputs.push_back(Sized(last[2 + i], joined({extent_of(last[1])}, layers[i])));
  return outputs;
}

Outputs branch_on_device(const Call& call, Value condition, const Trial& trial, const Outputs& yes,
                         const Outputs& no) {
  const Slots slots = slots_for_either(call, yes, no);
  const auto stored = [&](const Outputs& branch) {
    const Builder::Enclosure enclosure(call.builder());
    return slots.store(call, branch);
  };
  const Values results[]{stored(no), stored(yes)};
  Values values = results[0];
  for (Value& value : values)
    value = call.builder().full(value.shape(), Scalar::of(value.dtype(), 0));
  // Each branch is a loop of at most one step.
  for (const bool taken : {true, false}) {
    const Values last = repeat_while(
        joined({taken ? condition : ~condition}, values),
        [&](const Values& now) { return joined({like(now[0], 0)}, trial.replay(results[taken])); });
    values = part(last, 1);
  }
  return slots.load(values.begin());
}

Outputs select_between(const Call& call, Value condition, const Outputs& yes, const Outputs& no) {
  const Slots slots = slots_for_either(call, yes, no);
  Values values = slots.store(call, yes);
  const Values others = slots.store(call, no);
  for (size_t i = 0; i < values.size(); ++i) values[i] = select(condition, values[i], others[i]);
  return slots.load(values.begin());
}

}  // namespace ingot::frontend
