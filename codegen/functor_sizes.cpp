#include "codegen/functor_sizes.h"

#include <algorithm>
#include <format>
#include <utility>

namespace ingot {
namespace {

std::string spelled(const rt::GatheredOperand& /*layout*/) { return "GatheredOperand{}"; }
std::string spelled(const rt::MatrixOperand& m) {
  return std::format("MatrixOperand{{.row_stride = {}, .batch_stride = {}}}", m.row_stride,
                     m.batch_stride);
}
std::string spelled(const rt::HeadsOperand& h) {
  return std::format("HeadsOperand{{{}, {}, {}, {}, {}}}", h.inner, h.share, h.outer_stride,
                     h.inner_stride, h.row_stride);
}
std::string spelled(const rt::PackedOperand& p) {
  return std::format("PackedOperand{{.bits = {}, .block = {}, .zero = {}}}", p.bits, p.block,
                     p.zero);
}
std::string spelled(const rt::ImageOperand& i) {
  return std::format("ImageOperand{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}",
                     i.images, i.height, i.width, i.channels, i.pixel_stride, i.output_height,
                     i.output_width, i.window_height, i.window_width, i.stride_y, i.stride_x,
                     i.dilation_y, i.dilation_x, i.pad_top, i.pad_left);
}

/// These take the sizes out of a layout.
std::string sizes_of(FunctorFields& fields, rt::ImageOperand& image) {
  const auto take = [&](int& size) { return fields.size(std::exchange(size, 0)); };
  return std::format("  ImageSizes image{{{}, {}, {}, Divisor({}), Divisor({})}};\n",
                     take(image.images), take(image.height), take(image.width),
                     take(image.output_height), take(image.output_width));
}

std::string sizes_of(FunctorFields& fields, rt::HeadsOperand& heads, char name) {
  const auto take = [&](int64_t& stride) {
    return fields.size(std::exchange(stride, stride == 0 ? 0 : 1));
  };
  return std::format("  HeadsOperand heads_{}{{{}, {}, {}, {}, {}}};\n", name, heads.inner,
                     heads.share, take(heads.outer_stride), take(heads.inner_stride),
                     heads.row_stride);
}

}  // namespace

std::string work_text(FunctorFields& fields, const char* declared, int64_t count) {
  if (!fields.is_outline) return std::format("  static constexpr {} = {};\n", declared, count);
  return std::format("  static constexpr int Grain = {};\n  {} = {};\n",
                     fields.size(count, Blank::Grain), declared, fields.size(count));
}

std::string attention_sizes_text(FunctorFields& fields, const AttentionKernel& kernel,
                                 const TemplateChoice& choice) {
  const std::string queries = work_text(fields, "int Queries", kernel.queries);
  if (!fields.is_outline) {
    return queries + std::format(
                         "  static constexpr int Batch = {}, Keys = {};\n"
                         "  static constexpr int BandLow = {}, BandHigh = {};\n",
                         kernel.batch, kernel.keys, kernel.band_low, kernel.band_high);
  }
  const int round = choice.field("tile_keys") * std::max(choice.field("key_splits"), 1);
  return queries + std::format(
                       "  int Batch = {}, Keys = {};\n"
                       "  static constexpr int KeyGrain = {}, BandLow = 0, BandHigh = 0;\n"
                       "  static constexpr bool OneRound = {};\n",
                       fields.size(kernel.batch), fields.size(kernel.keys),
                       fields.size(kernel.keys, Blank::Grain), kernel.keys <= round);
}

std::string patch_sizes_text(FunctorFields& fields, const Patches& patches) {
  rt::ImageOperand windows = patches.after;
  std::string input;
  if (std::optional<rt::ImageOperand> layout = patches.input) {
    if (fields.is_outline) {
      input = sizes_of(fields, *layout);
      windows.images = windows.height = windows.width = 0;
      windows.output_height = windows.output_width = 0;
    }
    input += std::format("  static constexpr auto Input = {};\n", spelled(*layout));
  }
  return std::format("  static constexpr auto Windows = {};\n{}", spelled(windows), input);
}

std::string layout_text(const OperandLayout& layout) {
  return std::visit([](const auto& own) { return spelled(own); }, layout);
}

std::string layout_members(FunctorFields& fields, OperandLayout layout, char name) {
  std::string sizes;
  if (auto* image = std::get_if<rt::ImageOperand>(&layout); image && fields.is_outline)
    sizes = sizes_of(fields, *image);
  if (auto* heads = std::get_if<rt::HeadsOperand>(&layout); heads && fields.is_outline)
    sizes = sizes_of(fields, *heads, name);
  return sizes + std::format("  static constexpr auto Layout{} = {};\n",
                             static_cast<char>(name - 'a' + 'A'), layout_text(layout));
}

}  // namespace ingot
