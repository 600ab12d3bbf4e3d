#include "codegen/emit.h"

#include <algorithm>
#include <format>
#include <map>
#include <set>

#include "codegen/functors.h"
#include "codegen/spelling.h"

namespace ingot {
namespace {

constexpr size_t kKernelsPerFile = 8, kMostFiles = 16, kMostNodesInComment = 24;

/// A functor and its template. Repeated layers share one.
struct Kernel {
  std::string name, header, definition, launches;
};

std::string joined(const std::vector<std::string>& parts, size_t most = SIZE_MAX) {
  std::string text;
  for (size_t i = 0; i < parts.size() && i < most; ++i) text += (i > 0 ? ", " : "") + parts[i];
  return parts.size() > most ? text + ", ..." : text;
}

std::string header_of(const Target& target, const std::string& name) {
  if (!target.is_gpu())
    return name == "contract_cpu" ? "runtime/cpu/contract.h" : "runtime/cpu/loops.h";
  return std::format("runtime/cuda/{}{}.cuh", name.ends_with("wgmma") ? "hopper/" : "", name);
}

std::string config_of(const TemplateChoice& choice) {
  if (choice.config.empty()) return "";
  std::vector<std::string> fields;
  fields.reserve(choice.fields.size());
  for (const auto& [name, value] : choice.fields)
    fields.push_back(std::format(".{} = {}", name, value));
  return std::format(", {}{{{}}}", choice.config, joined(fields));
}

std::string arguments_of(const Program& program, const Functor& functor) {
  std::vector<std::string> arguments;
  for (const BufferId id : functor.buffers) {
    const Buffer& buffer = program.buffers[id];
    arguments.push_back(std::format("in_{}<{}>(context, {})",
                                    buffer.kind == Buffer::Kind::Weight ? "weights" : "arena",
                                    stored_type(buffer.dtype), buffer.offset));
  }
  if (!functor.fault_sites.empty()) arguments.emplace_back("context.fault");
  for (const int site : functor.fault_sites) arguments.push_back(std::to_string(site));
  return joined(arguments);
}

/// Each buffer counts once, and a table only as far as the step writes.
double bytes_moved(const Program& program, const Step& step) {
  double written = 0, read = 0;
  for (const BufferId id : step.writes())
    written += static_cast<double>(program.buffers[id].bytes());
  for (const BufferId id : step.reads()) {
    const bool is_table = std::ranges::any_of(step.bodies(), [&](const Body* body) {
      return std::ranges::any_of(body->code, [&](const Instruction& code) {
        return code.place.buffer == id && !code.place.indices.empty();
      });
    });
    const auto bytes = static_cast<double>(program.buffers[id].bytes());
    read += is_table ? std::min(bytes, written) : bytes;
  }
  return written + read;
}

class Emitter {
 public:
  explicit Emitter(const Program& program) : program_(program) {}

  std::vector<SourceFile> run(const ModelIdentity& identity) {
    std::string declarations;
    std::vector<std::string> steps;
    for (size_t position = 0; position < program_.steps.size(); ++position) {
      const Step& step = program_.steps[position];
      declarations += std::format("void step_{}(const Context&);\n", position);
      steps.push_back(std::format("{{\"{}\", {}, {:.1f}, {:.1f}, step_{}}}",
                                  add_launch(step, position), string_literal(joined(step.origins)),
                                  bytes_moved(program_, step), step.operations, position));
    }
    std::vector<SourceFile> files = kernel_files();
    files.push_back({"model.cpp", model_file(identity, declarations, steps)});
    return files;
  }

 private:
  std::string add_launch(const Step& step, size_t position) {
    const Functor functor = print_functor(program_, step);
    const std::string config = config_of(step.choice);
    const auto [known, is_new] =
        kernel_of_.try_emplace(step.choice.name + config + functor.members, kernels_.size());
    if (is_new) {
      const std::string name = std::format("{}_{}", step.role, kernels_.size());
      kernels_.push_back({name, header_of(program_.target, step.choice.name),
                          std::format("struct {} {{\n{}}};\n", name, functor.members)});
    }
    Kernel& kernel = kernels_[known->second];
    kernel.launches += "\n" + comment("Nodes: " + joined(step.origins, kMostNodesInComment));
    kernel.launches += std::format(
        "void step_{}(const Context& context) {{\n  launch_{}<{}{}>(\n      {{{}}}, "
        "context);\n}}\n",
        position, step.choice.name, kernel.name, config, arguments_of(program_, functor));
    return kernel.name;
  }

