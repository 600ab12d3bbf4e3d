#include "codegen/emit.h"

#include <algorithm>
#include <format>
#include <map>
#include <set>
#include <utility>

#include "codegen/functors.h"
#include "codegen/model_file.h"
#include "codegen/next_weights.h"
#include "codegen/shared_kernels.h"
#include "codegen/spelling.h"

namespace ingot {
namespace {

constexpr size_t kKernelsPerFile = 8, kMostFilesPerVariant = 16, kMostNodesInComment = 24;
constexpr const char* kFromBits = "bit_cast<float>";

/// A functor and its template. Repeated layers share one, and so do variants.
struct Kernel {
  std::string name, header, definition, launches;
  std::set<std::string> nodes = {};  ///< Those that its launches from a table name.
};

std::string header_of(const Target& target, const std::string& name) {
  if (!target.is_gpu()) {
    return std::format("runtime/cpu/{}.h",
                       name.ends_with("_cpu") ? name.substr(0, name.rfind('_')) : "loops");
  }
  return std::format("runtime/cuda/{}{}.cuh", name.ends_with("wgmma") ? "hopper/" : "", name);
}

/// With these, a larger GPU or the emulator holds the kernels to the target's limits.
std::string target_macros(const Target& target) {
  if (!target.is_gpu()) return "";
  return std::format("#define INGOT_ARCHITECTURE {}\n#define INGOT_SHARED_MEMORY {}\n",
                     target.architecture, target.shared_memory);
}

std::string config_of(const TemplateChoice& choice) {
  if (choice.config.empty()) return "";
  std::vector<std::string> fields;
  fields.reserve(choice.fields.size());
  for (const auto& [name, value] : choice.fields)
    fields.push_back(std::format(".{} = {}", name, value));
  return std::format(", {}{{{}}}", choice.config, joined(fields));
}

/// A functor's members, in order. `spell` is given each number that differs from step to step.
template <class Spell>
std::string arguments_of(const Bundle& bundle, const Program& program, const Functor& functor,
                         Spell spell) {
  std::vector<std::string> arguments;
  for (const BufferId id : functor.buffers) {
    const Buffer& buffer = program.buffers[id];
    if (id == program.live_rows) {
      arguments.push_back(std::format("count_of_rows(context, {})", spell(buffer.offset, "")));
      continue;
    }
    arguments.push_back(std::format("in_{}<{}>(context, {})",
                                    buffer.kind == Buffer::Kind::Weight ? "weights" : "arena",
                                    stored_type(buffer.dtype), spell(buffer.offset, "")));
  }
  if (!functor.fault_sites.empty()) arguments.emplace_back("context.fault");
  for (const int site : functor.fault_sites) {
    const auto shared = std::ranges::find(bundle.fault_sites, program.fault_sites[site]);
    arguments.push_back(spell(shared - bundle.fault_sites.begin(), "int"));
  }
  if (functor.backwards) arguments.push_back(spell(*functor.backwards, "bool"));
  for (const auto& [value, kind] : functor.numbers)
    arguments.push_back(spell(value, kind == Blank::Factor ? kFromBits : member_type(kind)));
  return joined(arguments);
}

template <class Spell>
std::string next_weights(const Prefetch& next, Spell spell) {
  const std::string offset = spell(static_cast<int64_t>(next.offset), "");
  constexpr const char* kFunctions[]{"next_weights", "spread_weights", "next_keys"};
  return std::format("{}(context, {}, {})", kFunctions[static_cast<int>(next.kind)], offset,
                     spell(static_cast<int64_t>(next.bytes), ""));
}

/// Makes a functor's type and arguments those of Followed<Functor>.
void follow(std::string& type, std::string& arguments, const std::string& next) {
  type = "Followed<" + type + ">";
  arguments = std::format("{{{}}}, {}", arguments, next);
}

std::string as_literal(int64_t number, std::string_view type) {
  if (type == kFromBits) return factor_literal(number);
  return type != "bool" ? std::to_string(number) : number != 0 ? "true" : "false";
}

/// Returns how a launch reads it. Nearly all fit in 32 bits, which halves a ladder's tables.
std::string add_argument(StepLaunch& launch, int64_t number) {
  const size_t place = launch.arguments.size();
  if (std::in_range<int32_t>(number)) {
    launch.arguments.push_back(number);
    return std::format("context.arguments[{}]", place);
  }
  launch.arguments.insert(launch.arguments.end(), {number & INT32_MAX, number >> 31});
  return std::format("context.wide_argument({})", place);
}

class Emitter {
 public:
  explicit Emitter(const Bundle& bundle) : bundle_(bundle), shared_(bundle) {}

