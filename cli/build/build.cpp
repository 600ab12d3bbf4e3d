#include "cli/build/build.h"

#include <fstream>

#include "cli/build/output_kinds.h"
#include "cli/build/process.h"
#include "cli/build/tree_folder.h"
#include "cli/driver/log.h"
#include "ir/error.h"
#include "runtime/host/text.h"

namespace ingot {

namespace fs = std::filesystem;

namespace {

/// A variable rather than an option, so that it reaches every program that a test run builds.
GuardedSide guarded_side() {
  const std::string side = environment_value("INGOT_GUARD");
  if (side.empty()) return GuardedSide::None;
  if (side == "start") return GuardedSide::Start;
  if (side == "end") return GuardedSide::End;
  throw InputError("INGOT_GUARD must be start or end, not '" + side + "'");
}

void write_code(const fs::path& folder, const Bundle& bundle, const Provenance& provenance,
                TreeExtras extras) {
  extras.guarded = guarded_side();
  write_sources(folder, bundle, provenance.identity, provenance.input_file_numbers, extras);
}

void write_tree(const fs::path& folder, const Bundle& bundle, const Provenance& provenance,
                const TreeExtras& extras) {
  write_code(folder, bundle, provenance, extras);
  append_weights(folder / "weights.bin", bundle, provenance.identity);
}

void reserve_library(const std::string& output, const TreeExtras& extras) {
  if (extras.library.empty()) return;
  for (const std::string& file : library_files(extras.library)) {
    rt::reserve_output("--lib", fs::path(output).replace_filename(file), library_kind(file));
  }
}

/// A built tree's program for `output`, and its library for the places beside that.
void stage_products(const fs::path& tree, const TreeExtras& extras, const std::string& output,
                    rt::StagedFiles& files) {
  const auto copy = [&](const fs::path& from, const fs::path& to) {
    fs::copy_file(from, files.stage(to), fs::copy_options::overwrite_existing);
  };
  copy(tree / "model", output);
  if (extras.library.empty()) return;
  for (const std::string& file : library_files(extras.library)) {
    copy(tree / "library" / file, fs::path(output).replace_filename(file));
  }
}

}  // namespace

ImportResult read_model(const std::string& path, const ImportOptions& options) {
  progress("reading " + path);
  ImportResult imported = import_model(path, options);
  for (const std::string& notice : imported.notices) rt::print_notice(notice);
  return imported;
}

Provenance provenance_of(const std::string& path, const ImportResult& imported) {
  return {{fs::path(path).stem(), imported.model_hash, INGOT_VERSION}, imported.input_positions};
}

void reserve_program(const std::string& output, bool is_named, const std::string& tree) {
  if (!tree.empty()) rt::make_folder(tree);
  if (!tree.empty() && rt::same_place(output, tree + "/model")) return;
  rt::FileKind kind = BinaryFile;
  if (is_named) kind.extension = "";
  rt::reserve_output(is_named ? "-o" : "the program", output, kind);
  rt::StagedFiles().stage(output);
}

void emit_tree(const fs::path& folder, const Bundle& bundle, const Provenance& provenance,
               const Toolchain* toolchain, const std::string& output, const TreeExtras& extras) {
  progress("writing the source tree to " + folder.string());
  const TreeFolder tree(folder);
  write_tree(tree.aside(), bundle, provenance, extras);
  tree.reserve();
  if (toolchain == nullptr) return tree.install();
  if (!output.empty()) reserve_library(output, extras);
  progress("building " + counted(bundle.step_count(), "kernel"));
  try {
    toolchain->build(tree.aside(), "all");
  } catch (const MachineError&) {
    if (tree.holds_tree()) {
      rt::print_notice(
          "the earlier tree stays; --emit into a new folder keeps the one that failed");
    } else {
      tree.install();
    }
    throw;
  }
  rt::StagedFiles copies;
  if (!output.empty()) stage_products(tree.aside(), extras, output, copies);
  tree.install();
  copies.commit();
}

void build_executable(const Bundle& bundle, const Provenance& provenance,
                      const Toolchain& toolchain, const std::string& output,
                      const TreeExtras& extras) {
  const ScratchFolder tree;
  progress("building " + counted(bundle.step_count(), "kernel"));
  if (!extras.library.empty()) {
    write_tree(tree.path(), bundle, provenance, extras);
    reserve_library(output, extras);
    toolchain.build(tree.path(), "all");
    rt::StagedFiles copies;
    stage_products(tree.path(), extras, output, copies);
    return copies.commit();
  }
  write_code(tree.path(), bundle, provenance, extras);
  toolchain.build(tree.path(), "objects/code");

  // Straight into the output, since weights may be too large for the scratch folder.
  progress("writing " + rt::size_text(static_cast<double>(bundle.weight_bytes)) + " of weights");
  rt::StagedFiles files;
  const std::string staged = files.stage(output, 0777);
  std::ofstream code(staged, std::ios::binary);
  code << rt::read_file(tree.path() / "objects/code");
  code.close();
  if (!code) rt::fail_to_write(output);
  append_weights(staged, bundle, provenance.identity);
  files.commit();
}

std::string counted(size_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

}  // namespace ingot
