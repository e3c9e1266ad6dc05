#include "text/tokenizer/merge_tokens.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "base/json.h"

namespace shardwell {
namespace {

class TokenMerger {
 public:
  TokenMerger(TokensById tokens, const Bpe& bpe) : tokens_(std::move(tokens)), bpe_(bpe) {
    for (const auto& [content, id] : bpe.vocabulary()) next_id_ = std::max(next_id_, id + 1);
    for (const auto& [id, token] : tokens_) {
      ids_[token.content] = id;
      next_id_ = std::max(next_id_, id + 1);
    }
  }

  bool IsAdded(const std::string& content) const { return ids_.contains(content); }
  bool IsAdded(TokenId id) const { return tokens_.contains(id); }

  // Adds a token, or changes the options of one that has been added. Returns its id.
  TokenId Add(const TokenDefinition& token) {
    const auto [entry, is_new] =
        ids_.try_emplace(token.content, bpe_.IdOf(token.content).value_or(next_id_));
    if (is_new && entry->second == next_id_) ++next_id_;
    tokens_[entry->second] = token;
    return entry->second;
  }

  // Gives the id of an added token to a new text, unless either text is in the BPE vocabulary.
  void Rename(TokenId id, const std::string& content) {
    const auto old = tokens_.find(id);
    if (old == tokens_.end() || IsAdded(content)) return;
    if (bpe_.IdOf(content) || bpe_.IdOf(old->second.content)) return;
    ids_.erase(std::exchange(old->second.content, content));
    ids_[content] = id;
  }

  TokensById Finish() && { return std::move(tokens_); }

 private:
  TokensById tokens_;
  const Bpe& bpe_;
  absl::flat_hash_map<std::string, TokenId> ids_;  // The ids of `tokens_`, by their texts.
  TokenId next_id_ = 0;
};

}  // namespace

TokensById MergeAddedTokens(TokensById tokens, const TokenizerConfig& config, const Bpe& bpe) {
  TokenMerger merger(std::move(tokens), bpe);
  TokensById listed = config.added_tokens;
  std::erase_if(listed, [&](const auto& entry) {
    const auto& [id, token] = entry;
    return token.content.empty() ||
           (config.has_legacy_tokens && (merger.IsAdded(id) || merger.IsAdded(token.content)));
  });
  absl::flat_hash_set<std::string_view> named;
  for (const auto& [name, content] : config.named_tokens) named.insert(content);

  bool has_warned = false;
  for (auto& [listed_id, token] : listed) {
    if (config.replaces_added_tokens) merger.Rename(listed_id, token.content);
    if (config.replaces_added_tokens || !merger.IsAdded(token.content)) {
      token.special |= named.contains(token.content);
    }
    const TokenId id = merger.Add(token);
    if (id == listed_id || std::exchange(has_warned, true)) continue;
    LOG(WARNING) << (config.has_legacy_tokens ? "added_tokens.json" : "tokenizer_config.json")
                 << " gives " << QuoteJson(token.content) << " the id " << listed_id
                 << ", which does not fit tokenizer.json; it gets " << id << ", as in transformers";
  }
  // A token that has several names keeps its first place, and takes the options of its last.
  std::vector<TokenDefinition> specials = config.special_tokens;
  std::erase_if(specials, [&merger](const TokenDefinition& token) {
    return token.content.empty() || merger.IsAdded(token.content);
  });
  for (const TokenDefinition& token : specials) merger.Add(token);
  return std::move(merger).Finish();
}

}  // namespace shardwell
