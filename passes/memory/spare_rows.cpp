#include "passes/memory/spare_rows.h"

#include <algorithm>
#include <utility>

namespace ingot {
namespace {

using Kind = Instruction::Kind;

/// A variable of a kernel that may run over the rows, and the bodies that have it.
struct Sweep {
  int variable = kRow;
  int64_t extent = 0;
  std::vector<const Body*> bodies;
  int lanes = 1;         ///< If they lie along the variable.
  bool skips = true;     ///< Whether its template can stop early.
  bool exactly = false;  ///< Whether it then evaluates nothing beyond the limit.
  /// Variables of the kernel's other bodies, which stop when this one does.
  std::vector<Sweep> followers = {};
};

template <class Kernel>
std::vector<Sweep> sweeps_of(const Kernel& /*kernel*/) {
  return {};
}
std::vector<Sweep> sweeps_of(const PointwiseKernel& k) {
  return {{kRow, k.packets, {&k.body}, k.body.lanes, true, true}};
}
std::vector<Sweep> sweeps_of(const RowsKernel& k) {
  return {{kRow, k.rows, {&k.body}, k.across_rows ? k.body.lanes : 1, true, true}};
}
std::vector<Sweep> sweeps_of(const SortKernel& k) { return {{kRow, k.rows, {&k.body}, 1, false}}; }
std::vector<Sweep> sweeps_of(const ScanKernel& k) { return {{kRow, k.rows, {&k.body}, 1, false}}; }
std::vector<Sweep> sweeps_of(const AttentionKernel& k) {
  const std::vector bodies{&k.q.body,   &k.k.body,   &k.v.body,    &k.score,
                           &k.epilogue, &k.key_span, &k.key_terms, &k.biased};
  return {{kBatch, k.batch, bodies, 1, !k.q.computed}};
}
std::vector<Sweep> sweeps_of(const ProductKernel& k) {
  if (k.patches)
    return {{kBatch, k.batch, {&k.a.body, &k.patches->cell, &k.epilogue, &k.patches->folds.body}}};
  const bool is_tiled = !k.a.computed && !k.b.computed;
  Sweep rows{kRow, k.m, {&k.a.body, &k.epilogue, &k.row_values.body}, 1, is_tiled};
  if (k.front) rows.bodies.push_back(&k.front->a.body);
  if (k.whole_rows) rows.bodies.push_back(&k.whole_rows->folds.body);
  if (k.next) rows.bodies.push_back(&k.next->epilogue);
  if (k.whole_heads) {
    rows.followers = sweeps_of(k.whole_heads->attention);
    return {rows};
  }
  Sweep batch{kBatch, k.batch, rows.bodies, 1, is_tiled};
  batch.bodies.push_back(&k.b.body);
  return {batch, rows};
}

/// A sweep in which each row takes an equal stretch of the variable.
class RowWise {
 public:
  RowWise(const Program& program, const Sweep& sweep, int64_t rows)
      : program_(program), sweep_(sweep), rows_(rows) {
    // A packet may hold the end of one row and the start of the next.
    const int64_t lanes = sweep.extent % rows == 0 ? 1 : sweep.lanes;
    limit_ = {sweep.variable, sweep.extent * lanes / rows, static_cast<int>(lanes), sweep.extent};
    if (limit_.per_row * rows != sweep.extent * lanes) limit_.per_row = 0;
  }

  const RowLimit& limit() const { return limit_; }

  /// Whether the rows divide the variable, and no guard tells them apart.
  bool treats_rows_alike() const {
    return limit_.per_row > 0 && std::ranges::all_of(sweep_.bodies, [&](const Body* body) {
             const std::vector<bool> live = body->live();
             for (size_t id = 0; id < live.size(); ++id) {
               const Instruction& code = body->code[id];
               if (live[id] && code.kind == Kind::Test && by_row(code.guard.index).uses(kWhichRow))
                 return false;
             }
             return true;
           });
  }

  bool evaluates_spare_rows() const { return !sweep_.exactly || limit_.lanes > 1; }

  /// Whether each row stays in its own share of the buffer. If the offset moves by one share from
  /// row to row, it must, or the first or the last row would leave the buffer.
  bool keeps_to_its_row(const Place& place) const {
    const int64_t count = program_.buffers[place.buffer].count;
    const Index within = by_row(place.offset) - Index::variable(kWhichRow, rows_) * (count / rows_);
    return count > 0 && count % rows_ == 0 && !within.uses(kWhichRow);
  }

 private:
  static constexpr int kWhichRow = kBodyVariables, kWithinRow = kWhichRow + 1;

  static void note_extents(const Index& index, Coords& point) {
    for (const Index::Term& term : index.terms()) {
      const Atom& atom = *term.atom;
      if (atom.kind == Atom::Kind::Variable) {
        point[atom.id] = Index::variable(atom.id, atom.number);
      } else {
        note_extents(atom.dividend, point);
      }
    }
  }

