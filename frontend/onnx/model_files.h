// The files of a model: its external data, mapped into memory, and a hash of everything read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

namespace ingot::frontend {

class ModelFiles {
 public:
  /// With an empty path there is no folder, and external data is refused.
  explicit ModelFiles(std::filesystem::path model) : model_(std::move(model)) {}

  /// `size` bytes at `offset` of the file `location`, which is relative to the model's folder.
  std::shared_ptr<const std::byte> map(const std::string& location, uint64_t offset, uint64_t size);

  /// Over the model and the files mapped so far.
  std::string hash();

 private:
  struct Mapping {
    std::filesystem::path path;
    std::shared_ptr<const std::byte> bytes;
    uint64_t size = 0;
  };

  std::filesystem::path locate(const std::string& location) const;
  Mapping open(const std::string& location) const;

  std::filesystem::path model_;
  std::map<std::string, Mapping> mappings_;
  std::string hash_;  ///< Empty if a file has been mapped since.
};

/// In the form of ModelFiles::hash.
std::string hash_text(std::string_view text);

}  // namespace ingot::frontend
