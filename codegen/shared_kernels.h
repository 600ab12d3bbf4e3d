// Lets layers, and the rungs of a ladder, share kernels. Steps whose code differs only in numbers
// get one functor, which takes those at the launch. See "Shared kernels" in docs/kernels.md.
#pragma once

#include <map>
#include <tuple>

#include "codegen/functors.h"
#include "ir/program/bundle.h"

namespace ingot {

/// Whether the step's template takes sizes at the launch.
bool can_be_shared(const Program& program, const Step& step);

/// Whether the variant is a rung on a GPU. Those for listed sizes keep kernels of their own.
bool shares_kernels(const Bundle& bundle, const Variant& variant);

const char* member_type(Blank kind);
std::string factor_literal(int64_t bits);

class SharedKernels {
 public:
  explicit SharedKernels(const Bundle& bundle);

  /// As print_functor(), for one of the bundle's steps.
  Functor functor_of(const Program& program, const Step& step) const;
  TemplateChoice choice_of(const Step& step) const;
  /// The step as a static build has it, which cannot skip rows, if its rung may have both.
  const Step* for_full_runs(const Step& step) const;

 private:
  struct Use {
    const Step* step;
    Functor outline;
  };

  /// The configuration, the outline, and whether that has blanks for sizes.
  using Key = std::tuple<std::string, std::string, bool>;
  using Alike = std::map<Key, std::vector<Use>>;
  struct Shared {
    Functor functor;
    size_t text;  ///< The functor's members, among `texts_`.
    bool takes_sizes;
  };

  static void add_use(Alike& alike, const Program& program, const Step& step, bool with_sizes);
  void share(std::vector<Use>& uses, const std::string& outline, bool takes_sizes);

  std::vector<std::string> texts_;
  std::map<const Step*, Shared> shared_;
  std::map<const Step*, Step> full_steps_;
};

}  // namespace ingot
