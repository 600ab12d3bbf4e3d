// The folder of --emit. A tree is written and built aside, and then takes the earlier one's place.
#pragma once

#include <set>

#include "cli/build/process.h"

namespace ingot {

class TreeFolder {
 public:
  explicit TreeFolder(const std::filesystem::path& folder);

  /// Where the new tree goes first.
  const std::filesystem::path& aside() const { return aside_.path(); }
  bool holds_tree() const { return !earlier_.empty(); }

  /// Once its sources are written: throws if the tree, or building it, would replace a file that is
  /// not the earlier tree's.
  void reserve() const;
  /// Removes the earlier tree's files and no others, and moves the new ones in.
  void install() const;

 private:
  std::filesystem::path folder_;
  std::set<std::filesystem::path> earlier_;  ///< Relative to the folder, with its own folders.
  ScratchFolder aside_;
};

}  // namespace ingot
