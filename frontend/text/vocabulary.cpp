// The `model` of tokenizer.json: BPE, WordPiece or Unigram.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "frontend/text/stages.h"
#include "runtime/host/text.h"

namespace ingot {
namespace {

using rt::TextTables;

/// Its JSON parser rounds the digits and then divides, which may miss by a last bit. That bit
/// decides between spellings that have the same tokens in another order.
double as_hugging_face_reads(double score) {
  char buffer[32];
  std::string digits(buffer, std::to_chars(buffer, std::end(buffer), score).ptr);
  const size_t point = digits.find('.');
  if (point == std::string::npos || digits.find('e') != std::string::npos) return score;
  digits.erase(point, 1);
  return std::stod(digits) / std::pow(10.0, static_cast<double>(digits.size() - point));
}

class ModelReader {
 public:
  ModelReader(BlockWriter& block, Field& model, TextTables& tables,
              std::vector<rt::Table<char>>& spellings)
      : block_(block), model_(model), tables_(tables), spellings_(spellings) {}

  Vocabulary read() {
    // Early files name no type.
    const char* implied = model_.json().contains("merges")    ? "BPE"
                          : model_["vocab"].json().is_array() ? "Unigram"
                                                              : "WordPiece";
    const std::string type = model_["type"].text_or(implied);
    if (type == "BPE") {
      read_bpe();
    } else if (type == "WordPiece") {
      read_word_piece();
    } else if (type == "Unigram") {
      read_unigram();
    } else {
      model_["type"].refuse_value();
    }
    model_.finish();
    if (words_.empty()) model_["vocab"].refuse("is empty");
    tables_.words = add_sorted(block_, words_);
    return std::move(words_);
  }

 private:
  void add_word(const std::string& text, int32_t id, const Field& source) {
    if (text.size() > LongestToken) {
      source.refuse("has a token of more than " + std::to_string(LongestToken) + " bytes");
    }
    if (id >= std::ssize(spellings_)) spellings_.resize(id + 1);
    if (spellings_[id].offset != 0) source.refuse("has the id " + std::to_string(id) + " twice");
    spellings_[id] = block_.add(text);
    words_[text] = {spellings_[id], id};
  }

  void read_ids() {
    const Field vocab = model_["vocab"];
    for (const std::string& text : vocab.keys()) {
      add_word(text, Field(vocab)[text].whole(MostTokenId), vocab);
    }
  }

  int32_t id_of(const std::string& text, const Field& source) const {
    const auto found = words_.find(text);
    if (found == words_.end()) source.refuse("needs '" + text + "', which model.vocab lacks");
    return found->second.id;
  }

  void read_byte_fallback() {
    if (!model_["byte_fallback"].flag(false)) return;
    std::vector<int32_t> ids;
    for (int byte = 0; byte < 256; ++byte) {
      const auto found = words_.find(rt::text("<0x%02X>", byte));
      ids.push_back(found == words_.end() ? -1 : found->second.id);
    }
    tables_.byte_ids = block_.add(ids);
  }

  static std::pair<std::string, std::string> halves_of(const Field& merge) {
    if (merge.json().is_array() && merge.size() == 2) {
      return {merge.item(0).text(), merge.item(1).text()};
    }
    const std::string& both = merge.text();
    if (std::ranges::count(both, ' ') != 1) merge.refuse("must be two tokens");
    return {both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1)};
  }

  void read_merges(size_t prefix_bytes) {
    const Field list = model_["merges"];
    std::map<std::pair<int32_t, int32_t>, rt::Merge> by_pair;
    for (size_t rank = 0; rank < list.size(); ++rank) {
      const Field merge = list.item(rank);
      if (merge.json().is_string() && merge.text().starts_with("#version")) continue;
      const auto [first, second] = halves_of(merge);
      const int32_t left = id_of(first, merge), right = id_of(second, merge);
      const std::string both = first + second.substr(std::min(prefix_bytes, second.size()));
      by_pair[{left, right}] = {left, right, static_cast<int32_t>(rank), id_of(both, merge)};
    }
    std::vector<rt::Merge> merges;
    merges.reserve(by_pair.size());
    for (const auto& [pair, merge] : by_pair) merges.push_back(merge);
    tables_.merges = block_.add(merges);
  }

  void read_bpe() {
    tables_.model = TextTables::Bpe;
    const Field dropout = model_["dropout"], unknown = model_["unk_token"];
    if (!dropout.is_null() && dropout.number() != 0) dropout.refuse_value();
    read_ids();
    if (!unknown.is_null()) tables_.unknown = id_of(unknown.text(), unknown);
    tables_.continuing_prefix = block_.add(model_["continuing_subword_prefix"].text_or(""));
    tables_.word_suffix = block_.add(model_["end_of_word_suffix"].text_or(""));
    tables_.fuses_unknown = model_["fuse_unk"].flag(false);
    tables_.ignores_merges = model_["ignore_merges"].flag(false);
    read_byte_fallback();
    read_merges(tables_.continuing_prefix.count);
  }

  void read_word_piece() {
    tables_.model = TextTables::WordPiece;
    read_ids();
    tables_.unknown = id_of(model_["unk_token"].text(), model_["unk_token"]);
    tables_.continuing_prefix = block_.add(model_["continuing_subword_prefix"].text());
    tables_.longest_word = model_["max_input_chars_per_word"].whole(INT32_MAX);
  }

  void read_unigram() {
    constexpr double UnknownPenalty = 10;
    tables_.model = TextTables::Unigram;
    const Field vocab = model_["vocab"], unknown = model_["unk_id"];
    if (vocab.size() == 0 || vocab.size() > MostTokenId) vocab.refuse("is empty or too long");
    std::vector<double> scores;
    for (size_t id = 0; id < vocab.size(); ++id) {
      const Field entry = vocab.item(id);
      if (entry.size() != 2) entry.refuse("must be a token and its score");
      add_word(entry.item(0).text(), static_cast<int32_t>(id), vocab);
      scores.push_back(as_hugging_face_reads(entry.item(1).number()));
    }
    if (!unknown.is_null())
      tables_.unknown = unknown.whole(static_cast<int32_t>(scores.size()) - 1);
    scores.push_back(std::ranges::min(scores) - UnknownPenalty);
    tables_.scores = block_.add(scores);
    read_byte_fallback();
  }

  BlockWriter& block_;
  Field& model_;
  TextTables& tables_;
  std::vector<rt::Table<char>>& spellings_;
  Vocabulary words_;
};

}  // namespace

rt::Table<rt::Word> add_sorted(BlockWriter& block, const Vocabulary& words) {
  std::vector<rt::Word> sorted;
  for (const auto& [text, word] : words) sorted.push_back(word);
  const rt::TextBlock view = block.view();
  std::ranges::sort(sorted, {}, [&](const rt::Word& word) { return view[word.text]; });
  return block.add(sorted);
}

Vocabulary compile_model(BlockWriter& block, Field model, TextTables& tables,
                         std::vector<rt::Table<char>>& spellings) {
  return ModelReader(block, model, tables, spellings).read();
}

}  // namespace ingot
