// Fits the constants of wgmma_costs.h and unpacking_costs.h, in passes/templates, to what
// `--tune-log` measured.
//
// usage: fit_costs LOG...
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <numeric>
#include <regex>

#include "passes/templates/unpacking_costs.h"
#include "passes/templates/wgmma_costs.h"

namespace ingot {
namespace {

/// The log of a constant's change, squared, costs this much: what the times say little of stays.
constexpr double kStiffness = 0.0005;
/// What the best guess loses counts this much beside the error.
constexpr double kRegretWeight = 0.5;
/// Times this near to a problem's best matter about as much as the best itself.
constexpr double kNearBest = 0.25;

struct Problem {
  ProductKernel kernel;
  EpilogueLoad epilogue;
  bool split_tf32 = false;
  std::map<std::string, std::vector<double>> microseconds;  ///< By candidate.
};

using Problems = std::map<std::string, Problem>;

void read_line(const std::string& line, Problems& plain, Problems& packed) {
  static const std::regex form(
      R"((product (\w+) batch=(\d+) m=(\d+) n=(\d+)x(\d) k=(\d+) a=(\w+) reads=(\d+) work=(\d+)[^\t]*))"
      R"(\t(contract_(?:unpacking_)?wgmma [^\t]+)\t\d+\t\d+\t([\d.]+)\t.*)");
  std::smatch part;
  if (!std::regex_match(line, part, form)) return;
  const auto number = [&](int i) { return std::stoi(part[i]); };
  static const std::regex packing(R"(bits=(\d+)/(\d+))");
  std::smatch format;
  const bool is_packed = std::regex_search(line, format, packing);
  Problem& problem = (is_packed ? packed : plain)[part[1]];
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16, DType::I8, DType::U8,
                            DType::F8E4M3FN, DType::F8E5M2}) {
    if (part[2] == name_of(dtype))
      problem.kernel = {dtype, number(3), number(4), number(5), number(7)};
  }
  problem.kernel.parts = number(6);
  if (part[8] != "gathered") problem.kernel.a.layout = rt::MatrixOperand{};
  problem.kernel.constant_b = true;
  if (is_packed)
    problem.kernel.b.layout = rt::PackedOperand{std::stoi(format[1]), std::stoi(format[2]), 0};
  static const std::regex windows(R"(line=(\d+) taps=(\d+) dilation=(\d+) channels=(\d+))");
  if (std::smatch size; std::regex_search(line, size, windows)) {
    rt::ImageOperand image{};
    image.width = image.output_width = std::stoi(size[1]);
    image.window_width = std::stoi(size[2]);
    image.dilation_x = std::stoi(size[3]);
    image.channels = std::stoi(size[4]);
    image.stride_x = 1;
    problem.kernel.a.layout = image;
  }
  problem.epilogue = {number(10), number(9),
                      static_cast<int>(size_of(problem.kernel.element)) * (1 + number(9))};
  problem.split_tf32 = part[11].str().ends_with("split_tf32=1");
  problem.microseconds[part[11]].push_back(std::stod(part[12]));
}

struct Score {
  double error = 0;   ///< The mean square of each estimate's relative error.
  double regret = 0;  ///< How much longer the best guess takes than the best, on average.
};

std::vector<TemplateChoice> candidates(const Problem& problem, const Target& target,
                                       const WgmmaCosts& costs) {
  return wgmma_candidates(target, problem.kernel, problem.epilogue, problem.split_tf32, costs);
}

std::vector<TemplateChoice> candidates(const Problem& problem, const Target& target,
                                       const UnpackingCosts& costs) {
  return unpacking_candidates(target, problem.kernel, true, costs);
}

