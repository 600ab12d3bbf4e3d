// Compiles Hugging Face's tokenizer.json.
#pragma once

#include <string>
#include <vector>

namespace ingot {

struct CompiledTokenizer {
  std::string block;  ///< As runtime/text/tables.h describes.
  std::vector<std::string> notices;
};

/// Throws InputError, naming the field, for whatever is wrong or not supported.
CompiledTokenizer compile_tokenizer(std::string_view json);
/// The same, with the path in its messages.
CompiledTokenizer read_tokenizer(const std::string& path);

}  // namespace ingot
