// Evaluates index maps over whole tensors. Weights are repacked here, so speed matters.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "ir/graph/elements.h"
#include "ir/interpreter/interpreter.h"

namespace ingot {
namespace {

/// The side of the square in which a transposing copy stays inside the cache.
constexpr int64_t kTile = 64;

int64_t floor_div(int64_t a, int64_t divisor) { return a / divisor - (a % divisor < 0 ? 1 : 0); }

/// Steps `point` through all axes of `shape` but the last, in row-major order.
bool next_row(Shape& point, const Shape& shape) {
  for (size_t axis = shape.size() - 1; axis-- > 0;) {
    if (++point[axis] < shape[axis]) return true;
    point[axis] = 0;
  }
  return false;
}

bool is_linear_in(const Index& index, int id) {
  return std::ranges::none_of(index.terms(), [&](const Index::Term& term) {
    return term.atom->kind != Atom::Kind::Variable && term.atom->dividend.uses(id);
  });
}

/// The values of `index` along the last axis. That axis of `point` is 0.
void evaluate_row(const Index& index, const Shape& point, std::span<int64_t> row) {
  const int last = static_cast<int>(point.size()) - 1;
  const int64_t first = index.evaluate(point);
  const int64_t step = index.coefficient(last);
  for (int64_t i = 0; i < std::ssize(row); ++i) row[i] = first + i * step;
  for (const auto& [coefficient, atom] : index.terms()) {
    if (atom->kind == Atom::Kind::Variable || !atom->dividend.uses(last)) continue;
    std::vector<int64_t> values(row.size());
    evaluate_row(atom->dividend, point, values);
    for (size_t i = 0; i < row.size(); ++i) {
      const int64_t quotient = floor_div(values[i], atom->number);
      values[i] =
          atom->kind == Atom::Kind::Quotient ? quotient : values[i] - quotient * atom->number;
      row[i] += coefficient * (values[i] - values[0]);
    }
  }
}

/// A View with a flat source. Splitting its axes leaves the order of the result as it is.
struct FlatView {
  Shape shape;
  Index offset;
  std::vector<Guard> guards;

  void substitute(Shape new_shape, const Coords& point) {
    const IndexMap map = IndexMap{{offset}, guards}.at(point);
    *this = {std::move(new_shape), map.coords[0], map.guards};
  }

  void drop_unit_axes() {
    Shape kept;
    Coords point;
    for (const int64_t extent : shape) {
      point.push_back(Index::variable(static_cast<int>(kept.size()), extent));
      if (extent > 1) kept.push_back(extent);
    }
    substitute(kept.empty() ? Shape{1} : kept, point);
  }

  void split(int axis, int64_t inner) {
    Shape finer = shape;
    finer[axis] /= inner;
    finer.insert(finer.begin() + axis + 1, inner);
    Coords point = variables(finer);
    point[axis] = point[axis] * inner + point[axis + 1];
    point.erase(point.begin() + axis + 1);
    substitute(std::move(finer), point);
  }

  /// Splits an axis where that lets one of the divisions in `index` cancel.
  bool split_for(const Index index) {
    for (const Index::Term& term : index.terms()) {
      if (term.atom->kind == Atom::Kind::Variable) continue;
      const Index& dividend = term.atom->dividend;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        const int64_t period =
            term.atom->number / std::gcd(term.atom->number, dividend.coefficient(axis));
        if (period > 1 && period < shape[axis] && shape[axis] % period == 0) {
          split(axis, period);
          return true;
        }
      }
      if (split_for(dividend)) return true;
    }
    return false;
  }
};

struct StridedAxis {
  int64_t extent, from, to;
};

/// The axes of an affine view, with neighbours merged where they are contiguous in the source.
std::vector<StridedAxis> strided_axes(const FlatView& view) {
  const std::vector<int64_t> strides = row_major_strides(view.shape);
  std::vector<StridedAxis> axes{{1, 0, 0}};
  for (int id = 0; id < std::ssize(view.shape); ++id) {
    StridedAxis axis{view.shape[id], view.offset.coefficient(id), strides[id]};
    if (id > 0 && axes.back().from == axis.from * axis.extent) {
      axis.extent *= axes.back().extent;
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  // The axis that moves least in the source goes next to the last, and the two are tiled.
  if (axes.size() > 2 && std::abs(axes.back().from) > 1) {
    const auto nearest = std::min_element(axes.begin() + 1, axes.end() - 1,
                                          [](const StridedAxis& a, const StridedAxis& b) {
                                            return std::abs(a.from) < std::abs(b.from);
                                          });
    std::rotate(nearest, nearest + 1, axes.end() - 1);
  }
  return axes;
}

/// A square of elements whose rows are vector registers.
template <class Word>
struct Square {
  static constexpr int kSide = 16 / sizeof(Word);
  using Row [[gnu::vector_size(16)]] = Word;
  Row rows[kSide];

  template <int First, int... Lane>
  static Row interleave(Row a, Row b, std::integer_sequence<int, Lane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kSide)...);
  }

  /// Each round rotates the bits of (row, column) by one place.
  template <int Done = 1>
  INGOT_FN Square transposed() const {
    constexpr auto kLanes = std::make_integer_sequence<int, kSide>();
    Square next;
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      next.rows[2 * i] = interleave<0>(rows[i], rows[i + kSide / 2], kLanes);
      next.rows[2 * i + 1] = interleave<kSide / 2>(rows[i], rows[i + kSide / 2], kLanes);
    }
    if constexpr (2 * Done == kSide)
      return next;
    else
      return next.template transposed<2 * Done>();
  }
};

