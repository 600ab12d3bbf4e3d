#include "codegen/functor_sizes.h"

#include <algorithm>
#include <format>
#include <utility>

#include "ir/multiples.h"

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
std::string sizes_of(FunctorFields& fields, rt::ImageOperand& image, const char* name = "image") {
  const auto take = [&](int& size) { return fields.size(std::exchange(size, 0)); };
  return std::format("  ImageSizes {}{{{}, {}, {}, Divisor({}), Divisor({})}};\n", name,
                     take(image.images), take(image.height), take(image.width),
                     take(image.output_height), take(image.output_width));
}

std::string sizes_of(FunctorFields& fields, rt::HeadsOperand& heads, std::string_view name) {
  const auto take = [&](int64_t& stride) {
    return fields.size(std::exchange(stride, stride == 0 ? 0 : 1));
  };
  return std::format("  HeadsOperand heads_{}{{{}, {}, {}, {}, {}}};\n", name, heads.inner,
                     heads.share, take(heads.outer_stride), take(heads.inner_stride),
                     heads.row_stride);
}

/// In one round the windows' weights wait in registers, beside the product's sums and rows of A.
bool has_room_for_taps(const ProductKernel& kernel, const TemplateChoice& choice) {
  constexpr int kMostTaps = 16, kMostRegisters = 74, kMostPacketsOfSharedBlock = 6;
  const rt::ImageOperand& windows = kernel.patches->after;
  const int taps = windows.window_height * windows.window_width, strips = choice.field("strips");
  const int64_t row_bytes = kernel.k * static_cast<int64_t>(size_of(kernel.element));
  const int64_t packets = kernel.patches->input ? 0 : strips * ceil_div(row_bytes, 64);
  const int64_t registers = taps * choice.field("lanes") / 2 + 16 * strips + 8 * packets;
  // With more packets a block may take all of a multiprocessor's registers.
  return taps <= kMostTaps && (registers <= kMostRegisters || packets > kMostPacketsOfSharedBlock);
}

}  // namespace

std::string work_text(FunctorFields& fields, const char* declared, int64_t count) {
  if (!fields.blanks_sizes) return std::format("  static constexpr {} = {};\n", declared, count);
  return std::format("  static constexpr int Grain = {};\n  {} = {};\n",
                     fields.size(count, Blank::Grain), declared, fields.size(count));
}

std::string attention_sizes_text(FunctorFields& fields, const AttentionKernel& kernel,
                                 const TemplateChoice& choice) {
  const std::string queries = work_text(fields, "int Queries", kernel.queries);
  if (!fields.blanks_sizes) {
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

std::string patch_sizes_text(FunctorFields& fields, const ProductKernel& kernel,
                             const TemplateChoice& choice) {
  constexpr int kMostCellsAtOnce = 8;
  const int tile_y = choice.field("tile_y"), tile_x = choice.field("tile_x");
  const int threads = 32 * choice.field("warps");
  rt::ImageOperand windows = kernel.patches->after;
  std::string text;
  if (std::optional<rt::ImageOperand> input = kernel.patches->input) {
    const int64_t each =
        ceil_div(cells_under(*input, lines_under(windows, tile_y), columns_under(windows, tile_x),
                             static_cast<int>(size_of(kernel.element))),
                 threads);
    if (fields.blanks_sizes) text += sizes_of(fields, *input);
    text += std::format(
        "  static constexpr auto Input = {};\n  static constexpr int CellsAtOnce = {};\n",
        spelled(*input), ceil_div(each, ceil_div(each, kMostCellsAtOnce)));
  }
  if (kernel.patches->folds.rows > 0) {
    const int items =
        tile_y / choice.field("run") * tile_x * choice.field("tile_n") / choice.field("lanes");
    text += std::format("  static constexpr bool HoldsTaps = {};\n",
                        items <= threads && has_room_for_taps(kernel, choice));
  }
  if (fields.blanks_sizes) {
    text += sizes_of(fields, windows, "windows");
    text +=
        std::format("  int tile_y = {}, tile_x = {};\n", fields.size(tile_y), fields.size(tile_x));
  }
  return text + std::format("  static constexpr auto Windows = {};\n", spelled(windows));
}

std::string layout_text(const OperandLayout& layout) {
  return std::visit([](const auto& own) { return spelled(own); }, layout);
}

std::string layout_members(FunctorFields& fields, OperandLayout layout, std::string_view name) {
  std::string sizes;
  if (auto* image = std::get_if<rt::ImageOperand>(&layout); image && fields.blanks_sizes)
    sizes = sizes_of(fields, *image);
  if (auto* heads = std::get_if<rt::HeadsOperand>(&layout); heads && fields.blanks_sizes)
    sizes = sizes_of(fields, *heads, name);
  return sizes + std::format("  static constexpr auto Layout{}{} = {};\n",
                             static_cast<char>(name[0] - 'a' + 'A'), name.substr(1),
                             layout_text(layout));
}

}  // namespace ingot
