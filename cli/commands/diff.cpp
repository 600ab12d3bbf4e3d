// `ingot diff`.
#include <algorithm>
#include <filesystem>
#include <map>

#include "cli/commands/commands.h"
#include "cli/commands/verdict.h"
#include "ir/error.h"
#include "runtime/host/files.h"
#include "runtime/host/tensor_file.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

struct Side {
  enum class Kind : uint8_t { File, Archive, Folder };

  Kind kind;
  std::vector<rt::Array> arrays;
};

/// A sample's inputs are left out if it also has outputs. Arrays are named after their files.
std::vector<rt::Array> read_folder(const std::string& folder) {
  // Shorter names first puts output_2 before output_10.
  std::map<std::pair<size_t, std::string>, fs::path> files;
  bool has_outputs = false;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    const std::string name = path.stem();
    if (path.extension() != ".npy" && path.extension() != ".pb") continue;
    has_outputs = has_outputs || name.starts_with("output_");
    fs::path& chosen = files[{name.size(), name}];
    if (chosen.empty() || path.extension() == ".npy") chosen = path;
  }
  if (files.empty()) throw InputError(folder + " holds no .npy or .pb file");
  std::vector<rt::Array> arrays;
  for (const auto& [key, path] : files) {
    if (has_outputs && key.second.starts_with("input_")) continue;
    arrays.emplace_back(rt::read_array(path)).name = key.second;
  }
  return arrays;
}

Side read_side(const std::string& path) {
  if (rt::is_folder(path)) return {Side::Kind::Folder, read_folder(path)};
  std::vector<rt::Array> arrays = rt::read_arrays(path);
  if (arrays.empty()) throw InputError(path + " holds no arrays");
  if (path.ends_with(".npz") || arrays.size() > 1) return {Side::Kind::Archive, std::move(arrays)};
  arrays[0].name = fs::path(path).stem();
  return {Side::Kind::File, std::move(arrays)};
}

/// Two single files, or sides of different kinds with no name in common, can only pair by position.
bool pairs_by_position(const Side& expected, const Side& actual) {
  if (expected.kind == actual.kind) return expected.kind == Side::Kind::File;
  const auto is_in_actual = [&](const rt::Array& array) {
    return rt::find_array(actual.arrays, array.name) != nullptr;
  };
  return expected.arrays.size() == actual.arrays.size() &&
         std::ranges::none_of(expected.arrays, is_in_actual);
}

}  // namespace

int diff_command(const std::string& expected, const std::string& actual,
                 const ComparisonArguments& comparison) {
  reserve_verdict(comparison);
  const Side wanted = read_side(expected);
  const Side got = read_side(actual);
  const bool by_position = pairs_by_position(wanted, got);
  Verdict verdict{actual, expected};
  for (size_t i = 0; i < wanted.arrays.size(); ++i) {
    const rt::Array& array = wanted.arrays[i];
    const rt::Array* partner =
        by_position ? &got.arrays[i] : rt::find_array(got.arrays, array.name);
    verdict.comparisons.push_back(partner != nullptr
                                      ? rt::compare(array, *partner, comparison.tolerance)
                                      : rt::Comparison{array.name, "missing from " + actual});
  }
  for (const rt::Array& array : got.arrays) {
    if (by_position || rt::find_array(wanted.arrays, array.name) != nullptr) continue;
    verdict.comparisons.push_back({array.name, "missing from " + expected});
  }
  return report_verdict(verdict, comparison);
}

}  // namespace ingot
