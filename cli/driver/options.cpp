#include "cli/driver/options.h"

#include <algorithm>

namespace ingot {

bool ModelOptions::is_plain() const {
  const auto has_one_size = [](const DimSizes& dim) { return dim.sizes.size() == 1; };
  return std::ranges::all_of(dims, has_one_size) && any_size.empty() && states.empty() &&
         !is_decoder();
}

std::vector<DimValue> ModelOptions::first_sizes() const {
  std::vector<DimValue> first;
  first.reserve(dims.size());
  for (const DimSizes& dim : dims) first.push_back({dim.name, dim.sizes[0]});
  return first;
}

ImportOptions ModelOptions::import_at(const std::vector<DimValue>& sizes) const {
  ImportOptions options = import;
  for (const auto& [name, size] : sizes) options.dims[name] = size;
  return options;
}

}  // namespace ingot