  std::vector<SourceFile> run(const ModelIdentity& identity) {
    std::vector<StepLaunch> launches;
    for (const Variant& variant : bundle_.variants) {
      const std::vector<Step>& steps = variant.program.steps;
      const bool is_rung = shares_kernels(bundle_, variant);
      for (size_t i = 0; i < steps.size(); ++i) {
        const std::optional<Prefetch> next = next_weights_of(variant.program, i, is_rung);
        if (is_rung && !std::holds_alternative<LoopKernel>(steps[i].kernel)) {
          StepLaunch& launch = launches.emplace_back();
          launch.kernel = add_to_table(launch, variant.program, steps[i], next).name;
          if (const Step* full = shared_.for_full_runs(steps[i]))
            add_for_full_runs(launch, variant.program, *full, next);
          continue;
        }
        const std::string function = std::format("step_{}", launches.size());
        launches.push_back({add_launch(variant.program, steps[i], function, next), function});
      }
    }
    std::vector<SourceFile> files = kernel_files();
    if (bundle_.properties.contains("max_length")) {
      const bool gpu = bundle_.target().is_gpu();
      files.push_back({gpu ? "kernels_sampling.cu" : "kernels_sampling.cpp",
                       std::format("// Generated by Ingot.\n#include \"runtime/{}\"\n",
                                   gpu ? "cuda/sampling.cuh" : "cpu/sampling.h")});
    }
    files.push_back({"model.cpp", model_file(bundle_, identity, launches)});
    return files;
  }

 private:
  std::string add_loop(const Program& program, const Step& step, const LoopKernel& loop,
                       const std::string& function) {
    std::string declarations, calls;
    for (size_t i = 0; i < loop.steps.size(); ++i) {
      const std::string inner = std::format("{}_{}", function, i);
      add_launch(program, loop.steps[i], inner);
      declarations += std::format("void {}(const Context&);\n", inner);
      calls += std::format("    {}(inner);\n", inner);
    }
    std::string how =
        loop.count > 0 ? std::format("launch_times({}, ", loop.count) : "launch_while(";
    if (loop.control >= 0) {
      how += std::format("in_arena<{}>(context, {}), ", loop.count > 0 ? "int64_t" : "bool",
                         program.buffers[loop.control].offset);
    }
    const std::string name = std::format("{}_{}", step.role, kernels_.size());
    kernels_.push_back({name, header_of(bundle_.target(), step.choice.name), declarations,
                        std::format("\n{}void {}(const Context& context) {{\n  {}context, [](const "
                                    "Context& inner) {{\n{}  }});\n}}\n",
                                    comment("Nodes: " + joined(step.origins, kMostNodesInComment)),
                                    function, how, calls)});
    return name;
  }

  Kernel& kernel_for(const Step& step, const Functor& functor) {
    const TemplateChoice choice = shared_.choice_of(step);
    const auto [known, is_new] =
        kernel_of_.try_emplace(choice.name + config_of(choice) + functor.members, kernels_.size());
    if (is_new) {
      const std::string name = std::format("{}_{}", step.role, kernels_.size());
      kernels_.push_back({name, header_of(bundle_.target(), step.choice.name),
                          std::format("struct {} {{\n{}}};\n", name, functor.members)});
    }
    return kernels_[known->second];
  }

  std::string launch_text(const std::string& function, const Step& step, const std::string& type,
                          const std::string& arguments) const {
    return std::format(
        "void {}(const Context& context) {{\n  launch_{}<{}{}>(\n      {{{}}}, context);\n}}\n",
        function, step.choice.name, type, config_of(shared_.choice_of(step)), arguments);
  }

