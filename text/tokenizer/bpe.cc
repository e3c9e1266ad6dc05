// Reads a BPE model, and merges a word's symbols with a priority queue over a linked list.
#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <cstdint>
#include <functional>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/json.h"
#include "base/status.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

absl::Status RefuseUnknownOptions(const Json& json) {
  // Old files name no type; only BPE has merges.
  std::string type = Find(json, "merges") != nullptr ? "BPE" : "(unnamed)";
  RETURN_IF_ERROR(ReadField(json, "type", &type));
  if (type != "BPE") return Invalid("model `", type, "` is not supported; only BPE is");
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json* value = Find(json, key);
    if (value != nullptr && *value != "" && !JsonEquals(*value, 0)) {
      return Invalid("BPE with `", key, "` is not supported");
    }
  }
  return absl::OkStatus();
}

uint8_t AsIndex(char byte) { return static_cast<uint8_t>(byte); }

// Counts the fewest tokens that could cover a run of symbols, by making each as long as any token
// of the vocabulary with its pairs of bytes is.
class FewestTokens {
 public:
  // Adds a symbol of `bytes`. `longest` is the size of the longest token that could span the
  // boundary before it.
  void Add(size_t bytes, size_t longest) {
    last_bytes_ += bytes;
    last_limit_ = std::min(last_limit_, longest);
    if (last_bytes_ <= last_limit_) return;
    ++count_;
    last_bytes_ = bytes;
    last_limit_ = SIZE_MAX;
  }

  size_t count() const { return count_; }

 private:
  size_t count_ = 0;
  // The size of the last token, and the size to which it may grow.
  size_t last_bytes_ = 0;
  size_t last_limit_ = 0;
};

}  // namespace

absl::StatusOr<Bpe> Bpe::FromJson(const Json& json) {
  RETURN_IF_ERROR(RefuseUnknownOptions(json));
  const Json* vocabulary = Find(json, "vocab");
  const Json* merges = Find(json, "merges");
  if (vocabulary == nullptr || !vocabulary->is_object() || merges == nullptr) {
    return Invalid("the model needs `vocab` and `merges`");
  }
  Bpe bpe;
  bpe.vocabulary_.reserve(vocabulary->get_object().size());
  for (const auto& [token, id] : vocabulary->get_object()) {
    RETURN_IF_ERROR(ReadValue(id, "vocab", &bpe.vocabulary_[std::string_view(token)]));
  }
  RETURN_IF_ERROR(bpe.ReadMerges(*merges));

  std::string unknown;
  bool byte_fallback = false;
  RETURN_IF_ERROR(ReadField(json, "unk_token", &unknown));
  RETURN_IF_ERROR(ReadField(json, "fuse_unk", &bpe.fuse_unknown_));
  RETURN_IF_ERROR(ReadField(json, "ignore_merges", &bpe.ignore_merges_));
  RETURN_IF_ERROR(ReadField(json, "byte_fallback", &byte_fallback));
  if (!unknown.empty()) bpe.unknown_ = bpe.FindSymbol(unknown);
  for (int byte = 0; byte_fallback && byte < 256; ++byte) {
    bpe.byte_tokens_[byte] = bpe.FindSymbol(absl::StrFormat("<0x%02X>", byte));
  }
  for (size_t byte = 0; byte < bpe.ascii_tokens_.size(); ++byte) {
    bpe.ascii_tokens_[byte] = bpe.IdOf(std::string(1, static_cast<char>(byte)));
  }
  bpe.MeasureTokens();
  return bpe;
}

// Fills in `longest_with_byte_` and `longest_with_pair_`.
void Bpe::MeasureTokens() {
  absl::flat_hash_set<TokenId> ids;
  ids.reserve(vocabulary_.size());
  for (const auto& [token, id] : vocabulary_) {
    ids.insert(id);
    const auto raise = [size = static_cast<uint32_t>(token.size())](uint32_t& longest) {
      longest = std::max(longest, size);
    };
    for (size_t i = 0; i < token.size(); ++i) {
      raise(longest_with_byte_[AsIndex(token[i])]);
      if (i > 0) raise(longest_with_pair_[AsIndex(token[i - 1])][AsIndex(token[i])]);
    }
  }
  if (ids.size() == vocabulary_.size()) return;
  // Merges join ids, so if two spellings share an id, a token need not be spelled like its text.
  longest_with_byte_.fill(UINT32_MAX);
  for (auto& row : longest_with_pair_) row.fill(UINT32_MAX);
}

absl::Status Bpe::ReadMerges(const Json& merges) {
  int rank = 0;
  for (const Json& merge : AsList(merges)) {
    // A merge is written either as "a b" or as ["a", "b"].
    std::pair<std::string, std::string> pair;
    if (merge.is_string()) {
      pair = absl::StrSplit(std::string_view(merge.get_string()), ' ');
    } else if (merge.is_array() && merge.get_array().size() == 2) {
      RETURN_IF_ERROR(ReadValue(merge.at(0), "merges", &pair.first));
      RETURN_IF_ERROR(ReadValue(merge.at(1), "merges", &pair.second));
    }
    const auto left = IdOf(pair.first);
    const auto right = IdOf(pair.second);
    const auto result = IdOf(pair.first + pair.second);
    if (!left || !right || !result) {
      return Invalid("merge ", DumpJson(merge), " is not of tokens in `vocab`");
    }
    merges_[{*left, *right}] = {rank++, *result};
  }
  return absl::OkStatus();
}

std::optional<TokenId> Bpe::IdOf(std::string_view token) const {
  const auto it = vocabulary_.find(token);
  return it == vocabulary_.end() ? std::nullopt : std::optional(it->second);
}

