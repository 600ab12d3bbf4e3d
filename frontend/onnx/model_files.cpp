#include "frontend/onnx/model_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <vector>

#include "frontend/importer/message.h"
#include "runtime/host/file_roles.h"

namespace ingot::frontend {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

std::string hexadecimal(uint64_t hash) {
  std::array<char, 17> digits{};
  std::snprintf(digits.data(), digits.size(), "%016" PRIx64, hash);
  return digits.data();
}

/// Reads in pieces: hashing a mapping would make all of it resident.
void hash_file(XXH3_state_t* state, const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<char> piece(size_t{1} << 18);
  while (file.read(piece.data(), std::ssize(piece)).gcount() > 0) {
    XXH3_64bits_update(state, piece.data(), file.gcount());
  }
}

}  // namespace

fs::path ModelFiles::locate(const std::string& location) const {
  require(!model_.empty(), "a model given as text cannot have external data");
  const fs::path relative = fs::path(location).lexically_normal();
  require(!relative.empty() && relative.is_relative() && *relative.begin() != ".." &&
              location.find('\0') == std::string::npos,
          "its external data ", quote(location),
          " is outside the model's folder; save the model again with its data beside it");

  const fs::path folder = fs::canonical(fs::absolute(model_).parent_path());
  std::error_code error;
  fs::path file = fs::canonical(folder / relative, error);
  require(!error, "cannot read its external data ", quote((folder / relative).string()), ": ",
          error.message(), "; keep that file with the model");
  // Hugging Face's cache links both the model and its data into one folder of blobs.
  require(is_inside(file, folder) || is_inside(file, fs::canonical(model_).parent_path()),
          "its external data ", quote(location),
          " is a link that leads outside the model's folder; copy the file there");
  require(fs::is_regular_file(file), "its external data ", quote(location), " is not a file");
  return file;
}

ModelFiles::Mapping ModelFiles::open(const std::string& location) const {
  Mapping mapping;
  mapping.path = locate(location);
  rt::note_input(mapping.path);
  mapping.size = fs::file_size(mapping.path);
  if (mapping.size == 0) return mapping;

  const int descriptor = ::open(mapping.path.c_str(), O_RDONLY | O_CLOEXEC);
  require(descriptor >= 0, "cannot read its external data ", quote(location), ": ",
          std::strerror(errno));
  void* address = mmap(nullptr, mapping.size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int cause = errno;
  close(descriptor);
  if (address == MAP_FAILED) {
    throw MachineError(message("cannot map ", quote(location), ": ", std::strerror(cause)));
  }
  mapping.bytes = {static_cast<const std::byte*>(address),
                   [address, size = mapping.size](const std::byte*) { munmap(address, size); }};
  return mapping;
}

std::shared_ptr<const std::byte> ModelFiles::map(const std::string& location, uint64_t offset,
                                                 uint64_t size) {
  if (!mappings_.contains(location)) {
    mappings_.emplace(location, open(location));
    hash_.clear();
  }
  const Mapping& file = mappings_.at(location);
  const std::string_view text(reinterpret_cast<const char*>(file.bytes.get()), file.size);
  require(!text.starts_with("version https://git-lfs"), "its external data ", quote(location),
          " is a Git LFS pointer; fetch the data with 'git lfs pull'");
  require(offset <= file.size && size <= file.size - offset, "its external data ", quote(location),
          " is too short: it has ", file.size, " bytes, and ", size, " are needed at offset ",
          offset, "; download or export it again");
  return {file.bytes, file.bytes.get() + offset};
}

std::string ModelFiles::hash() {
  if (!hash_.empty()) return hash_;
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_64bits_reset(state.get());
  hash_file(state.get(), model_);
  for (const auto& [location, mapping] : mappings_) hash_file(state.get(), mapping.path);
  return hash_ = hexadecimal(XXH3_64bits_digest(state.get()));
}

std::string hash_text(std::string_view text) {
  return hexadecimal(XXH3_64bits(text.data(), text.size()));
}

}  // namespace ingot::frontend
