// Reads a BPE model, and merges a word's symbols with a priority queue over a linked list.
#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <queue>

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
  if (!unknown.empty()) bpe.unknown_ = bpe.IdOf(unknown);
  for (int byte = 0; byte_fallback && byte < 256; ++byte) {
    bpe.byte_tokens_[byte] = bpe.IdOf(absl::StrFormat("<0x%02X>", byte));
  }
  return bpe;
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

const Bpe::Merge* Bpe::FindMerge(TokenId left, TokenId right) const {
  const auto it = merges_.find(std::pair(left, right));
  return it == merges_.end() ? nullptr : &it->second;
}

// A character with no token, no byte tokens and no unknown token is dropped, as in `tokenizers`.
std::vector<TokenId> Bpe::InitialSymbols(std::string_view word) const {
  const auto byte_token = [this](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)]; };
  std::vector<TokenId> symbols;
  bool after_unknown = false;
  for (size_t at = 0; at < word.size(); at += CharacterBytes(word[at])) {
    const std::string_view character = word.substr(at, CharacterBytes(word[at]));
    const bool fuse = after_unknown && fuse_unknown_;
    after_unknown = false;
    if (const auto id = IdOf(character)) {
      symbols.push_back(*id);
    } else if (std::ranges::all_of(character, [&](char c) { return byte_token(c).has_value(); })) {
      for (char byte : character) symbols.push_back(*byte_token(byte));
    } else if (unknown_) {
      if (!fuse) symbols.push_back(*unknown_);
      after_unknown = true;
    }
  }
  return symbols;
}

void Bpe::Encode(std::string_view word, std::vector<TokenId>& out) const {
  if (const auto id = ignore_merges_ ? IdOf(word) : std::nullopt) {
    out.push_back(*id);
    return;
  }
  constexpr TokenId kMerged = -1;
  std::vector<TokenId> symbols = InitialSymbols(word);
  const int count = static_cast<int>(symbols.size());
  // The remaining symbols form a doubly linked list. A merge keeps the left symbol's position.
  std::vector<int> next(count);
  std::vector<int> previous(count);
  // A candidate merge is a (rank, position) pair, so the lowest rank comes first, and then the
  // leftmost. A candidate that an earlier merge has made stale is skipped when it is popped.
  using Candidate = std::pair<int, int>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto merge_at = [&](int i) {
    return i >= 0 && next[i] < count ? FindMerge(symbols[i], symbols[next[i]]) : nullptr;
  };
  const auto enqueue_merge_at = [&](int i) {
    if (const Merge* merge = merge_at(i)) queue.emplace(merge->rank, i);
  };
  for (int i = 0; i < count; ++i) {
    next[i] = i + 1;
    previous[i] = i - 1;
    enqueue_merge_at(i);
  }
  while (!queue.empty()) {
    const auto [rank, i] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(i);
    if (merge == nullptr || merge->rank != rank) continue;
    symbols[i] = merge->result;
    symbols[next[i]] = kMerged;
    next[i] = next[next[i]];
    if (next[i] < count) previous[next[i]] = i;
    enqueue_merge_at(previous[i]);
    enqueue_merge_at(i);
  }
  for (int i = 0; i < count; i = next[i]) out.push_back(symbols[i]);
}

}  // namespace shardwell
