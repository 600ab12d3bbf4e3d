// The C interface. library.mk renames these functions after the program, and hides all the rest.
#include "runtime/library/api.h"
#include "runtime/host/generation/encoder.h"

#include <fcntl.h>
#include <unistd.h>

#include <vector>

#include "runtime/host/runner.h"
#include "runtime/host/text.h"
#include "runtime/host/weights_trailer.h"
#include "runtime/library/calls.h"
#include "runtime/library/descriptions.h"

/// All that a run needs is allocated here.
struct ingot_model_context {
  explicit ingot_model_context(ingot::rt::Placement placement)
      : runner(ingot::rt::model(), ingot_library_weights, placement) {
    runner.prepare_all();
  }

  ingot::rt::Runner runner;
  ingot::rt::Plan plan = plan_of(runner.model(), 0);
  ingot::rt::PlanDescription chosen{runner.model(), plan};
  /// For all of a variant's tensors, where the caller's arrays leave some out.
  std::vector<ingot::rt::GivenShape> shapes{runner.model().variants[0].inputs.size()};
  std::vector<const void*> inputs = std::vector<const void*>(shapes.size());
  std::vector<void*> outputs = std::vector<void*>(runner.model().variants[0].outputs.size());
};

namespace ingot::rt {
namespace {

/// A truncated library still loads. Touching what it lost would end the process, so the trailer is
/// read through a pipe: the system then reports an error.
void check_not_truncated() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return;
  WeightsTrailer trailer;
  const char* place = ingot_library_weights + model().weight_bytes;
  const bool there = write(ends[1], place, sizeof(trailer)) == sizeof(trailer) &&
                     read(ends[0], &trailer, sizeof(trailer)) == sizeof(trailer);
  close(ends[0]);
  close(ends[1]);
  if (there && trailer.ends(model().weight_bytes)) return;
  fail(BadInput, "this library is truncated or was altered: it should hold %s of weights",
       size_text(static_cast<double>(model().weight_bytes)).c_str());
}

const Offer& offer() {
  // Never destroyed, since other threads may still be running while the process exits.
  static const Offer* const made = new Offer(model());
  return *made;
}

ingot_model_context& checked(ingot_model_context* context) { return given(context, "the context"); }

template <class F>
void on_stream(Runner& runner, void* stream, F work) {
  runner.executor().borrow_stream(stream);
  work();
  runner.executor().return_stream();
}

void await(Runner& runner) {
  if (const int fault = runner.wait(); fault != 0) fail_on_fault(model(), fault);
}

void enqueue(ingot_model_context& context, const void* const* inputs, void* const* outputs,
             void* stream) {
  const Variant& variant = model().variants[context.plan.variant];
  if (has_encoder(model())) fail(BadInput, "a model with an encoder runs only in a generator");
  if (outputs == nullptr) fail(BadInput, "the array of outputs is NULL");
  for (size_t i = 0; i < variant.inputs.size(); ++i) {
    const TensorInfo& info = variant.inputs[i];
    if (!is_given_each_run(info)) continue;
    if (inputs == nullptr) fail(BadInput, "the array of inputs is NULL");
    context.inputs[i] = *inputs++;
    if (context.inputs[i] == nullptr && planned_bytes(model(), context.plan, info) > 0)
      fail(BadInput, "input '%s' is NULL", info.name);
  }
  for (size_t i = 0; i < variant.outputs.size(); ++i) {
    if (is_given_each_run(variant.outputs[i])) context.outputs[i] = *outputs++;
  }
  on_stream(context.runner, stream, [&] {
    context.runner.enqueue(context.plan, context.inputs.data(), context.outputs.data());
  });
}

template <class F>
void work_and_wait(ingot_model_context* context, F work) {
  Runner& runner = checked(context).runner;
  on_stream(runner, runner.executor().thread_stream(), [&] { work(runner); });
  await(runner);
}

void check_state(size_t state, const void* values) {
  if (state >= model().states.size()) {
    fail(BadInput, "there is no state %zu; the model has %zu", state, model().states.size());
  }
  if (values == nullptr) fail(BadInput, "the state's values are NULL");
}

}  // namespace

Placement ready_placement(const ingot_options* options) {
  const ingot_options chosen = options != nullptr ? *options : ingot_options{};
  if (chosen.device < 0 || chosen.threads < 0) {
    fail(BadInput, "the device and the number of threads cannot be negative");
  }
  check_not_truncated();
  return {chosen.device, chosen.threads};
}

}  // namespace ingot::rt

using namespace ingot::rt;

const ingot_offer* ingot_model_offer() {
  const ingot_offer* result = nullptr;
  guarded([&] { result = &offer().summary(); });
  return result;
}

const ingot_ranges* ingot_model_ranges() {
  const ingot_ranges* result = nullptr;
  guarded([&] { result = &offer().ranges(); });
  return result;
}

const ingot_description* ingot_model_describe() {
  const ingot_offer* all = ingot_model_offer();
  return all != nullptr ? all->variants : nullptr;
}

ingot_status ingot_model_verify() {
  return guarded([] {
    check_not_truncated();
    if (weights_are_intact(ingot_library_weights, model().weight_bytes, model().hash)) return;
    fail(BadInput, "this library's weights are damaged: they do not match their hash");
  });
}

