#include "ir/program/target.h"

#include <algorithm>
#include <cctype>

#include "ir/error.h"

namespace ingot {
namespace {

struct Card {
  const char* name;
  int architecture;
  int multiprocessors;
};

// A bare architecture stands for its most common data-centre card.
constexpr Card kCards[]{
    {"sm_80", 80, 108},   {"sm_86", 86, 72},     {"sm_89", 89, 142}, {"sm_90", 90, 132},
    {"sm_100", 100, 148}, {"sm_120", 120, 170},  {"a100", 80, 108},  {"a30", 80, 56},
    {"a10", 86, 72},      {"a10g", 86, 80},      {"a40", 86, 84},    {"a6000", 86, 84},
    {"rtx3090", 86, 82},  {"l4", 89, 58},        {"l40", 89, 142},   {"l40s", 89, 142},
    {"rtx4090", 89, 128}, {"h100", 90, 132},     {"h200", 90, 132},  {"gh200", 90, 132},
    {"b200", 100, 148},   {"rtx5090", 120, 170},
};

int shared_memory_of(int architecture) {
  if (architecture == 80) return 163 * 1024;
  return (architecture == 90 || architecture == 100 ? 227 : 99) * 1024;
}

}  // namespace

Target target_named(const std::string& name) {
  std::string lower = name;
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  if (lower == "cpu") return {};
  std::string choices = "cpu";
  for (const Card& card : kCards) {
    if (lower == card.name) {
      return {"sm_" + std::to_string(card.architecture), card.architecture, card.multiprocessors,
              shared_memory_of(card.architecture)};
    }
    choices += std::string(", ") + card.name;
  }
  throw InputError("unknown target '" + name + "'; give --target one of: auto, " + choices);
}

const char* name_of(Precision precision) {
  static constexpr const char* kNames[]{"model", "tf32", "fp16", "bf16"};
  return kNames[static_cast<int>(precision)];
}

}  // namespace ingot
