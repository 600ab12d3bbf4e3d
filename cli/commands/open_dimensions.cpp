#include "cli/commands/open_dimensions.h"

#include <algorithm>
#include <array>
#include <set>

#include "cli/commands/arguments.h"
#include "cli/commands/size_flags.h"
#include "frontend/importer/message.h"
#include "passes/memory/state.h"

namespace ingot {
namespace {

using frontend::shell_word;

constexpr SizeRange kBatches{1, 8};

/// What an open axis is likely to be, by where it stands.
enum class Role : uint8_t { Batch, Channels, Side, Length, Past };

Role role_of(const ValueInfo& input, size_t axis) {
  const std::vector<Dimension>& shape = *input.shape;
  const bool is_image = shape.size() >= 4 && input.dtype && is_float(*input.dtype);
  const auto says = [&](const char* word) {
    return shape[axis].symbol.find(word) != std::string::npos;
  };
  if (says("batch") || (axis == 0 && shape.size() > 1)) return Role::Batch;
  if (says("past")) return says("+") ? Role::Length : Role::Past;
  // A recurrent state has its layers first.
  if (axis == 1 && shape.size() == 3 && shape[0].size > 1) return Role::Batch;
  if (!is_image) return Role::Length;
  return axis == 1 && shape.back().size < 0 ? Role::Channels : Role::Side;
}

/// Sizes for the axes of each role.
struct Guess {
  SizeRange batch, channels, side, length;

  SizeRange of(Role role) const {
    if (role == Role::Past) return {0, 0};  // The total length is then that of the new tokens.
    if (role == Role::Batch) return batch;
    return role == Role::Channels ? channels : role == Role::Side ? side : length;
  }
};

SizeRange only(int64_t size) { return {size, size}; }

/// The usual sizes of text, images and sound first; then those that some networks insist on.
std::vector<Guess> fixed_guesses() {
  constexpr std::array<std::array<int64_t, 2>, 14> kSidesAndLengths{{{640, 128},
                                                                     {224, 16000},
                                                                     {256, 512},
                                                                     {512, 64},
                                                                     {384, 77},
                                                                     {1024, 3000},
                                                                     {128, 256},
                                                                     {64, 1024},
                                                                     {48, 32},
                                                                     {32, 16},
                                                                     {28, 8},
                                                                     {16, 4},
                                                                     {8, 2},
                                                                     {1, 1}}};
  std::vector<Guess> guesses;
  for (const int64_t channels : {3, 1, 4}) {
    for (const auto& [side, length] : kSidesAndLengths) {
      guesses.push_back({only(1), only(channels), only(side), only(length)});
    }
  }
  return guesses;
}

/// The widest first.
std::vector<Guess> ranged_guesses(const Guess& fixed) {
  const int64_t side = fixed.side.high, length = fixed.length.high;
  const SizeRange sides = side > 64 ? SizeRange{64, side, 32} : fixed.side;
  std::vector<Guess> guesses;
  for (const SizeRange batch : {kBatches, fixed.batch}) {
    for (const int64_t shortest : {int64_t{1}, std::max<int64_t>(length / 8, 1)}) {
      guesses.push_back({batch, fixed.channels, sides, {shortest, length}});
    }
    guesses.push_back({batch, fixed.channels, fixed.side, fixed.length});
  }
  return guesses;
}

class Adviser {
 public:
  Adviser(const std::vector<OpenInput>& open, const ModelArguments& arguments)
      : open_(open), options_(model_options(arguments)), loaded_(arguments.path) {}

  std::optional<SizeArguments> find_flags() {
    for (const Guess& fixed : fixed_guesses()) {
      if (!works(fixed)) continue;
      for (const Guess& ranged : ranged_guesses(fixed)) {
        if (works(ranged)) return flags_for(ranged);
      }
      return flags_for(fixed);
    }
    return std::nullopt;
  }

  const std::string& first_obstacle() const { return first_obstacle_; }

