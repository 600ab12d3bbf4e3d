// Reading files whole, and replacing them so that a failure leaves the earlier ones.
#pragma once

#include <csignal>
#include <string>
#include <vector>

namespace ingot::rt {

bool path_exists(const std::string& path);
bool is_folder(const std::string& path);
std::string read_file(const std::string& path);
/// Makes the missing parents too.
void make_folder(const std::string& path);
/// Throws the Failure that `errno` stands for: a full disk is the machine's fault.
[[noreturn]] void fail_to_write(const std::string& path);
/// Fails if anything that was printed was lost.
void finish_standard_output();

/// A file's bytes, which the system reads when they are needed. A pipe's are read at once.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return mapped_.empty() ? read_ : mapped_; }

 private:
  std::string_view mapped_;
  std::string read_;
};

/// While one exists, SIGINT, SIGTERM and SIGHUP wait, so that temporary files can be removed first.
class DeferredSignals {
 public:
  DeferredSignals();
  ~DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;

  static bool pending();
  /// Unwinds to the outermost instance, which then raises the signal.
  static void throw_if_pending();

 private:
  struct sigaction earlier_[3];
};

/// Files that are written beside their places, and take them only on commit(). A path that the user
/// chose must have been reserved; see file_roles.h.
class StagedFiles {
 public:
  StagedFiles() = default;
  ~StagedFiles();
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;

  /// Creates an empty stand-in for `path` and returns its name.
  std::string stage(const std::string& path, unsigned mode = 0666);
  void write(const std::string& path, const std::string& bytes);
  void commit();

 private:
  DeferredSignals signals_;
  std::vector<std::string> paths_, stand_ins_;
};

}  // namespace ingot::rt
