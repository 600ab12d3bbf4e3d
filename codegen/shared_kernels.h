// Lets the rungs of a ladder share kernels. Steps whose code differs only in numbers get one
// functor, which takes those numbers when it is launched. See "Shared kernels" in docs/kernels.md.
#pragma once

#include <map>

#include "codegen/functors.h"
#include "ir/program/bundle.h"

namespace ingot {

/// Whether the step's template takes sizes at the launch.
bool can_be_shared(const Program& program, const Step& step);

/// Whether the variant is a rung on a GPU. Those for listed sizes keep kernels of their own.
bool shares_kernels(const Bundle& bundle, const Variant& variant);

class SharedKernels {
 public:
  explicit SharedKernels(const Bundle& bundle);

  /// As print_functor(), for one of the bundle's steps.
  Functor functor_of(const Program& program, const Step& step) const;
  TemplateChoice choice_of(const Step& step) const;

 private:
  struct Use {
    const Step* step;
    Functor outline;
  };

  void share(std::vector<Use>& uses, const std::string& outline);

  std::vector<std::string> texts_;
  /// Each functor's members are one of `texts_`.
  std::map<const Step*, std::pair<Functor, size_t>> shared_;
};

}  // namespace ingot
