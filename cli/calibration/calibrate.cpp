#include "cli/calibration/calibrate.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "cli/build/build.h"
#include "cli/calibration/statistics.h"
#include "cli/driver/log.h"
#include "ir/error.h"
#include "ir/interpreter/interpreter.h"
#include "ir/interpreter/observer.h"
#include "passes/quantization/quantize.h"
#include "runtime/host/text.h"

namespace ingot {
namespace {

/// Means and errors settle sooner than extremes do, and cost more.
constexpr size_t kMostMeasuredSamples = 8;
/// Multiplications that measuring single layers may take, though it always takes kFewestTried.
constexpr double kHarmBudget = 1e11;
constexpr size_t kFewestTried = 6;
/// Layers go back to float while the outputs' relative error is above this, up to one in so many.
constexpr double kAcceptedError = 0.03;
constexpr size_t kLayersForEachInFloat = 8;
/// And only if a layer does so many times the harm of the average one.
constexpr double kStandsOut = 1.5;

std::span<const float> floats_of(const Tensor& tensor) {
  return {reinterpret_cast<const float*>(tensor.data()), static_cast<size_t>(tensor.count())};
}

struct Distance {
  double off = 0, whole = 0;

  void add(const Tensor& expected, const Tensor& actual) {
    if (expected.shape != actual.shape) return;
    const Tensor a = cast_tensor(expected, DType::F32), b = cast_tensor(actual, DType::F32);
    const std::span<const float> wanted = floats_of(a), got = floats_of(b);
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!std::isfinite(wanted[i])) continue;
      const double difference = std::isfinite(got[i]) ? double{got[i]} - wanted[i] : wanted[i];
      off += difference * difference;
      whole += double{wanted[i]} * wanted[i];
    }
  }

  double squared() const { return whole > 0 ? off / whole : 0; }
};

/// A layer in one run, with its operands as constants.
struct Visit {
  const Sample& sample;
  const Layer& layer;
  Builder& builder;
  Node product;
  Tensor result;

  bool is_matrix() const { return is_matrix_product(product, layer.weights); }
  size_t columns() const { return is_matrix() ? product.reduced[0] : 1; }

  /// In float32. A matrix product's has the sum last.
  Tensor operand(int side) const {
    Node copy = product;
    const Value value =
        is_matrix() ? dense_operand(builder, copy, side) : Value{&builder, product.inputs[side]};
    return builder.evaluate(builder.cast(value, DType::F32)).value();
  }
};

class Calibrator {
 public:
  Calibrator(const Samples& samples, QuantizedType type, const NodeNames& kept)
      : samples_(samples),
        measured_(std::min(samples.size(), kMostMeasuredSamples)),
        type_(type),
        kept_(kept),
        quantizer_(type) {}

  Calibration run() {
    find_ranges();
    correct_biases();
    spare_worst_layers();
    rt::print_notice(
        std::format("with {}, the outputs of {} are {:.2g} from the float model's, in "
                    "relative L2 error",
                    name_of(type_), counted(measured_, "sample"), error_of_all(measured_, true)));
    return std::move(layers_);
  }

 private:
  void visit_layers(const char* purpose, size_t count,
                    const std::function<void(const Visit&)>& visit) {
    for (size_t i = 0; i < count; ++i) {
      progress(std::format("calibrating: {}, sample {} of {}", purpose, i + 1, count));
      const Sample sample = samples_.read(i);
      const std::vector<Layer> layers = find_layers(sample.graph);
      auto next = layers.begin();
      const Observer observe = [&](NodeId id, const std::vector<Tensor>& operands,
                                   const Tensor& result) {
        if (next == layers.end() || next->node != id) return;
        Builder builder;
        Node product = sample.graph[id];
        product.inputs = {builder.constant(operands[0]).id, builder.constant(operands[1]).id};
        visit({sample, *next++, builder, product, result});
      };
      try {
        std::vector<Tensor> outputs = interpret(sample.graph, sample.inputs, observe);
        if (i == expected_.size() && i < measured_) expected_.push_back(std::move(outputs));
      } catch (const InputError& error) {
        throw InputError(sample.path + ": " + error.what());
      }
    }
  }

  void find_ranges() {
    std::map<std::string, Extremes> activations;
    // Layers that read one tensor get one smoothing, so that it is quantised once.
    std::map<std::pair<NodeId, size_t>, Extremes> weights;
    std::map<std::string, const Extremes*> weights_of;
    visit_layers("extremes", samples_.size(), [&](const Visit& at) {
      const std::string& name = at.layer.name;
      const Node& node = at.sample.graph[at.layer.node];
      if (!activations[name].add(floats_of(at.operand(1 - at.layer.weights)), at.columns()))
        throw InputError("NaN or an infinity reaches '" + name + "'; mend or remove the sample");
      if (!at.is_matrix() || weights_of.contains(name)) return;
      Extremes& shared = weights[{node.inputs[0], at.columns()}];
      shared.add(floats_of(at.operand(1)), at.columns());
      weights_of[name] = &shared;
    });
    std::map<std::string, Histogram> histograms;
    for (const auto& [name, extremes] : activations) {
      // Float8 is as fine for small values as for large: it needs neither smoothing nor clipping.
      if (type_ == QuantizedType::Int8 && weights_of.contains(name))
        layers_[name].smoothing = smoothing_for(extremes, *weights_of[name]);
      histograms.try_emplace(name, extremes, layers_[name]);
    }
    if (type_ == QuantizedType::Int8) {
      visit_layers("histograms", samples_.size(), [&](const Visit& at) {
        histograms.at(at.layer.name).add(floats_of(at.operand(1 - at.layer.weights)));
      });
      for (auto& [name, histogram] : histograms) histogram.narrow_range(samples_.size());
    }
    for (auto& [name, layer] : layers_) {
      layer.low *= headroom(activations[name].row_count);
      layer.high *= headroom(activations[name].row_count);
    }
  }

