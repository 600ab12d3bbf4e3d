#include "runtime/host/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "runtime/host/file_roles.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

constexpr int EndingSignals[]{SIGINT, SIGTERM, SIGHUP};
volatile sig_atomic_t pending_signal = 0;

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

/// Of an input that was just opened, or could not be. A pipe's is zero.
size_t checked_size(const Descriptor& file, const std::string& path) {
  struct stat status{};
  if (file.number < 0 || fstat(file.number, &status) != 0) {
    fail(BadInput, "cannot read %s: %s", path.c_str(), strerror(errno));
  }
  if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode)) {
    fail(BadInput, "cannot read %s: it is not a file", path.c_str());
  }
  note_input(path);
  return status.st_size;
}

std::string read_to_end(const Descriptor& file, const std::string& path, size_t expected) {
  std::string bytes;
  bytes.reserve(expected);
  char buffer[1 << 16];
  while (const ssize_t count = read(file.number, buffer, sizeof(buffer))) {
    if (count < 0) fail(BadInput, "cannot read %s: %s", path.c_str(), strerror(errno));
    bytes.append(buffer, count);
  }
  return bytes;
}

}  // namespace

bool path_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool is_folder(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

std::string read_file(const std::string& path) {
  const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  return read_to_end(file, path, checked_size(file, path));
}

MappedFile::MappedFile(const std::string& path) {
  const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  const size_t size = checked_size(file, path);
  const void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (start == MAP_FAILED) {
    read_ = read_to_end(file, path, size);
  } else {
    mapped_ = {static_cast<const char*>(start), size};
  }
}

MappedFile::~MappedFile() {
  if (!mapped_.empty()) munmap(const_cast<char*>(mapped_.data()), mapped_.size());
}

void make_folder(const std::string& path) {
  for (size_t end = 1; end <= path.size(); ++end) {
    if (end < path.size() && path[end] != '/') continue;
    const std::string folder = path.substr(0, end);
    if (mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) fail_to_write(path);
  }
  if (!is_folder(path)) fail(BadInput, "cannot write into %s: it is not a folder", path.c_str());
}

void fail_to_write(const std::string& path) {
  const bool no_room = errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == EIO;
  fail(no_room ? MachineLacks : BadInput, "cannot write %s: %s", path.c_str(), strerror(errno));
}

void finish_standard_output() {
  if (fflush(stdout) == 0 && ferror(stdout) == 0) return;
  fail(MachineLacks, "cannot write to standard output");
}

DeferredSignals::DeferredSignals() {
  struct sigaction record{};
  record.sa_handler = [](int number) { pending_signal = number; };
  for (int i = 0; i < 3; ++i) {
    sigaction(EndingSignals[i], nullptr, &earlier_[i]);
    if (earlier_[i].sa_handler != SIG_IGN) sigaction(EndingSignals[i], &record, nullptr);
  }
}

DeferredSignals::~DeferredSignals() {
  for (int i = 0; i < 3; ++i) sigaction(EndingSignals[i], &earlier_[i], nullptr);
  if (pending()) raise(pending_signal);
}

bool DeferredSignals::pending() { return pending_signal != 0; }

void DeferredSignals::throw_if_pending() {
  if (pending()) fail(MachineLacks, "interrupted");
}

StagedFiles::~StagedFiles() {
  for (const std::string& stand_in : stand_ins_) unlink(stand_in.c_str());
}

std::string StagedFiles::stage(const std::string& path, unsigned mode) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail(BadInput, "cannot write %s: it exists and is not a file", path.c_str());
  }
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  for (size_t number = paths_.size();; ++number) {
    std::string stand_in = text("%s.ingot-%d-%zu.part", folder.c_str(), getpid(), number);
    const Descriptor file{open(stand_in.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)};
    if (file.number < 0 && errno == EEXIST) continue;
    if (file.number < 0) fail_to_write(path);
    paths_.push_back(path);
    stand_ins_.push_back(stand_in);
    return stand_in;
  }
}

void StagedFiles::write(const std::string& path, const std::string& bytes) {
  FILE* file = fopen(stage(path).c_str(), "wb");
  if (file == nullptr) fail_to_write(path);
  const bool written = fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  if (fclose(file) != 0 || !written) fail_to_write(path);
}

void StagedFiles::commit() {
  DeferredSignals::throw_if_pending();
  for (size_t i = 0; i < paths_.size(); ++i) {
    if (rename(stand_ins_[i].c_str(), paths_[i].c_str()) != 0) fail_to_write(paths_[i]);
  }
  paths_.clear();
  stand_ins_.clear();
}

}  // namespace ingot::rt
