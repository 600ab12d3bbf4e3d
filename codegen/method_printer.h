// Prints bodies as the member functions that functors of several kinds have.
#pragma once

#include "codegen/body_printer.h"

namespace ingot {

std::string method(const std::string& signature, const std::string& statements);

class MethodPrinter {
 public:
  MethodPrinter(FunctorFields& fields, const TemplateChoice& choice)
      : fields_(fields), choice_(choice) {}

 protected:
  std::string returning(const std::string& signature, const Body& body,
                        const char* first = nullptr);
  std::string pointing(const std::string& signature, BufferId buffer);
  std::string pointer_of(const Operand& operand);
  std::string layout(const Operand& operand, const char* name);
  std::string addressed(const Operand& operand, const char* name);
  std::string address(const Operand& operand, const char* name, const char* batch);
  /// A kernel may store where it loaded, so the loads come first here too.
  std::string in_one_phase(const Body& body, VariableNames names, const std::string& parameters,
                           const char* first = nullptr);
  std::string in_two_phases(const Body& body, VariableNames names, const std::string& point,
                            const std::string& sums, bool mends = false, bool is_next = false);

  FunctorFields& fields_;
  const TemplateChoice& choice_;
};

/// A functor's members, apart from its data.
std::string product_members(FunctorFields& fields, const TemplateChoice& choice,
                            const ProductKernel& kernel);
std::string attention_members(FunctorFields& fields, const TemplateChoice& choice,
                              const AttentionKernel& kernel);
/// Those that a product has for its attention.
std::string whole_heads_members(FunctorFields& fields, const TemplateChoice& choice,
                                const WholeHeads& heads);

}  // namespace ingot