  /// Other inputs exceed the samples, the more so the fewer those are; a classifier has just one
  /// row for each. Float8 loses nothing by headroom.
  float headroom(size_t rows) const {
    if (type_ == QuantizedType::Fp8) return 4;
    const auto rarity = [](size_t count) { return 1 / std::sqrt(static_cast<float>(count)); };
    return 1 + rarity(samples_.size()) + 4 * rarity(std::max<size_t>(rows, 1));
  }

  void correct_biases() {
    std::map<std::string, std::pair<std::vector<double>, double>> sums;
    visit_layers("biases", measured_, [&](const Visit& at) {
      if (kept_.contains(at.product.origin)) return;
      Builder& builder = at.builder;
      const Value rounded =
          quantizer_.eight_bit_layer(builder, at.product, at.layer, layers_.at(at.layer.name));
      const Tensor result = builder.evaluate(rounded).value();
      own_errors_[at.layer.name].add(at.result, result);
      const Shape columns = column_shape(at.product, at.layer.weights);
      std::vector<int64_t> rows;
      for (int axis = 0; axis < at.product.rank(); ++axis) {
        if (columns[axis] == 1) rows.push_back(axis);
      }
      const auto wide = [&](const Tensor& x) {
        return builder.cast(builder.constant(x), DType::F32);
      };
      const Value lost = builder.reduce(ScalarOp::Add, wide(at.result) - wide(result), rows, true);
      const std::vector<double> values = builder.evaluate(lost).value().doubles();
      auto& [total, count] = sums[at.layer.name];
      total.resize(values.size());
      std::ranges::transform(total, values, total.begin(), std::plus{});
      count += static_cast<double>(result.count()) / static_cast<double>(values.size());
    });
    for (const auto& [name, sum] : sums) {
      for (const double total : sum.first)
        layers_[name].bias.push_back(static_cast<float>(total / sum.second));
    }
  }

  std::vector<Layer> quantized_layers(const Graph& graph) const {
    std::vector<Layer> layers = find_layers(graph);
    std::erase_if(layers, [&](const Layer& layer) {
      return kept_.contains(graph[layer.node].origin) || layers_.at(layer.name).stays_float;
    });
    return layers;
  }

  /// Adds to a distance for each output.
  void measure(const Sample& sample, size_t index, const std::vector<Layer>& layers,
               std::vector<Distance>& distances) {
    const std::vector<Tensor> outputs =
        interpret(quantizer_.quantize(sample.graph, layers, layers_), sample.inputs);
    distances.resize(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (is_float(outputs[i].dtype)) distances[i].add(expected_[index][i], outputs[i]);
    }
  }

  static double worst_squared(const std::vector<Distance>& distances) {
    return std::ranges::max(distances, {}, &Distance::squared).squared();
  }

  double error_of_all(size_t count, bool shows_progress) {
    std::vector<Distance> distances;
    for (size_t i = 0; i < count; ++i) {
      if (shows_progress)
        progress(std::format("calibrating: error, sample {} of {}", i + 1, count));
      const Sample sample = samples_.read(i);
      measure(sample, i, quantized_layers(sample.graph), distances);
    }
    return std::sqrt(worst_squared(distances));
  }

  /// A layer's harm is the outputs' squared error when it alone is quantised. Harms about add up.
  void spare_worst_layers() {
    const Sample sample = samples_.read(0);
    std::vector<Layer> layers = quantized_layers(sample.graph);
    if (layers.size() < kLayersForEachInFloat) return;
    double left = std::pow(error_of_all(1, false), 2);
    if (left < kAcceptedError * kAcceptedError) return;
    double work = 1;
    for (const Layer& layer : find_layers(sample.graph)) {
      const Node& node = sample.graph[layer.node];
      work += static_cast<double>(node.count()) * static_cast<double>(element_count(node.reduced));
    }
    std::ranges::stable_sort(layers, std::greater{},
                             [&](const Layer& layer) { return own_errors_[layer.name].squared(); });
    const size_t tried =
        std::min(layers.size(), std::max(kFewestTried, static_cast<size_t>(kHarmBudget / work)));
    std::vector<std::pair<double, std::string>> harms;
    for (size_t i = 0; i < tried; ++i) {
      progress(std::format("calibrating: harm, layer {} of {}", i + 1, tried));
      std::vector<Distance> distances;
      measure(sample, 0, {layers[i]}, distances);
      harms.emplace_back(worst_squared(distances), layers[i].name);
    }
    std::ranges::sort(harms, std::greater{});
    harms.resize(std::min(tried, layers.size() / kLayersForEachInFloat));
    for (const auto& [harm, name] : harms) {
      if (left < kAcceptedError * kAcceptedError ||
          harm < kStandsOut * left / static_cast<double>(layers.size())) {
        break;
      }
      layers_[name].stays_float = true;
      left -= harm;
      rt::print_notice(std::format("'{}' stays in float: alone, it moves the outputs by {:.2g}",
                                   name, std::sqrt(harm)));
    }
  }

  const Samples& samples_;
  size_t measured_;
  QuantizedType type_;
  const NodeNames& kept_;
  Quantizer quantizer_;
  Calibration layers_;
  std::map<std::string, Distance> own_errors_;  ///< Of each layer's result, from exact operands.
  std::vector<std::vector<Tensor>> expected_;
};

}  // namespace

Calibration calibrate(const Samples& samples, QuantizedType type, const NodeNames& kept) {
  return Calibrator(samples, type, kept).run();
}

}  // namespace ingot