std::optional<Bpe::Symbol> Bpe::FindSymbol(const std::string& spelling) const {
  const std::optional<TokenId> id = IdOf(spelling);
  return id ? std::optional(Symbol{*id, spelling}) : std::nullopt;
}

const Bpe::Merge* Bpe::FindMerge(TokenId left, TokenId right) const {
  const auto it = merges_.find(std::pair(left, right));
  return it == merges_.end() ? nullptr : &it->second;
}

// A character with no token, no byte tokens and no unknown token is dropped, as in `tokenizers`.
template <typename Visit>
absl::Status Bpe::ForEachSymbol(std::string_view word, Visit visit) const {
  const auto has_token = [this](char byte) { return byte_tokens_[AsIndex(byte)].has_value(); };
  bool after_unknown = false;
  for (size_t at = 0; at < word.size(); at += CharacterBytes(word[at])) {
    const std::string_view character = word.substr(at, CharacterBytes(word[at]));
    const bool fuse = after_unknown && fuse_unknown_;
    after_unknown = false;
    const uint8_t lead = AsIndex(character[0]);
    if (const auto id = lead < ascii_tokens_.size() ? ascii_tokens_[lead] : IdOf(character)) {
      RETURN_IF_ERROR(visit(*id, character));
    } else if (std::ranges::all_of(character, has_token)) {
      for (const char byte : character) {
        const Symbol& symbol = *byte_tokens_[AsIndex(byte)];
        RETURN_IF_ERROR(visit(symbol.id, symbol.spelling));
      }
    } else if (unknown_) {
      if (!fuse) RETURN_IF_ERROR(visit(unknown_->id, unknown_->spelling));
      after_unknown = true;
    }
  }
  return absl::OkStatus();
}

// No merge crosses a pair of bytes that no token contains, so the word is merged in the runs
// between such pairs. They are short even if the word is a whole text, as it is for Llama 2.
absl::Status Bpe::Encode(std::string_view word, Workspace& work, TokenSink& out) const {
  if (const auto id = ignore_merges_ ? IdOf(word) : std::nullopt) return out.Add({&*id, 1});
  FewestTokens run;
  uint8_t last_byte = 0;
  RETURN_IF_ERROR(ForEachSymbol(word, [&](TokenId id, std::string_view spelling) {
    const uint32_t longest = longest_with_pair_[last_byte][AsIndex(spelling.front())];
    last_byte = AsIndex(spelling.back());
    if (longest == 0 && !work.symbols->empty()) {
      RETURN_IF_ERROR(MergeSymbols(work, out));
      run = {};
    }
    run.Add(spelling.size(), longest);
    RETURN_IF_ERROR(out.Expect(run.count()));
    RETURN_IF_ERROR(work.symbols.MakeRoom(1));
    work.symbols->push_back(id);
    return absl::OkStatus();
  }));
  return MergeSymbols(work, out);
}

absl::Status Bpe::MergeSymbols(Workspace& work, TokenSink& out) const {
  constexpr TokenId kMerged = -1;
  std::vector<TokenId>& symbols = *work.symbols;
  const int count = static_cast<int>(symbols.size());
  // The remaining symbols form a doubly linked list. A merge keeps the left symbol's position.
  std::vector<Workspace::Links>& links = *work.links;
  links.clear();
  RETURN_IF_ERROR(work.links.MakeRoom(count));
  // The heap gives the candidate of the lowest rank first, and then the leftmost. One that an
  // earlier merge has made stale is skipped. A merge takes one candidate, and adds at most two.
  std::vector<Workspace::Candidate>& queue = *work.queue;
  RETURN_IF_ERROR(work.queue.MakeRoom(2 * symbols.size()));
  const auto merge_at = [&](int i) {
    return i >= 0 && links[i].next < count ? FindMerge(symbols[i], symbols[links[i].next])
                                           : nullptr;
  };
  const auto enqueue_merge_at = [&](int i) {
    const Merge* merge = merge_at(i);
    if (merge == nullptr) return;
    queue.emplace_back(merge->rank, i);
    std::ranges::push_heap(queue, std::greater());
  };
  for (int i = 0; i < count; ++i) {
    links.push_back({.previous = i - 1, .next = i + 1});
    enqueue_merge_at(i);
  }
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const auto [rank, i] = queue.back();
    queue.pop_back();
    const Merge* merge = merge_at(i);
    if (merge == nullptr || merge->rank != rank) continue;
    int& next = links[i].next;
    symbols[i] = merge->result;
    symbols[next] = kMerged;
    next = links[next].next;
    if (next < count) links[next].previous = i;
    enqueue_merge_at(links[i].previous);
    enqueue_merge_at(i);
  }
  std::erase(symbols, kMerged);
  RETURN_IF_ERROR(out.Add(symbols));
  symbols.clear();
  return absl::OkStatus();
}

// Each byte counts as its share of the longest token that contains it, so the bytes of one token
// never count as more than one. Unknown characters do not count, since a run of them may be fused.
double Bpe::LeastTokens(std::string_view characters) const {
  std::array<size_t, 256> counts{};
  ForEachSymbol(characters, [&](TokenId id, std::string_view spelling) {
    if (unknown_ && id == unknown_->id) return absl::OkStatus();
    for (const char byte : spelling) ++counts[AsIndex(byte)];
    return absl::OkStatus();
  }).IgnoreError();
  double tokens = 0;
  for (size_t byte = 0; byte < counts.size(); ++byte) {
    if (counts[byte] > 0) tokens += static_cast<double>(counts[byte]) / longest_with_byte_[byte];
  }
  return tokens;
}

}  // namespace shardwell
