#include "runtime/library/descriptions.h"

namespace ingot::rt {

PlanDescription::PlanDescription(const Model& model, const Plan& plan) : model_(model) {
  // With room for any variant, the tensors and their sizes never move.
  for (const Variant& variant : model.variants) {
    size_t axes = 0;
    for (const TensorInfo& info : variant.inputs) axes += info.shape.size();
    for (const TensorInfo& info : variant.outputs) axes += info.shape.size();
    sizes_.reserve(axes);
    tensors_.reserve(variant.inputs.size() + variant.outputs.size());
  }
  describe(plan);
}

void PlanDescription::describe(const Plan& plan) {
  tensors_.clear();
  sizes_.clear();
  const size_t inputs = add_tensors(plan, model_.variants[plan.variant].inputs);
  const size_t outputs = add_tensors(plan, model_.variants[plan.variant].outputs);
  summary_ = {model_.name,
              model_.hash,
              model_.target,
              model_.precision,
              inputs,
              tensors_.data(),
              outputs,
              tensors_.data() + inputs,
              model_.weight_bytes,
              model_.arena_bytes};
}

size_t PlanDescription::add_tensors(const Plan& plan, List<TensorInfo> infos) {
  const size_t before = tensors_.size();
  for (const TensorInfo& info : infos) {
    if (!is_given_each_run(info)) continue;
    tensors_.push_back({info.name, name_of(info.dtype), info.shape.size(),
                        sizes_.data() + sizes_.size(), planned_bytes(model_, plan, info)});
    for (size_t axis = 0; axis < info.shape.size(); ++axis) {
      sizes_.push_back(planned_size(model_, plan, info, axis));
    }
  }
  return tensors_.size() - before;
}

Offer::Offer(const Model& model) {
  for (size_t i = 0; i < model.variants.size(); ++i) {
    variants_.push_back(plans_.emplace_back(model, plan_of(model, i)).summary());
  }
  for (const TensorInfo& info : model.variants[0].inputs) {
    if (is_given_each_run(info)) axes_.push_back(info.row_axis);
  }
  for (const StateInfo& state : model.states) {
    states_.push_back(
        {state.input, name_of(state.dtype), state.shape.size(), state.shape.begin(), state.bytes});
  }
  summary_ = {variants_.size(), variants_.data(), has_rows(model) ? model.row_dimension : nullptr,
              axes_.data(),     states_.size(),   states_.data()};
  add_ranges(model);
}

void Offer::add_ranges(const Model& model) {
  for (const auto& [name, span, listed] : model.ranges) {
    ranges_.push_back({name, span.low, span.high, span.step, listed.size(), listed.begin()});
  }
  for (const TensorInfo& info : most_general(model, 0).inputs) {
    if (!is_given_each_run(info)) continue;
    std::vector<int>& axes = range_axes_.emplace_back(info.shape.size(), -1);
    for (size_t axis = 0; axis < info.axes.size(); ++axis) axes[axis] = info.axes[axis].range;
    if (info.row_axis >= 0) axes[info.row_axis] = model.row_range;
    range_axes_of_inputs_.push_back(axes.data());
  }
  all_ranges_ = {ranges_.size(), ranges_.data(), range_axes_of_inputs_.data()};
}

}  // namespace ingot::rt
