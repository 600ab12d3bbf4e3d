// Operators that only rearrange elements.
#include <algorithm>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

Outputs identity(const Call& call) { return {call.operand(0)}; }

Outputs import_reshape(const Call& call) {
  const Value x = call.input(0);
  const Integers target = call.known_integers(1, "its shape");
  const bool allows_zero = call.flag("allowzero");
  Shape shape = target;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 0 && !allows_zero) shape[i] = x.dim(static_cast<int64_t>(i));
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    require(std::ranges::count(shape, -1) == 0, "its shape has more than one -1");
    const int64_t others = element_count(shape);
    if (others > 0) {
      *open = x.node().count() / others;
    } else {
      // Like ONNX Runtime, leaves the empty axes out of both counts.
      const auto filled = [](Shape sizes) {
        std::erase(sizes, 0);
        return element_count(sizes);
      };
      *open = filled(x.shape()) / filled(shape);
    }
  }
  if (element_count(shape) != x.node().count()) {
    refuse("cannot reshape ", x.shape(), " to [", join(target, ", "), "]");
  }
  return reshape(x, shape);
}

Outputs import_flatten(const Call& call) {
  const Value x = call.input(0);
  const int axis = call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(x.rank(), 1);
  return reshape(x,
                 {element_count(part(x.shape(), 0, axis)), element_count(part(x.shape(), axis))});
}

Outputs squeeze(const Call& call) {
  const Value x = call.input(0);
  const Integers axes = call.attribute_or_input("axes", 1).value_or(Integers{});
  std::vector<bool> named(x.rank());
  for (const int64_t axis : axes) {
    require(x.dim(axis) == 1, "axis ", axis, " has the size ", x.dim(axis), ", not 1");
    named[normalize_axis(axis, x.rank())] = true;
  }
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    if (axes.empty() ? x.dim(i) != 1 : !named[i]) shape.push_back(x.dim(i));
  }
  return reshape(x, shape);
}

