// A decoder's past inputs, whose size is the length of its cache, and the state that they become.
#pragma once

#include <map>

#include "frontend/sizes/sized.h"

namespace ingot::frontend {

/// The part of a past input that one Concat extends. It is state of a fixed capacity.
struct Cache {
  std::string past;
  Coords part;  ///< From the axes of `all` to those of the past input.
  Value next;   ///< The state, with this run's rows written.
  Sized all;    ///< What the Concat gives.
};

class Caches {
 public:
  /// `length` is that of every past. `real` tells which of the run's tokens are not padding.
  /// Float32 caches are kept in `storage`.
  Caches(Extent length, Value real, DType storage)
      : builder_(*real.builder), length_(std::move(length)), real_(real), storage_(storage) {}

  /// A stand-in for a past input, which only Shape and Concat may read.
  Sized add_past(const std::string& name, Value declared, int axis);
  /// By the name of the state.
  const std::map<std::string, Cache>& all() const { return caches_; }

  /// Concat of a past input and fresh rows. Nothing for any other.
  std::optional<Sized> extend(const Sized& past, const Sized& rows, int axis);
  /// Refuses unless each cache of the past input is, row for row, the same part of `present`.
  void require_carried(const std::string& past, const Sized& present) const;

 private:
  struct Past {
    std::string name;
    Value value;
    int axis;
  };

  /// The axes of x, with the past and this run's rows along one.
  Extents lengthened(Value x, int axis) const;

  Builder& builder_;
  Extent length_;
  Value real_;
  DType storage_;
  std::map<NodeId, Past> pasts_;
  std::map<std::string, Cache> caches_;
};

}  // namespace ingot::frontend
