#include "runtime/host/program/run.h"

#include "runtime/host/files.h"
#include "runtime/host/run_arrays.h"
#include "runtime/host/tensor_file.h"

namespace ingot::rt {
namespace {

bool is_shown(const Model& model, const TensorInfo& output) {
  return output.state < 0 || !model.states[output.state].internal;
}

bool is_state_output(const Model& model, const std::string& name) {
  for (const StateInfo& state : model.states) {
    if (name == state.output) return true;
  }
  return false;
}

std::vector<const void*> inputs_of_run(const Model& model, const Inputs& inputs, size_t run) {
  const List<TensorInfo> infos = model.variants[inputs.plan.variant].inputs;
  std::vector<const void*> pointers(infos.size());
  for (size_t i = 0; i < infos.size(); ++i) {
    const Array& array = inputs.arrays[i];
    if (array.bytes.empty() || (infos[i].state >= 0 && run > 0)) continue;
    const bool changes = array.shape.size() > infos[i].shape.size();
    pointers[i] = array.bytes.data() + (changes ? array.bytes.size() / inputs.runs * run : 0);
  }
  return pointers;
}

void report_fault(const Model& model, const Inputs& inputs, size_t run, int fault) {
  if (inputs.any_random) {
    print_notice(text("on random inputs, %s", fault_message(model, fault)));
  } else if (inputs.runs > 1) {
    fail(BadInput, "at position %zu of the sequence, %s", run, fault_message(model, fault));
  } else {
    fail_on_fault(model, fault);
  }
}

/// Drops internal state, and gives the others of a sequence their first axis.
std::vector<Array> as_shown(const Model& model, const Inputs& inputs, std::vector<Array> outputs,
                            bool as_sequence) {
  const List<TensorInfo> infos = model.variants[inputs.plan.variant].outputs;
  std::vector<Array> shown;
  for (size_t i = 0; i < infos.size(); ++i) {
    std::vector<int64_t>& shape = outputs[i].shape;
    if (as_sequence && infos[i].state < 0) {
      shape.insert(shape.begin(), static_cast<int64_t>(inputs.runs));
    }
    if (is_shown(model, infos[i])) shown.push_back(std::move(outputs[i]));
  }
  return shown;
}

}  // namespace

std::vector<Array> shown_outputs(const Model& model, const Inputs& inputs, bool as_sequence) {
  const List<TensorInfo> infos = model.variants[inputs.plan.variant].outputs;
  return as_shown(model, inputs, planned_arrays(model, inputs.plan, infos), as_sequence);
}

std::vector<Array> run_inputs(Runner& runner, const Inputs& inputs, const std::vector<Array>& saved,
                              bool as_sequence) {
  const Model& model = runner.model();
  runner.reset_state();
  for (size_t i = 0; i < saved.size(); ++i) runner.write_state(i, saved[i].bytes.data());

  const List<TensorInfo> infos = model.variants[inputs.plan.variant].outputs;
  std::vector<Array> outputs;
  for (size_t run = 0; run < inputs.runs; ++run) {
    std::string wanted;
    for (const TensorInfo& info : infos) {
      wanted += info.state < 0 || (run + 1 == inputs.runs && is_shown(model, info)) ? '\1' : '\0';
    }
    RunResult result =
        run_to_arrays(runner, inputs.plan, inputs_of_run(model, inputs, run), wanted);
    if (result.fault != 0) report_fault(model, inputs, run, result.fault);
    if (run == 0) {
      outputs = std::move(result.outputs);
      continue;
    }
    for (size_t i = 0; i < infos.size(); ++i) {
      if (result.outputs[i].shape != outputs[i].shape) {
        fail(BadInput,
             "--sequence cannot stack output '%s', whose shape changed at position %zu; make each "
             "run on its own, with --load-state and --save-state",
             infos[i].name, run);
      }
      outputs[i].bytes += result.outputs[i].bytes;
    }
  }
  return as_shown(model, inputs, std::move(outputs), as_sequence);
}

std::vector<Array> read_expectations(const Model& model, const std::string& path,
                                     std::vector<Array> outputs) {
  const bool folder = is_folder(path);
  const std::vector<Array> archive = model.states.size() > 0 && !folder && path.ends_with(".npz")
                                         ? read_arrays(path)
                                         : std::vector<Array>();
  std::vector<Array> wanted, expected;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string file = folder ? numbered_file(path, "output", i) : "";
    const bool absent = file.empty() && find_array(archive, outputs[i].name) == nullptr;
    if (absent && is_state_output(model, outputs[i].name) && outputs.size() > 1) continue;
    if (folder && absent)
      fail(BadInput, "%s has no output_%zu.npy or output_%zu.pb, for output '%s'", path.c_str(), i,
           i, outputs[i].name.c_str());
    if (folder) expected.push_back(read_array_like(file, outputs[i]));
    wanted.push_back(std::move(outputs[i]));
  }
  if (wanted.empty()) fail(BadInput, "%s holds none of the model's outputs", path.c_str());
  if (!folder) expected = read_expected(path, wanted);
  for (size_t i = 0; i < wanted.size(); ++i) expected[i].name = wanted[i].name;
  return expected;
}

}  // namespace ingot::rt
