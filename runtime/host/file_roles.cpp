#include "runtime/host/file_roles.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

/// With the links, dots and doubled slashes of all that exists resolved.
std::string resolved_path(const std::string& path) {
  char whole[PATH_MAX];
  if (realpath(path.empty() ? "." : path.c_str(), whole) != nullptr) return whole;
  if (path.empty() || path == "/") return path;
  const size_t slash = path.rfind('/');
  const std::string name = path.substr(slash + 1);
  std::string folder =
      resolved_path(slash == std::string::npos ? "" : path.substr(0, slash > 0 ? slash : 1));
  if (name == "..") return folder.substr(0, folder.rfind('/'));
  return name.empty() || name == "." ? folder : folder + "/" + name;
}

/// Equal for hard links to one file, and zeros if there is no file.
std::pair<dev_t, ino_t> identity_of(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return {status.st_dev, status.st_ino};
}

struct KnownFile {
  enum Role : char { Input, Update, Output };

  Role role;
  const char* option;
  std::string path, place = resolved_path(path);
  std::pair<dev_t, ino_t> identity = identity_of(path);

  /// Outputs that are hard links to one another part when they are replaced. An earlier file may
  /// have been removed since, and its number used again.
  bool is(const KnownFile& earlier) const {
    return place == earlier.place ||
           (role != earlier.role && identity.second != 0 && identity == earlier.identity &&
            identity == identity_of(earlier.path));
  }
};

pthread_mutex_t known_files_mutex = PTHREAD_MUTEX_INITIALIZER;
std::vector<KnownFile> known_files;

/// Adds the file, unless it clashes with one that is known.
void add_known_file(const KnownFile& file) {
  struct Lock {
    Lock() { pthread_mutex_lock(&known_files_mutex); }
    ~Lock() { pthread_mutex_unlock(&known_files_mutex); }
  } const lock;
  for (const KnownFile& other : known_files) {
    if (!file.is(other)) continue;
    if (file.role != KnownFile::Output && other.role != KnownFile::Output) return;
    if (other.role == KnownFile::Update) continue;
    if (file.role == other.role) {
      fail(BadInput, "%s would overwrite %s, which %s writes; give another name", file.option,
           file.path.c_str(), other.option);
    }
    const KnownFile& output = file.role == KnownFile::Output ? file : other;
    fail(BadInput, "%s would overwrite %s, which this command needs; give another name",
         output.option, output.path.c_str());
  }
  known_files.push_back(file);
}

/// ".npz", or "".
std::string extension_of(const std::string& path) {
  const size_t last = path.find_last_of("./");
  return last != std::string::npos && path[last] == '.' ? path.substr(last) : "";
}

}  // namespace

bool FileKind::describes(const std::string& path) const {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return false;
  const auto size = static_cast<size_t>(status.st_size);
  // An empty file, such as mktemp makes, holds nothing to lose.
  if (size == 0 || (*start == '\0' && *mark == '\0')) return true;
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const size_t seen = size < reach ? size : reach;
  void* bytes = mmap(nullptr, seen, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (bytes == MAP_FAILED) return false;
  const bool found = seen >= strlen(start) && memcmp(bytes, start, strlen(start)) == 0 &&
                     memmem(bytes, seen, mark, strlen(mark)) != nullptr;
  munmap(bytes, seen);
  return found;
}

void note_input(const std::string& path) { add_known_file({KnownFile::Input, "", path}); }

void allow_update(const std::string& path) { add_known_file({KnownFile::Update, "", path}); }

void reserve_output(const char* option, const std::string& path, const FileKind& kind) {
  add_known_file({KnownFile::Output, option, path});
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return;
  if (!S_ISREG(status.st_mode)) {
    fail(BadInput, "cannot write %s: it exists and is not a file", path.c_str());
  }
  if ((kind.extension != nullptr && extension_of(path) == kind.extension) || kind.describes(path)) {
    return;
  }
  fail(BadInput, "%s would overwrite %s, which Ingot did not write; move it, or give another name",
       option, path.c_str());
}

bool same_place(const std::string& first, const std::string& second) {
  return resolved_path(first) == resolved_path(second);
}

}  // namespace ingot::rt
