#include "codegen/guarded_layout.h"

#include <algorithm>
#include <format>
#include <map>
#include <utility>

#include "ir/multiples.h"
#include "runtime/guard/layout.h"

namespace ingot {
namespace {

class Spreader {
 public:
  /// Kernels move at most 16 aligned bytes at a time; cuBLASLt assumes more of its results.
  Spreader(GuardedSide side, bool cublaslt) : side_(side), alignment_(cublaslt ? 256 : 16) {}

  void spread(Program& program) {
    std::map<size_t, size_t> taken;
    for (size_t id = 0; id < program.buffers.size(); ++id) {
      Buffer& buffer = program.buffers[id];
      if (buffer.kind == Buffer::Kind::Unused) continue;
      // Variants share their weights and state. They take turns with the other places.
      Key key{buffer.kind, buffer.offset, 0};
      if (std::cmp_equal(id, program.true_sizes) || std::cmp_equal(id, program.live_rows)) {
        std::get<2>(key) = SIZE_MAX;  // A place of its own, as in the Bundle.
      } else if (buffer.kind != Buffer::Kind::Weight && buffer.kind != Buffer::Kind::State) {
        key = {buffer.kind, buffer.bytes(), taken[buffer.bytes()]++};
      }
      const auto [place, is_new] = places_.try_emplace(key);
      if (is_new) place->second = add(buffer, id);
      buffer.offset = place->second;
    }
  }

  size_t moved(Buffer::Kind kind, size_t offset) const { return places_.at({kind, offset, 0}); }

  std::string source() const {
    return std::format(
        "\n#include \"runtime/guard/layout.h\"\n\n"
        "ingot::rt::GuardedLayout ingot::rt::guarded_layout() {{\n"
        "  static constexpr GuardedBuffer buffers[]{{\n{}      {{}}}};\n"
        "  return {{{{buffers, {}}}, {}}};\n}}\n",
        table_, places_.size(), end_ + rt::GuardGranule);
  }

 private:
  using Key = std::tuple<Buffer::Kind, size_t, size_t>;

  size_t add(const Buffer& buffer, size_t id) {
    constexpr size_t SmallestHole = 4 * rt::GuardGranule;
    // An empty buffer has one element: a faulty index is clamped to 0.
    const size_t bytes = std::max<size_t>(buffer.bytes(), size_of(buffer.dtype));
    const size_t room = round_up(static_cast<int64_t>(bytes), rt::GuardGranule);
    const size_t hole = std::max(room, SmallestHole);
    size_t offset = end_ + hole;
    end_ = offset + room + hole;
    if (side_ == GuardedSide::End)
      offset += room - round_up(static_cast<int64_t>(bytes), alignment_);
    const bool weight = buffer.kind == Buffer::Kind::Weight;
    table_ += std::format("      {{{}, {}, {}, {}}},\n", id, offset, bytes,
                          weight ? static_cast<int64_t>(buffer.offset) : -1);
    return offset;
  }

  const GuardedSide side_;
  const int64_t alignment_;
  std::map<Key, size_t> places_;
  size_t end_ = 0;
  std::string table_;
};

}  // namespace

GuardedLayout guarded_layout(const Bundle& bundle, GuardedSide side) {
  GuardedLayout layout{bundle};
  Spreader spreader(side, bundle.uses_cublaslt());
  for (Variant& variant : layout.bundle.variants) spreader.spread(variant.program);
  for (SharedState& state : layout.bundle.states) {
    state.offset = spreader.moved(Buffer::Kind::State, state.offset);
    if (state.initial >= 0) {
      state.initial = static_cast<int64_t>(spreader.moved(Buffer::Kind::Weight, state.initial));
    }
  }
  layout.source = spreader.source();
  return layout;
}

}  // namespace ingot
