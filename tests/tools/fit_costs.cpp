// Fits the constants of passes/templates/wgmma_costs.h to what `--tune-log` measured.
//
// usage: fit_costs LOG...
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <numeric>
#include <regex>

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

void read_line(const std::string& line, Problems& problems) {
  static const std::regex form(
      R"((product (\w+) batch=(\d+) m=(\d+) n=(\d+)x(\d) k=(\d+) a=(\w+) reads=(\d+) work=(\d+)[^\t]*))"
      R"(\t(contract_wgmma [^\t]+)\t\d+\t\d+\t([\d.]+)\t.*)");
  std::smatch part;
  if (!std::regex_match(line, part, form)) return;
  const auto number = [&](int i) { return std::stoi(part[i]); };
  Problem& problem = problems[part[1]];
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16, DType::I8, DType::U8,
                            DType::F8E4M3FN, DType::F8E5M2}) {
    if (part[2] == name_of(dtype))
      problem.kernel = {dtype, number(3), number(4), number(5), number(7)};
  }
  problem.kernel.parts = number(6);
  if (part[8] != "gathered") problem.kernel.a.layout = rt::MatrixOperand{};
  problem.kernel.constant_b = true;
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

/// A problem's estimates need only be right up to a common term, since only their order counts.
Score score_of(const Problem& problem, const Target& target, const WgmmaCosts& costs) {
  std::vector<double> measured, excess;
  for (const TemplateChoice& choice :
       wgmma_candidates(target, problem.kernel, problem.epilogue, problem.split_tf32, costs)) {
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

Score score_of(const Problems& problems, const WgmmaCosts& costs) {
  static const Target target = target_named("sm_90");
  Score total;
  for (const auto& [name, problem] : problems) {
    const Score own = score_of(problem, target, costs);
    total.error += own.error / static_cast<double>(problems.size());
    total.regret += own.regret / static_cast<double>(problems.size());
  }
  return total;
}

struct Constant {
  const char* name;
  double WgmmaCosts::* field;
};

#define INGOT_CONSTANT(name, value, meaning) {#name, &WgmmaCosts::name},
constexpr Constant kConstants[]{INGOT_WGMMA_COSTS(INGOT_CONSTANT)};

/// Moves one constant at a time, in ever smaller steps.
WgmmaCosts fit(const Problems& problems) {
  const auto loss = [&](const WgmmaCosts& costs) {
    const Score score = score_of(problems, costs);
    double total = score.error + kRegretWeight * score.regret;
    for (const auto& [name, field] : kConstants)
      total += kStiffness * std::pow(std::log(costs.*field / WgmmaCosts{}.*field), 2);
    return total;
  };
  WgmmaCosts costs;
  double least = loss(costs);
  for (const double step : {1.4, 1.2, 1.2, 1.1, 1.05, 1.02}) {
    for (const auto& [name, field] : kConstants) {
      for (const double factor : {step, 1 / step}) {
        for (WgmmaCosts tried = costs;; costs = tried) {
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

int run(const std::vector<std::string>& logs) {
  Problems problems;
  for (const std::string& path : logs) {
    std::ifstream file(path);
    if (!file) {
      std::fprintf(stderr, "cannot read %s\n", path.c_str());
      return 2;
    }
    for (std::string line; std::getline(file, line);) read_line(line, problems);
  }
  if (problems.empty()) {
    std::fputs("usage: fit_costs LOG..., with the logs of --tune-log for sm_90\n", stderr);
    return 2;
  }
  const WgmmaCosts present, fitted = fit(problems);
  for (const auto& [name, field] : kConstants)
    std::printf("%-24s %8.4g -> %.3g\n", name, present.*field, fitted.*field);
  const Score before = score_of(problems, present), after = score_of(problems, fitted);
  std::printf("%zu problems; error %.1f%% -> %.1f%%; the best guess loses %.1f%% -> %.1f%%\n",
              problems.size(), 100 * std::sqrt(before.error), 100 * std::sqrt(after.error),
              100 * before.regret, 100 * after.regret);
  return 0;
}

}  // namespace
}  // namespace ingot

int main(int count, char** words) { return ingot::run({words + 1, words + count}); }
