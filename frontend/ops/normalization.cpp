// Normalisation layers. Statistics of 16-bit floats are taken in float32.
#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

double epsilon(const Call& call) { return call.real("epsilon", 1e-5); }

/// Input i, which has a value for each channel of x, in x's type and ready to broadcast.
Value per_channel(const Call& call, size_t i, Value x) {
  Shape shape = call.input(i).shape();
  require(!shape.empty() && std::ssize(shape) < std::max(x.rank(), 2) &&
              shape[0] == (x.rank() > 1 ? x.dim(1) : 1),
          "input ", i, " must have one value for each channel");
  if (x.rank() > 1) shape.resize(x.rank() - 1, 1);
  return reshape(cast(call.input(i), x.dtype()), shape);
}

Value scale_and_shift_channels(const Call& call, Value x) {
  return cast(x * per_channel(call, 1, x) + per_channel(call, 2, x), call.input(0).dtype());
}

Outputs batch_norm_training(const Call& call) {
  const Value x = widen(call.input(0));
  const Integers axes = joined({0}, range(2, x.rank()));
  const Normalized normalized = standardize(x, axes, epsilon(call));
  const Value centred = x - normalized.mean;
  const double momentum = call.real("momentum", 0.9);
  const auto updated = [&](Value old, Value current) {
    const Value fresh = reshape(current, old.shape()) * (1 - momentum);
    return cast(cast(old, x.dtype()) * momentum + fresh, old.dtype());
  };
  return {scale_and_shift_channels(call, normalized.values),
          updated(call.input(3), normalized.mean),
          updated(call.input(4), mean(centred * centred, axes, true))};
}

Outputs batch_norm(const Call& call) {
  if (call.flag("training_mode")) return batch_norm_training(call);
  // The shapes of the statistics say what "spatial" does, and training has more outputs.
  call.ignore({"is_test", "momentum", "spatial"});
  // One multiplication and one addition, which can be folded into a preceding product.
  const Value x = widen(call.input(0));
  const Value scale = per_channel(call, 1, x) / sqrt(per_channel(call, 4, x) + epsilon(call));
  const Value shift = per_channel(call, 2, x) - per_channel(call, 3, x) * scale;
  return cast(x * scale + shift, call.input(0).dtype());
}

Outputs instance_norm(const Call& call) {
  const Value x = call.input(0);
  return scale_and_shift_channels(call, standardize(x, range(2, x.rank()), epsilon(call)).values);
}

Outputs group_norm(const Call& call) {
  call.ignore({"stash_type"});
  const Value x = call.input(0);
  const int64_t groups = call.integer("num_groups");
  const Value normalized = standardize_groups(x, groups, epsilon(call));
  // Opset 18 has a scale for each group rather than each channel.
  if (call.opset() < 21 && call.input(1).dim(0) == groups) {
    return reshape(scale_and_shift_channels(call, normalized), x.shape());
  }
  return scale_and_shift_channels(call, reshape(normalized, x.shape()));
}

Integers trailing_axes(const Call& call) {
  const int rank = call.input(0).rank();
  return range(call.axis(rank, -1), rank);
}

Outputs layer_norm(const Call& call) {
  const Normalized normalized = standardize(call.input(0), trailing_axes(call), epsilon(call));
  Value y = normalized.values * cast(call.input(1), normalized.values.dtype());
  if (call.has_input(2)) y = y + cast(call.input(2), y.dtype());
  const DType stash = call.dtype("stash_type", DType::F32);
  return {cast(y, call.input(0).dtype()), cast(normalized.mean, stash),
          cast(normalized.inverse_deviation, stash)};
}

Outputs rms_norm(const Call& call) {
  const Normalized normalized = normalize_rms(call.input(0), trailing_axes(call), epsilon(call));
  const Value scale = call.input(1);
  return {cast(normalized.values * cast(scale, normalized.values.dtype()), scale.dtype()),
          cast(normalized.inverse_deviation, call.dtype("stash_type", DType::F32))};
}

Outputs mean_variance_norm(const Call& call) {
  const Value x = widen(call.input(0));
  Integers axes = call.has("axes") ? call.integers("axes") : Integers{0, 2, 3};
  if (axes.empty()) axes = range(0, x.rank());
  const bool is_experimental = call.opset() < 9;
  if (is_experimental && call.flag("across_channels")) axes = {0, 1, 2, 3};
  axes = normalize_axes(axes, x.rank());
  Value y = x - mean(x, axes, true);
  if (!is_experimental || call.flag("normalize_variance", true))
    y = y / (sqrt(mean(y * y, axes, true)) + call.real("epsilon", 1e-9));
  return cast(y, call.input(0).dtype());
}

Outputs lp_norm(const Call& call) {
  const Value x = widen(call.input(0));
  const Integers axes{call.axis(x.rank(), -1)};
  const int64_t p = call.integer("p", 2);
  require(p == 1 || p == 2, "'p' must be 1 or 2");
  const Value norm = p == 1 ? sum(abs(x), axes, true) : sqrt(sum(x * x, axes, true));
  return cast(select(equal(norm, 0.0), like(x, 0), x / norm), call.input(0).dtype());
}

Outputs local_response_norm(const Call& call) {
  const Value x = widen(call.input(0));
  const int64_t size = call.integer("size");
  require(size > 0 && size < kMaxExtent && x.rank() >= 2,
          "it needs channels and a positive 'size'");
  const Shape shape = joined(x.shape(), {size});
  Coords coords = variables(x.shape());
  coords[1] = coords[1] + Index::variable(x.rank(), size) - (size - 1) / 2;
  const Value window = call.builder().view(x, shape, {coords, {{coords[1], 0, x.dim(1)}}});
  const Value energy = mean(window * window, {x.rank()}, false);
  const Value base = energy * call.real("alpha", 1e-4) + call.real("bias", 1);
  return cast(x / map(ScalarOp::Pow, base, like(x, call.real("beta", 0.75))),
              call.input(0).dtype());
}

}  // namespace

Value standardize_groups(Value x, int64_t groups, double epsilon) {
  require(groups > 0 && x.dim(1) % groups == 0, "the channels do not divide into ", groups,
          " groups");
  const Value grouped =
      reshape(x, joined({x.dim(0), groups, x.dim(1) / groups}, part(x.shape(), 2)));
  return standardize(grouped, range(2, grouped.rank()), epsilon).values;
}

Operators normalization_operators() {
  return {
      {"BatchNormalization", batch_norm},
      {"GroupNormalization", group_norm},
      {"InstanceNormalization", instance_norm},
      {"LRN", local_response_norm},
      {"LayerNormalization", layer_norm},
      {"LpNormalization", lp_norm},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"RMSNormalization", rms_norm},
      {"SimplifiedLayerNormalization", rms_norm, "ONNX Runtime's name for RMSNormalization."},
  };
}

}  // namespace ingot::frontend
