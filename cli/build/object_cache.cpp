#include "cli/build/object_cache.h"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <set>
#include <sstream>

#include "cli/build/process.h"
#include "ir/error.h"
#include "runtime/host/text.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr size_t DigestLength = 32;

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return rt::text("%016lx%016lx", hash.high64, hash.low64);
}

/// Empty if the file cannot be read.
std::string contents(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

bool write(const fs::path& path, std::string_view bytes) {
  std::ofstream out(path, std::ios::binary);
  out << bytes;
  out.close();
  return !out.fail();
}

fs::path cache_folder() {
  if (const fs::path cache = environment_value("XDG_CACHE_HOME"); !cache.empty()) {
    return cache / "ingot/objects";
  }
  const fs::path home = environment_value("HOME");
  return home.empty() ? home : home / ".cache/ingot/objects";
}

uintmax_t size_limit() {
  const std::string given = environment_value("INGOT_CACHE_MB");
  uint32_t megabytes = 1000;
  const char* end = given.data() + given.size();
  const auto [stop, error] = std::from_chars(given.data(), end, megabytes);
  if (!given.empty() && (error != std::errc() || stop != end)) {
    throw InputError("INGOT_CACHE_MB must be a whole number, not '" + given + "'");
  }
  return uintmax_t{megabytes} * 1'000'000;
}

/// Appends the digest of `name`, if the tree has such a file, and of all there that it may include.
void add_source(const fs::path& tree, const fs::path& name, std::set<fs::path>& seen,
                std::string& key) {
  std::error_code ignored;
  if (name.is_absolute() || !seen.insert(name.lexically_normal()).second ||
      !fs::is_regular_file(tree / name, ignored)) {
    return;
  }
  const std::string source = contents(tree / name);
  key += digest(source);
  constexpr std::string_view Directive = "#include ";
  for (size_t at = source.find(Directive); at != std::string::npos;
       at = source.find(Directive, at)) {
    at = std::min(at + Directive.size() + 1, source.size());
    const std::string included = source.substr(at, source.find_first_of("\">\n", at) - at);
    for (const fs::path& folder : {fs::path(), name.parent_path(), fs::path("third_party")}) {
      add_source(tree, folder / included, seen, key);
    }
  }
}

/// The words of each command, with continued lines joined.
std::vector<std::vector<std::string>> split_commands(const std::string& text) {
  std::vector<std::vector<std::string>> commands(1);
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    for (std::string word; words >> word;) commands.back().push_back(word);
    if (!line.ends_with('\\')) commands.emplace_back();
  }
  return commands;
}

/// The objects of the weights and the tokenizer take no longer to make than to copy, and no key
/// covers the files that they hold.
bool is_worth_keeping(const std::vector<std::string>& command) {
  return std::ranges::count(command, "-c") > 0 && command.back().starts_with("objects/") &&
         command.back() != "objects/weights.o" && command.back() != "objects/tokenizer.o";
}

void remove_least_used(const fs::path& folder, uintmax_t most_bytes) {
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    entries.emplace_back(entry.last_write_time(error), entry.path());
  }
  std::ranges::sort(entries, std::greater{});
  uintmax_t total = 0;
  for (const auto& [time, path] : entries) {
    const uintmax_t bytes = fs::file_size(path, error);
    if (!error && (total += bytes) > most_bytes) fs::remove(path, error);
  }
}

}  // namespace

ObjectCache::ObjectCache(const fs::path& tree, const std::string& commands,
                         const std::string& toolchain)
    : folder_(cache_folder()), most_bytes_(size_limit()) {
  if (folder_.empty() || most_bytes_ == 0) return;
  for (const std::vector<std::string>& command : split_commands(commands)) {
    if (!is_worth_keeping(command)) continue;
    const fs::path object = command.back();
    std::string key = toolchain;
    std::set<fs::path> seen{object};
    for (const std::string& word : command) {
      key.append(word).append(" ");
      add_source(tree, word, seen, key);
    }
    missing_.push_back({tree / object, folder_ / (digest(key) + "-" + object.filename().string())});
  }
}

void ObjectCache::restore() {
  std::erase_if(missing_, [](const Object& object) {
    const std::string entry = contents(object.entry);
    if (entry.size() <= DigestLength) return false;
    const std::string_view bytes = std::string_view(entry).substr(DigestLength);
    if (!entry.starts_with(digest(bytes))) return false;
    std::error_code ignored;
    fs::last_write_time(object.entry, fs::file_time_type::clock::now(), ignored);
    fs::create_directories(object.built.parent_path(), ignored);
    if (write(object.built, bytes)) return true;
    fs::remove(object.built, ignored);
    return false;
  });
}

void ObjectCache::store() const {
  if (missing_.empty()) return;
  std::error_code error;
  fs::create_directories(folder_, error);
  for (const Object& object : missing_) {
    // An entry appears whole or not at all, so parallel jobs never see half of one.
    std::string staged = object.entry.string() + "-XXXXXX";
    const int file = mkstemp(staged.data());
    if (file < 0) return;
    close(file);
    const std::string bytes = contents(object.built);
    if (write(staged, digest(bytes) + bytes)) fs::rename(staged, object.entry, error);
    fs::remove(staged, error);
  }
  remove_least_used(folder_, most_bytes_);
}

}  // namespace ingot
