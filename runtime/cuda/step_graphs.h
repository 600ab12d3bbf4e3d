// Launches a model's steps on the context's stream: one by one, or into graphs that can be
// replayed.
#pragma once

#include <compare>
#include <map>
#include <string>
#include <vector>

#include "runtime/cuda/capture.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/launch_failure.h"
#include "runtime/model.h"

namespace ingot::rt {

class StepGraphs {
 public:
  /// A variant's steps [first, end). `is_full` is as in Context.
  struct Part {
    size_t variant, first, end;
    bool is_full;

    auto operator<=>(const Part&) const = default;
  };

  struct Captured {
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph;
    size_t launches = 0;
  };

  StepGraphs(const Model& model, const Context& context, const std::string& gpu_name)
      : model_(model), context_(context), gpu_name_(gpu_name) {}

  void launch_step(List<StepInfo> steps, size_t index, bool wait, bool is_full = false) const {
    const StepInfo& step = steps[index];
    const auto doing = [&] {
      return text("launching step %zu, %s (%s), compiled for %s, on the %s", index, step.kernel,
                  step.nodes, model_.target, gpu_name_.c_str());
    };
    try {
      Context context = context_;
      context.is_full = is_full;
      step.run(context);
    } catch (const LaunchFailure& failure) {
      fail(MachineLacks, "%s failed with status %d while %s: %s", failure.function, failure.status,
           doing().c_str(), failure.cause);
    }
    cudaError_t error = cudaGetLastError();
    if (error == cudaSuccess && wait) error = cudaStreamSynchronize(stream());
    if (error != cudaSuccess) check(error, doing().c_str());
  }

  /// Captures the graphs that a run of these steps may need. Returns the launches in one.
  size_t prepare(size_t variant, size_t first, size_t end) {
    if (model_.runnable(variant).rows_offset >= 0) captured({variant, first, end, true});
    return captured({variant, first, end, false}).launches;
  }

  /// The part as one graph, captured on first use.
  const Captured& captured(const Part& part) {
    Captured& ready = graphs_[part];
    if (ready.graph.handle != nullptr) return ready;
    // Relaxed, because a step's first launch may set up a library.
    check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "starting a graph");
    Owned<cudaGraph_t, cudaGraphDestroy> graph;
    try {
      capture_steps(part);
    } catch (const Failure&) {
      cudaStreamEndCapture(stream(), &graph.handle);  // Or the caller could not synchronise again.
      throw;
    }
    check(cudaStreamEndCapture(stream(), &graph.handle), "capturing the graph");
    check(cudaGraphGetNodes(graph.handle, nullptr, &ready.launches), "counting kernels");
    // Never cudaGraphUpload(): see "Graphs with branches" in docs/kernels.md.
    check(cudaGraphInstantiate(&ready.graph.handle, graph.handle, 0), "preparing the graph");
    return ready;
  }

 private:
  cudaStream_t stream() const { return static_cast<cudaStream_t>(context_.queue); }

  /// Each step follows the last nodes of those that it waits for, and of no others. The steps
  /// before `first` have ended when the graph starts.
  void capture_steps(const Part& part) const {
    const List<StepInfo> steps = model_.runnable(part.variant).steps;
    std::vector<std::vector<cudaGraphNode_t>> ends(part.first + 1);
    for (size_t i = part.first; i < part.end; ++i) {
      if (steps[i].awaited.size() > 0) {
        std::vector<cudaGraphNode_t> nodes;
        for (const int other : steps[i].awaited)
          nodes.insert(nodes.end(), ends[other + 1].begin(), ends[other + 1].end());
        set_captured_end(stream(), nodes);
      }
      launch_step(steps, i, false, part.is_full);
      ends.push_back(captured_end(stream()));
    }
  }

  const Model& model_;
  const Context& context_;
  const std::string& gpu_name_;
  std::map<Part, Captured> graphs_;
};

}  // namespace ingot::rt
