// Which values are better given zeros in their padding where they are made, than where that is
// needed. The kernel that makes one then stores it once, for all its readers. Nothing's result
// depends on this: an operator that finds no zeros masks its operand itself.
#pragma once

#include <map>

#include "frontend/sizes/sized.h"

namespace ingot::frontend {

class Lookahead {
 public:
  /// `nodes` are those of `graph`, in order.
  Lookahead(const ModelGraph& graph, const std::vector<const ModelNode*>& nodes);

  Operand prepared(const std::string& name, Operand value) const;

 private:
  /// From the least to the most.
  enum class Wish : uint8_t { None, Finite, ZeroBorders, Zeros };

  void wish(const ModelNode& node, size_t input, Wish wish);
  void visit(const ModelNode& node);
  bool is_weight(const ModelNode& node, size_t input) const;
  bool is_softmax(const std::string& name, int depth) const;

  const ModelGraph& graph_;
  std::map<std::string, const ModelNode*> makers_;
  std::map<std::string, Wish> wishes_;
};

}  // namespace ingot::frontend
