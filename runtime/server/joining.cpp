#include "runtime/server/joining.h"

#include <algorithm>
#include <string_view>

#include "runtime/host/padding.h"

namespace ingot::rt {
namespace {

/// How many runs along an axis an array consists of.
size_t lines_before(const Array& array, size_t axis) {
  size_t lines = 1;
  for (size_t outer = 0; outer < axis; ++outer) lines *= array.shape[outer];
  return lines;
}

}  // namespace

JoinedRun::JoinedRun(const Model& model, size_t most) : model_(model) {
  const List<TensorInfo> inputs = model.variants[0].inputs;
  for (const Property& property : model.properties) {
    const std::string_view key = property.key, name = property.value;
    if (key == PaddedDimension) range_ = range_named(model, property.value);
    if (key == PaddingMask)
      mask_ = static_cast<int>(std::ranges::find(inputs, name, &TensorInfo::name) - inputs.begin());
  }
  requests_.reserve(most);
}

void JoinedRun::start(const InferRequest& first) {
  general_ = &most_general(model_, model_.variants[first.plan.variant].family);
  requests_.assign(1, &first);
  plan_ = first.plan;
  own_positions_ = plan_.rows * length_of(plan_);
  may_pad_ = can_be_padded(first);
}

Plan JoinedRun::with_length(int64_t rows, int64_t length) const {
  Plan plan = plan_;
  if (range_ >= 0) plan.sizes[range_] = length;
  return with_rows(model_, plan, rows);
}

bool JoinedRun::can_be_padded(const InferRequest& request) const {
  const int64_t length = length_of(request.plan);
  if (range_ < 0 || !model_.ranges[range_].span.holds(length)) return false;
  if (mask_ < 0) return true;
  const Array& mask = request.inputs[mask_];
  const List<AxisInfo> axes = general_->inputs[mask_].axes;
  const size_t axis = std::ranges::find(axes, range_, &AxisInfo::range) - axes.begin();
  if (axis == axes.size() || mask.count() == 0) return false;
  const size_t lines = lines_before(mask, axis), step = mask.count() / lines / length;
  for (size_t i = 0; i < lines * step; ++i) {
    if (mask.at(i / step * step * length + i % step) != 1) return false;
  }
  return true;
}

bool JoinedRun::has_equal_shared_inputs(const InferRequest& request) const {
  for (size_t i = 0; i < general_->inputs.size(); ++i) {
    const TensorInfo& info = general_->inputs[i];
    if (info.row_axis >= 0 || info.frozen != nullptr) continue;
    if (requests_[0]->inputs[i].bytes != request.inputs[i].bytes) return false;
  }
  return true;
}

bool JoinedRun::add(const InferRequest& request) {
  if (model_.variants[request.plan.variant].family != general_->family) return false;
  const int64_t length = length_of(request.plan), rows = plan_.rows + request.plan.rows;
  const bool may_pad = may_pad_ && can_be_padded(request);
  Plan alike = request.plan;
  if (may_pad) alike.sizes[range_] = length_of(plan_);
  if (!differ_only_in_rows(model_, plan_, alike) || !has_equal_shared_inputs(request)) return false;

  const int64_t longest = std::max(length, length_of(plan_));
  const Plan joined = with_length(rows, longest);
  const auto has_room = [&](const Variant& variant) {
    return variant.rows >= rows && serves(model_, variant, joined);
  };
  if (std::ranges::none_of(model_.variants, has_room)) return false;
  const int64_t own_positions = own_positions_ + request.plan.rows * length;
  if (own_positions < rows * longest) {
    const auto [low, high, step] = model_.ranges[range_].span;
    const int64_t mean = low + (own_positions / rows - low + step - 1) / step * step;
    const double apart =
        planned_cost(model_, with_length(rows, mean)) + planned_cost(model_, with_length(1, low));
    if (planned_cost(model_, joined) > apart) return false;
  }
  requests_.push_back(&request);
  plan_ = joined;
  own_positions_ = own_positions;
  may_pad_ = may_pad;
  return true;
}

Array JoinedRun::resized(Array array, const TensorInfo& info, int64_t length) const {
  for (size_t axis = 0; axis < info.axes.size() && range_ >= 0; ++axis) {
    if (info.axes[axis].range != range_ || array.shape[axis] == length) continue;
    const size_t lines = lines_before(array, axis),
                 from = lines == 0 ? 0 : array.bytes.size() / lines;
    const size_t to = from / array.shape[axis] * length;
    std::string bytes(lines * to, '\0');
    for (size_t line = 0; line < lines; ++line)
      array.bytes.copy(&bytes[line * to], std::min(from, to), line * from);
    array.bytes = std::move(bytes);
    array.shape[axis] = length;
  }
  return array;
}

std::vector<Array> JoinedRun::inputs() const {
  std::vector<Array> all(general_->inputs.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const TensorInfo& info = general_->inputs[i];
    if (info.row_axis < 0) {
      all[i] = requests_[0]->inputs[i];
      continue;
    }
    std::vector<Array> padded(requests_.size());
    std::vector<const Array*> parts;
    for (size_t member = 0; member < padded.size(); ++member) {
      const Array& given = requests_[member]->inputs[i];
      if (is_padded(member)) padded[member] = resized(given, info, length_of(plan_));
      parts.push_back(is_padded(member) ? &padded[member] : &given);
    }
    for (size_t line = 0, lines = lines_before(*parts[0], info.row_axis); line < lines; ++line) {
      for (const Array* part : parts) {
        const size_t bytes = part->bytes.size() / lines;
        all[i].bytes.append(part->bytes, bytes * line, bytes);
      }
    }
  }
  return all;
}

Array JoinedRun::share_of(const Array& joined, size_t index, size_t member) const {
  const TensorInfo& info = general_->outputs[index];
  const Plan& own = requests_[member]->plan;
  if (info.row_axis < 0) return resized(joined, info, length_of(own));
  int64_t first = 0;
  for (size_t earlier = 0; earlier < member; ++earlier) first += requests_[earlier]->plan.rows;
  Array part{joined.name, joined.dtype, joined.shape, ""};
  part.shape[info.row_axis] = joined.shape[info.row_axis] / plan_.rows * own.rows;
  for (size_t line = 0, lines = lines_before(joined, info.row_axis); line < lines; ++line) {
    const size_t row_bytes = joined.bytes.size() / lines / plan_.rows;
    part.bytes.append(joined.bytes, (line * plan_.rows + first) * row_bytes, own.rows * row_bytes);
  }
  return resized(std::move(part), info, length_of(own));
}

}  // namespace ingot::rt