Outputs import_unsqueeze(const Call& call) {
  const Value x = call.input(0);
  Integers axes = call.has("axes") ? call.integers("axes") : call.known_integers(1, "its 'axes'");
  axes = normalize_axes(axes, x.rank() + static_cast<int>(axes.size()));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Outputs import_transpose(const Call& call) {
  const Value x = call.input(0);
  if (call.has("perm")) return transpose(x, call.integers("perm"));
  Integers order = range(0, x.rank());
  std::ranges::reverse(order);
  return transpose(x, order);
}

Outputs expand(const Call& call) {
  const Value x = call.input(0);
  return call.builder().broadcast(x,
                                  broadcast_shapes(x.shape(), call.known_integers(1, "its shape")));
}

Outputs tile(const Call& call) {
  const Value x = call.input(0);
  Shape shape = call.known_integers(1, "its 'repeats'");
  require(std::ssize(shape) == x.rank(), "it needs one repeat count for each axis");
  for (int i = 0; i < x.rank(); ++i) shape[i] = element_count({shape[i], x.dim(i)});
  Coords coords = variables(shape);
  for (int i = 0; i < x.rank(); ++i) coords[i] = coords[i] % std::max<int64_t>(x.dim(i), 1);
  return call.builder().view(x, shape, {coords, {}});
}

Outputs concat(const Call& call) {
  std::vector<Value> parts = call.inputs();
  const int axis = call.axis(parts[0].rank(), {});
  // Like ONNX Runtime, ignores the other sizes of a part that is empty along the axis.
  const auto adds_nothing = [&](Value x) { return x.rank() > axis && x.dim(axis) == 0; };
  if (!std::ranges::all_of(parts, adds_nothing)) std::erase_if(parts, adds_nothing);
  return call.builder().concat(parts, axis);
}

Outputs split(const Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(x.rank(), 0);
  const int64_t length = x.dim(axis);
  const auto count = static_cast<int64_t>(call.output_count());
  Integers sizes = call.attribute_or_input("split", 1).value_or(Integers{});
  require(call.integer("num_outputs", count) == count, "'num_outputs' differs from its outputs");
  if (sizes.empty()) {
    require(call.opset() >= 18 || length % count == 0, "cannot split ", length, " into ", count,
            " equal parts");
    const int64_t size = divide_up(length, count);
    for (int64_t i = 0; i < count; ++i)
      sizes.push_back(std::clamp<int64_t>(length - i * size, 0, size));
  }
  require(std::ssize(sizes) == count, "it has ", count, " outputs but ", sizes.size(), " sizes");
  Outputs outputs;
  for (const Value piece : split_axis(x, axis, sizes)) outputs.emplace_back(piece);
  return outputs;
}

Value slice_clamped(Value x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  require(step != 0, "a step is 0");
  const int64_t size = x.dim(axis);
  if (size == 0) return x;
  if (start < 0) start += size;
  if (end < 0) end += size;
  step = std::clamp(step, -size, size);
  start = std::clamp<int64_t>(start, 0, step > 0 ? size : size - 1);
  end = step > 0 ? std::clamp<int64_t>(end, 0, size) : std::clamp<int64_t>(end, -1, size - 1);
  const int64_t count = step > 0 ? divide_up(end - start, step) : divide_up(start - end, -step);
  return count > 0 ? slice(x, axis, start, count, step) : slice(x, axis, 0, 0);
}

Outputs import_slice(const Call& call) {
  Value x = call.input(0);
  const auto starts = call.attribute_or_input("starts", 1);
  const auto ends = call.attribute_or_input("ends", 2);
  if (!starts || !ends) refuse("'starts' or 'ends' is missing");
  const size_t count = starts->size();
  const Integers axes = normalize_axes(
      call.attribute_or_input("axes", 3).value_or(range(0, std::ssize(*starts))), x.rank());
  const Integers steps = call.attribute_or_input("steps", 4).value_or(Integers(count, 1));
  require(ends->size() == count && axes.size() == count && steps.size() == count,
          "'starts', 'ends', 'axes' and 'steps' differ in length");
  for (size_t i = 0; i < count; ++i)
    x = slice_clamped(x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  return x;
}

/// The same as pad_from_inside by Views alone, since a table of positions would be as long as the
/// data.
Value pad_long_axis(Value x, int axis, int64_t before, int64_t after, const std::string& mode) {
  Builder& builder = *x.builder;
  const int64_t size = x.dim(axis);
  if (mode == "edge" || size == 1) {
    return builder.concat({slice(x, axis, 0, before, 0), x, slice(x, axis, size - 1, after, 0)},
                          axis);
  }
  if (mode == "reflect" && std::max(before, after) < size) {
    return builder.concat(
        {slice(x, axis, before, before, -1), x, slice(x, axis, size - 2, after, -1)}, axis);
  }
  const Value period =
      mode == "wrap" ? x : builder.concat({x, slice(x, axis, size - 2, size - 2, -1)}, axis);
  Shape shape = x.shape();
  shape[axis] += before + after;
  Coords coords = variables(shape);
  coords[axis] = (coords[axis] - before) % period.dim(axis);
  return builder.view(period, shape, {coords, {}});
}

/// Pads one axis with the tensor's own elements. Negative amounts crop first.
Value pad_from_inside(Value x, int axis, int64_t before, int64_t after, const std::string& mode) {
  x = pad_axis(x, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0), 0);
  if (before <= 0 && after <= 0) return x;
  const int64_t size = x.dim(axis);
  require(size > 0, "cannot pad an empty axis in the mode ", mode);
  before = std::max<int64_t>(before, 0);
  after = std::max<int64_t>(after, 0);
  constexpr int64_t kLongestTable = 1 << 13;
  if (before + size + after > kLongestTable) return pad_long_axis(x, axis, before, after, mode);
  const int64_t period = mode == "wrap" ? size : std::max<int64_t>(2 * size - 2, 1);
  Integers sources = range(-before, size + after);
  for (int64_t& i : sources) {
    i = mode == "edge" ? std::clamp<int64_t>(i, 0, size - 1) : (i % period + period) % period;
    if (i >= size) i = period - i;
  }
  return x.builder->take(x, integer_constant(*x.builder, sources), axis);
}

Value pad_with_value(const Call& call, Value x, const Shape& before, const Shape& after) {
  Builder& builder = call.builder();
  if (!call.has_input(2) || call.input(2).node().count() == 0) {
    return builder.pad(x, before, after, Scalar::of(x.dtype(), call.real("value", 0)));
  }
  const Value fill = reshape(cast(call.input(2), x.dtype()), {});
  if (const auto known = builder.evaluate(fill)) return builder.pad(x, before, after, known->at(0));
  const Value inside =
      builder.pad(mask(builder, x.shape(), {}), before, after, Scalar::of(DType::Bool, 0));
  return select(inside, builder.pad(x, before, after, Scalar::of(x.dtype(), 0)), fill);
}

Outputs pad(const Call& call) {
  Value x = call.input(0);
  const Integers pads = call.attribute_or_input("pads", 1).value_or(Integers{});
  const Integers axes =
      normalize_axes(call.attribute_or_input("axes", 3).value_or(range(0, x.rank())), x.rank());
  require(pads.size() == 2 * axes.size(), "'pads' has ", pads.size(), " values, but needs ",
          2 * axes.size());
  for (const int64_t amount : pads) {
    require(amount > -kMaxExtent && amount < kMaxExtent, "the padding ", amount, " is too large");
  }
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") return pad_with_value(call, x, before, after);
  call.ignore({"value"});
  call.ignore_inputs({2});
  for (int i = 0; i < x.rank(); ++i) x = pad_from_inside(x, i, before[i], after[i], mode);
  return x;
}

int64_t block_size(const Call& call) {
  const int64_t block = call.integer("blocksize");
  require(block > 0 && block < kMaxExtent, "'blocksize' must be positive");
  return block;
}

Outputs depth_to_space(const Call& call) {
  const Value x = call.input(0, 4);
  const int64_t block = block_size(call);
  require(x.dim(1) % (block * block) == 0, "the channels do not divide into blocks");
  const int64_t n = x.dim(0), c = x.dim(1) / (block * block), h = x.dim(2), w = x.dim(3);
  const Value moved = call.choice("mode", {"DCR", "CRD"}) == "DCR"
                          ? transpose(reshape(x, {n, block, block, c, h, w}), {0, 3, 4, 1, 5, 2})
                          : transpose(reshape(x, {n, c, block, block, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(moved, {n, c, h * block, w * block});
}

Outputs space_to_depth(const Call& call) {
  const Value x = call.input(0, 4);
  const int64_t block = block_size(call);
  require(x.dim(2) % block == 0 && x.dim(3) % block == 0, "the image does not divide into blocks");
  const int64_t n = x.dim(0), c = x.dim(1), h = x.dim(2) / block, w = x.dim(3) / block;
  const Value blocks = reshape(x, {n, c, h, block, w, block});
  const Value moved = call.choice("mode", {"DCR", "CRD"}) == "DCR"
                          ? transpose(blocks, {0, 3, 5, 1, 2, 4})
                          : transpose(blocks, {0, 1, 3, 5, 2, 4});
  return reshape(moved, {n, c * block * block, h, w});
}

Outputs trilu(const Call& call) {
  const Value x = call.input(0);
  const int64_t rows = x.dim(-2), columns = x.dim(-1);
  const Coords at = variables({rows, columns});
  const int64_t k =
      call.has_input(1) ? std::clamp(call.known_integer(1, "its 'k'"), -rows, columns) : 0;
  const Guard kept = call.flag("upper", true) ? Guard{at[1] - at[0], k, columns}
                                              : Guard{at[1] - at[0], -rows, k + 1};
  return select(mask(call.builder(), {rows, columns}, {kept}), x, 0.0);
}

}  // namespace

std::vector<Value> split_axis(Value x, int axis, const Integers& sizes) {
  std::vector<Value> pieces;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > x.dim(axis) - start) break;
    pieces.push_back(slice(x, axis, size > 0 ? start : 0, size));
    start += size;
  }
  if (pieces.size() < sizes.size() || start != x.dim(axis)) {
    refuse("cannot split ", x.dim(axis), " into ", join(sizes, " + "));
  }
  return pieces;
}

Operators shape_operators() {
  return {
      {"Concat", concat},
      {"DepthToSpace", depth_to_space},
      {"DynamicSlice", import_slice},
      {"Expand", expand},
      {"Flatten", import_flatten},
      {"Identity", identity},
      {"Pad", pad},
      {"Reshape", import_reshape},
      {"Slice", import_slice},
      {"SpaceToDepth", space_to_depth},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", import_transpose},
      {"Trilu", trilu},
      {"Unsqueeze", import_unsqueeze},
      {"com.microsoft.Trilu", trilu},
  };
}

}  // namespace ingot::frontend
