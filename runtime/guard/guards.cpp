#include "runtime/host/guards.h"

#include <algorithm>
#include <memory>

#include "runtime/guard/layout.h"
#include "runtime/guard/pages.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

/// How far from a buffer stray writes are looked for.
constexpr size_t CheckedBytes = 4096;

/// The pages that a buffer touches, as offsets.
struct Extent {
  size_t begin, end;

  explicit Extent(const GuardedBuffer& buffer) {
    static const size_t page = pages::size();
    begin = buffer.offset / page * page;
    end = (buffer.offset + buffer.bytes + page - 1) / page * page;
  }
  size_t bytes() const { return end - begin; }
};

class PageGuards final : public Guards {
 public:
  ~PageGuards() override {
    for (size_t i = 0; i < mapped_; ++i) {
      const Extent extent(layout_.buffers[i]);
      pages::unmap(base_ + extent.begin, extent.bytes());
    }
    pages::release(base_, layout_.span);
  }

  void fill(const char* weights) {
    for (const GuardedBuffer& buffer : layout_.buffers) {
      const Extent extent(buffer);
      pages::map(base_ + extent.begin, extent.bytes());
      ++mapped_;
      if (buffer.in_weights < 0) continue;
      pages::copy(base_ + buffer.offset, weights + buffer.in_weights, buffer.bytes);
      pages::protect(base_ + extent.begin, extent.bytes());
    }
  }

  char* base() const override { return base_; }

  void check() const override {
    for (const GuardedBuffer& buffer : layout_.buffers) {
      if (buffer.in_weights >= 0) continue;
      const Extent extent(buffer);
      const size_t end = buffer.offset + buffer.bytes;
      check_poison(std::max(extent.begin, buffer.offset - CheckedBytes), buffer.offset);
      check_poison(end, std::min(extent.end, end + CheckedBytes));
    }
  }

 private:
  void check_poison(size_t begin, size_t end) const {
    if (begin == end) return;
    unsigned char seen[CheckedBytes];
    pages::copy(seen, base_ + begin, end - begin);
    for (size_t at = begin; at < end; ++at) {
      if (seen[at - begin] == 0xFF) continue;
      fail(MachineLacks, "a kernel wrote %s", pages::place_text(at).c_str());
    }
  }

  const GuardedLayout layout_ = guarded_layout();
  char* const base_ = pages::reserve(layout_.span);
  size_t mapped_ = 0;
};

}  // namespace

std::string pages::place_text(size_t offset) {
  const auto distance = [offset](const GuardedBuffer& buffer) {
    if (offset < buffer.offset) return buffer.offset - offset;
    return offset - std::min(offset, buffer.offset + buffer.bytes);
  };
  const List<GuardedBuffer> buffers = guarded_layout().buffers;
  const GuardedBuffer& nearest = *std::ranges::min_element(buffers, {}, distance);
  const char* side = offset < nearest.offset ? "before the start of" : "past the end of";
  const bool inside = offset - nearest.offset < nearest.bytes;
  return text("%s buffer %zu, which has %zu bytes",
              inside ? "into the constant" : text("%zu bytes %s", distance(nearest), side).c_str(),
              nearest.id, nearest.bytes);
}

Guards* open_guards(const char* weights) {
  auto guards = std::make_unique<PageGuards>();
  guards->fill(weights);
  return guards.release();
}

}  // namespace ingot::rt
