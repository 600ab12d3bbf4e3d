// How to tell each kind of file that the compiler builds.
#pragma once

#include <cstdint>
#include <filesystem>

#include "runtime/host/file_roles.h"

namespace ingot {

/// A program or a shared library. Both end their weights with this mark.
constexpr rt::FileKind BinaryFile{"\177ELF", "INGOTWTS", SIZE_MAX};

/// For NAME.h, libNAME.a and libNAME.so.
inline rt::FileKind library_kind(const std::filesystem::path& file) {
  if (file.extension() == ".h") return {"/* The C interface of a model that was compiled by Ingot"};
  return {file.extension() == ".a" ? "!<arch>" : BinaryFile.start, BinaryFile.mark, SIZE_MAX};
}

}  // namespace ingot
