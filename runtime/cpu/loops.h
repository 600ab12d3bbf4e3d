// The CPU's pointwise, row, sort and loop templates: the same functors, in threaded loops.
#pragma once

#include <cstdlib>

#include "runtime/cpu/lane_memory.h"
#include "runtime/cpu/sort.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/suppression.h"

namespace ingot::rt {

/// Fewer packets than this are not worth waking another thread for.
inline constexpr int64_t LeastShared = 2048;

/// For `count` items that each loop over so many packets. What is worth sharing is cut finer, to
/// share it evenly.
constexpr int64_t grain_for(int64_t count, int64_t packets) {
  return count <= LeastShared / (packets + 1) ? count + 1 : LeastShared / 8 / (packets + 1) + 1;
}

template <class F>
void launch_pointwise(const F& functor, const Context& context) {
  parallel_for(context, F::Packets, grain_for(F::Packets, 0),
               [&functor](int64_t begin, int64_t end) {
                 const F local = functor;  // A copy cannot alias the stores.
                 for (auto i = typename F::Offset(begin); i < end; ++i) {
                   local.finish(i);
                   // g++ would spend seconds on vectors across long lines, and gain nothing.
                   if constexpr (requires { F::ByLines; }) asm volatile("");
                 }
               });
}

/// One thread does a whole row.
struct Solo {
  static constexpr int Size = 1, member = 0;

  static void await_inputs() {}
  template <class Values, class Combine>
  static void reduce(Values& /*values*/, Combine /*combine*/) {}
};

template <class F>
void launch_rows(const F& functor, const Context& context) {
  parallel_for(context, F::Rows, grain_for(F::Rows, F::Columns),
               [&functor](int64_t begin, int64_t end) {
                 const F local = functor;
                 for (auto row = typename F::Offset(begin); row < end; ++row)
                   local.run(row, true, Solo{});
               });
}

template <class F>
void launch_sort(const F& functor, const Context& context) {
  struct Line {
    const F& functor;
    int64_t row;
  };
  const auto compare = [](const void* a, const void* b, void* erased) {
    const auto& [keys, row] = *static_cast<Line*>(erased);
    return sorts_before(keys, row, *static_cast<const int64_t*>(a), *static_cast<const int64_t*>(b))
               ? -1
               : 1;
  };
  parallel_for(context, F::Rows, grain_for(F::Rows, F::Columns), [&](int64_t begin, int64_t end) {
    for (Line line{functor, begin}; line.row < end; ++line.row) {
      int64_t* positions = functor.positions() + line.row * F::Columns;
      if constexpr (std::is_same_v<decltype(functor.key(0, 0)), float> && F::Columns <= INT32_MAX) {
        auto* keys = reinterpret_cast<uint64_t*>(positions);
        for (int i = 0; i < F::Columns; ++i)
          keys[i] = sorting_key<F::Descending>(functor.key(line.row, i), i);
        sort_ranked(keys, F::Columns);
        for (int i = 0; i < F::Columns; ++i) keys[i] = static_cast<uint32_t>(keys[i]);
      } else {
        for (int64_t i = 0; i < F::Columns; ++i) positions[i] = i;
        qsort_r(positions, F::Columns, sizeof(int64_t), compare, &line);
      }
    }
  });
}

inline void launch_times(int64_t count, const Context& context, void (*body)(const Context&)) {
  for (int64_t step = 0; step < count; ++step) body(context);
}

/// A run ends at its first fault, since what follows from one might never end.
inline void launch_while(const bool* condition, const Context& context,
                         void (*body)(const Context&)) {
  while (*condition && *context.fault == 0) body(context);
}

}  // namespace ingot::rt
