#include "passes/memory.h"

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

}  // namespace

void prune_stores(Program& program) {
  std::vector<bool> needed(program.buffers.size());
  for (size_t id = 0; id < needed.size(); ++id)
    needed[id] = program.buffers[id].kind == Buffer::Kind::Interface;
  std::vector<Step> kept;
  for (size_t position = program.steps.size(); position-- > 0;) {
    Step& step = program.steps[position];
    for (Body* body : step.bodies()) {
      std::erase_if(body->stores, [&](const Store& store) { return !needed[store.place.buffer]; });
    }
    if (std::ranges::none_of(step.writes(), [&](BufferId id) { return needed[id]; })) continue;
    for (const BufferId id : step.reads()) needed[id] = true;
    for (const BufferId id : step.writes()) needed[id] = true;
    kept.push_back(std::move(step));
  }
  std::ranges::reverse(kept);
  program.steps = std::move(kept);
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
  std::vector<std::vector<std::pair<size_t, size_t>>> taken_at(program.steps.size());
  for (const Life& life : lives) {
    std::vector<std::pair<size_t, size_t>> taken;
    for (int step = life.first; step <= life.last; ++step) {
      taken.insert(taken.end(), taken_at[step].begin(), taken_at[step].end());
    }
    Buffer& buffer = program.buffers[life.buffer];
    buffer.offset = best_fit(std::move(taken), start, buffer.footprint());
    const size_t end = buffer.offset + buffer.footprint();
    for (int step = life.first; step <= life.last; ++step)
      taken_at[step].emplace_back(buffer.offset, end);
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
