// Tensor files and folders of them. Failures name the file.
#pragma once

#include <string>
#include <vector>

#include "runtime/host/array.h"

namespace ingot::rt {

/// The arrays of an .npz file, or the one of a .npy or TensorProto .pb file.
std::vector<Array> read_arrays(const std::string& path);
/// The same, for a file that must hold one array.
Array read_array(const std::string& path);

/// FOLDER/STEM_N with the extension .npy, .pb or .bin, or "" if there is none.
std::string numbered_file(const std::string& folder, const char* stem, size_t number);

/// To an .npz file by name, or else to a folder as STEM_N.npy. All files change or none does.
void write_arrays(const std::string& path, const char* stem, const std::vector<Array>& arrays);

/// Reserves what write_arrays() will write for so many arrays.
void reserve_arrays(const char* option, const std::string& path, const char* stem, size_t count);
/// Reserves a file that encode_npz() will fill.
void reserve_archive(const char* option, const std::string& path);

/// The first array with this name, or null.
const Array* find_array(const std::vector<Array>& arrays, const std::string& name);

/// The stored results for `outputs`, whose bytes are not needed: from a folder of output_N files,
/// from an .npz file by name, or from a single tensor file.
std::vector<Array> read_expected(const std::string& path, const std::vector<Array>& outputs);

/// A file's array for something that wants the type and shape of `wanted`. Raw .bin files take
/// them.
Array read_array_like(const std::string& path, const Array& wanted);

/// `given` in the type of `wanted`, with a notice if that takes a conversion. Fails if the shapes
/// differ, or if only one of the two is floating-point. `source` names the file.
Array conformed(Array given, const Array& wanted, const std::string& source);

}  // namespace ingot::rt
