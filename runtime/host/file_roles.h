// Knows which files this process reads and which it will write, so that no output replaces an
// input, another output or a file of the user's. Links and other spellings
// of a path count as that path.
#pragma once

#include <string>

namespace ingot::rt {

/// How to tell a file that Ingot wrote. The default suits any file.
struct FileKind {
  const char* start = "";
  const char* mark = "";  ///< Somewhere in the first `reach` bytes.
  size_t reach = 4096;
  /// For a path that the user spelled out: with this extension, it may hold anything.
  const char* extension = nullptr;

  bool describes(const std::string& path) const;
};

/// Fails if the file is reserved. read_file() calls this.
void note_input(const std::string& path);
/// For a file that is read and then written on purpose. Call this before either.
void allow_update(const std::string& path);

/// Fails, naming `option`, if the path is an input, is reserved already, or holds something that
/// is not of this kind. Reserve before the long work starts.
void reserve_output(const char* option, const std::string& path, const FileKind& kind = {});

/// Whether writing to one path would replace the other, whether or not it exists yet.
bool same_place(const std::string& first, const std::string& second);

}  // namespace ingot::rt
