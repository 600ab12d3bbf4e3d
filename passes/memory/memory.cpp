#include "passes/memory/memory.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <utility>

#include "passes/memory/in_place.h"

namespace ingot {
namespace {

struct Life {
  BufferId buffer = -1;
  int first = -1, last = -1;
  std::vector<BufferId> heirs = {};  ///< They take its place, one after the other.
};

/// The start of the smallest gap of at least `size` between `taken`, or their end.
size_t best_fit(std::vector<std::pair<size_t, size_t>> taken, size_t start, size_t size) {
  std::ranges::sort(taken);
  size_t best = 0, best_gap = std::numeric_limits<size_t>::max();
  for (const auto& [begin, end] : taken) {
    if (begin >= start + size && begin - start < best_gap) {
      best = start;
      best_gap = begin - start;
    }
    start = std::max(start, end);
  }
  return best_gap == std::numeric_limits<size_t>::max() ? start : best;
}

/// Stretches of the arena, joined where they touch.
class Stretches {
 public:
  void add(size_t begin, size_t end) {
    auto next = ends_.upper_bound(begin);
    if (next != ends_.begin() && std::prev(next)->second >= begin) --next;
    for (; next != ends_.end() && next->first <= end; next = ends_.erase(next)) {
      begin = std::min(begin, next->first);
      end = std::max(end, next->second);
    }
    ends_.emplace(begin, end);
  }

  void append_to(std::vector<std::pair<size_t, size_t>>& list) const {
    list.insert(list.end(), ends_.begin(), ends_.end());
  }

 private:
  std::map<size_t, size_t> ends_;  ///< By where they begin.
};

/// The buffers that have a place, to be found by when they are alive. Each node of a binary tree
/// stands for a run of steps.
class Placed {
 public:
  explicit Placed(size_t steps)
      : leaves_(static_cast<int>(std::bit_ceil(steps))), runs_(size_t{2} * leaves_) {}

  void add(const Life& life, size_t begin, size_t end) {
    visit(life, [&](Run& run, bool whole) {
      run.ever.add(begin, end);
      if (whole) run.throughout.add(begin, end);
    });
  }

  std::vector<std::pair<size_t, size_t>> during(const Life& life) {
    std::vector<std::pair<size_t, size_t>> taken;
    visit(life, [&](const Run& run, bool whole) {
      (whole ? run.ever : run.throughout).append_to(taken);
    });
    return taken;
  }

 private:
  /// A buffer is in the largest runs that its life covers, and in `ever` of all runs above those.
  struct Run {
    Stretches ever, throughout;
  };

  template <class Visit>
  void visit(const Life& life, const Visit& see, int run = 1) {
    const int length = leaves_ / static_cast<int>(std::bit_floor<unsigned>(run));
    const int first = run * length - leaves_, last = first + length - 1;
    if (last < life.first || life.last < first) return;
    const bool whole = life.first <= first && last <= life.last;
    see(runs_[run], whole);
    if (whole) return;
    visit(life, see, 2 * run);
    visit(life, see, 2 * run + 1);
  }

