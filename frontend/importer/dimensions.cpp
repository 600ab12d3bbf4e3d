#include "frontend/importer/dimensions.h"

#include <algorithm>

#include "frontend/importer/inputs.h"
#include "frontend/importer/message.h"

namespace ingot {
namespace {

using frontend::join;
using frontend::message;

std::string listing_of(const std::vector<OpenInput>& open) {
  std::string text = "these inputs have open dimensions:";
  for (const auto& [input, sizes] : open) {
    text += frontend::message("\n  ", frontend::printable(input.name + ": " + shape_text(input)));
  }
  return text;
}

/// The flags that would fix them, with N for each size.
std::string flags_for(const std::vector<OpenInput>& open) {
  std::vector<std::string> flags;
  const auto add = [&](std::string_view flag, const std::string& value) {
    const std::string text = message(flag, " ", frontend::shell_word(value));
    if (std::ranges::find(flags, text) == flags.end()) flags.push_back(text);
  };
  for (const auto& [input, shape] : open) {
    if (!input.shape) {
      add("--shape", input.name + "=D0xD1x...");
      continue;
    }
    std::vector<std::string> sizes, symbols;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Dimension& dim = (*input.shape)[axis];
      sizes.push_back(shape[axis] < 0 ? "N" : std::to_string(shape[axis]));
      if (shape[axis] < 0 && is_named(dim)) symbols.push_back(dim.symbol);
    }
    if (std::ssize(symbols) < std::ranges::count(shape, -1)) {
      add("--shape", input.name + "=" + join(sizes, "x"));
      continue;
    }
    for (const std::string& symbol : symbols) add("--dim", symbol + "=N");
  }
  return join(flags, " ");
}

}  // namespace

bool is_named(const Dimension& dim) {
  return dim.size < 0 && !dim.symbol.empty() && dim.symbol != "?" && dim.symbol != "None" &&
         dim.symbol != "-1";
}

int axis_named(const ValueInfo& value, const std::string& name) {
  if (!value.shape) return -1;
  const auto found = std::ranges::find(*value.shape, name, &Dimension::symbol);
  return found == value.shape->end() ? -1 : static_cast<int>(found - value.shape->begin());
}

std::vector<ValueInfo> named_inputs(const LoadedModel& model, const ImportOptions& options) {
  return frontend::named_inputs(model.model().graph, options);
}

OpenDimensions::OpenDimensions(const std::vector<OpenInput>& open)
    : InputError(message(listing_of(open),
                         "\nfix them by adding, with a size or a range LOW..HIGH for each N:\n  ",
                         flags_for(open), "\nor give a sample with --data DIR")),
      inputs(open),
      listing(listing_of(open)) {}

}  // namespace ingot
