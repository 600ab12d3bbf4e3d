// The C interface. library.mk renames these functions after the program, and hides all the rest.
#include "runtime/library/api.h"

#include <cstdio>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/host/executor.h"
#include "runtime/host/text.h"

/// Defined by weights.cpp.
extern "C" const char* const ingot_library_weights;

struct ingot_model_context {
  std::unique_ptr<ingot::rt::Executor> executor;
};

namespace ingot::rt {
namespace {

thread_local char last_error[1024];

/// Allocating or freeing GPU memory would spoil a graph that another thread is capturing.
std::mutex setup_mutex;

template <class F>
ingot_status guarded(F body) {
  const auto report = [](int status, const char* message) {
    snprintf(last_error, sizeof(last_error), "%s", message);
    return static_cast<ingot_status>(status);
  };
  try {
    body();
    return INGOT_OK;
  } catch (const Failure& failure) {
    return report(failure.status, failure.message.c_str());
  } catch (const std::bad_alloc&) {
    return report(INGOT_MACHINE_LACKS, "out of memory");
  } catch (const std::exception& error) {
    return report(INGOT_MACHINE_LACKS, error.what());
  }
}

std::vector<ingot_tensor> open_tensors(List<TensorInfo> infos) {
  std::vector<ingot_tensor> tensors;
  for (const TensorInfo& info : infos) {
    if (info.frozen != nullptr) continue;
    tensors.push_back(
        {info.name, name_of(info.dtype), info.shape.size(), info.shape.begin(), info.bytes});
  }
  return tensors;
}

struct Description {
  const Model& model = rt::model();
  std::vector<ingot_tensor> inputs = open_tensors(model.inputs);
  std::vector<ingot_tensor> outputs = open_tensors(model.outputs);
  ingot_description summary{model.name,         model.hash,       model.target,   model.precision,
                            inputs.size(),      inputs.data(),    outputs.size(), outputs.data(),
                            model.weight_bytes, model.arena_bytes};
};

const ingot_description& description() {
  // Never destroyed, since other threads may still be running while the process exits.
  static const Description* const made = new Description;
  return made->summary;
}

Executor& executor_of(ingot_model_context* context) {
  if (context == nullptr) fail(BadInput, "the context is NULL");
  return *context->executor;
}

void check_pointers(const void* const* inputs, void* const* outputs) {
  const ingot_description& wanted = description();
  if (outputs == nullptr) fail(BadInput, "the array of outputs is NULL");
  for (size_t i = 0; i < wanted.input_count; ++i) {
    if (inputs == nullptr) fail(BadInput, "the array of inputs is NULL");
    if (inputs[i] != nullptr || wanted.inputs[i].bytes == 0) continue;
    fail(BadInput, "input '%s' is NULL", wanted.inputs[i].name);
  }
}

void await(Executor& executor) {
  if (const int fault = executor.wait(); fault != 0) fail_on_fault(model(), fault);
}

}  // namespace
}  // namespace ingot::rt

using namespace ingot::rt;

const ingot_description* ingot_model_describe() {
  const ingot_description* result = nullptr;
  guarded([&] { result = &description(); });
  return result;
}

ingot_status ingot_model_create(const ingot_options* options, ingot_model_context** context) {
  return guarded([&] {
    if (context == nullptr) fail(BadInput, "the place for the new context is NULL");
    *context = nullptr;
    const ingot_options chosen = options != nullptr ? *options : ingot_options{};
    if (chosen.device < 0 || chosen.threads < 0) {
      fail(BadInput, "the device and the number of threads cannot be negative");
    }
    description();  // So that no run has to make it.
    const std::lock_guard lock(setup_mutex);
    auto made = std::make_unique<ingot_model_context>();
    made->executor.reset(
        open_executor(model(), ingot_library_weights, {chosen.device, chosen.threads}));
    *context = made.release();
  });
}

void ingot_model_destroy(ingot_model_context* context) {
  if (context == nullptr) return;
  guarded([&] { context->executor->wait(); });
  const std::lock_guard lock(setup_mutex);
  delete context;
}

ingot_status ingot_model_run(ingot_model_context* context, const void* const* inputs,
                             void* const* outputs) {
  return guarded([&] {
    Executor& executor = executor_of(context);
    check_pointers(inputs, outputs);
    executor.enqueue(inputs, outputs, executor.thread_stream());
    await(executor);
  });
}

ingot_status ingot_model_enqueue(ingot_model_context* context, const void* const* inputs,
                                 void* const* outputs, void* stream) {
  return guarded([&] {
    Executor& executor = executor_of(context);
    check_pointers(inputs, outputs);
    executor.enqueue(inputs, outputs, stream);
  });
}

ingot_status ingot_model_wait(ingot_model_context* context) {
  return guarded([&] { await(executor_of(context)); });
}

const char* ingot_model_last_error() { return last_error; }