  Index by_row(const Index& index) const {
    Coords point(kBodyVariables);
    note_extents(index, point);
    const Index element = Index::variable(kWhichRow, rows_) * limit_.per_row +
                          Index::variable(kWithinRow, limit_.per_row);
    point[sweep_.variable] = element / limit_.lanes;
    if (limit_.lanes > 1) point[kLane] = element % limit_.lanes;
    return index.substitute(point);
  }

  const Program& program_;
  const Sweep& sweep_;
  int64_t rows_;
  RowLimit limit_;
};

/// Whether the body itself keeps the index within bounds, whatever it has loaded.
bool clamps(const Body& body, ValueId index) {
  for (const ScalarOp op : {ScalarOp::Min, ScalarOp::Max}) {
    const Instruction& code = body.code[index];
    if (code.kind != Kind::Apply || code.op != op) return false;
    index = code.operands[0];
  }
  return true;
}

/// The values that decide whether the body reports a fault, or stays within its buffers.
std::vector<bool> checked_values(const Body& body) {
  std::vector<bool> checked(body.code.size());
  const auto note_indices = [&](const Place& place) {
    for (const ValueId index : place.indices) checked[index] = !clamps(body, index);
  };
  for (const Instruction& code : body.code) note_indices(code.place);
  for (const Store& store : body.stores) note_indices(store.place);
  for (size_t id = checked.size(); id-- > 0;) {
    if (!checked[id] && body.code[id].kind != Kind::CheckIndex) continue;
    for (const ValueId operand : body.code[id].dependencies()) checked[operand] = true;
  }
  return checked;
}

/// Works backwards, and finds the buffers of which more than the live rows' shares is read.
class Demand {
 public:
  Demand(Program& program, int64_t rows)
      : program_(program), rows_(rows), whole_(program.buffers.size()) {
    const auto& shapes = program.varying.output_shapes;
    for (size_t i = 0; i < program.outputs.size(); ++i) {
      const bool first_varies =
          i < shapes.size() && !shapes[i].empty() && shapes[i][0].kind != SizeFormula::Kind::Number;
      whole_[program.outputs[i].buffer] = program.outputs[i].row_axis != 0 || first_varies;
    }
  }

  bool is_whole(BufferId id) const { return whole_[id]; }

  void visit(Step& step) {
    const auto sweeps = std::visit([](const auto& k) { return sweeps_of(k); }, step.kernel);
    if (std::ranges::none_of(step.writes(), [&](BufferId id) { return whole_[id]; })) {
      for (const Sweep& sweep : sweeps) {
        if (follow(step, sweep)) return;
      }
    }
    for (const BufferId id : step.reads()) whole_[id] = true;
  }

 private:
  bool writes_own_rows(const Sweep& sweep) const {
    const RowWise row_wise(program_, sweep, rows_);
    if (!row_wise.treats_rows_alike()) return false;
    for (const Body* body : sweep.bodies) {
      for (const Store& store : body->stores) {
        if (store.place.buffer != kOnChip && !row_wise.keeps_to_its_row(store.place)) return false;
      }
    }
    return true;
  }

  bool follow(Step& step, const Sweep& sweep) {
    std::vector<Sweep> all = sweep.followers;
    all.push_back(sweep);
    if (!std::ranges::all_of(all, [&](const Sweep& own) { return writes_own_rows(own); }))
      return false;
    for (const Body* body : std::as_const(step).bodies()) {
      const auto swept = std::ranges::find_if(
          all, [&](const Sweep& own) { return std::ranges::count(own.bodies, body) > 0; });
      const RowWise row_wise(program_, swept == all.end() ? sweep : *swept, rows_);
      const std::vector<bool> live = body->live(), checked = checked_values(*body);
      for (size_t id = 0; id < live.size(); ++id) {
        const Place& place = body->code[id].place;
        if (!live[id] || place.buffer < 0) continue;
        if (swept == all.end() || !row_wise.keeps_to_its_row(place) ||
            (checked[id] && row_wise.evaluates_spare_rows()))
          whole_[place.buffer] = true;
      }
    }
    if (sweep.skips) step.limit = RowWise(program_, sweep, rows_).limit();
    return true;
  }

  const Program& program_;
  int64_t rows_;
  std::vector<bool> whole_;
};

}  // namespace

void skip_spare_rows(Program& program, int64_t rows) {
  Demand demand(program, rows);
  for (size_t i = program.steps.size(); i-- > 0;) demand.visit(program.steps[i]);
  if (std::ranges::none_of(program.steps, [](const Step& step) { return step.limit.per_row > 0; }))
    return;
  program.reads_spare_rows = std::ranges::any_of(program.inputs, [&](const Port& input) {
    return input.row_axis > 0 || (input.row_axis == 0 && demand.is_whole(input.buffer));
  });
  program.live_rows = static_cast<BufferId>(program.buffers.size());
  program.buffers.push_back({Buffer::Kind::Interface, DType::I32, 1});
}

}  // namespace ingot