ingot_status ingot_model_create(const ingot_options* options, ingot_model_context** context) {
  return guarded([&] {
    given(context, "the place for the new context") = nullptr;
    const Placement placement = ready_placement(options);
    const std::lock_guard lock(setup_mutex);
    *context = new ingot_model_context(placement);
  });
}

void ingot_model_destroy(ingot_model_context* context) {
  if (context == nullptr) return;
  guarded([&] { context->runner.wait(); });
  const std::lock_guard lock(setup_mutex);
  delete context;
}

ingot_status ingot_model_set_shapes(ingot_model_context* context, const ingot_shape* inputs,
                                    const ingot_description** chosen) {
  return guarded([&] {
    const List<TensorInfo> infos = model().variants[0].inputs;
    std::vector<GivenShape>& shapes = checked(context).shapes;
    for (size_t i = 0; i < infos.size(); ++i) {
      if (!is_given_each_run(infos[i])) continue;
      if (inputs == nullptr || (inputs->sizes == nullptr && inputs->rank > 0)) {
        fail(BadInput, "the shape of input '%s' is NULL", infos[i].name);
      }
      shapes[i] = {inputs->sizes, inputs->rank};
      ++inputs;
    }
    context->plan = find_plan(model(), shapes.data());
    context->chosen.describe(context->plan);
    if (chosen != nullptr) *chosen = &context->chosen.summary();
  });
}

ingot_status ingot_model_run(ingot_model_context* context, const void* const* inputs,
                             void* const* outputs) {
  return guarded([&] {
    Runner& runner = checked(context).runner;
    enqueue(*context, inputs, outputs, runner.executor().thread_stream());
    await(runner);
  });
}

ingot_status ingot_model_enqueue(ingot_model_context* context, const void* const* inputs,
                                 void* const* outputs, void* stream) {
  return guarded([&] { enqueue(checked(context), inputs, outputs, stream); });
}

ingot_status ingot_model_wait(ingot_model_context* context) {
  return guarded([&] { await(checked(context).runner); });
}

ingot_status ingot_model_poll(ingot_model_context* context) {
  return guarded([&] {
    if (Runner& runner = checked(context).runner; runner.executor().may_have_failed())
      await(runner);
  });
}

ingot_status ingot_model_watch(ingot_model_context* context, const void* const* places,
                               const uint32_t* values, size_t count) {
  return guarded([&] {
    if (checked(context).runner.is_watching()) fail(BadInput, "this context already has a watch");
    if (count > 0 && (places == nullptr || values == nullptr))
      fail(BadInput, "the places or the values to watch are NULL");
    std::vector<WatchedWord> words(count);
    for (size_t i = 0; i < count; ++i) {
      if (places[i] == nullptr || reinterpret_cast<uintptr_t>(places[i]) % sizeof(uint32_t) != 0)
        fail(BadInput, "watched place %zu is NULL, or not a multiple of 4", i);
      words[i] = {static_cast<const uint32_t*>(places[i]), values[i]};
    }
    const std::lock_guard lock(setup_mutex);
    work_and_wait(context, [&](Runner& runner) { runner.watch({words.data(), count}); });
  });
}

ingot_status ingot_model_confirm(ingot_model_context* context, int* changed) {
  return guarded([&] {
    const Runner& runner = checked(context).runner;
    const int fault = runner.executor().await_checkpoint();
    if (changed != nullptr) *changed = runner.saw_change() ? 1 : 0;
    if (fault != 0) fail_on_fault(model(), fault);
  });
}

ingot_status ingot_model_output_shape(ingot_model_context* context, size_t output, int64_t* sizes) {
  return guarded([&] {
    const Runner& runner = checked(context).runner;
    const List<TensorInfo> infos = runner.last_variant().outputs;
    for (size_t i = 0, shown = 0; i < infos.size(); ++i) {
      if (!is_given_each_run(infos[i]) || shown++ != output) continue;
      for (size_t axis = 0; axis < infos[i].shape.size(); ++axis) {
        if (sizes == nullptr) fail(BadInput, "the place for the sizes is NULL");
        sizes[axis] = runner.output_size(i, axis);
      }
      return;
    }
    fail(BadInput, "there is no output %zu", output);
  });
}

ingot_status ingot_model_seed(ingot_model_context* context, uint64_t seed) {
  return guarded([&] { checked(context).runner.seed(seed); });
}

ingot_status ingot_model_reset(ingot_model_context* context) {
  return guarded([&] { work_and_wait(context, [](Runner& runner) { runner.reset_state(); }); });
}

ingot_status ingot_model_get_state(ingot_model_context* context, size_t state, void* values) {
  return guarded([&] {
    check_state(state, values);
    work_and_wait(context, [&](Runner& runner) { runner.read_state(state, values); });
  });
}

ingot_status ingot_model_set_state(ingot_model_context* context, size_t state, const void* values) {
  return guarded([&] {
    check_state(state, values);
    work_and_wait(context, [&](Runner& runner) { runner.write_state(state, values); });
  });
}

const char* ingot_model_last_error() { return last_error; }