  /// A ladder has too many steps to give each a function, so theirs read a table.
  Kernel& add_to_table(StepLaunch& launch, const Program& program, const Step& step,
                       const std::optional<Prefetch>& next) {
    const Functor functor = shared_.functor_of(program, step);
    Kernel& kernel = kernel_for(step, functor);
    const auto from_table = [&](int64_t number, std::string_view type) {
      const std::string given = add_argument(launch, number);
      return type.empty() ? given : std::format("{}({})", type, given);
    };
    std::string type = kernel.name, arguments = arguments_of(bundle_, program, functor, from_table);
    if (next) follow(type, arguments, next_weights(*next, from_table));
    const auto [known, is_new] = function_of_.try_emplace(
        kernel.name + " " + arguments, std::format("steps_{}", function_of_.size()));
    launch.function = known->second;
    const std::string nodes = comment("Nodes: " + joined(step.origins, kMostNodesInComment));
    if (kernel.nodes.insert(nodes).second) kernel.definition.insert(0, nodes);
    if (is_new) kernel.launches += "\n" + launch_text(launch.function, step, type, arguments);
    return kernel;
  }

  /// Adds `step` to a launch, as the choice for runs with no spare rows.
  void add_for_full_runs(StepLaunch& launch, const Program& program, const Step& step,
                         const std::optional<Prefetch>& next) {
    const std::string skipping = launch.function;
    Kernel& own = add_to_table(launch, program, step, next);
    const std::string choice = std::format("context.is_full ? {} : {}", launch.function, skipping);
    const auto [known, is_new] =
        function_of_.try_emplace(choice, std::format("steps_{}", function_of_.size()));
    launch.function = known->second;
    if (!is_new) return;
    own.launches += std::format(
        "\nvoid {}(const Context&);\nvoid {}(const Context& context) {{\n  ({})(context);\n}}\n",
        skipping, launch.function, choice);
  }

  std::string add_launch(const Program& program, const Step& step, const std::string& function,
                         const std::optional<Prefetch>& next = {}) {
    if (const auto* loop = std::get_if<LoopKernel>(&step.kernel))
      return add_loop(program, step, *loop, function);
    const Functor functor = shared_.functor_of(program, step);
    Kernel& kernel = kernel_for(step, functor);
    kernel.launches += "\n" + comment("Nodes: " + joined(step.origins, kMostNodesInComment));
    std::string type = kernel.name, arguments = arguments_of(bundle_, program, functor, as_literal);
    if (next) follow(type, arguments, next->bytes > 0 ? next_weights(*next, as_literal) : "{}");
    kernel.launches += launch_text(function, step, type, arguments);
    return kernel.name;
  }

  /// The split depends on the model alone, so the tree is the same on any machine.
  std::vector<SourceFile> kernel_files() const {
    // Each file costs as much as three kernels, and a ladder has hundreds of those.
    const size_t most = bundle_.ranges.empty() ? kMostFilesPerVariant * bundle_.variants.size()
                                               : kMostFilesPerVariant;
    const size_t count =
        std::clamp<size_t>((kernels_.size() + kKernelsPerFile - 1) / kKernelsPerFile,
                           std::min<size_t>(kernels_.size() / 3, 2), most);
    std::vector<SourceFile> files;
    for (size_t file = 0; file < std::max<size_t>(count, 1); ++file) {
      std::set<std::string> headers{"runtime/functor.h"};
      std::string code, includes = target_macros(bundle_.target());
      for (size_t i = file; i < kernels_.size(); i += count) {
        headers.insert(kernels_[i].header);
        code += "\n" + kernels_[i].definition + kernels_[i].launches;
      }
      for (const std::string& header : headers)
        includes += std::format("#include \"{}\"\n", header);
      const bool gpu = bundle_.target().is_gpu();
      files.push_back(
          {std::format("kernels_{}.{}", file, gpu ? "cu" : "cpp"),
           std::format(
               "// Generated by Ingot: functors, and the steps that launch them.\n{}{}\n"
               "namespace ingot::rt {{\n{}\n}}  // namespace ingot::rt\n",
               includes,
               gpu ? "\n#pragma nv_diag_suppress declared_but_not_referenced, set_but_not_used\n"
                   : "",
               code)});
    }
    return files;
  }

  const Bundle& bundle_;
  const SharedKernels shared_;
  std::vector<Kernel> kernels_;
  std::map<std::string, size_t> kernel_of_;
  std::map<std::string, std::string> function_of_;
};

}  // namespace

std::vector<SourceFile> emit_sources(const Bundle& bundle, const ModelIdentity& identity) {
  return Emitter(bundle).run(identity);
}

}  // namespace ingot
