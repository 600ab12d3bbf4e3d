#include "codegen/shared_kernels.h"

#include <algorithm>
#include <bit>
#include <format>
#include <numeric>
#include <set>
#include <utility>

#include "codegen/spelling.h"

namespace ingot {
namespace {

/// A data member of a shared functor, and its value in each use.
struct Parameter {
  Blank kind = Blank::Value;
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
  if (std::ranges::count(values, values[0]) == std::ssize(values))
    return blank == Blank::Factor ? factor_literal(values[0]) : std::to_string(values[0]);
  const Parameter wanted{blank, std::move(values)};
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
                                                "contract_pair_wgmma",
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

const char* member_type(Blank kind) {
  return kind == Blank::Divisor ? "Divisor" : kind == Blank::Factor ? "float" : "int";
}

std::string factor_literal(int64_t bits) {
  return literal(Scalar::of(DType::F32, std::bit_cast<float>(static_cast<int32_t>(bits))));
}

SharedKernels::SharedKernels(const Bundle& bundle) {
  if (!bundle.target().is_gpu()) return;
  Alike alike;
  for (const Variant& variant : bundle.variants) {
    const bool is_rung = shares_kernels(bundle, variant);
    for (const Step& step : variant.program.steps) {
      const bool skips = step.limit.per_row > 0;
      const bool is_only_own = variant.has_own_kernels && !skips;
      add_use(alike, variant.program, step,
              is_rung && !is_only_own && can_be_shared(variant.program, step));
      if (is_rung && variant.has_own_kernels && skips) {
        Step& full = full_steps_[&step] = step;
        full.limit = {};
        add_use(alike, variant.program, full, false);
      }
    }
  }
  for (auto& [key, uses] : alike) {
    const auto differs = [&](const Use& use) {
      return use.outline.blanks != uses[0].outline.blanks;
    };
    if (std::ranges::any_of(uses, differs)) share(uses, std::get<1>(key), std::get<2>(key));
  }
}

void SharedKernels::add_use(Alike& alike, const Program& program, const Step& step,
                            bool with_sizes) {
  if (const auto* loop = std::get_if<LoopKernel>(&step.kernel)) {
    for (const Step& inner : loop->steps) add_use(alike, program, inner, false);
    return;
  }
  Functor outline = print_outline(program, step, with_sizes);
  const Key key{to_string(with_sizes ? step.choice.shared() : step.choice),
                std::exchange(outline.members, {}), with_sizes};
  alike[key].push_back({&step, std::move(outline)});
}

void SharedKernels::share(std::vector<Use>& uses, const std::string& outline, bool takes_sizes) {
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
    members += std::format("  {} s{};\n", member_type(parameters[i].kind), i);
  texts_.push_back(text.insert(members_end, members));
  for (size_t i = 0; i < uses.size(); ++i) {
    Functor& functor = uses[i].outline;
    functor.blanks = {};
    for (const auto& [kind, values] : parameters) functor.numbers.push_back({values[i], kind});
    shared_.emplace(uses[i].step, Shared{std::move(functor), texts_.size() - 1, takes_sizes});
  }
}

TemplateChoice SharedKernels::choice_of(const Step& step) const {
  const auto found = shared_.find(&step);
  return found != shared_.end() && found->second.takes_sizes ? step.choice.shared() : step.choice;
}

const Step* SharedKernels::for_full_runs(const Step& step) const {
  const auto found = full_steps_.find(&step);
  return found == full_steps_.end() ? nullptr : &found->second;
}

Functor SharedKernels::functor_of(const Program& program, const Step& step) const {
  const auto found = shared_.find(&step);
  if (found == shared_.end()) return print_functor(program, step);
  Functor functor = found->second.functor;
  functor.members = texts_[found->second.text];
  return functor;
}

}  // namespace ingot
