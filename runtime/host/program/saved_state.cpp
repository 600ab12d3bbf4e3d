#include "runtime/host/program/saved_state.h"

#include <cstring>

#include "runtime/host/files.h"
#include "runtime/host/tensor_file.h"
#include "runtime/host/tensor_formats.h"

namespace ingot::rt {
namespace {

constexpr int StateFormat = 1;
constexpr const char* FormatMember = "ingot_state_format";
constexpr const char* HashMember = "ingot_model_hash";

/// A state that has several shapes among the variants is saved under its name and shape.
Array described_state(const Model& model, const StateInfo& state) {
  Array array{state.input, state.dtype, {state.shape.begin(), state.shape.end()}, ""};
  for (const StateInfo& other : model.states) {
    if (&other == &state || strcmp(other.input, state.input) != 0) continue;
    array.name += "@" + shape_text(array.shape);
    break;
  }
  return array;
}

}  // namespace

std::vector<Array> load_state(const Model& model, const std::string& path) {
  const std::vector<Array> archive = read_arrays(path);
  const Array* format = find_array(archive, FormatMember);
  const Array* hash = find_array(archive, HashMember);
  if (format == nullptr || format->count() != 1) {
    fail(BadInput, "%s was not written by --save-state; to set a state from a tensor, use --input",
         path.c_str());
  }
  if (format->at(0) != StateFormat) {
    fail(BadInput, "%s has version %Lg of the state format, and this program reads version %d",
         path.c_str(), format->at(0), StateFormat);
  }
  if (hash == nullptr || hash->bytes != model.hash) {
    fail(BadInput, "%s holds the state of another model", path.c_str());
  }
  std::vector<Array> states;
  for (const StateInfo& state : model.states) {
    const Array wanted = described_state(model, state);
    const Array* saved = find_array(archive, wanted.name);
    if (saved == nullptr || saved->shape != wanted.shape) {
      fail(BadInput, "%s has no state '%s' of shape %s; it is from a program with other options",
           path.c_str(), wanted.name.c_str(), shape_text(wanted.shape).c_str());
    }
    // Types that numpy lacks were widened, which loses nothing.
    states.push_back(saved->dtype == wanted.dtype ? conformed(*saved, wanted, path)
                                                  : converted(*saved, wanted.dtype));
  }
  return states;
}

void save_state(Runner& runner, const std::string& path) {
  const Model& model = runner.model();
  std::vector<Array> archive{
      {FormatMember, DType::U8, {}, std::string(1, StateFormat)},
      {HashMember, DType::U8, {static_cast<int64_t>(strlen(model.hash))}, model.hash}};
  for (size_t i = 0; i < model.states.size(); ++i) {
    Array& array = archive.emplace_back(described_state(model, model.states[i]));
    array.bytes.resize(model.states[i].bytes);
    runner.read_state(i, array.bytes.data());
    runner.wait();
  }
  StagedFiles files;
  files.write(path, encode_npz(archive));
  files.commit();
}

}  // namespace ingot::rt