template <class Word>
class Copier {
 public:
  Copier(const Tensor& source, Tensor& result, const Scalar& fill)
      : source_(source.data()), result_(result.mutable_data()) {
    Tensor converted = Tensor::zeros(source.dtype, {});
    converted.set(0, fill);
    fill_ = load_element<Word>(converted.data(), 0);
  }

  void copy(const FlatView& view) const {
    const int last = static_cast<int>(view.shape.size()) - 1;
    const auto linear = [&](const Guard& guard) { return is_linear_in(guard.index, last); };
    if (view.guards.empty() && view.offset.is_affine()) {
      copy_strided(strided_axes(view), view.offset.constant(), 0);
    } else if (is_linear_in(view.offset, last) && std::ranges::all_of(view.guards, linear)) {
      copy_rows(view);
    } else {
      copy_elements(view);
    }
  }

 private:
  /// Columns [begin, end) of a row come from the source, and the rest are filled.
  struct Row {
    int64_t from, to, begin, end;
  };

  void copy_run(int64_t from, int64_t step, int64_t to, int64_t count) const {
    if (count <= 0) return;
    const std::byte* source = source_ + from * int64_t{sizeof(Word)};
    std::byte* result = result_ + to * int64_t{sizeof(Word)};
    if (step == 1) {
      std::memcpy(result, source, count * sizeof(Word));
    } else if (step == 0) {
      fill_run(to, count, load_element<Word>(source, 0));
    } else {
      for (int64_t i = 0; i < count; ++i)
        store_element(result, i, load_element<Word>(source, i * step));
    }
  }

  void fill_run(int64_t to, int64_t count, Word value) const {
    std::fill_n(reinterpret_cast<Word*>(result_) + to, count, value);
  }

  /// Goes through a buffer, because lines that lie a power of two apart evict each other.
  void transpose_tile(int64_t from, int64_t from_stride, int64_t to, int64_t to_stride) const {
    Word tile[kTile][kTile];
    for (int64_t j = 0; j < kTile; ++j) {
      std::memcpy(tile[j], source_ + (from + j * from_stride) * int64_t{sizeof(Word)},
                  sizeof(tile[j]));
    }
    constexpr int kSide = Square<Word>::kSide;
    Word* result = reinterpret_cast<Word*>(result_) + to;
    for (int64_t i = 0; i < kTile; i += kSide) {
      for (int64_t j = 0; j < kTile; j += kSide) {
        Square<Word> square;
#pragma GCC unroll 16
        for (int k = 0; k < kSide; ++k) std::memcpy(&square.rows[k], &tile[j + k][i], 16);
        square = square.transposed();
#pragma GCC unroll 16
        for (int k = 0; k < kSide; ++k)
          std::memcpy(result + (i + k) * to_stride + j, &square.rows[k], 16);
      }
    }
  }

  void copy_strided(std::span<const StridedAxis> axes, int64_t from, int64_t to) const {
    const StridedAxis rows = axes[0];
    if (axes.size() > 2) {
      for (int64_t i = 0; i < rows.extent; ++i)
        copy_strided(axes.subspan(1), from + i * rows.from, to + i * rows.to);
      return;
    }
    const StridedAxis columns = axes[1];
    const int64_t width = std::abs(columns.from) > 1 ? kTile : columns.extent;
    for (int64_t top = 0; top < rows.extent; top += kTile) {
      for (int64_t left = 0; left < columns.extent; left += width) {
        const int64_t height = std::min(kTile, rows.extent - top);
        const int64_t count = std::min(width, columns.extent - left);
        const int64_t tile_from = from + top * rows.from + left * columns.from;
        const int64_t tile_to = to + top * rows.to + left;
        if (rows.from == 1 && height == kTile && count == kTile) {
          transpose_tile(tile_from, columns.from, tile_to, rows.to);
          continue;
        }
        for (int64_t i = 0; i < height; ++i)
          copy_run(tile_from + i * rows.from, columns.from, tile_to + i * rows.to, count);
      }
    }
  }

