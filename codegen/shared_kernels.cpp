#include "codegen/shared_kernels.h"

#include <algorithm>
#include <format>
#include <numeric>
#include <set>
#include <utility>

namespace ingot {
namespace {

/// A data member of a shared functor, and its value in each use.
struct Parameter {
  bool is_divisor = false;
  std::vector<int64_t> values;

  bool operator==(const Parameter&) const = default;
};

/// A number that all uses agree on stays a constant. Numbers that change together share a member.
std::string fill_blank(Blank blank, std::vector<int64_t> values,
                       std::vector<Parameter>& parameters) {
  if (blank == Blank::Grain) {
    return std::to_string(std::reduce(values.begin(), values.end(), int64_t{0},
                                      [](int64_t a, int64_t b) { return std::gcd(a, b); }));
  }
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return std::to_string(values[0]);
  const Parameter wanted{blank == Blank::Divisor, std::move(values)};
  const auto place = std::ranges::find(parameters, wanted) - parameters.begin();
  if (place == std::ssize(parameters)) parameters.push_back(wanted);
  return std::format("s{}", place);
}

}  // namespace

bool can_be_shared(const Program& program, const Step& step) {
  static const std::set<std::string> kTemplates{"attention_mma",
                                                "attention_wgmma",
                                                "contract_mma",
                                                "contract_pair_mma",
                                                "contract_patches_mma",
                                                "contract_patches_wgmma",
                                                "contract_simt",
                                                "contract_wgmma",
                                                "pointwise",
                                                "rows"};
  if (const auto* product = std::get_if<ProductKernel>(&step.kernel);
      product && product->chosen.choices > 0)
    return false;
  if (const auto* attention = std::get_if<AttentionKernel>(&step.kernel);
      attention &&
      (attention->band_low > 1 - attention->queries || attention->band_high < attention->keys))
    return false;
  return program.target.is_gpu() && kTemplates.contains(step.choice.name) &&
         !needs_wide_offsets(program, step);
}

bool shares_kernels(const Bundle& bundle, const Variant& variant) {
  if (!bundle.target().is_gpu() || bundle.variants.size() == 1 || !variant.entry.empty())
    return false;
  return std::ranges::any_of(bundle.ranges, [&](const OfferedRange& range) {
    const int64_t size = std::ranges::find(variant.dims, range.name, &DimValue::name)->size;
    return variant.program.true_sizes >= 0 || std::ranges::count(range.listed, size) == 0;
  });
}

SharedKernels::SharedKernels(const Bundle& bundle) {
  std::map<std::pair<std::string, std::string>, std::vector<Use>> alike;
  for (const Variant& variant : bundle.variants) {
    if (!shares_kernels(bundle, variant)) continue;
    for (const Step& step : variant.program.steps) {
      const bool is_only_own = variant.has_own_kernels && step.limit.per_row == 0;
      if (is_only_own || !can_be_shared(variant.program, step)) continue;
      Functor outline = print_outline(variant.program, step);
      std::vector<Use>& uses =
          alike[{to_string(step.choice.shared()), std::exchange(outline.members, {})}];
      uses.push_back({&step, std::move(outline)});
    }
  }
  for (auto& [key, uses] : alike) {
    const auto differs = [&](const Use& use) {
      return use.outline.blanks != uses[0].outline.blanks;
    };
    if (std::ranges::any_of(uses, differs)) share(uses, key.second);
  }
}

void SharedKernels::share(std::vector<Use>& uses, const std::string& outline) {
  std::vector<Parameter> parameters;
  std::string text;
  size_t done = 0, members_end = 0, blanks = 0;
  for (size_t at = outline.find(kBlankMark); at != std::string::npos;
       at = outline.find(kBlankMark, done)) {
    text.append(outline, done, at - done);
    done = at + 2;
    const size_t number = blanks++;
    const auto blank = static_cast<Blank>(outline[at + 1]);
    if (blank == Blank::Members) {
      members_end = text.size();
      continue;
    }
    std::vector<int64_t> values;
    values.reserve(uses.size());
    for (const Use& use : uses) values.push_back(use.outline.blanks[number]);
    text += fill_blank(blank, std::move(values), parameters);
  }
  text.append(outline, done);

  std::string members;
  for (size_t i = 0; i < parameters.size(); ++i)
    members += std::format("  {} s{};\n", parameters[i].is_divisor ? "Divisor" : "int", i);
  texts_.push_back(text.insert(members_end, members));
  for (size_t i = 0; i < uses.size(); ++i) {
    Functor& functor = uses[i].outline;
    functor.blanks = {};
    for (const auto& [is_divisor, values] : parameters)
      functor.sizes.push_back({values[i], is_divisor});
    shared_.emplace(uses[i].step, std::pair(std::move(functor), texts_.size() - 1));
  }
}

TemplateChoice SharedKernels::choice_of(const Step& step) const {
  return shared_.contains(&step) ? step.choice.shared() : step.choice;
}

Functor SharedKernels::functor_of(const Program& program, const Step& step) const {
  const auto found = shared_.find(&step);
  if (found == shared_.end()) return print_functor(program, step);
  Functor functor = found->second.first;
  functor.members = texts_[found->second.second];
  return functor;
}

}  // namespace ingot
