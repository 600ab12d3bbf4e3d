// `ingot check`.
#include "cli/check/check.h"

#include "cli/commands/arguments.h"
#include "cli/commands/commands.h"
#include "cli/commands/verdict.h"

namespace ingot {

int check_command(const ModelArguments& arguments, const ComparisonArguments& comparison) {
  reserve_verdict(comparison);
  const PipelineOptions pipeline = pipeline_options(arguments);
  const CheckOptions options{model_options(arguments), pipeline, comparison.tolerance};
  return report_verdict(check_model(options), comparison);
}

}  // namespace ingot
