#include "cli/driver/options.h"

#include <algorithm>

#include "runtime/host/plan.h"

namespace ingot {

bool is_static(const Region& region) {
  return std::ranges::all_of(region,
                             [](const auto& dim) { return dim.range.low == dim.range.high; });
}

std::vector<DimValue> top_of(const Region& region) {
  std::vector<DimValue> sizes;
  for (const auto& [name, range] : region) sizes.push_back({name, range.high});
  return sizes;
}

std::string to_string(const Region& region) {
  std::string text;
  for (const auto& [name, range] : region) {
    text += (text.empty() ? "" : " ") + name + "=";
    text += rt::range_text({range.low, range.high, range.step});
  }
  return text;
}

bool ModelOptions::has_ranges() const {
  return std::ranges::any_of(dims, [](const DimSizes& dim) { return dim.range.has_value(); });
}

bool ModelOptions::is_plain() const {
  return std::ranges::all_of(dims, &DimSizes::is_fixed) && any_size.empty() && states.empty() &&
         !is_decoder();
}

std::vector<DimValue> ModelOptions::first_sizes() const {
  std::vector<DimValue> first;
  first.reserve(dims.size());
  for (const auto& [name, sizes, range] : dims)
    first.push_back({name, range ? range->high : sizes[0]});
  return first;
}

ImportOptions ModelOptions::import_at(const std::vector<DimValue>& sizes) const {
  ImportOptions options = import;
  for (const auto& [name, size] : sizes) options.dims[name] = size;
  return options;
}

ImportOptions ModelOptions::import_for(const Region& rung) const {
  ImportOptions options = import;
  for (const auto& [name, range] : rung) {
    if (range.low == range.high) {
      options.dims[name] = range.low;
    } else {
      options.ranges[name] = range;
    }
  }
  return options;
}

}  // namespace ingot
