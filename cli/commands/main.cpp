// The `ingot` command line.
#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "cli/commands/commands.h"
#include "cli/commands/model_folder.h"
#include "cli/commands/open_dimensions.h"
#include "cli/driver/log.h"
#include "ir/error.h"
#include "runtime/host/file_roles.h"
#include "runtime/host/files.h"
#include "runtime/model.h"
#include "runtime/step_entry.h"

namespace ingot {
namespace {

void add_model_options(CLI::App& command, ModelArguments& arguments) {
  const auto repeatable = [&](const char* name, auto& values, const char* form, const char* help) {
    command.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
  };
  command.add_option("model", arguments.path, "The ONNX file, or an exported model's folder")
      ->required()
      ->type_name("FILE");
  command
      .add_option("--target", arguments.target,
                  "auto (the default), cpu, an architecture from sm_75 to sm_121, or a GPU such as "
                  "t4, l4, orin or h100")
      ->type_name("T");
  command
      .add_option("--host", arguments.host,
                  "The program's processor; this machine's by default, or an Arm board's")
      ->type_name("x86_64|aarch64");
  command.add_option("--precision", arguments.precision, "model (the default), tf32, fp16 or bf16")
      ->type_name("P");
  repeatable("--keep-fp32", arguments.keep_fp32, "PATTERN",
             "Leave these nodes in float32; * matches any text");
  repeatable("--shape", arguments.sizes.shapes, "NAME=1x3x224x224",
             "An input's shape; an axis may be a name for --dim, or a range");
  repeatable("--dim", arguments.sizes.dims, "NAME=N|LOW..HIGH[:STEP][,N...]",
             "A dimension's sizes: a range, and listed ones that get static kernels");
  repeatable("--minShapes", arguments.sizes.min_shapes, "NAME:1x3x32x32",
             "As in trtexec: the least shapes");
  repeatable("--optShapes", arguments.sizes.opt_shapes, "NAME:1x3x224x224",
             "As in trtexec: shapes that get static kernels");
  repeatable("--maxShapes", arguments.sizes.max_shapes, "NAME:8x3x640x640",
             "As in trtexec: the largest shapes");
  command
      .add_option("--rungs", arguments.rungs,
                  "Compile ranges at up to N capacities; more run faster, fewer build faster")
      ->check(CLI::Range(1, static_cast<int>(rt::MostVariants)).description(""))
      ->type_name("N");
  CLI::Option* any_size =
      command
          .add_option("--any-size", arguments.any_size,
                      "Take any size of this --dim; fail unless its rows are proved independent")
          ->type_name("NAME");
  command
      .add_flag("--exact-shapes", arguments.exact_shapes, "Never pad or split a run along its rows")
      ->excludes(any_size);
  repeatable("--state", arguments.states, "IN=OUT",
             "Feed an output to an input of the next run; * pairs many");
  repeatable("--state-init", arguments.state_inits, "IN=FILE_OR_NUMBER",
             "A state's first value; zeros by default");
  repeatable("--const", arguments.consts, "NAME=FILE_OR_NUMBER", "Turn an input into a constant");
  command.add_option("--data", arguments.data, "A sample, as input_N.pb or input_N.npy files")
      ->type_name("DIR");
  command
      .add_option("--capacity", arguments.capacity,
                  "The most elements along an axis whose size depends on data")
      ->check(CLI::Range(int64_t{1}, int64_t{INT32_MAX}).description(""))
      ->type_name("N");
  command
      .add_option("--pooling", arguments.pooling,
                  "Make a text encoder give one unit-length embedding for each text")
      ->check(CLI::IsMember({"mean", "cls", "last"}).description(""))
      ->type_name("mean|cls|last");
  command.add_flag("--cublaslt", arguments.cublaslt, "Let matrix products call cuBLASLt");
  command.add_flag("--portable-kernels", arguments.portable_kernels,
                   "On sm_90, use the mma.sync kernels of the other GPUs");
  command.add_option("-O", arguments.optimization, "-O0 gives one plain kernel for each node")
      ->check(CLI::Range(0, 1).description(""))
      ->type_name("0|1");
  command.add_option("--dump-ir", arguments.dump_ir, "Write the IR after each pass")
      ->type_name("DIR");
}

void add_decoder_options(CLI::App& command, ModelArguments& arguments) {
  command
      .add_option("--max-length", arguments.max_length,
                  "Make a decoder's --state pairs caches of N tokens, so that it can generate")
      ->check(CLI::Range(4, 1 << 24).description(""))
      ->type_name("N");
  command
      .add_option("--prompt-chunk", arguments.prompt_chunk,
                  "Tokens of a prompt in each run; 256 on a GPU and 32 on the CPU by default")
      ->check(CLI::Range(1, 1 << 24).description(""))
      ->type_name("N");
  EncoderArguments& encoder = arguments.encoder;
  command.add_option("--encoder", encoder.path, "The encoder whose output the decoder attends to")
      ->type_name("FILE");
  command.add_option("--source-length", encoder.length, "The most tokens of a text to encode")
      ->check(CLI::Range(2, 1 << 16).description(""))
      ->type_name("N");
  command
      .add_option("--start-token", encoder.start_tokens,
                  "What the decoder starts from, in place of the model's settings")
      ->check(CLI::Range(0, INT32_MAX).description(""))
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("ID,...");
  command
      .add_option("--slots", arguments.slots,
                  "How many sequences generate at once, each with caches of --max-length tokens")
      ->check(CLI::Range(1, rt::MostSlots).description(""))
      ->type_name("N");
}

void add_quantization_options(CLI::App& command, ModelArguments& arguments) {
  CLI::Option* quantize = command
                              .add_option("--quantize", arguments.quantize,
                                          "Quantise a float model; int4 is for weights alone")
                              ->type_name("int8|fp8|int4");
  command
      .add_option("--calibrate", arguments.calibrate,
                  "Samples for int8 and fp8: a folder of .npz files or of ONNX test data sets")
      ->needs(quantize)
      ->type_name("PATH");
  command
      .add_option("--calibration", arguments.calibration,
                  "Write the ranges or, without --calibrate, read them or TensorRT's cache")
      ->needs(quantize)
      ->type_name("FILE");
}

void add_deployment_options(CLI::App& command, CompileArguments& arguments) {
  command.add_flag("--lib", arguments.library,
                   "Also build libPROGRAM.so, libPROGRAM.a and PROGRAM.h");
  command.add_flag("--server", arguments.server, "Build the HTTP server into the program");
  CLI::Option* report = command
                            .add_option("--report", arguments.report,
                                        "Write a page about the kernels and their memory")
                            ->type_name("FILE.html");
  command
      .add_option("--report-profile", arguments.report_profile,
                  "Add the output of the program's --profile --json to that page")
      ->needs(report)
      ->type_name("FILE");
}

void add_tuning_options(CLI::App& command, TuningOptions& arguments) {
  CLI::Option* tune =
      command.add_flag("--tune", arguments.tune, "Time each kernel's candidates on this GPU");
  command.add_option("--tuning", arguments.file, "Use this file's choices; --tune adds to it")
      ->type_name("FILE");
  command
      .add_option("--tune-candidates", arguments.candidates,
                  "How many to try for each; 16 by default")
      ->check(CLI::Range(1, 1000).description(""))
      ->needs(tune)
      ->type_name("N");
  command.add_option("--tune-log", arguments.log, "Write every measurement, tab-separated")
      ->needs(tune)
      ->type_name("FILE");
}

void add_comparison_options(CLI::App& command, ComparisonArguments& arguments) {
  const auto tolerance = [&](const char* name, double& value, const char* help) {
    const auto store = [name, &value](double given) {
      if (!std::isfinite(given) || given < 0) throw CLI::ValidationError(name, "must be 0 or more");
      value = given;
    };
    command.add_option_function<double>(name, store, help)->type_name("X");
  };
  tolerance("--rtol", arguments.tolerance.relative, "Allow this error, times |expected|");
  tolerance("--atol", arguments.tolerance.absolute, "Allow this error on top");
  command.add_option("--junit", arguments.junit, "Write a JUnit XML report")->type_name("FILE");
}

int run(int count, char** words) {
  CLI::App app("Compiles an ONNX model to one executable, for an NVIDIA GPU or a CPU.", "ingot");
  app.set_version_flag("--version", "ingot " INGOT_VERSION);
  app.require_subcommand(0, 1);
  ModelArguments model;
  ComparisonArguments comparison;
  CompileArguments compiling;
  std::string expected;
  std::string actual;
  bool json = false;
  bool quiet = false;

  CLI::App* compile = app.add_subcommand("compile", "Compile a model");
  compile
      ->add_option("-o,--output", compiling.output, "The executable; by default the model's name")
      ->type_name("PROGRAM");
  add_model_options(*compile, model);
  add_decoder_options(*compile, model);
  add_quantization_options(*compile, model);
  CLI::Option* emit =
      compile->add_option("--emit", compiling.emit, "Keep the source tree")->type_name("DIR");
  compile->add_flag("--no-build", compiling.no_build, "Stop before building the tree")->needs(emit);
  compile->add_option("--tokenizer", model.tokenizer, "Build a tokenizer.json into the program")
      ->type_name("FILE");
  compile
      ->add_option("--chat-template", model.chat_template,
                   "Build a Jinja chat template into the program, or leave the folder's out")
      ->type_name("FILE|none");
  add_deployment_options(*compile, compiling);
  add_tuning_options(*compile, compiling.tuning);

  CLI::App* check =
      app.add_subcommand("check", "Compile, run and compare; name the first node that goes wrong");
  add_model_options(*check, model);
  add_decoder_options(*check, model);
  add_quantization_options(*check, model);
  add_comparison_options(*check, comparison);

  CLI::App* inspect =
      app.add_subcommand("inspect", "Show inputs, outputs, operators and what is unsupported");
  add_model_options(*inspect, model);
  add_decoder_options(*inspect, model);

  CLI::App* diff = app.add_subcommand("diff", "Compare two tensor files, archives or folders");
  diff->add_option("expected", expected, "The reference")->required()->type_name("PATH");
  diff->add_option("actual", actual, "What to judge")->required()->type_name("PATH");
  add_comparison_options(*diff, comparison);

  for (CLI::App* command : {compile, check, inspect, diff}) {
    command->add_flag("--json", json, "Print one JSON object");
    command->add_flag("-q,--quiet", quiet, "Show no progress");
  }

  try {
    app.parse(count, words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw InputError(std::string(error.what()) + "; see --help");
  }

  show_progress(!quiet);
  rt::note_input("/proc/self/exe");
  complete_arguments(model);
  if (!model.path.empty()) rt::note_input(model.path);
  model.typed.assign(words, words + count);
  compiling.model = model;
  compiling.json = comparison.json = json;
  try {
    if (compile->parsed()) return compile_command(compiling);
    if (check->parsed()) return check_command(model, comparison);
  } catch (const OpenDimensions& error) {
    throw InputError(advice_on(error, model));
  }
  if (inspect->parsed()) return inspect_command(model, json);
  if (diff->parsed()) return diff_command(expected, actual, comparison);
  std::fputs(app.help().c_str(), stderr);
  return rt::BadInput;
}

int report(rt::ExitStatus status, const std::string& message) {
  std::fprintf(stderr, "error: %s\n", rt::printable(message, true).c_str());
  return status;
}

}  // namespace
}  // namespace ingot

int main(int count, char** words) {
  using namespace ingot;
  std::signal(SIGXFSZ, SIG_IGN);  // A file size limit then fails the write, as a full disk does.
  try {
    const int status = run(count, words);
    rt::finish_standard_output();
    return status;
  } catch (const rt::Failure& failure) {
    return report(failure.status, failure.message);
  } catch (const InputError& error) {
    return report(rt::BadInput, error.what());
  } catch (const MachineError& error) {
    return report(rt::MachineLacks, error.what());
  } catch (const std::bad_alloc&) {
    return report(rt::MachineLacks, "out of memory");
  } catch (const std::filesystem::filesystem_error& error) {
    const int code = error.code().value();
    const bool no_room = code == ENOSPC || code == EDQUOT || code == EFBIG;
    const auto& path = error.path2().empty() ? error.path1() : error.path2();
    return report(no_room ? rt::MachineLacks : rt::BadInput,
                  path.string() + ": " + error.code().message());
  } catch (const std::exception& error) {
    return report(rt::BadInput, std::string(error.what()) +
                                    "\nThis is a bug in Ingot. Compiling with -O0 may avoid it.");
  }
}
