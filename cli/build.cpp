#include "cli/build.h"

#include <fstream>

#include "cli/log.h"
#include "cli/process.h"
#include "codegen/tree.h"
#include "runtime/host/text.h"

namespace ingot {

ImportResult read_model(const std::string& path, const ImportOptions& options) {
  progress("reading " + path);
  ImportResult imported = import_model(path, options);
  for (const std::string& notice : imported.notices) rt::print_notice(notice);
  return imported;
}

Provenance provenance_of(const std::string& path, const ImportResult& imported) {
  return {{std::filesystem::path(path).stem(), imported.model_hash, INGOT_VERSION},
          imported.input_positions};
}

void build_executable(const Program& program, const Provenance& provenance,
                      const Toolchain& toolchain, const std::string& output) {
  const ScratchFolder tree;
  progress("building " + counted(program.steps.size(), "kernel"));
  write_sources(tree.path(), program, provenance.identity, provenance.input_file_numbers);
  toolchain.build(tree.path(), "objects/code");

  // Straight into the output, since weights may be too large for the scratch folder.
  progress("writing " + rt::size_text(static_cast<double>(program.weight_bytes)) + " of weights");
  rt::StagedFiles files;
  const std::string staged = files.stage(output, 0777);
  std::ofstream code(staged, std::ios::binary);
  code << rt::read_file(tree.path() / "objects/code");
  code.close();
  if (!code) rt::fail_to_write(output);
  append_weights(staged, program);
  files.commit();
}

std::string counted(size_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

}  // namespace ingot
