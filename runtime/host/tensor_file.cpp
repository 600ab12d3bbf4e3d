#include "runtime/host/tensor_file.h"

#include "runtime/host/file_roles.h"
#include "runtime/host/files.h"
#include "runtime/host/tensor_formats.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

std::vector<Array> decode_any(const std::string& path, const std::string& bytes) {
  if (bytes.empty()) fail(BadInput, "it is empty");
  if (bytes.starts_with("version https://git-lfs")) {
    fail(BadInput, "it is a Git LFS pointer; run git lfs pull");
  }
  if (path.ends_with(".npz") || bytes.starts_with("PK\x03\x04")) return decode_npz(bytes);
  std::vector<Array> arrays;
  if (path.ends_with(".npy") || bytes.starts_with(NpyMagic)) {
    arrays.push_back(decode_npy(bytes));
  } else if (path.ends_with(".pb")) {
    arrays.push_back(decode_tensor_proto(bytes));
  } else if (path.ends_with(".bin")) {
    fail(BadInput, "a raw file has no type or shape; use .npy or .pb here");
  } else {
    fail(BadInput, "its format is unknown; use .npy, .npz, .pb or .bin");
  }
  return arrays;
}

}  // namespace

std::vector<Array> read_arrays(const std::string& path) {
  const std::string bytes = read_file(path);
  try {
    return decode_any(path, bytes);
  } catch (const Failure& failure) {
    fail(BadInput, "cannot read %s: %s", path.c_str(), failure.message.c_str());
  }
}

Array read_array(const std::string& path) {
  std::vector<Array> arrays = read_arrays(path);
  if (arrays.size() != 1) {
    fail(BadInput, "%s holds %zu arrays, where one is needed", path.c_str(), arrays.size());
  }
  return std::move(arrays[0]);
}

Array read_array_like(const std::string& path, const Array& wanted) {
  if (!path.ends_with(".bin")) return read_array(path);
  Array array{wanted.name, wanted.dtype, wanted.shape, read_file(path)};
  const size_t size = byte_count(wanted.dtype, wanted.shape);
  if (array.bytes.size() != size) {
    fail(BadInput, "'%s' must be %s, which is %zu bytes, but %s has %zu", wanted.name.c_str(),
         type_text(wanted.dtype, wanted.shape).c_str(), size, path.c_str(), array.bytes.size());
  }
  return array;
}

Array conformed(Array given, const Array& wanted, const std::string& source) {
  if (given.shape != wanted.shape || has_fractions(given.dtype) != has_fractions(wanted.dtype)) {
    fail(BadInput, "input '%s' must be %s, but %s holds %s", wanted.name.c_str(),
         type_text(wanted.dtype, wanted.shape).c_str(), source.c_str(),
         type_text(given.dtype, given.shape).c_str());
  }
  given.name = wanted.name;
  if (given.dtype != wanted.dtype) {
    print_notice(text("converting input '%s' from %s to %s", wanted.name.c_str(),
                      name_of(given.dtype), name_of(wanted.dtype)));
    return converted(given, wanted.dtype);
  }
  // Kernels rely on a boolean's byte being 0 or 1.
  if (given.dtype == DType::Bool) {
    for (char& byte : given.bytes) byte = byte != 0 ? 1 : 0;
  }
  return given;
}

std::string numbered_file(const std::string& folder, const char* stem, size_t number) {
  if (!is_folder(folder)) fail(BadInput, "%s is not a folder", folder.c_str());
  for (const char* extension : {"npy", "pb", "bin"}) {
    std::string path = text("%s/%s_%zu.%s", folder.c_str(), stem, number, extension);
    if (path_exists(path)) return path;
  }
  return "";
}

void write_arrays(const std::string& path, const char* stem, const std::vector<Array>& arrays) {
  StagedFiles files;
  if (path.ends_with(".npz")) {
    files.write(path, encode_npz(arrays));
  } else if (path.ends_with(".npy")) {
    if (arrays.size() != 1) {
      fail(BadInput, "%s cannot hold %zu arrays; give a folder or an .npz file", path.c_str(),
           arrays.size());
    }
    files.write(path, encode_npy(arrays[0]));
  } else {
    make_folder(path);
    for (size_t i = 0; i < arrays.size(); ++i) {
      files.write(text("%s/%s_%zu.npy", path.c_str(), stem, i), encode_npy(arrays[i]));
    }
  }
  files.commit();
}

void reserve_arrays(const char* option, const std::string& path, const char* stem, size_t count) {
  if (path.ends_with(".npz") || path.ends_with(".npy")) return reserve_output(option, path);
  // numpy ends the header of a sample's expected output with "), }".
  constexpr FileKind OwnArray{"\x93NUMPY", ")}", 256};
  for (size_t i = 0; i < count; ++i) {
    reserve_output(option, text("%s/%s_%zu.npy", path.c_str(), stem, i), OwnArray);
  }
}

void reserve_archive(const char* option, const std::string& path) {
  reserve_output(option, path, {"PK\x03\x04", ")}", 1024, ".npz"});
}

const Array* find_array(const std::vector<Array>& arrays, const std::string& name) {
  for (const Array& array : arrays) {
    if (array.name == name) return &array;
  }
  return nullptr;
}

std::vector<Array> read_expected(const std::string& path, const std::vector<Array>& outputs) {
  std::vector<Array> expected;
  if (is_folder(path)) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string file = numbered_file(path, "output", i);
      if (file.empty()) {
        fail(BadInput, "%s has no output_%zu.npy or output_%zu.pb, for output '%s'", path.c_str(),
             i, i, outputs[i].name.c_str());
      }
      expected.push_back(read_array_like(file, outputs[i]));
    }
  } else if (outputs.size() == 1 && !path.ends_with(".npz")) {
    expected.push_back(read_array_like(path, outputs[0]));
  } else {
    const std::vector<Array> archive = read_arrays(path);
    for (const Array& output : outputs) {
      const Array* array = find_array(archive, output.name);
      if (array == nullptr) {
        fail(BadInput, "%s has no array named '%s'", path.c_str(), output.name.c_str());
      }
      expected.push_back(*array);
    }
  }
  return expected;
}

}  // namespace ingot::rt
