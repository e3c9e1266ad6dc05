// Computes an automaton's masks when they are needed. The vocabulary is scanned once for each state
// that an output reaches. The scan does not depend on the count of characters: it groups the tokens
// by where they lead, and a mask then leaves out the groups after which the length cannot be met.
#include "text/grammar/automaton_rule.h"

#include <algorithm>
#include <bitset>
#include <cstring>
#include <list>
#include <map>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/mutex.h"
#include "text/grammar/work_meter.h"

namespace shardwell::grammar {
namespace {

using Position = TextAutomaton::Position;

// What the tokens do from one state of an automaton.
struct Scan {
  // The ids of the tokens that stay within the text, by the position to which they lead from a
  // count of zero.
  std::map<Position, std::vector<int32_t>> groups;
  // A mask of the tokens of all groups.
  std::vector<uint32_t> mask;
  // The tokens that may run on past the end of the text, as indices into the sorted vocabulary.
  std::vector<int32_t> leaving;
  size_t bytes = 0;
};

void Toggle(std::span<uint32_t> mask, std::span<const int32_t> ids) {
  for (const int32_t id : ids) mask[id / 32] ^= uint32_t{1} << (id % 32);
}

Scan ScanTokens(const xgrammar::TokenizerInfo& tokenizer, const TextAutomaton& automaton,
                const Position& from) {
  const std::vector<std::string>& followed_by = automaton.form().followed_by;
  std::bitset<256> may_follow;
  for (const std::string& text : followed_by) {
    if (text.empty()) may_follow.set();
    may_follow.set(static_cast<uint8_t>(text[0]));
  }
  const auto can_follow = [&](std::string_view rest) {
    return std::ranges::any_of(followed_by, [rest](std::string_view text) {
      return rest.starts_with(text) || text.starts_with(rest);
    });
  };
  Scan scan{.mask = std::vector<uint32_t>(xgrammar::GetBitmaskSize(tokenizer.GetVocabSize()))};
  int32_t index = 0;
  for (const auto& [id, token] : tokenizer.GetSortedDecodedVocab()) {
    Position position = from;
    bool stays = true;
    bool leaves = false;
    for (size_t i = 0; stays && i < token.size(); ++i) {
      const auto byte = static_cast<uint8_t>(token[i]);
      leaves = leaves || (i > 0 && may_follow[byte] && automaton.HasForm(position) &&
                          can_follow(std::string_view(token).substr(i)));
      stays = automaton.Move(position, byte);
    }
    if (stays) scan.groups[position].push_back(id);
    if (leaves) scan.leaving.push_back(index);
    ++index;
  }
  constexpr size_t kBytesPerNode = 128;
  scan.leaving.shrink_to_fit();
  scan.bytes = 4 * kBytesPerNode + sizeof(int32_t) * (scan.mask.size() + scan.leaving.size());
  for (auto& [position, ids] : scan.groups) {
    Toggle(scan.mask, ids);
    ids.shrink_to_fit();
    scan.bytes += kBytesPerNode + sizeof(int32_t) * ids.size();
  }
  return scan;
}

}  // namespace

class TokenScanner {
 public:
  explicit TokenScanner(xgrammar::TokenizerInfo tokenizer) : tokenizer_(std::move(tokenizer)) {}

  // Returns the scan from `from`, whose count is ignored. `form` is the digest of the automaton's
  // form without its lengths. The caller must pause the meter until it has dropped the result.
  std::shared_ptr<const Scan> Get(const TextAutomaton& automaton, const Digest& form,
                                  Position from) {
    from.count = 0;
    const Key key(form, from);
    {
      const absl::MutexLock lock(mutex_);
      if (const auto found = index_.find(key); found != index_.end()) {
        by_last_use_.splice(by_last_use_.end(), by_last_use_, found->second);
        return found->second->second;
      }
    }
    auto scan = std::make_shared<const Scan>(ScanTokens(tokenizer_, automaton, from));
    const absl::MutexLock lock(mutex_);
    if (index_.contains(key)) return scan;
    index_[key] = by_last_use_.emplace(by_last_use_.end(), key, scan);
    for (bytes_ += scan->bytes; bytes_ > max_bytes_; by_last_use_.pop_front()) {
      bytes_ -= by_last_use_.front().second->bytes;
      index_.erase(by_last_use_.front().first);
    }
    return scan;
  }

 private:
  using Key = std::pair<Digest, Position>;
  using Entries = std::list<std::pair<Key, std::shared_ptr<const Scan>>>;

  const xgrammar::TokenizerInfo tokenizer_;
  const size_t max_bytes_ =
      std::clamp<size_t>(size_t{256} * tokenizer_.GetVocabSize(), 1 << 20, 32 << 20);
  absl::Mutex mutex_;
  Entries by_last_use_ ABSL_GUARDED_BY(mutex_);
  std::map<Key, Entries::iterator> index_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

namespace {

class AutomatonRule : public xgrammar::ExternalRule {
 public:
  AutomatonRule(TextAutomaton automaton, std::shared_ptr<TokenScanner> scanner)
      : automaton_(std::move(automaton)), scanner_(std::move(scanner)) {}

  uint64_t Hash() const override {
    uint64_t hash = 0;
    std::memcpy(&hash, automaton_.form().FullDigest().data(), sizeof(hash));
    return hash;
  }

  bool Advance(Position& position, uint8_t byte) const override {
    TextAutomaton::Position next = Convert(position);
    if (!automaton_.Move(next, byte) || !automaton_.CanFinish(next)) return false;
    position = {next.state, next.count, next.partial};
    return true;
  }

  bool CanEnd(const Position& position) const override {
    return automaton_.CanEnd(Convert(position));
  }

  void FillMask(const Position& position, uint32_t* accepted,
                std::vector<int32_t>& uncertain) const override {
    const UnmeteredScope unmetered;
    const std::shared_ptr<const Scan> scan = scanner_->Get(automaton_, form_, Convert(position));
    std::vector<uint32_t> mask = scan->mask;
    for (const auto& [offset, ids] : scan->groups) {
      if (!automaton_.CanFinish({offset.state, position.count + offset.count, offset.partial}))
        Toggle(mask, ids);
    }
    for (size_t i = 0; i < mask.size(); ++i) accepted[i] |= mask[i];
    // The matcher frees this vector under the meter, so it must be allocated there too.
    ResumeMeter();
    const absl::Cleanup pause_again = [] { PauseMeter(); };
    uncertain = scan->leaving;
  }

 private:
  static TextAutomaton::Position Convert(const Position& position) {
    return {position.state, position.count, position.partial};
  }

  const TextAutomaton automaton_;
  const Digest form_ = automaton_.form().DigestWithoutLengths();
  const std::shared_ptr<TokenScanner> scanner_;
};

}  // namespace

std::shared_ptr<TokenScanner> MakeTokenScanner(xgrammar::TokenizerInfo tokenizer) {
  return std::make_shared<TokenScanner>(std::move(tokenizer));
}

std::shared_ptr<const xgrammar::ExternalRule> MakeAutomatonRule(
    TextAutomaton automaton, std::shared_ptr<TokenScanner> scanner) {
  return std::make_shared<const AutomatonRule>(std::move(automaton), std::move(scanner));
}

}  // namespace shardwell::grammar
