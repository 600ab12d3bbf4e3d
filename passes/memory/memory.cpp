#include "passes/memory/memory.h"

#include <algorithm>
#include <limits>

namespace ingot {
namespace {

struct Life {
  BufferId buffer = -1;
  int first = -1, last = -1;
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

/// The buffers that have a place, to be found by when they are alive.
class Placed {
 public:
  explicit Placed(size_t steps) : alive_(steps / kPeriod + 1), born_(alive_.size()) {}

  void add(const Life& life, size_t begin, size_t end) {
    born_[life.first / kPeriod].push_back({life, begin, end});
    for (int period = life.first / kPeriod + 1; period <= life.last / kPeriod; ++period)
      alive_[period].push_back({life, begin, end});
  }

  std::vector<std::pair<size_t, size_t>> during(const Life& life) const {
    std::vector<std::pair<size_t, size_t>> taken;
    const auto take = [&](const std::vector<Entry>& entries) {
      for (const auto& [other, begin, end] : entries) {
        if (other.first <= life.last && life.first <= other.last) taken.emplace_back(begin, end);
      }
    };
    take(alive_[life.first / kPeriod]);
    for (int period = life.first / kPeriod; period <= life.last / kPeriod; ++period)
      take(born_[period]);
    return taken;
  }

 private:
  static constexpr int kPeriod = 128;  ///< Steps.
  struct Entry {
    Life life;
    size_t begin, end;
  };
  std::vector<std::vector<Entry>> alive_, born_;  ///< At the start of each period, and during it.
};

}  // namespace

void prune_stores(std::vector<Step>& steps, std::vector<bool>& needed) {
  std::vector<Step> kept;
  for (size_t position = steps.size(); position-- > 0;) {
    Step& step = steps[position];
    for (Body* body : step.bodies()) {
      std::erase_if(body->stores, [&](const Store& store) { return !needed[store.place.buffer]; });
    }
    if (std::ranges::none_of(step.writes(), [&](BufferId id) { return needed[id]; })) continue;
    for (const BufferId id : step.reads()) needed[id] = true;
    for (const BufferId id : step.writes()) needed[id] = true;
    kept.push_back(std::move(step));
  }
  std::ranges::reverse(kept);
  steps = std::move(kept);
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

  // A kernel touches the arena only once the one before it has finished, even where they overlap.
  std::vector<Life> lives(program.buffers.size());
  for (int position = 0; position < std::ssize(program.steps); ++position) {
    for (const auto& buffers :
         {program.steps[position].reads(), program.steps[position].writes()}) {
      for (const BufferId id : buffers)
        lives[id] = {id, lives[id].buffer < 0 ? position : lives[id].first, position};
    }
  }
  std::erase_if(lives, [&](const Life& life) {
    return life.buffer < 0 || program.buffers[life.buffer].kind != Buffer::Kind::Temporary;
  });
  std::ranges::stable_sort(lives, std::greater{},
                           [&](const Life& life) { return program.buffers[life.buffer].bytes(); });

  const size_t start = program.arena_bytes;
  Placed placed(program.steps.size());
  for (const Life& life : lives) {
    Buffer& buffer = program.buffers[life.buffer];
    buffer.offset = best_fit(placed.during(life), start, buffer.footprint());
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