  /// The split depends on the model alone, so the tree is the same on any machine.
  std::vector<SourceFile> kernel_files() const {
    const size_t count =
        std::clamp<size_t>((kernels_.size() + kKernelsPerFile - 1) / kKernelsPerFile,
                           std::min<size_t>(kernels_.size() / 3, 2), kMostFiles);
    std::vector<SourceFile> files;
    for (size_t file = 0; file < std::max<size_t>(count, 1); ++file) {
      std::set<std::string> headers{"runtime/functor.h"};
      std::string code, includes;
      for (size_t i = file; i < kernels_.size(); i += count) {
        headers.insert(kernels_[i].header);
        code += "\n" + kernels_[i].definition + kernels_[i].launches;
      }
      for (const std::string& header : headers)
        includes += std::format("#include \"{}\"\n", header);
      const bool gpu = program_.target.is_gpu();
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

  /// Defines an array, and returns the List that refers to it.
  std::string list(const char* type, const std::vector<std::string>& items,
                   const char* separator = "\n    ") {
    if (items.empty()) return "{}";
    const std::string name = std::format("table_{}", tables_++);
    tables_text_ += std::format("{} const {}[]{{", type, name);
    for (const std::string& item : items) tables_text_ += separator + item + ",";
    tables_text_ += "};\n";
    return std::format("{{{}, {}}}", name, items.size());
  }

  std::string ports(const std::vector<Port>& all) {
    std::vector<std::string> items;
    for (const Port& port : all) {
      std::vector<std::string> sizes;
      for (const int64_t size : port.shape) sizes.push_back(std::to_string(size));
      std::string frozen = "nullptr";
      if (port.frozen) {
        const std::string bytes(reinterpret_cast<const char*>(port.frozen->data()),
                                port.frozen->byte_size());
        frozen = "reinterpret_cast<const unsigned char*>(" + string_literal(bytes) + ")";
      }
      items.push_back(std::format(
          "{{{}, DType({}) /* {} */, {}, {}, {}, {}, {}}}", string_literal(port.name),
          static_cast<int>(port.dtype), name_of(port.dtype), list("int64_t", sizes, " "),
          port.buffer < 0 ? 0 : program_.buffers[port.buffer].offset,
          element_count(port.shape) * size_of(port.dtype), frozen, port.index_limit));
    }
    return list("TensorInfo", items);
  }

  std::string model_file(const ModelIdentity& identity, const std::string& declarations,
                         const std::vector<std::string>& steps) {
    std::vector<std::string> sites;
    for (const std::string& site : program_.fault_sites) sites.push_back(string_literal(site));
    const std::vector<std::string> fields{string_literal(identity.name),
                                          string_literal(identity.hash),
                                          string_literal(identity.compiler_version),
                                          string_literal(program_.target.name),
                                          string_literal(name_of(program_.precision)),
                                          ports(program_.inputs),
                                          ports(program_.outputs),
                                          list("StepInfo", steps),
                                          list("const char*", sites),
                                          std::to_string(program_.weight_bytes),
                                          std::to_string(program_.arena_bytes)};
    return std::format(
        "// Generated by Ingot: the model's inputs, outputs and steps.\n#include "
        "\"runtime/model.h\"\n\n"
        "namespace ingot::rt {{\n\n{}\nnamespace {{\n\n{}\n}}  // namespace\n\nconst Model& "
        "model() {{\n"
        "  static const Model description{{\n      {}}};\n  return description;\n}}\n\n}}  // "
        "namespace ingot::rt\n",
        declarations, tables_text_, joined(fields));
  }

  const Program& program_;
  std::vector<Kernel> kernels_;
  std::map<std::string, size_t> kernel_of_;
  std::string tables_text_;
  int tables_ = 0;
};

}  // namespace

std::vector<SourceFile> emit_sources(const Program& program, const ModelIdentity& identity) {
  return Emitter(program).run(identity);
}

}  // namespace ingot
