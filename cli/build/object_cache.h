// Keeps compiled objects between compilations, in the user's cache folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace ingot {

/// A cache that cannot be read or written costs time, never a failure.
class ObjectCache {
 public:
  /// `commands` is what `make -n` prints for the tree. `toolchain` is all that an object depends on
  /// apart from its command and the tree's files.
  ObjectCache(const std::filesystem::path& tree, const std::string& commands,
              const std::string& toolchain);

  /// Copies objects into the tree, where make finds them up to date.
  void restore();
  /// Keeps those that make had to compile.
  void store() const;

 private:
  struct Object {
    std::filesystem::path built, entry;
  };

  std::filesystem::path folder_;
  uintmax_t most_bytes_;
  std::vector<Object> missing_;
};

}  // namespace ingot
