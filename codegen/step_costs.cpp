#include "codegen/step_costs.h"

#include <algorithm>
#include <map>

namespace ingot {
namespace {

/// What a GPU's kernel takes more if it tests positions against the true sizes.
constexpr double kMaskShare = 0.1;

/// Kernels overlap their launches from sm_90 on.
double launch_cost(const Target& target) {
  return !target.is_gpu() ? 1 : target.architecture >= 90 ? 1.6 : 3;
}

double work_cost(const Target& target, const Step& step, double bytes, double operations) {
  if (!target.is_gpu()) return bytes / 1e4 + operations / 1e5;
  const double per_us = 800.0 * target.multiprocessors * operations_per_cycle(target, step);
  return std::max(bytes / 1.5e6, operations / per_us);
}

double product_weight_bytes(const Program& program, const Step& step) {
  double bytes = 0;
  for (const BufferId id : step.reads()) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.kind == Buffer::Kind::Weight && std::holds_alternative<ProductKernel>(step.kernel))
      bytes += static_cast<double>(buffer.bytes());
  }
  return bytes;
}

double fixed_cost(const Program& program, const Step& step) {
  return launch_cost(program.target) +
         work_cost(program.target, step, product_weight_bytes(program, step), 0);
}

/// A product's first tiles wait for their weights, however long the rest take. So two runs of few
/// rows take much longer than one of both.
double whole_cost(const Program& program, const Step& step) {
  const double weights = product_weight_bytes(program, step);
  const double others = std::max(bytes_moved(program, step) - weights, 0.0);
  return fixed_cost(program, step) + work_cost(program.target, step, others, step.operations);
}

}  // namespace

double bytes_moved(const Program& program, const Step& step) {
  double written = 0;
  for (const BufferId id : step.writes())
    written += static_cast<double>(program.buffers[id].bytes());
  const auto only_updates = [&](const auto& kernel) {
    const size_t element = size_of(program.buffers[step.writes().at(0)].dtype);
    written = static_cast<double>(kernel.rows * kernel.columns) * static_cast<double>(element);
  };
  if (const auto* rows = std::get_if<RowsKernel>(&step.kernel); rows && step.role == "scatter")
    only_updates(*rows);
  if (const auto* scatter = std::get_if<ScatterKernel>(&step.kernel)) only_updates(*scatter);
  std::map<BufferId, double> reached;
  for (const Body* body : step.bodies()) {
    const std::vector<bool> live = body->live();
    for (size_t id = 0; id < live.size(); ++id) {
      const Place& place = body->code[id].place;
      if (!live[id] || place.buffer < 0) continue;
      const auto span = static_cast<double>(place.offset.max() - place.offset.min() + 1);
      reached[place.buffer] += place.indices.empty()
                                   ? span * static_cast<double>(size_of(body->code[id].dtype))
                                   : written;
    }
  }
  double read = 0;
  for (const auto& [id, bytes] : reached)
    read += std::min(bytes, static_cast<double>(program.buffers[id].bytes()));
  return written + read;
}

int operations_per_cycle(const Target& target, const Step& step) {
  constexpr int kFusedMultiplyAdd = 256;
  const std::string& name = step.choice.name;
  const bool uses_tensor_cores = name.ends_with("mma") || name == "cublaslt" ||
                                 name == "contract_unpacking" || name == "recurrence";
  if (!uses_tensor_cores) return kFusedMultiplyAdd;
  const int half_rate = target.tensor_rate;
  if (const auto* call = std::get_if<LibraryKernel>(&step.kernel);
      call && !is_half(call->element)) {
    return call->tf32 ? half_rate / 2 : kFusedMultiplyAdd;
  }
  if (const auto* product = std::get_if<ProductKernel>(&step.kernel);
      product && !is_half(product->element)) {
    if (!is_float(product->element)) return 2 * half_rate;
    return half_rate / (step.choice.field("split_tf32") != 0 ? 6 : 2);
  }
  return half_rate;
}

double rough_cost(const Program& program, bool idle) {
  double total = 0;
  for (const Step& step : program.steps) {
    const bool masks =
        program.target.is_gpu() && std::ranges::count(step.reads(), program.true_sizes) > 0;
    const double whole = (masks ? 1 + kMaskShare : 1) * whole_cost(program, step);
    const double least = fixed_cost(program, step) + kLeastWork + kIdleShare * whole;
    total += idle && step.limit.per_row > 0 ? std::min(whole, least) : whole;
  }
  return total;
}

double fixed_cost(const Program& program) {
  double total = 0;
  for (const Step& step : program.steps) total += fixed_cost(program, step);
  return total;
}

}  // namespace ingot
