#include "runtime/host/run_arrays.h"

namespace ingot::rt {

RunResult run_to_arrays(Runner& runner, const Plan& plan, const std::vector<const void*>& inputs,
                        const std::string& wanted) {
  const Model& model = runner.model();
  const List<TensorInfo> infos = model.variants[plan.variant].outputs;
  RunResult result{planned_arrays(model, plan, infos)};
  std::vector<void*> places(infos.size());
  for (size_t i = 0; i < infos.size(); ++i) {
    if (wanted[i] == 0) continue;
    result.outputs[i].bytes.resize(planned_bytes(model, plan, infos[i]));
    places[i] = result.outputs[i].bytes.data();
  }
  runner.enqueue(plan, inputs.data(), places.data());
  result.fault = runner.wait();
  for (size_t i = 0; i < infos.size(); ++i) {
    Array& output = result.outputs[i];
    for (size_t axis = 0; axis < output.shape.size(); ++axis) {
      output.shape[axis] = runner.output_size(i, axis);
    }
    if (wanted[i] != 0) output.bytes.resize(byte_count(output.dtype, output.shape));
  }
  return result;
}

}  // namespace ingot::rt
