#include "cli/calibration/calibration_file.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <format>
#include <iomanip>
#include <sstream>

#include "ir/error.h"

namespace ingot {
namespace {

constexpr int kVersion = 1;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF", kBlanks = " \t\r";

class Parser {
 public:
  Parser(const std::string& text, const std::string& path)
      : lines_(text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0)),
        path_(path) {}

  CalibrationFile run() {
    next_line();
    if (line_.starts_with("TRT-")) {
      while (next_line()) read_scale();
      if (file_.tensor_scales.empty()) reject("the cache has no scales");
      file_.type = name_of(QuantizedType::Int8);
      return file_;
    }
    int version = 0;
    if (word() != "ingot-calibration" || !(words_ >> version) || version < 1)
      reject("expected UTF-8 text that starts with 'ingot-calibration 1', or TensorRT's 'TRT-'");
    if (version > kVersion)
      reject(std::format("version {} is newer than this Ingot reads; update Ingot", version));
    while (next_line()) {
      const std::string key = word();
      if (key == "end") {
        if (next_line()) reject("nothing may follow the 'end' line");
        return file_;
      }
      read_entry(key);
    }
    reject("the file ends before its 'end' line; make it again with --calibrate");
  }

 private:
  [[noreturn]] void reject(const std::string& why) const {
    throw InputError(std::format("{}, line {}: {}", path_, std::max(number_, size_t{1}), why));
  }

  bool next_line() {
    while (std::getline(lines_, line_)) {
      ++number_;
      line_.erase(line_.find_last_not_of(kBlanks) + 1);
      line_.erase(0, line_.find_first_not_of(kBlanks));
      words_ = std::istringstream(line_);
      if (!line_.empty() && line_[0] != '#') return true;
    }
    line_.clear();
    return false;
  }

  std::string word() {
    std::string text;
    words_ >> std::quoted(text);
    return text;
  }

  std::vector<float> numbers() {
    std::vector<float> values;
    for (std::string text; words_ >> text && text[0] != '#';) {
      const char* last = text.data() + text.size();
      const auto [end, error] = std::from_chars(text.data(), last, values.emplace_back());
      if (error != std::errc() || end != last || !std::isfinite(values.back()))
        reject("'" + text + "' is not a finite number");
    }
    return values;
  }

  void read_entry(const std::string& key) {
    if (key == "type" || key == "model") {
      (key == "type" ? file_.type : file_.model_hash) = word();
    } else if (key == "layer") {
      const auto [entry, is_new] = file_.layers.try_emplace(word());
      const std::vector<float> range = numbers();
      if (!is_new) reject("an earlier line has this layer; delete one of them");
      if (range.size() != 2 || range[0] > 0 || range[1] < 0)
        reject("expected 'layer \"NAME\" LOW HIGH', with 0 between LOW and HIGH");
      layer_ = &(entry->second = {range[0], range[1]});
    } else if (layer_ != nullptr && key == "float") {
      layer_->stays_float = true;
    } else if (layer_ != nullptr && key == "bias") {
      layer_->bias = numbers();
    } else if (layer_ != nullptr && key == "smoothing") {
      layer_->smoothing = numbers();
      if (std::ranges::any_of(layer_->smoothing, [](float x) { return x <= 0; }))
        reject("smoothing factors are above 0");
    } else {
      reject("expected type, model, layer or, after a layer, float, bias or smoothing");
    }
  }

  void read_scale() {
    const size_t colon = line_.rfind(':');
    const size_t digits = line_.find_first_not_of(kBlanks, colon + 1);
    const char* last = line_.data() + line_.size();
    uint32_t bits = 0;
    const auto [end, error] =
        std::from_chars(line_.data() + std::min(digits, line_.size()), last, bits, 16);
    const auto scale = std::bit_cast<float>(bits);
    if (colon == std::string::npos || error != std::errc() || end != last || scale < 0 ||
        !std::isfinite(scale)) {
      reject("expected 'TENSOR: HEX', with the bits of a positive float");
    }
    file_.tensor_scales[line_.substr(0, colon)] = scale;
  }

  std::istringstream lines_, words_;
  const std::string& path_;
  std::string line_;
  size_t number_ = 0;
  CalibrationFile file_;
  LayerCalibration* layer_ = nullptr;
};

}  // namespace

CalibrationFile parse_calibration(const std::string& text, const std::string& path) {
  return Parser(text, path).run();
}

std::string to_text(const CalibrationFile& file) {
  std::ostringstream out;
  out << std::format("ingot-calibration {}\ntype {}\nmodel {}\n", kVersion, file.type,
                     file.model_hash);
  const auto list = [&](const char* key, const std::vector<float>& values) {
    if (values.empty()) return;
    out << "  " << key;
    for (const float value : values) out << std::format(" {}", value);
    out << "\n";
  };
  for (const auto& [name, layer] : file.layers) {
    out << "layer " << std::quoted(name) << std::format(" {} {}\n", layer.low, layer.high);
    if (layer.stays_float) out << "  float\n";
    list("smoothing", layer.smoothing);
    list("bias", layer.bias);
  }
  out << "end\n";
  return out.str();
}

}  // namespace ingot
