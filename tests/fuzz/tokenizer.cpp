// Any bytes as a tokenizer.json, and after the first zero byte, as a text for it: the file is
// compiled or refused, and the text gives tokens that decode to UTF-8, or Failure. A cache
// changes none of them.
#include "frontend/text/tokenizer.h"

#include <cstdlib>
#include <memory>

#include "ir/error.h"
#include "runtime/host/text.h"
#include "runtime/text/characters.h"
#include "runtime/text/tokenizer.h"
#include "runtime/text/word_cache.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ingot;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const std::string_view json = bytes.substr(0, bytes.find('\0'));
  const std::string_view text = bytes.substr(std::min(json.size() + 1, size));
  try {
    const CompiledTokenizer compiled = compile_tokenizer(json);
    const rt::TextBlock block(compiled.block.data());
    const auto check_decoding = [&](const std::vector<int64_t>& ids) {
      const std::string decoded = rt::decode_tokens(block, ids);
      if (rt::valid_length(decoded) != decoded.size()) std::abort();
    };
    check_decoding({data + json.size(), data + size});
    const std::string_view valid = text.substr(0, rt::valid_length(text));
    const std::vector<int64_t> ids = rt::encode_text(block, valid, "the text");
    check_decoding(ids);
    const auto cache = std::make_unique<rt::WordCache>();
    const rt::TextBlock remembering(compiled.block.data(), cache.get());
    for (int pass = 0; pass < 2; ++pass) {
      if (rt::encode_text(remembering, valid, "the text") != ids) std::abort();
    }
  } catch (const InputError&) {
    return 0;
  } catch (const rt::Failure&) {
    return 0;
  }
  return 0;
}
