#include "codegen/row_loops.h"

#include <algorithm>
#include <format>
#include <functional>

#include "codegen/spelling.h"
#include "ir/graph/canonical.h"
#include "ir/multiples.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;

/// A thread keeps a row's values in registers between stages if it has at most this many.
constexpr int64_t kMostKept = 32;
constexpr int64_t kMostUnrolledLoads = 100;
/// Weights are loaded while the previous kernel still runs if they fit in this many bytes a thread.
constexpr size_t kMostEarlyBytes = 160;
/// Less in a matrix-vector template, which has its own weights in flight.
constexpr size_t kMostStagingBytes = 64;
/// Loads that a thread has in flight beside a row that fills most of its registers.
constexpr int64_t kMostBytesAhead = 192;
/// The CPU sums a long row in pieces of this many steps, which keeps the rounding error small.
constexpr int64_t kLongestPlainSum = 1024;

class RowLoops {
 public:
  RowLoops(const RowsKernel& kernel, FunctorFields& fields, const char* batch, bool in_registers)
      : kernel_(kernel),
        body_(kernel.body),
        program_(fields.program),
        live_(body_.live()),
        out_(body_, fields, {batch, "row", "column"}, kernel.across_rows),
        items_(ceil_div(kernel.columns, kernel.team)),
        per_column_(body_.code.size()),
        stage_(body_.code.size()) {
    for (size_t id = 0; id < body_.code.size(); ++id) classify(static_cast<ValueId>(id));
    loads_ = std::ssize(all_of(Kind::Load));
    has_room_ = program_.target.is_gpu() && items_ > 0 && items_ * loads_ <= kMostUnrolledLoads &&
                items_ * (kernel.across_rows ? 1 : body_.lanes) <= kMostKept;
    unrolled_ = has_room_ || in_registers;
  }

  RowPhases run_in_two_phases() {
    std::string members;
    for (const ValueId id : all_of(Kind::Load)) {
      if (!unrolled_ || !body_.code[id].dependencies().empty()) continue;
      members += std::format("    {};\n", early_variable(id));
      read_early(id, "fetched.");
    }
    return {members, out_.take(), run()};
  }

  std::string run() {
    if (body_.row_values.empty()) {
      if (unrolled_) load_weights_early();
      out_.line("team.await_inputs();");
    }
    const std::vector<ValueId> reductions = all_of(Kind::Reduce);
    const bool has_column_results =
        body_.result >= 0 || std::ranges::any_of(body_.stores, &Store::per_column);
    keeps_ =
        unrolled_ && !reductions.empty() && (has_column_results || stage_[reductions.back()] > 1);
    for (int stage = 1; stage <= std::ranges::max(stage_); ++stage) {
      std::vector<ValueId> now;
      std::ranges::copy_if(reductions, std::back_inserter(now),
                           [&](ValueId id) { return stage_[id] == stage; });
      if (!now.empty()) reduce(now);
    }
    if (has_column_results) store_columns();
    for (const Store& store : body_.stores) {
      if (!store.per_column) out_.store(store, "active && team.member == 0");
    }
    for (size_t i = 0; i < body_.row_values.size(); ++i) {
      out_.compute(body_.row_values[i]);
      out_.line(std::format("out.values[{}] = {};", i, out_.use(body_.row_values[i])));
    }
    return out_.take();
  }

 private:
  void classify(ValueId id) {
    const Instruction& code = body_.code[id];
    const auto moves = [&](const Index& index) {
      return index.uses(kColumn) || (!kernel_.across_rows && index.uses(kLane));
    };
    per_column_[id] = code.is_volatile || code.kind == Kind::Running || moves(code.guard.index) ||
                      moves(code.place.offset);
    for (const ValueId operand : code.dependencies()) {
      per_column_[id] = per_column_[id] || per_column_[operand];
      stage_[id] = std::max(stage_[id], stage_[operand]);
    }
    if (code.kind == Kind::Reduce) {
      per_column_[id] = false;
      ++stage_[id];
    }
  }

  std::vector<ValueId> all_of(Kind kind) const {
    std::vector<ValueId> found;
    for (ValueId id = 0; id < std::ssize(body_.code); ++id) {
      if (live_[id] && body_.code[id].kind == kind) found.push_back(id);
    }
    return found;
  }

  /// Before a loop: computes what `id` needs once a row, and declares what later loops may reuse.
  void prepare(ValueId id, std::vector<bool>& seen) {
    if (seen[id] || out_.is_defined(id)) return;
    seen[id] = true;
    if (!per_column_[id]) {
      out_.compute(id);
      return;
    }
    const Instruction& code = body_.code[id];
    for (const ValueId operand : code.dependencies()) prepare(operand, seen);
    if (keeps_) {
      out_.line(std::format("{} v{}[{}]{};", value_type(code.dtype), id, items_,
                            out_.varies(id) ? std::format("[{}]", body_.lanes) : ""));
      out_.set_destination(id, std::format("v{}[item]", id));
    }
  }

