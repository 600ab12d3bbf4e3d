// Model files and external data, sound and damaged.
#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <fstream>

#include "frontend/importer/import.h"
#include "ir/interpreter/interpreter.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

class Folder {
 public:
  Folder() {
    std::string pattern = fs::temp_directory_path() / "ingot-test-XXXXXX";
    REQUIRE(mkdtemp(pattern.data()) != nullptr);
    root_ = pattern;
  }
  ~Folder() { fs::remove_all(root_); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  fs::path operator/(const fs::path& name) const {
    fs::create_directories((root_ / name).parent_path());
    return root_ / name;
  }

  fs::path write(const fs::path& name, const std::string& content) const {
    std::ofstream(*this / name, std::ios::binary) << content;
    return root_ / name;
  }

 private:
  fs::path root_;
};

/// 1.0 and 2.0 as float32.
const std::string kWeights("\0\0\x80\x3f\0\0\0\x40", 8);

/// A model that negates two weights, which are in the file `location`.
std::string model_reading(const std::string& location, const std::string& offset = "0") {
  onnx::ModelProto model;
  const char* text = R"(<ir_version: 10, opset_import: ["": 21]>
                        g (float[n] x) => (float[2] y) { y = Neg(w) })";
  REQUIRE(onnx::OnnxParser::Parse(model, text).IsOK());
  onnx::TensorProto* weights = model.mutable_graph()->add_initializer();
  weights->set_name("w");
  weights->set_data_type(onnx::TensorProto::FLOAT);
  weights->add_dims(2);
  weights->set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] : {std::pair{"location", location}, {"offset", offset}}) {
    auto* entry = weights->add_external_data();
    entry->set_key(key);
    entry->set_value(value);
  }
  return model.SerializeAsString();
}

ImportResult imported(const fs::path& path) { return import_model(path, {.dims = {{"n", 1}}}); }

bool reads_weights(const fs::path& path) {
  const Tensor y = interpret(imported(path).graph, {Tensor::zeros(DType::F32, {1})})[0];
  return y.doubles() == std::vector<double>{-1, -2};
}

TEST_CASE("a file that is not a model is refused with the likely reason") {
  const Folder folder;
  const auto load = [&](const std::string& content) { imported(folder.write("m.onnx", content)); };
  CHECK_THROWS_WITH(imported(folder / "absent.onnx"), ContainsSubstring("cannot read"));
  CHECK_THROWS_WITH(imported(folder / "."), ContainsSubstring("is a folder"));
  CHECK_THROWS_WITH(load(""), ContainsSubstring("m.onnx' is empty"));
  CHECK_THROWS_WITH(load("version https://git-lfs.github.com/spec/v1\n"),
                    ContainsSubstring("git lfs pull"));
  CHECK_THROWS_WITH(load("PK\3\4archive"), ContainsSubstring("torch.onnx.export"));
  CHECK_THROWS_WITH(load("hello\n"), ContainsSubstring("not an ONNX model"));
  const std::string model = model_reading("w.bin");
  for (size_t size = 1; size < model.size(); ++size) {
    CHECK_THROWS_WITH(load(model.substr(0, size)), ContainsSubstring("truncated"));
  }
}

TEST_CASE("external data is read at any offset, and is part of the hash") {
  const Folder folder;
  const fs::path model = folder.write("m.onnx", model_reading("data/w.bin", "3"));
  folder.write("data/w.bin", "abc" + kWeights);
  CHECK(reads_weights(model));
  const std::string hash = imported(model).model_hash;
  CHECK(imported(model).model_hash == hash);
  folder.write("data/w.bin", "abc12345678");
  CHECK(imported(model).model_hash != hash);
}

TEST_CASE("missing or short external data is refused") {
  const Folder folder;
  const fs::path model = folder.write("m.onnx", model_reading("w.bin"));
  CHECK_THROWS_WITH(imported(model),
                    ContainsSubstring("initializer 'w'") && ContainsSubstring("w.bin"));
  folder.write("w.bin", "1234567");
  CHECK_THROWS_WITH(imported(model), ContainsSubstring("too short"));
  folder.write("w.bin", "version https://git-lfs.github.com/spec/v1\n");
  CHECK_THROWS_WITH(imported(model), ContainsSubstring("git lfs pull"));
  CHECK_THROWS_WITH(imported(folder.write("m.onnx", model_reading("w.bin", "-1"))),
                    ContainsSubstring("bad offset"));
}

TEST_CASE("external data may not leave the model's folder") {
  const Folder folder;
  const fs::path outside = folder.write("outside.bin", kWeights);
  fs::create_symlink(outside, folder / "model/link.bin");
  for (const std::string location :
       {"../outside.bin", "a/../../outside.bin", outside.c_str(), "link.bin"}) {
    CHECK_THROWS_WITH(imported(folder.write("model/m.onnx", model_reading(location))),
                      ContainsSubstring("outside the model's folder"));
  }
}

TEST_CASE("the links of Hugging Face's cache are followed") {
  const Folder folder;
  fs::create_symlink(folder.write("blobs/1", model_reading("w.bin")),
                     folder / "snapshots/a/m.onnx");
  fs::create_symlink(folder.write("blobs/2", kWeights), folder / "snapshots/a/w.bin");
  CHECK(reads_weights(folder / "snapshots/a/m.onnx"));
}

TEST_CASE("inspecting needs neither sizes nor external data") {
  const Folder folder;
  const ModelInfo info = inspect_model(folder.write("m.onnx", model_reading("absent.bin")));
  CHECK(shape_text(info.inputs.at(0)) == "n");
  CHECK(info.outputs.at(0).type == "float32");
  CHECK(info.opsets.at("ai.onnx") == 21);
  CHECK(info.operator_counts.at("Neg") == 1);
  CHECK(info.weight_bytes == 8);
  CHECK(info.unsupported.empty());
}

}  // namespace
}  // namespace ingot
