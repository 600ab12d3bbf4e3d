// Child processes and scratch folders, which do not outlive a Ctrl-C.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "runtime/host/files.h"

namespace ingot {

struct ProcessResult {
  int status = 0;      ///< 128 plus the signal, if one ended it.
  std::string output;  ///< Standard output and standard error together.
  bool timed_out = false;
};

/// Runs the file command[0], with no shell. `environment` is laid over this process's own.
/// It is killed after `limit_seconds`, unless that is zero.
ProcessResult run_process(const std::vector<std::string>& command,
                          const std::map<std::string, std::string>& environment = {},
                          double limit_seconds = 0);

/// The variable's value, or "" if it is not set.
std::string environment_value(const char* name);

class ScratchFolder {
 public:
  /// In TMPDIR.
  ScratchFolder();
  /// Hidden in `parent`, so that its files can be renamed into that.
  explicit ScratchFolder(const std::filesystem::path& parent);
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  rt::DeferredSignals signals_;
  std::filesystem::path path_;
};

}  // namespace ingot
