#include "cli/build/tree_folder.h"

#include <algorithm>
#include <ranges>

#include "cli/build/output_kinds.h"
#include "codegen/tree.h"
#include "ir/error.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// The files of the tree in `folder`, built or not, each after the folders that hold it.
std::set<fs::path> names_in_tree(const fs::path& folder) {
  std::set<fs::path> names;
  for (const std::string& file : files_of_tree(folder)) {
    for (fs::path name = file; !name.empty(); name = name.parent_path()) names.insert(name);
  }
  return names;
}

bool is_folder_in(const std::set<fs::path>& names, const fs::path& name) {
  const auto next = names.upper_bound(name);
  return next != names.end() && next->parent_path() == name;
}

/// The user may have put another file where make would build one.
rt::FileKind kind_in_tree(const fs::path& name) {
  if (name == "model") return BinaryFile;
  return name.parent_path() == "library" ? library_kind(name) : rt::FileKind{};
}

const fs::path& made(const fs::path& folder) {
  rt::make_folder(folder);
  return folder;
}

}  // namespace

TreeFolder::TreeFolder(const fs::path& folder) : folder_(folder), aside_(made(folder)) {
  const std::set<fs::path> listed = names_in_tree(folder_);
  for (const fs::path& name : listed) {
    // What a link leads to is not the tree's.
    if (name.has_parent_path() && !earlier_.contains(name.parent_path())) continue;
    const fs::file_status status = fs::symlink_status(folder_ / name);
    if (is_folder_in(listed, name)
            ? fs::is_directory(status)
            : fs::is_regular_file(status) && kind_in_tree(name).describes(folder_ / name)) {
      earlier_.insert(name);
    }
  }
}

void TreeFolder::reserve() const {
  std::set<fs::path> names = names_in_tree(aside());
  names.insert(earlier_.begin(), earlier_.end());
  for (const fs::path& name : names) {
    const fs::path path = folder_ / name;
    if (!earlier_.contains(name) && fs::exists(fs::symlink_status(path))) {
      throw InputError("--emit would overwrite " + path.string() +
                       ", which Ingot did not write; give another folder");
    }
    if (!fs::is_directory(path)) rt::reserve_output("--emit", path);
  }
}

void TreeFolder::install() const {
  rt::DeferredSignals::throw_if_pending();
  for (const fs::path& name : earlier_ | std::views::reverse) {
    std::error_code holds_other_files;
    if (!fs::exists(aside() / name)) fs::remove(folder_ / name, holds_other_files);
  }
  for (const fs::path& name : names_in_tree(aside())) {
    if (fs::is_directory(aside() / name)) {
      fs::create_directory(folder_ / name);
    } else if (fs::exists(aside() / name)) {
      fs::rename(aside() / name, folder_ / name);
    }
  }
}

}  // namespace ingot