  static Row clipped_row(const FlatView& view, const Shape& point, int64_t to) {
    const int64_t length = view.shape.back();
    Row row{view.offset.evaluate(point), to, 0, length};
    for (const Guard& guard : view.guards) {
      const int64_t first = guard.index.evaluate(point);
      const int64_t step = guard.index.coefficient(static_cast<int>(point.size()) - 1);
      // Inclusive bounds on |step| * column.
      int64_t low = std::max(guard.low, guard.index.min()) - first;
      int64_t high = std::min(guard.high - 1, guard.index.max()) - first;
      if (step < 0) low = -std::exchange(high, -low);
      if (step != 0) {
        row.begin = std::max(row.begin, -floor_div(-low, std::abs(step)));
        row.end = std::min(row.end, floor_div(high, std::abs(step)) + 1);
      } else if (low > 0 || high < 0) {
        row.end = 0;
      }
    }
    if (row.begin >= row.end) row.begin = row.end = 0;
    return row;
  }

  void copy_rows(const FlatView& view) const {
    const int64_t length = view.shape.back();
    const int64_t step = view.offset.coefficient(static_cast<int>(view.shape.size()) - 1);
    const int64_t width = std::abs(step) > 1 ? kTile : length;
    Shape point(view.shape.size());
    std::vector<Row> rows;
    for (int64_t to = 0, total = element_count(view.shape); to < total; rows.clear()) {
      for (; to < total && std::ssize(rows) < kTile; to += length, next_row(point, view.shape)) {
        const Row& row = rows.emplace_back(clipped_row(view, point, to));
        fill_run(to, row.begin, fill_);
        fill_run(to + row.end, length - row.end, fill_);
      }
      for (int64_t left = 0; left < length; left += width) {
        for (const Row& row : rows) {
          const int64_t begin = std::max(left, row.begin);
          copy_run(row.from + begin * step, step, row.to + begin,
                   std::min(left + width, row.end) - begin);
        }
      }
    }
  }

  void copy_elements(const FlatView& view) const {
    const int64_t length = view.shape.back();
    Shape point(view.shape.size());
    std::vector<int64_t> offsets(length);
    std::vector<int64_t> guarded(length);
    int64_t to = 0;
    do {
      evaluate_row(view.offset, point, offsets);
      for (const Guard& guard : view.guards) {
        evaluate_row(guard.index, point, guarded);
        for (int64_t i = 0; i < length; ++i) {
          if (guarded[i] < guard.low || guarded[i] >= guard.high) offsets[i] = -1;
        }
      }
      for (const int64_t offset : offsets)
        store_element(result_, to++, offset < 0 ? fill_ : load_element<Word>(source_, offset));
    } while (next_row(point, view.shape));
  }

  const std::byte* source_;
  std::byte* result_;
  Word fill_;
};

}  // namespace

Tensor apply_view(const Tensor& source, const Shape& shape, const IndexMap& map,
                  const Scalar& fill) {
  if (element_count(shape) == 0) return Tensor::zeros(source.dtype, shape);
  FlatView view{shape, flatten(map.coords, source.shape), map.guards};
  view.drop_unit_axes();
  while (view.split_for(view.offset)) {
  }
  const Index shift = view.offset - flatten(variables(view.shape), view.shape);
  if (view.guards.empty() && shift == 0 && element_count(shape) == source.count())
    return {source.dtype, shape, source.bytes};
  Tensor result = Tensor::zeros(source.dtype, shape);
  with_word(source.dtype, [&]<class Word>() { Copier<Word>(source, result, fill).copy(view); });
  return result;
}

Tensor tabulate(const Index& index, const Shape& shape) {
  Tensor result = Tensor::zeros(DType::I64, shape);
  if (result.count() == 0) return result;
  FlatView view{shape, index, {}};
  view.drop_unit_axes();
  Shape point(view.shape.size());
  auto* row = reinterpret_cast<int64_t*>(result.mutable_data());
  do {
    evaluate_row(view.offset, point, {row, row + view.shape.back()});
    row += view.shape.back();
  } while (next_row(point, view.shape));
  return result;
}

}  // namespace ingot