  int leaves_;
  std::vector<Run> runs_;
};

/// A result takes the place of an operand that nothing reads afterwards. It then overwrites lines
/// that are in the cache already, and the operand need never reach the memory.
void join_heirs(const Program& program, std::vector<Life>& lives) {
  std::map<BufferId, BufferId> founders;
  for (int position = 0; position < std::ssize(program.steps); ++position) {
    const Step& step = program.steps[position];
    const std::vector<BufferId> reads = step.reads();
    for (const BufferId result : step.writes()) {
      // Its life starts earlier if others may still be running, which may read the operand too.
      if (lives[result].first != position || lives[result].last == position) continue;
      for (const BufferId operand : reads) {
        const auto founder = founders.find(operand);
        Life& life = lives[founder == founders.end() ? operand : founder->second];
        if (life.last != position || !may_overwrite(program, step, operand, result)) continue;
        life.heirs.push_back(result);
        life.last = std::exchange(lives[result], {}).last;
        founders[result] = life.buffer;
        break;
      }
    }
  }
}

}  // namespace

bool Footprint::is_independent_of(const Footprint& other) const {
  const auto meet = [](const std::vector<BufferId>& some, const std::vector<BufferId>& others) {
    return std::ranges::find_first_of(some, others) != some.end();
  };
  return !meet(writes, other.reads) && !meet(reads, other.writes) && !meet(writes, other.writes);
}

void prune_stores(std::vector<Step>& steps, std::vector<bool>& needed) {
  std::vector<Step> kept;
  for (size_t position = steps.size(); position-- > 0;) {
    Step& step = steps[position];
    // A recurrence reads its own stores.
    if (std::holds_alternative<RecurrenceKernel>(step.kernel)) {
      for (const BufferId id : step.reads()) needed[id] = true;
    }
    for (Body* body : step.bodies()) {
      std::erase_if(body->stores, [&](const Store& store) {
        return store.place.buffer != kOnChip && !needed[store.place.buffer];
      });
    }
    if (std::ranges::none_of(step.writes(), [&](BufferId id) { return needed[id]; })) continue;
    for (const BufferId id : step.reads()) needed[id] = true;
    for (const BufferId id : step.writes()) needed[id] = true;
    kept.push_back(std::move(step));
  }
  std::ranges::reverse(kept);
  steps = std::move(kept);
}

std::vector<int> reader_counts(const Program& program) {
  std::vector<int> counts(program.buffers.size());
  for (const Step& step : program.steps) {
    for (const BufferId id : step.reads()) ++counts[id];
  }
  return counts;
}

void prune_stores(Program& program) {
  std::vector<bool> needed(program.buffers.size());
  for (size_t id = 0; id < needed.size(); ++id)
    needed[id] = program.buffers[id].kind == Buffer::Kind::Interface;
  prune_stores(program.steps, needed);
  for (size_t id = 0; id < needed.size(); ++id) {
    if (!needed[id]) program.buffers[id] = {Buffer::Kind::Unused};
  }
}

void plan_memory(Program& program) {
  program.weight_bytes = program.arena_bytes = 0;
  for (const auto kind : {Buffer::Kind::Weight, Buffer::Kind::State, Buffer::Kind::Interface}) {
    size_t& end = kind == Buffer::Kind::Weight ? program.weight_bytes : program.arena_bytes;
    for (Buffer& buffer : program.buffers) {
      if (buffer.kind != kind) continue;
      buffer.offset = end;
      end += buffer.footprint();
    }
  }

  // A kernel touches the arena only once those that it waits for have finished.
  std::vector<Life> lives(program.buffers.size());
  for (int position = 0; position < std::ssize(program.steps); ++position) {
    const Step& step = program.steps[position];
    for (const auto& buffers : {step.reads(), step.writes()}) {
      for (const BufferId id : buffers) {
        const int first = lives[id].buffer < 0 ? position - step.overtakes : lives[id].first;
        lives[id] = {id, first, position};
      }
    }
  }
  for (size_t id = 0; id < lives.size(); ++id) {
    if (program.buffers[id].kind != Buffer::Kind::Temporary) lives[id] = {};
  }
  if (program.target.is_gpu()) join_heirs(program, lives);
  std::erase_if(lives, [](const Life& life) { return life.buffer < 0; });
  std::ranges::stable_sort(lives, std::greater{},
                           [&](const Life& life) { return program.buffers[life.buffer].bytes(); });

  const size_t start = program.arena_bytes;
  Placed placed(program.steps.size());
  for (const Life& life : lives) {
    Buffer& buffer = program.buffers[life.buffer];
    buffer.offset = best_fit(placed.during(life), start, buffer.footprint());
    for (const BufferId heir : life.heirs) program.buffers[heir].offset = buffer.offset;
    const size_t end = buffer.offset + buffer.footprint();
    placed.add(life, buffer.offset, end);
    program.arena_bytes = std::max(program.arena_bytes, end);
  }
}

void find_index_limits(Program& program) {
  for (const Step& step : program.steps) {
    for (const Body* body : step.bodies()) {
      for (const Instruction& check : body->code) {
        if (check.kind != Instruction::Kind::CheckIndex) continue;
        const Instruction* source = &body->code[check.operands[0]];
        while (source->kind == Instruction::Kind::Apply && source->op == ScalarOp::Cast) {
          source = &body->code[source->operands[0]];
        }
        for (Port& input : program.inputs) {
          if (input.buffer >= 0 && input.buffer == source->place.buffer &&
              (input.index_limit == 0 || check.guard.high < input.index_limit)) {
            input.index_limit = check.guard.high;
          }
        }
      }
    }
  }
}

}  // namespace ingot