/// A problem's estimates need only be right up to a common term, since only their order counts.
Score score_of(const Problem& problem, const Target& target, const auto& costs) {
  std::vector<double> measured, excess;
  for (const TemplateChoice& choice : candidates(problem, target, costs)) {
    const auto found = problem.microseconds.find(to_string(choice));
    if (found == problem.microseconds.end()) continue;
    const std::vector<double>& times = found->second;
    measured.push_back(std::reduce(times.begin(), times.end()) / static_cast<double>(times.size()));
    excess.push_back(choice.cost / target.megahertz - measured.back());
  }
  if (measured.size() < 2) return {};
  const double best = std::max(std::ranges::min(measured), 1.0);
  double weights = 0, sum = 0, squares = 0;
  for (size_t i = 0; i < measured.size(); ++i) {
    const double weight = std::min(1.0, std::pow((1 + kNearBest) * best / measured[i], 4));
    weights += weight;
    sum += weight * excess[i] / best;
    squares += weight * std::pow(excess[i] / best, 2);
  }
  return {squares / weights - std::pow(sum / weights, 2), std::max(measured[0] / best - 1, 0.0)};
}

Score score_of(const Problems& problems, const auto& costs) {
  static const Target target = target_named("sm_90");
  Score total;
  for (const auto& [name, problem] : problems) {
    const Score own = score_of(problem, target, costs);
    total.error += own.error / static_cast<double>(problems.size());
    total.regret += own.regret / static_cast<double>(problems.size());
  }
  return total;
}

template <class Costs>
struct Constant {
  const char* name;
  double Costs::* field;
};

template <class Costs>
struct Constants;

#define INGOT_CONSTANT(name, value, meaning) {#name, &Costs::name},
template <>
struct Constants<WgmmaCosts> {
  using Costs = WgmmaCosts;
  static constexpr Constant<Costs> kAll[]{INGOT_WGMMA_COSTS(INGOT_CONSTANT)};
};
template <>
struct Constants<UnpackingCosts> {
  using Costs = UnpackingCosts;
  static constexpr Constant<Costs> kAll[]{INGOT_UNPACKING_COSTS(INGOT_CONSTANT)};
};

/// Moves one constant at a time, in ever smaller steps.
template <class Costs>
Costs fit(const Problems& problems) {
  const auto loss = [&](const Costs& costs) {
    const Score score = score_of(problems, costs);
    double total = score.error + kRegretWeight * score.regret;
    for (const auto& [name, field] : Constants<Costs>::kAll)
      total += kStiffness * std::pow(std::log(costs.*field / Costs{}.*field), 2);
    return total;
  };
  Costs costs;
  double least = loss(costs);
  for (const double step : {1.4, 1.2, 1.2, 1.1, 1.05, 1.02}) {
    for (const auto& [name, field] : Constants<Costs>::kAll) {
      for (const double factor : {step, 1 / step}) {
        for (Costs tried = costs;; costs = tried) {
          tried.*field *= factor;
          const double now = loss(tried);
          if (now >= least) break;
          least = now;
        }
      }
    }
  }
  return costs;
}

template <class Costs>
void print_fit(const char* header, const Problems& problems) {
  if (problems.empty()) return;
  std::printf("%s\n", header);
  const Costs present, fitted = fit<Costs>(problems);
  for (const auto& [name, field] : Constants<Costs>::kAll)
    std::printf("%-24s %8.4g -> %.3g\n", name, present.*field, fitted.*field);
  const Score before = score_of(problems, present), after = score_of(problems, fitted);
  std::printf("%zu problems; error %.1f%% -> %.1f%%; the best guess loses %.1f%% -> %.1f%%\n",
              problems.size(), 100 * std::sqrt(before.error), 100 * std::sqrt(after.error),
              100 * before.regret, 100 * after.regret);
}

int run(const std::vector<std::string>& logs) {
  Problems plain, packed;
  for (const std::string& path : logs) {
    std::ifstream file(path);
    if (!file) {
      std::fprintf(stderr, "cannot read %s\n", path.c_str());
      return 2;
    }
    for (std::string line; std::getline(file, line);) read_line(line, plain, packed);
  }
  if (plain.empty() && packed.empty()) {
    std::fputs("usage: fit_costs LOG..., with the logs of --tune-log for sm_90\n", stderr);
    return 2;
  }
  print_fit<WgmmaCosts>("wgmma_costs.h", plain);
  print_fit<UnpackingCosts>("unpacking_costs.h", packed);
  return 0;
}

}  // namespace
}  // namespace ingot

int main(int count, char** words) { return ingot::run({words + 1, words + count}); }
