// `ingot compile`.
#include <cstdio>
#include <optional>
#include <set>
#include <span>

#include "cli/build/build.h"
#include "cli/calibration/quantize_model.h"
#include "cli/commands/arguments.h"
#include "cli/commands/commands.h"
#include "cli/commands/text_flags.h"
#include "cli/driver/log.h"
#include "cli/driver/variants.h"
#include "cli/report/report.h"
#include "cli/tuner/command.h"
#include "codegen/tree.h"
#include "ir/error.h"
#include "runtime/host/file_roles.h"
#include "runtime/host/files.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// Where the executable goes, apart from an emitted tree's own. Checked before the long work
/// starts.
std::string output_path(const CompileArguments& arguments) {
  if (arguments.no_build) return "";
  std::string output = arguments.output;
  if (output.empty() && arguments.emit.empty()) output = fs::path(arguments.model.path).stem();
  if (output.empty()) return "";
  reserve_program(output, !arguments.output.empty(), arguments.emit);
  return output;
}

TreeExtras extras_of(const CompileArguments& arguments) {
  TreeExtras extras{.server = arguments.server};
  if (!arguments.library) return extras;
  if (!arguments.output.empty()) {
    extras.library = fs::path(arguments.output).filename();
  } else {
    extras.library = arguments.emit.empty() ? fs::path(arguments.model.path).stem() : "model";
  }
  symbol_prefix(extras.library);  // Refuses a bad name before the long work starts.
  return extras;
}

void reserve_file(const char* flag, const std::string& path, const rt::FileKind& kind) {
  if (path.empty()) return;
  rt::reserve_output(flag, path, kind);
  rt::StagedFiles().stage(path);  // Finds a missing or read-only folder.
}

void check_tuning_flags(const CompileArguments& arguments) {
  const TuningOptions& tuning = arguments.tuning;
  if (!tuning.tune) return;
  if (arguments.model.target == "cpu") {
    throw InputError("--tune times GPU kernels, and --target cpu has none; leave it out");
  }
  if (!tuning.file.empty()) rt::allow_update(tuning.file);
  reserve_file("--tuning", tuning.file, {});  // Reading it refuses any other kind of file.
  reserve_file("--tune-log", tuning.log, {.start = "problem\tcandidate\t", .extension = ".tsv"});
}

void print_summary(const CompileArguments& arguments, const Bundle& bundle, const std::string& hash,
                   int64_t nodes, const std::string& executable) {
  const Program& program = bundle.variants[0].program;
  const auto weights = static_cast<double>(bundle.weight_bytes);
  const auto arena = static_cast<double>(bundle.arena_bytes);
  const double file = executable.empty() ? 0 : static_cast<double>(fs::file_size(executable));
  if (!arguments.json) {
    std::printf(
        "%s: %s in, %s out%s, for %s\nweights %s, arena %s%s, %.1f s\n",
        rt::printable(executable.empty() ? arguments.emit : executable).c_str(),
        counted(nodes, "node").c_str(), counted(bundle.step_count(), "kernel").c_str(),
        bundle.variants.size() > 1 ? (" in " + counted(bundle.variants.size(), "variant")).c_str()
                                   : "",
        program.target.name.c_str(), rt::size_text(weights).c_str(), rt::size_text(arena).c_str(),
        executable.empty() ? "" : (", file " + rt::size_text(file)).c_str(), elapsed_seconds());
    return;
  }
  rt::JsonWriter json;
  if (!executable.empty()) json.string("program", executable);
  if (!arguments.emit.empty()) json.string("tree", arguments.emit);
  json.string("target", program.target.name);
  json.string("precision", name_of(program.precision));
  json.string("hash", hash);
  json.number("nodes", static_cast<double>(nodes));
  json.number("kernels", static_cast<double>(bundle.step_count()));
  json.number("variants", static_cast<double>(bundle.variants.size()));
  if (!bundle.row_dimension.empty()) json.string("any_size", bundle.row_dimension);
  json.number("weight_bytes", weights);
  json.number("arena_bytes", arena);
  if (!executable.empty()) json.number("file_bytes", file);
  json.number("seconds", elapsed_seconds());
  json.open("frozen_inputs", '[');
  for (const Port& input : program.inputs) {
    if (input.frozen) json.string(nullptr, input.name);
  }
  json.close();
  json.open("states", '[');
  for (const KeptState& state : program.states) {
    json.open(nullptr, '{');
    json.string("input", program.inputs[state.input].name);
    json.string("output", program.outputs[state.output].name);
    json.boolean("in_place", !state.copied);
    json.close();
  }
  json.close();
  std::puts(json.finished().c_str());
}

}  // namespace

int compile_command(const CompileArguments& arguments) {
  PipelineOptions options = pipeline_options(arguments.model);
  const CompiledText text = compile_text(arguments.model);
  TreeExtras extras = extras_of(arguments);
  extras.tokenizer = text.block;
  std::string executable = output_path(arguments);
  reserve_file("--report", arguments.report, {.mark = "<title>Ingot report", .extension = ".html"});
  check_tuning_flags(arguments);
  Choices choices = prepare_tuning(arguments.tuning, options.target);
  ModelOptions wanted = model_options(arguments.model);
  wanted.is_tuned = arguments.tuning.tune || !arguments.tuning.file.empty();
  extras.speech = wanted.encoder && wanted.encoder->log_mel;
  if (extras.speech && extras.tokenizer.empty())
    throw InputError("a speech model needs its tokenizer; add --tokenizer FILE");
  if (extras.speech && arguments.library) throw InputError("--lib cannot go with a speech model");
  ModelGraphs model = import_graphs(wanted, options);
  add_text_properties(arguments.model, text, model);
  if (!arguments.model.name.empty()) model.provenance.identity.name = arguments.model.name;
  std::optional<Toolchain> toolchain;
  if (!arguments.no_build) toolchain.emplace(options.target);

  if (!arguments.report.empty()) explain_float_layers(model, options);
  const Provenance provenance = model.provenance;
  const int64_t nodes = model.onnx_nodes;
  std::string log;
  const Bundle bundle = compile_variants(
      std::move(model), options, [&](const Graph& graph, const PipelineOptions& own) {
        if (arguments.tuning.tune) {
          choices = tune_graph(arguments.tuning, graph, own, provenance, std::move(choices), log);
        }
        return choices;
      });

  rt::StagedFiles report;
  if (!arguments.report.empty()) {
    report.write(arguments.report,
                 report_page(bundle, provenance, nodes, arguments.report_profile));
  }
  const fs::path tree = arguments.emit;
  if (!tree.empty()) {
    emit_tree(tree, bundle, provenance, toolchain ? &*toolchain : nullptr, executable, extras);
    if (toolchain && executable.empty()) executable = tree / "model";
  } else if (toolchain) {
    build_executable(bundle, provenance, *toolchain, executable, extras);
  }
  report.commit();
  print_summary(arguments, bundle, provenance.identity.hash, nodes, executable);
  return rt::Success;
}

}  // namespace ingot
