#include "cli/check/sizes.h"

#include <algorithm>
#include <random>

namespace ingot {
namespace {

constexpr int kRandomSizes = 6;
/// Of a longer ladder, this many rungs are checked at their capacities.
constexpr size_t kMostRungs = 24;

class SizeList {
 public:
  SizeList(const ModelOptions& wanted, const ModelGraphs& model) : model_(model) {
    for (const DimSizes& dim : wanted.dims) {
      const bool kept = std::ranges::count(model.ranges, dim.name, &OfferedRange::name) > 0;
      ranges_.push_back(kept ? dim.range : std::nullopt);
    }
  }

  std::vector<std::vector<DimValue>> run() {
    const std::vector<const VariantGraph*> chosen = chosen_variants();
    for (const VariantGraph* variant : chosen) add(within_ranges(variant->dims));
    if (model_.ranges.empty()) {
      if (!model_.row_dimension.empty()) add_uneven_rows();
      return std::move(all_);
    }
    const std::vector<DimValue>& first = model_.variants[0].dims;
    const std::vector<DimValue> lowest = with_each(first, [](SizeRange r) { return r.low; });
    add(lowest);
    add(with_each(first, [](SizeRange range) { return range.high; }));
    for (const VariantGraph* variant : chosen) add_next_sizes(*variant, lowest);
    std::mt19937_64 random(
        0);  // NOLINT(bugprone-random-generator-seed,cert-msc32-c,cert-msc51-cpp)
    for (int i = 0; i < kRandomSizes; ++i) {
      add(with_each(model_.variants[random() % model_.variants.size()].dims, [&](SizeRange range) {
        const auto choices = static_cast<uint64_t>((range.high - range.low) / range.step + 1);
        return range.low + static_cast<int64_t>(random() % choices) * range.step;
      }));
    }
    const auto is_rows = [&](const OfferedRange& one) { return one.name == model_.row_dimension; };
    if (!model_.row_dimension.empty() && std::ranges::none_of(model_.ranges, is_rows)) {
      add_uneven_rows();
    }
    return std::move(all_);
  }

 private:
  std::vector<const VariantGraph*> chosen_variants() const {
    const auto rungs =
        static_cast<size_t>(std::ranges::count(model_.variants, true, &VariantGraph::is_rung));
    std::vector<const VariantGraph*> chosen;
    size_t seen = 0;
    for (const VariantGraph& variant : model_.variants) {
      if (!variant.is_rung || seen++ * kMostRungs % rungs < kMostRungs) chosen.push_back(&variant);
    }
    return chosen;
  }

  void add(std::vector<DimValue> dims) {
    if (std::ranges::count(all_, dims) == 0) all_.push_back(std::move(dims));
  }

  template <class F>
  std::vector<DimValue> with_each(std::vector<DimValue> dims, F size_in) const {
    for (size_t i = 0; i < dims.size(); ++i) {
      if (const std::optional<SizeRange>& range = ranges_[i]) dims[i].size = size_in(*range);
    }
    return dims;
  }

  /// A rung's rows need not be a size that a caller may give.
  std::vector<DimValue> within_ranges(std::vector<DimValue> dims) const {
    for (DimValue& dim : dims) {
      const auto offered = std::ranges::find(model_.ranges, dim.name, &OfferedRange::name);
      if (offered == model_.ranges.end() || std::ranges::count(offered->listed, dim.size) > 0)
        continue;
      const auto [low, high, step] = offered->range;
      dim.size = std::clamp(dim.size + step - 1, low, high);
      dim.size -= (dim.size - low) % step;
    }
    return dims;
  }

  /// One step past a capacity is where the next rung holds the most padding.
  void add_next_sizes(const VariantGraph& rung, const std::vector<DimValue>& lowest) {
    const std::vector<DimValue> full = within_ranges(rung.dims);
    for (size_t i = 0; i < full.size(); ++i) {
      const std::optional<SizeRange>& range = ranges_[i];
      if (!range || !range->holds(full[i].size + range->step)) continue;
      std::vector<DimValue> dims = lowest;
      dims[i].size = full[i].size + range->step;
      add(std::move(dims));
    }
  }

  void add_uneven_rows() {
    std::vector<DimValue> dims = model_.variants[0].dims;
    int64_t& rows = std::ranges::find(dims, model_.row_dimension, &DimValue::name)->size;
    for (rows = 2; std::ranges::count(all_, dims) > 0;) ++rows;
    add(std::move(dims));
  }

  const ModelGraphs& model_;
  std::vector<std::optional<SizeRange>> ranges_;  ///< For each dimension.
  std::vector<std::vector<DimValue>> all_;
};

}  // namespace

std::vector<std::vector<DimValue>> sizes_to_check(const ModelOptions& wanted,
                                                  const ModelGraphs& model) {
  return SizeList(wanted, model).run();
}

}  // namespace ingot
