#include "cli/build/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "cli/driver/log.h"
#include "ir/error.h"

namespace ingot {
namespace {

std::vector<char*> as_pointers(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = const_cast<char*>(words[i].c_str());
  return pointers;
}

std::vector<std::string> merged_environment(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!changes.contains({*entry, std::strcspn(*entry, "=")})) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : changes) entries.emplace_back(name).append("=").append(value);
  return entries;
}

/// In a process group of its own, so that its children can be ended with it. Sets errno on failure.
pid_t spawn(const std::vector<std::string>& command, const std::vector<std::string>& environment,
            int output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = -1;
  const int error = posix_spawn(&child, command[0].c_str(), &actions, &attributes,
                                as_pointers(command).data(), as_pointers(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  return error == 0 ? child : -1;
}

ProcessResult read_until_closed(int input, pid_t child, double limit_seconds) {
  const double start = elapsed_seconds();
  ProcessResult result;
  while (true) {
    if (rt::DeferredSignals::pending()) kill(-child, SIGTERM);
    result.timed_out = limit_seconds > 0 && elapsed_seconds() - start > limit_seconds;
    if (result.timed_out) kill(-child, SIGKILL);
    pollfd wanted{input, POLLIN, 0};
    if (poll(&wanted, 1, 200) <= 0) continue;
    char buffer[4096];
    const ssize_t count = read(input, buffer, sizeof(buffer));
    if (count <= 0) return result;
    result.output.append(buffer, count);
  }
}

}  // namespace

ProcessResult run_process(const std::vector<std::string>& command,
                          const std::map<std::string, std::string>& environment,
                          double limit_seconds) {
  const rt::DeferredSignals signals;
  int ends[2]{-1, -1};
  const pid_t child =
      pipe2(ends, O_CLOEXEC) == 0 ? spawn(command, merged_environment(environment), ends[1]) : -1;
  const int error = errno;
  close(ends[1]);
  ProcessResult result;
  if (child > 0) result = read_until_closed(ends[0], child, limit_seconds);
  close(ends[0]);
  if (child < 0) throw MachineError("cannot run " + command[0] + ": " + std::strerror(error));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  rt::DeferredSignals::throw_if_pending();
  result.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return result;
}

std::string environment_value(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

ScratchFolder::ScratchFolder() {
  const std::string chosen = environment_value("TMPDIR");
  const std::filesystem::path parent = std::filesystem::absolute(chosen.empty() ? "/tmp" : chosen);
  std::string pattern = parent / "ingot-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    throw MachineError("cannot make a folder in " + parent.string() + ": " + std::strerror(errno) +
                       "; set TMPDIR to another place");
  }
  path_ = pattern;
}

ScratchFolder::ScratchFolder(const std::filesystem::path& parent) {
  std::string pattern = parent / ".ingot-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) rt::fail_to_write(parent);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace ingot