 private:
  /// Unnamed axes of one role are taken to agree, as a text's ids and its mask do.
  SizeArguments flags_for(const Guess& guess) const {
    constexpr std::array kNames{"N", "C", "S", "L", "P"};
    SizeArguments flags;
    std::set<std::string> named;
    for (const auto& [input, sizes] : open_) {
      std::vector<std::string> axes;
      bool has_unnamed = false;
      for (size_t axis = 0; axis < sizes.size(); ++axis) {
        axes.push_back(std::to_string(sizes[axis]));
        if (sizes[axis] >= 0) continue;
        const Dimension& own = (*input.shape)[axis];
        const Role role = role_of(input, axis);
        std::string name = is_named(own) ? own.symbol : kNames[static_cast<size_t>(role)];
        if (!is_named(own) && role == Role::Side) name = axis + 1 == sizes.size() ? "W" : "H";
        const SizeRange range = guess.of(role);
        has_unnamed = has_unnamed || !is_named(own);
        const bool needs_name = is_named(own) || range.low < range.high;
        axes.back() = needs_name ? name : std::to_string(range.low);
        if (needs_name && named.insert(name).second) {
          flags.dims.push_back(to_string(Region{{name, range}}));
        }
      }
      if (has_unnamed) flags.shapes.push_back(input.name + "=" + frontend::join(axes, ","));
    }
    return flags;
  }

  /// Whether the model imports at both ends, and as the rung that holds them.
  bool works(const Guess& guess) {
    const SizeArguments flags = flags_for(guess);
    const auto [tried, is_new] = tried_.try_emplace({flags.shapes, flags.dims}, false);
    if (!is_new) return tried->second;
    try {
      ModelOptions options = options_;
      const ModelInfo model{.inputs = named_inputs(loaded_, {})};
      add_sizes(flags, [&]() -> const ModelInfo& { return model; }, options);
      Region whole;
      std::vector<DimValue> lowest;
      for (const auto& [name, sizes, range] : options.dims) {
        whole.push_back({name, range ? *range : only(sizes[0])});
        lowest.push_back({name, whole.back().range.low});
      }
      std::vector<StatePair> states;
      for (const StateOption& state : options.states) states.push_back({state.input, state.output});
      check_states(loaded_.import(options.import_at(top_of(whole))).graph, states);
      if (!is_static(whole)) {
        loaded_.import(options.import_at(lowest));
        loaded_.import(options.import_for(whole));
      }
      tried->second = true;
    } catch (const InputError& error) {
      if (first_obstacle_.empty()) first_obstacle_ = error.what();
    }
    return tried->second;
  }

  const std::vector<OpenInput>& open_;
  const ModelOptions options_;
  LoadedModel loaded_;
  std::map<std::pair<std::vector<std::string>, std::vector<std::string>>, bool> tried_;
  std::string first_obstacle_;
};

}  // namespace

std::string advice_on(const OpenDimensions& error, const ModelArguments& arguments) {
  const auto has_rank = [](const OpenInput& input) { return input.declared.shape.has_value(); };
  if (arguments.max_length > 0 || !std::ranges::all_of(error.inputs, has_rank)) return error.what();
  Adviser adviser(error.inputs, arguments);
  const std::optional<SizeArguments> flags = adviser.find_flags();
  std::string advice = error.what();
  if (!flags) {
    advice += "\nThe usual sizes do not work: " + adviser.first_obstacle();
  } else {
    advice = error.listing + "\nThis command works; change its sizes to suit your inputs:\n ";
    for (const std::string& word : arguments.typed) advice += " " + shell_word(word);
    for (const std::string& shape : flags->shapes) advice += " --shape " + shell_word(shape);
    for (const std::string& dim : flags->dims) advice += " --dim " + shell_word(dim);
    advice += "\nOr give a sample with --data DIR.";
  }
  if (arguments.states.empty()) return advice;
  return advice + "\nIf the state is a language model's cache, add --max-length N instead.";
}

}  // namespace ingot
