// Moves a run's tensors in and out of the arena, and a sequence's rows between caches. One file of
// a program includes this.
#pragma once

#include "runtime/cuda/hardware.cuh"
#include "runtime/line_copies.h"

namespace ingot::rt {
namespace copying {

/// They travel as a kernel's parameter. block_y() counts the copies, and then the watch.
struct Copies {
  static constexpr size_t Most = 64;
  Watch watch;
  size_t count;
  LineCopy all[Most];
};

constexpr unsigned Threads = 256, Each = 4;

/// The most bytes that a thread can move at once: 16, 4 or 1.
INGOT_FN size_t unit_of(const LineCopy& copy) {
  const size_t bits = reinterpret_cast<size_t>(copy.to) | reinterpret_cast<size_t>(copy.from) |
                      copy.bytes | (copy.count > 1 ? copy.to_pitch | copy.from_pitch : 0);
  return bits % 16 == 0 ? 16 : bits % 4 == 0 ? 4 : 1;
}

template <class Word, int Words>
INGOT_DEVICE void copy_share(const LineCopy& copy) {
  constexpr size_t Unit = sizeof(Word) * Words;
  const size_t in_line = copy.bytes / Unit, count = in_line * copy.count;
  const size_t first = size_t{Threads} * Each * block_x() + thread_index();
  Packet<Word, Words> packets[Each]{};
  size_t places[Each];
  INGOT_UNROLL
  for (unsigned i = 0; i < Each; ++i) {
    const size_t number = first + size_t{i} * Threads;
    if (number >= count) break;
    const size_t line = number / in_line, within = (number - line * in_line) * Unit;
    places[i] = line * copy.to_pitch + within;
    packets[i] = load_packet<Words>(
        reinterpret_cast<const Word*>(copy.from + line * copy.from_pitch + within));
  }
  INGOT_UNROLL
  for (unsigned i = 0; i < Each; ++i) {
    if (first + size_t{i} * Threads < count)
      store_packet(reinterpret_cast<Word*>(copy.to + places[i]), packets[i]);
  }
}

INGOT_KERNEL(Threads, 1) void copy_lines(INGOT_PARAMETER Copies copies) {
  await_previous();
  if (static_cast<size_t>(block_y()) == copies.count) {
    const size_t number = size_t{Threads} * block_x() + thread_index();
    if (number >= copies.watch.words.count) return;
    const WatchedWord word = copies.watch.words.items[number];
    if (*word.place != word.value) *copies.watch.changed = 1;
    return;
  }
  const LineCopy& copy = copies.all[block_y()];
  const size_t unit = unit_of(copy);
  if (unit == 16) return copy_share<uint32_t, 4>(copy);
  if (unit == 4) return copy_share<uint32_t, 1>(copy);
  copy_share<uint8_t, 1>(copy);
}

}  // namespace copying

// NOLINTBEGIN(misc-definitions-in-headers)
void launch_copies_and_watch(List<LineCopy> list, const Watch& watch, const Context& context) {
  using namespace copying;
  size_t next = 0;
  for (Watch left = watch; next < list.size() || left.words.size() > 0; left = {}) {
    Copies copies{left, 0, {}};
    size_t threads = left.words.size();
    for (; next < list.size() && copies.count < Copies::Most; ++next) {
      const LineCopy& copy = copies.all[copies.count++] = list[next];
      const size_t needed = copy.bytes / unit_of(copy) * copy.count / Each + 1;
      if (needed > threads) threads = needed;
    }
    const LaunchShape shape{
        .blocks_x = static_cast<unsigned>((threads + Threads - 1) / Threads),
        .blocks_y = static_cast<unsigned>(copies.count + (left.words.size() > 0 ? 1 : 0)),
        .threads = Threads,
        .cached = true};
    launch(copy_lines, shape, context, copies);
  }
}

void launch_line_copies(List<LineCopy> list, const Context& context) {
  launch_copies_and_watch(list, {}, context);
}
// NOLINTEND(misc-definitions-in-headers)

}  // namespace ingot::rt