  void prepare(const std::vector<ValueId>& roots) {
    std::vector<bool> seen(body_.code.size());
    for (const ValueId root : roots) prepare(root, seen);
  }

  void loop(const std::vector<ValueId>& roots, const std::function<void()>& statements) {
    prepare(roots);
    over_items("0", std::to_string(items_), statements);
  }

  void over_items(const std::string& first, const std::string& end,
                  const std::function<void()>& statements) {
    if (program_.target.is_gpu())
      out_.line(unrolled_ ? "INGOT_UNROLL" : loads_ > 4 ? "INGOT_NO_UNROLL" : "INGOT_UNROLL_SOME");
    out_.open(std::format("for (Offset item = {}; item < {}; ++item)", first, end));
    out_.line(std::format("const Offset column = item * {} + team.member;", kernel_.team));
    if (kernel_.columns % kernel_.team != 0)
      out_.line(std::format("if (column >= {}) continue;", kernel_.columns));
    statements();
    out_.close();
    for (ValueId id = 0; id < std::ssize(body_.code) && !keeps_; ++id) {
      if (per_column_[id]) out_.forget(id);
    }
  }

  void load_weights_early() {
    size_t bytes = 0;
    for (const ValueId id : all_of(Kind::Load)) {
      const Instruction& code = body_.code[id];
      if (code.place.buffer == kOnChip ||
          program_.buffers[code.place.buffer].kind != Buffer::Kind::Weight ||
          !code.dependencies().empty())
        continue;
      bytes += size_of(code.dtype) * body_.lanes * (per_column_[id] ? items_ : 1);
      if (bytes > (body_.result < 0 ? kMostEarlyBytes : kMostStagingBytes) ||
          kernel_.rows * kernel_.team > int64_t{1024} * program_.target.multiprocessors)
        return;
      out_.line(early_variable(id) + "{};");
      read_early(id, "");
    }
  }

  std::string early_variable(ValueId id) const {
    return std::format("{} early{}{}", out_.raw_type(id), id,
                       per_column_[id] ? std::format("[{}]", items_) : "");
  }

  void read_early(ValueId id, const char* owner) {
    const std::string name = std::format("{}early{}{}", owner, id, per_column_[id] ? "[item]" : "");
    if (per_column_[id]) {
      loop({}, [&] { out_.read_raw(id, name); });
    } else {
      out_.read_raw(id, name);
    }
    out_.set_raw(id, name);
  }

  void reduce(const std::vector<ValueId>& reductions) {
    const bool in_pieces = items_ > kLongestPlainSum;
    std::vector<ValueId> operands;
    for (const ValueId id : reductions) {
      const Instruction& code = body_.code[id];
      operands.insert(operands.end(), code.operands.begin(), code.operands.end());
      for (const char* name : {"fold", "pieces"}) {
        if (name[0] == 'p' && !in_pieces) continue;
        start(id, name, true);
      }
    }
    loop(operands, [&] {
      for (const ValueId id : reductions) {
        const Instruction& code = body_.code[id];
        for (const ValueId operand : code.operands) {
          out_.compute(operand);
          combine(id, "fold", out_.folds_wide(code) ? out_.wide(operand) : out_.use(operand));
        }
        if (!in_pieces) continue;
        out_.open(std::format("if (item % {} == 0)", kLongestPlainSum));
        combine(id, "pieces", partial(id, "fold"));
        start(id, "fold", false);
        out_.close();
      }
    });
    for (const ValueId id : reductions) {
      if (in_pieces) combine(id, "fold", partial(id, "pieces"));
      share(id);
    }
  }

  /// A reduction's result so far: in one lane, or in all if they are a Wide.
  std::string partial(ValueId id, const char* name) const {
    return std::format("{}{}{}", name, id, out_.folds_wide(body_.code[id]) ? "" : "[lane]");
  }

  void start(ValueId id, const char* name, bool declares) {
    const Instruction& code = body_.code[id];
    const char* type = value_type(code.dtype);
    const std::string before =
        out_.folds_wide(code) ? declares ? std::format("Wide<{}, {}> ", type, body_.lanes) : ""
        : declares ? std::format("{} {}{}[{}]; {}", type, name, id, body_.lanes, out_.each_lane())
                   : out_.each_lane();
    out_.line(std::format("{}{} = {};", before, partial(id, name),
                          literal(identity_of(code.op, code.dtype))));
  }

  void combine(ValueId id, const char* into, const std::string& value) {
    const Instruction& code = body_.code[id];
    out_.line(std::format("{0}{1} = op_{2}({1}, {3});",
                          out_.folds_wide(code) ? "" : out_.each_lane(), partial(id, into),
                          name_of(code.op), value));
  }

