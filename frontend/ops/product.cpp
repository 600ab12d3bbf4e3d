// Matrix products, Einsum and the determinant.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

Outputs import_matmul(const Call& call) { return matmul(call.input(0), call.input(1)); }

Outputs import_gemm(const Call& call) { return gemm(call); }

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  if (!is_float(x.dtype()) && factor == std::floor(factor)) return x * factor;
  return cast(as_real(x) * factor, x.dtype());
}

/// A letter's code, or for the axes of an ellipsis, their negative position from its end.
using Labels = std::vector<int>;

struct Term {
  Value value;
  Labels labels;
};

bool contains(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels parse_labels(std::string_view text, int ellipsis_rank) {
  Labels labels;
  const size_t dots = text.find("...");
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == dots) {
      for (int label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
      i += 2;
    } else {
      require(std::isalpha(static_cast<unsigned char>(text[i])) != 0, "the equation is malformed");
      labels.push_back(text[i]);
    }
  }
  return labels;
}

class Einsum {
 public:
  Einsum(std::string equation, const std::vector<Value>& operands) {
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const std::string_view left = std::string_view(equation).substr(0, arrow);
    require(std::ranges::count(left, ',') + 1 == std::ssize(operands),
            "the equation does not have one term for each input");
    size_t start = 0;
    for (const Value x : operands) {
      const size_t end = std::min(left.find(',', start), left.size());
      add_term(x, left.substr(start, end - start));
      start = end + 1;
    }
    if (arrow == std::string::npos) {
      for (const auto& [label, count] : uses_) {
        if (label < 0 || count == 1) output_.push_back(label);
      }
      return;
    }
    output_ = parse_labels(std::string_view(equation).substr(arrow + 2), ellipsis_rank_);
    for (const int label : output_) {
      require(sizes_.contains(label) && std::ranges::count(output_, label) == 1,
              "the equation's result has an unknown or repeated letter");
    }
  }

  /// Multiplies from left to right, summing each label as soon as nothing later needs it.
  Value evaluate() const {
    if (terms_.size() == 1) return sum_single(terms_[0]);
    Term result = terms_[0];
    for (size_t i = 1; i < terms_.size(); ++i) {
      const Labels present = joined(result.labels, terms_[i].labels);
      Labels needed = output_;
      for (size_t later = i + 1; later < terms_.size(); ++later) {
        needed = joined(needed, terms_[later].labels);
      }
      const Labels kept = without(needed, without(needed, present));
      const Labels summed = without(present, kept);
      const Labels all = joined(kept, summed);
      result = {
          result.value.builder->contract(result.value, map_of(result, all), terms_[i].value,
                                         map_of(terms_[i], all), shape_of(kept), shape_of(summed)),
          kept};
    }
    return result.value;
  }

 private:
  void add_term(Value x, std::string_view text) {
    const int spare = x.rank() - static_cast<int>(parse_labels(text, 0).size());
    const Labels labels = parse_labels(text, spare);
    require(std::ssize(labels) == x.rank(), "the term ", quote(text), " does not fit the shape ",
            x.shape());
    ellipsis_rank_ = std::max(ellipsis_rank_, spare);
    for (int i = 0; i < x.rank(); ++i) {
      int64_t& size = sizes_.emplace(labels[i], 1).first->second;
      size = broadcast_shapes({size}, {x.dim(i)})[0];
      ++uses_[labels[i]];
    }
    terms_.push_back({x, labels});
  }

  /// Each label once.
  static Labels without(const Labels& labels, const Labels& removed) {
    Labels rest;
    for (const int label : labels) {
      if (!contains(removed, label) && !contains(rest, label)) rest.push_back(label);
    }
    return rest;
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  IndexMap map_of(const Term& term, const Labels& space) const {
    IndexMap result;
    for (int i = 0; i < term.value.rank(); ++i) {
      const auto id = std::ranges::find(space, term.labels[i]) - space.begin();
      result.coords.push_back(Index::variable(static_cast<int>(id), term.value.dim(i)));
    }
    return result;
  }

  Value sum_single(const Term& term) const {
    const Labels all = joined(output_, without(term.labels, output_));
    const Value arranged = term.value.builder->view(term.value, shape_of(all), map_of(term, all));
    if (all.size() == output_.size()) return arranged;
    const Integers axes = range(std::ssize(output_), std::ssize(all));
    return cast(sum(widen(arranged), axes, false), arranged.dtype());
  }

  std::vector<Term> terms_;
  Labels output_;
  std::map<int, int64_t> sizes_;
  std::map<int, int> uses_;
  int ellipsis_rank_ = 0;
};

Outputs einsum(const Call& call) {
  return Einsum(call.text("equation", ""), call.inputs()).evaluate();
}

/// Gaussian elimination with partial pivoting. Each step drops a row and a column.
Outputs determinant(const Call& call) {
  Builder& builder = call.builder();
  Value a = widen(call.input(0));
  require(a.dim(-1) == a.dim(-2), "the matrices must be square");
  require(a.dim(-1) <= kMaxUnrolledSteps, "the matrices have more than ", kMaxUnrolledSteps,
          " rows");
  const int rows = a.rank() - 2;
  const Shape batch = part(a.shape(), 0, rows);
  Value result = builder.full(joined(batch, {1, 1}), Scalar::of(a.dtype(), 1));
  for (int64_t n = a.dim(-1); n > 0; --n) {
    const Value best = builder.arg_reduce(ScalarOp::Max, abs(slice(a, -1, 0, 1)), rows, true);
    const Value row = along(arange(builder, DType::I64, n), rows, a.rank());
    const Value source = select(equal(row, 0.0), best, select(equal(row, best), like(row, 0), row));
    a = take_along(a, builder.broadcast(source, a.shape()), rows);
    const Value top = slice(a, rows, 0, 1);
    const Value pivot = slice(top, -1, 0, 1);
    result = result * select(equal(best, 0.0), pivot, -pivot);
    if (n == 1) break;
    const Value below = slice(a, rows, 1, n - 1);
    const Value factors = slice(below, -1, 0, 1) / select(equal(pivot, 0.0), like(a, 1), pivot);
    a = slice(below - factors * top, -1, 1, n - 1);
  }
  return cast(reshape(result, batch), call.input(0).dtype());
}

}  // namespace

Value gemm(const Call& call) {
  const Value a = call.opset() >= 29 ? call.input(0) : call.input(0, 2);
  const Value b = call.input(1, 2);
  const Value product = scaled(matmul(call.flag("transA") && a.rank() > 1 ? swap_last_axes(a) : a,
                                      call.flag("transB") ? swap_last_axes(b) : b),
                               call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  call.ignore({"broadcast"});
  if (!call.has_input(2)) return product;
  const Value addend = call.input(2);
  if (beta == 0) return product;
  return product + call.builder().broadcast(scaled(addend, beta), product.shape());
}

Operators product_operators() {
  return {
      {"Det", determinant, "Unrolled over the rows."},
      {"Einsum", einsum},
      {"Gemm", import_gemm},
      {"MatMul", import_matmul},
  };
}

}  // namespace ingot::frontend
