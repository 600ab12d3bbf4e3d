#include "cli/object_cache.h"

#include <algorithm>
#include <cstdlib>

#include "cli/process.h"
#include "codegen/tree.h"
#include "runtime/host/text.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr const char* CachedObjects[]{"host.o", "executor.o", "contract.o"};
constexpr size_t MostEntries = 16;

fs::path cache_folder() {
  if (const fs::path cache = environment_value("XDG_CACHE_HOME"); !cache.empty()) return cache;
  const fs::path home = environment_value("HOME");
  return home.empty() ? home : home / ".cache";
}

void remove_least_used(const fs::path& folder) {
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    entries.emplace_back(entry.last_write_time(ignored), entry.path());
  }
  std::ranges::sort(entries, std::greater{});
  for (size_t i = MostEntries; i < entries.size(); ++i) fs::remove_all(entries[i].second, ignored);
}

}  // namespace

ObjectCache::ObjectCache(const std::string& toolchain) {
  std::string key = toolchain;
  for (const RuntimeFile& file : runtime_files()) {
    if (!file.path.ends_with(".cuh")) key.append(file.path).append(file.text);
  }
  if (const fs::path folder = cache_folder(); !folder.empty()) {
    entry_ = folder / "ingot" / "objects" / rt::text("%016zx", std::hash<std::string>{}(key));
  }
}

void ObjectCache::restore(const fs::path& objects) const {
  if (entry_.empty()) return;
  std::error_code error;
  fs::last_write_time(entry_, fs::file_time_type::clock::now(), error);
  fs::create_directories(objects, error);
  for (const char* name : CachedObjects) {
    if (!fs::copy_file(entry_ / name, objects / name, error)) fs::remove(objects / name, error);
  }
}

void ObjectCache::store(const fs::path& objects) const {
  std::error_code error;
  if (entry_.empty() || fs::exists(entry_, error)) return;
  fs::create_directories(entry_.parent_path(), error);
  // An entry appears whole or not at all, so parallel jobs never see half of one.
  std::string staging = entry_.string() + "-XXXXXX";
  if (mkdtemp(staging.data()) == nullptr) return;
  for (const char* name : CachedObjects) {
    if (error || !fs::exists(objects / name)) continue;
    fs::copy_file(objects / name, fs::path(staging) / name, error);
  }
  if (!error) fs::rename(staging, entry_, error);
  if (error) fs::remove_all(staging, error);
  remove_least_used(entry_.parent_path());
}

}  // namespace ingot
