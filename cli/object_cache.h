// Keeps the fixed runtime's objects between compilations, in the user's cache folder.
#pragma once

#include <filesystem>
#include <string>

namespace ingot {

/// A cache that cannot be read or written costs time, never a failure.
class ObjectCache {
 public:
  /// `toolchain` is all that the objects depend on, apart from the runtime's sources.
  explicit ObjectCache(const std::string& toolchain);

  /// Copies the objects into a tree's objects/ folder, where make finds them up to date.
  void restore(const std::filesystem::path& objects) const;
  void store(const std::filesystem::path& objects) const;

 private:
  std::filesystem::path entry_;
};

}  // namespace ingot
