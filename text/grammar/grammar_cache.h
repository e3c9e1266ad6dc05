// Keeps the compiled grammars that were used most recently.
#ifndef SHARDWELL_TEXT_GRAMMAR_GRAMMAR_CACHE_H_
#define SHARDWELL_TEXT_GRAMMAR_GRAMMAR_CACHE_H_

#include <cstdint>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/sha256.h"
#include "text/grammar/compiled_grammar.h"

namespace shardwell {

// Maps the digest of a grammar's source to the grammar, within a limit in bytes. Not thread-safe.
class GrammarCache {
 public:
  using Grammar = std::shared_ptr<const CompiledGrammar>;

  explicit GrammarCache(int64_t max_bytes) : max_bytes_(max_bytes) {}

  // Returns null if the grammar is not cached.
  Grammar Find(const Digest& key) {
    const auto found = positions_.find(key);
    if (found == positions_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  // Adds a grammar unless it is cached already or too large. Returns the grammars that it evicts,
  // since freeing them is too slow to do under a lock.
  std::vector<Grammar> Insert(const Digest& key, const Grammar& grammar) {
    std::vector<Grammar> evicted;
    if (grammar->bytes() > max_bytes_ || positions_.contains(key)) return evicted;
    positions_[key] = entries_.emplace(entries_.begin(), key, grammar);
    bytes_ += grammar->bytes();
    while (bytes_ > max_bytes_) {
      auto& [oldest_key, oldest] = entries_.back();
      bytes_ -= oldest->bytes();
      positions_.erase(oldest_key);
      evicted.push_back(std::move(oldest));
      entries_.pop_back();
    }
    return evicted;
  }

 private:
  // The most recently used entry comes first.
  using Entries = std::list<std::pair<Digest, Grammar>>;

  const int64_t max_bytes_;
  int64_t bytes_ = 0;
  Entries entries_;
  absl::flat_hash_map<Digest, Entries::iterator> positions_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_GRAMMAR_CACHE_H_
