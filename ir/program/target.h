// What a program is compiled for.
#pragma once

#include <cstdint>
#include <string>

namespace ingot {

struct Target {
  std::string name = "cpu";  ///< "cpu", "sm_80", ...
  int architecture = 0;      ///< 0 for the CPU, 90 for sm_90.
  int multiprocessors = 0;
  int shared_memory = 0;  ///< The most bytes that one block may have.

  bool is_gpu() const { return architecture > 0; }
  bool has_float8() const { return architecture >= 89; }
  bool has_wgmma() const { return architecture == 90; }
};

/// From "cpu", "sm_90" or a name such as "h100". Throws InputError, listing the choices.
Target target_named(const std::string& name);

enum class Precision : uint8_t { Model, Tf32, Fp16, Bf16 };

const char* name_of(Precision precision);

}  // namespace ingot
