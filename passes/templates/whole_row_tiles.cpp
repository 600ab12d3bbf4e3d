#include "passes/templates/whole_row_tiles.h"

#include <algorithm>
#include <format>

#include "passes/templates/wgmma_costs.h"

namespace ingot {
namespace {

/// A row kernel's start, in clock cycles, and the bytes that it moves in one on a multiprocessor.
constexpr double kLaunchCycles = 2500, kRowBytesPerCycle = 14.5;
/// Of that time. All blocks fold their rows at once, and the memory then idles.
constexpr double kSavedShare = 0.6;

/// Of tensors as large as the product's result, for each of their elements.
int bytes_for_element(const Program& program, const ProductKernel& kernel,
                      const std::vector<BufferId>& buffers) {
  size_t bytes = 0;
  for (const BufferId id : buffers) {
    if (program.buffers[id].count >= kernel.m * kernel.n)
      bytes += size_of(program.buffers[id].dtype);
  }
  return static_cast<int>(bytes);
}

/// For each element. A load counts for its widening.
int operations_of(const Body& body) {
  const std::vector<bool> live = body.live(), varying = body.varying(false);
  int operations = 0;
  for (size_t id = 0; id < live.size(); ++id) {
    if (live[id] && (varying[id] || body.code[id].kind == Instruction::Kind::Reduce)) ++operations;
  }
  return operations;
}

}  // namespace

std::optional<TemplateChoice> choose_whole_rows(const PipelineOptions& options,
                                                const Program& program, const ProductKernel& kernel,
                                                bool stored, const Step& product,
                                                const Step& rows) {
  const Body& body = kernel.whole_rows.value().folds.body;
  const int moved = bytes_for_element(program, kernel, rows.reads()) +
                    bytes_for_element(program, kernel, rows.writes());
  const int direct = moved - (stored ? 2 : 4);  // Beyond the product's own.
  EpilogueLoad load = kernel.load;
  load.operations += operations_of(body);
  load.bytes += direct;

  const std::vector<TemplateChoice> candidates =
      wgmma_candidates(options.target, kernel, load, false);
  const double apart = product.choice.cost + kLaunchCycles +
                       kSavedShare * static_cast<double>(kernel.m * kernel.n * moved) /
                           (kRowBytesPerCycle * options.target.multiprocessors);
  if (candidates.empty() || candidates[0].cost > apart) return {};
  const std::string& problem = product.choice.problem;
  return pick(options,
              std::format("{} whole={},{}", problem.substr(0, problem.find(kFurtherChoices)),
                          operations_of(body), direct),
              candidates);
}

}  // namespace ingot