  /// Joins the lanes, if they lie along the row, and then the team.
  void share(ValueId id) {
    const Instruction& code = body_.code[id];
    const char *type = value_type(code.dtype), *op = name_of(code.op);
    std::string name = std::format("fold{}", id);
    if (!out_.varies(id) && out_.folds_wide(code)) {
      out_.line(
          std::format("const {0} total{1}[1]{{fold_lanes(fold{1}, [](auto a, auto b) {{ return "
                      "op_{2}(a, b); }})}};",
                      type, id, op));
      name = std::format("total{}", id);
    } else if (!out_.varies(id) && body_.lanes > 1) {
      out_.line(
          std::format("{0} total{1}[1]{{fold{1}[0]}}; {2}if (lane > 0) total{1}[0] = "
                      "op_{3}(total{1}[0], fold{1}[lane]);",
                      type, id, out_.each_lane(), op));
      name = std::format("total{}", id);
    }
    if (kernel_.team > 1)
      out_.line(std::format("team.reduce({0}, []({1} a, {1} b) {{ return op_{2}(a, b); }});", name,
                            type, op));
    out_.define(id, out_.varies(id) ? name : name + "[0]",
                out_.varies(id) && out_.folds_wide(code));
  }

  void store_columns() {
    std::vector<ValueId> roots;
    if (body_.result >= 0) roots.push_back(body_.result);
    for (const Store& store : body_.stores) {
      if (!store.per_column) continue;
      roots.push_back(store.value);
      roots.insert(roots.end(), store.place.indices.begin(), store.place.indices.end());
    }
    const std::vector<ValueId> totals = all_of(Kind::Running);
    for (const ValueId id : totals) {
      const Instruction& code = body_.code[id];
      out_.line(std::format("{} running{} = {};", value_type(code.dtype), id,
                            literal(identity_of(code.op, code.dtype))));
    }
    const auto compute = [&] {
      std::ranges::for_each(roots, [&](ValueId id) { out_.compute(id); });
    };
    const auto store = [&] { store_column(totals); };
    // Loads go first, as many as have room, since the compiler will not move one above a store.
    if (!keeps_ || has_room_) {
      if (keeps_) loop(roots, compute);
      loop(roots, store);
      return;
    }
    const int64_t batch = items_in_flight();
    prepare(roots);
    out_.line("INGOT_UNROLL");
    out_.open(std::format("for (Offset first = 0; first < {}; first += {})", items_, batch));
    const std::string end = std::format("op_min<Offset>(first + {}, {})", batch, items_);
    over_items("first", end, compute);
    over_items("first", end, store);
    out_.close();
  }

  /// At most a quarter of the row: a short one may share the registers with more rows or threads.
  int64_t items_in_flight() const {
    int64_t bytes = 0;
    for (const ValueId id : all_of(Kind::Load)) {
      if (per_column_[id] && !out_.is_defined(id))
        bytes += static_cast<int64_t>(size_of(body_.code[id].dtype)) * body_.lanes;
    }
    return bytes == 0 ? 1 : std::max<int64_t>(std::min(kMostBytesAhead / bytes, items_ / 4), 1);
  }

  void store_column(const std::vector<ValueId>& totals) {
    for (const ValueId id : totals) {
      const Instruction& code = body_.code[id];
      out_.compute(code.operands[0]);
      out_.line(std::format("running{0} = op_{1}(running{0}, {2});", id, name_of(code.op),
                            out_.use(code.operands[0])));
      out_.define(id, std::format("running{}", id));
    }
    for (const Store& store : body_.stores) {
      if (store.per_column) out_.store(store, "active");
    }
    if (body_.result < 0) return;
    out_.compute(body_.result);
    out_.line(std::format("float staged[{}]; {}staged[lane] = {};", body_.lanes, out_.each_lane(),
                          out_.use(body_.result)));
    out_.line(
        std::format("store_packet(out + column * {}, narrow<Element>(staged));", body_.lanes));
  }

  const RowsKernel& kernel_;
  const Body& body_;
  const Program& program_;
  std::vector<bool> live_;
  BodyPrinter out_;
  int64_t items_, loads_ = 0;
  std::vector<bool> per_column_;
  std::vector<int> stage_;  ///< How many rounds of reductions a value waits for.
  bool has_room_ = false, unrolled_ = false, keeps_ = false;
};

}  // namespace

std::string print_row_loops(const RowsKernel& kernel, FunctorFields& fields, const char* batch,
                            bool in_registers) {
  return RowLoops(kernel, fields, batch, in_registers).run();
}

RowPhases print_row_phases(const RowsKernel& kernel, FunctorFields& fields) {
  return RowLoops(kernel, fields, "b", false).run_in_two_phases();
}

}  // namespace ingot
