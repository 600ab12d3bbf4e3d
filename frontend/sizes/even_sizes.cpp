#include "frontend/sizes/even_sizes.h"

#include <algorithm>

#include "frontend/importer/scope.h"
#include "frontend/sizes/algebra.h"

namespace ingot {
namespace frontend {
namespace {

bool is_linear(Value scalar) {
  Builder& builder = *scalar.builder;
  if (builder.evaluate(scalar)) return true;
  return std::ranges::all_of(
      Algebra(builder).polynomial(integer_scalar(scalar)).terms, [&](const auto& term) {
        return term.first.empty() ||
               (term.first.size() == 1 && dimension_of({&builder, term.first[0]}));
      });
}

void require_even(const Operand& x) {
  for (const Operand& item : x.items) require_even(item);
  for (const auto& [axis, size] : x.sizes)
    require(is_linear(size), "it gives a shape that does not follow the size evenly");
  // A tensor that has the dimension is as large as a probe there, where the graph shows its making.
  if (x.kind != Operand::Kind::Tensor || !x.sizes.empty() || !follows_from_dimensions(x.value) ||
      !depends_on_dimensions(x.value)) {
    return;
  }
  require(
      x.value.node().count() <= kMostSizes && std::ranges::all_of(elements_of(x.value), is_linear),
      "it computes with the size");
}

Graph attempt_import(const LoadedModel& loaded, Inputs& inputs, const ImportOptions& options) {
  Context context(loaded.model(), loaded.files(), inputs, options);
  context.builder.limit_evaluation(kProbeSizes[0]);
  if (!options.ranges.empty()) context.inspect_result = require_even;
  Scope scope(context);
  for (const auto& [name, value] : inputs.declare(context.builder)) scope.define(name, value);
  const Outputs outputs = scope.run();
  for (size_t i = 0; i < outputs.size() && options.ranges.empty(); ++i)
    context.builder.output(loaded.model().graph.outputs[i].name, outputs[i].tensor());
  return context.builder.finish();
}

}  // namespace
}  // namespace frontend

Graph import_probe(const LoadedModel& model, const ImportOptions& options) {
  frontend::Inputs inputs(model.model().graph, options);
  while (true) {
    try {
      return frontend::attempt_import(model, inputs, options);
    } catch (const frontend::InputsFrozen&) {
      continue;
    }
  }
}

void require_even_sizes(const LoadedModel& model, ImportOptions options,
                        const std::string& dimension) {
  options.dims.erase(dimension);
  options.ranges[dimension] = {1, kProbeSizes.back()};
  import_probe(model, options);
}

}  // namespace ingot
