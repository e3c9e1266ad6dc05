// Builds alphabets, removes an automaton's dead states, and combines automata.
#include "text/grammar/dfa.h"

#include "base/status.h"
#include "text/grammar/work_meter.h"

namespace shardwell::grammar {
namespace {

template <typename T>
void AddField(Sha256& hash, std::string_view name, const std::vector<T>& values) {
  hash.Field(name, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
}

// Returns each state's distance from an accepting state, or -1, by a breadth-first search.
std::vector<int> Distances(const std::vector<int>& next, const std::vector<bool>& accepting) {
  const size_t num_classes = next.size() / accepting.size();
  std::vector<std::vector<int>> sources(accepting.size());
  for (size_t i = 0; i < next.size(); ++i) {
    if (next[i] == Dfa::kDead) continue;
    const auto source = static_cast<int>(i / num_classes);
    std::vector<int>& known = sources[next[i]];
    if (known.empty() || known.back() != source) known.push_back(source);
  }
  std::vector<int> distances(accepting.size(), -1);
  std::vector<int> queue;
  for (int state = 0; state < std::ssize(accepting); ++state) {
    if (!accepting[state]) continue;
    distances[state] = 0;
    queue.push_back(state);
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int source : sources[queue[i]]) {
      if (distances[source] >= 0) continue;
      distances[source] = distances[queue[i]] + 1;
      queue.push_back(source);
    }
  }
  return distances;
}

}  // namespace

Alphabet::Alphabet(const std::set<CharSet>& sets)
    : starts_{0, kFirstSurrogate, kLastSurrogate + 1, kLastCodePoint + 1} {
  for (const CharSet& set : sets) {
    for (const auto& [first, last] : set.ranges()) starts_.insert(starts_.end(), {first, last + 1});
  }
  std::ranges::sort(starts_);
  starts_.erase(std::ranges::unique(starts_).begin(), starts_.end());
  // Two runs keep the same label for as long as no set has one without the other.
  std::vector<int64_t> labels(starts_.size());
  int64_t num_labels = 1;
  for (const CharSet& set : sets) {
    std::map<int64_t, int64_t> new_labels;
    for (const auto& [first, last] : set.ranges()) {
      for (size_t run = RunOf(first); starts_[run] <= last; ++run) {
        CountWork();
        labels[run] = new_labels.try_emplace(labels[run], num_labels++).first->second;
      }
    }
  }
  std::map<int64_t, int> class_of_label;
  for (size_t run = 0; run < starts_.size(); ++run) {
    const char32_t c = starts_[run];
    if (c > kLastCodePoint || (c >= kFirstSurrogate && c <= kLastSurrogate)) {
      classes_.push_back(kNoClass);
      continue;
    }
    const auto [entry, is_new] = class_of_label.try_emplace(labels[run], size());
    if (is_new) samples_.push_back(c);
    classes_.push_back(entry->second);
  }
  for (char32_t c = 0; c < ascii_.size(); ++c) ascii_[c] = classes_[RunOf(c)];
}

std::set<CharSet> Alphabet::Classes() const {
  std::vector<std::vector<CharSet::Range>> ranges(size());
  for (size_t run = 0; run < starts_.size(); ++run) {
    if (classes_[run] != kNoClass)
      ranges[classes_[run]].emplace_back(starts_[run], starts_[run + 1] - 1);
  }
  return {ranges.begin(), ranges.end()};
}

void Alphabet::AddTo(Sha256& hash) const {
  AddField(hash, "starts", starts_);
  AddField(hash, "classes", classes_);
}

Dfa::Dfa(Alphabet alphabet, const std::vector<int>& next, const std::vector<bool>& accepting)
    : alphabet_(std::move(alphabet)) {
  const std::vector<int> distances = Distances(next, accepting);
  std::vector<int> new_ids;
  for (const int distance : distances) {
    new_ids.push_back(distance < 0 ? kDead : size());
    if (distance >= 0) distances_.push_back(distance);
  }
  next_.reserve(distances_.size() * alphabet_.size());
  for (size_t i = 0; i < next.size(); ++i) {
    if (new_ids[i / alphabet_.size()] != kDead)
      next_.push_back(next[i] == kDead ? kDead : new_ids[next[i]]);
  }
  Sha256 hash;
  alphabet_.AddTo(hash);
  AddField(hash, "next", next_);
  AddField(hash, "distances", distances_);
  digest_ = hash.Finish();
}

absl::StatusOr<DfaPtr> Dfa::OneOf(std::span<const std::string_view> texts) {
  std::map<std::pair<int, char32_t>, int> trie;
  std::set<int> ends;
  std::set<CharSet> characters;
  for (const std::string_view text : texts) {
    int node = 0;
    for (const char32_t c : CodePointsOf(text)) {
      characters.insert(CharSet::Of(c));
      node = trie.try_emplace({node, c}, trie.size() + 1).first->second;
    }
    ends.insert(node);
  }
  const auto step = [&](int node, char32_t c) {
    const auto child = trie.find({node, c});
    return child == trie.end() ? std::nullopt : std::optional(child->second);
  };
  return Explore(Alphabet(characters), 0, step, [&](int node) { return ends.contains(node); });
}

absl::StatusOr<DfaPtr> Dfa::Intersect(const Dfa& a, const Dfa& b, bool negate_b) {
  std::set<CharSet> classes = a.alphabet().Classes();
  classes.merge(b.alphabet().Classes());
  using Pair = std::pair<int, int>;
  const auto step = [&](Pair from, char32_t c) -> std::optional<Pair> {
    const Pair to(a.Next(from.first, c), b.Next(from.second, c));
    if (to.first == kDead || (to.second == kDead && !negate_b)) return std::nullopt;
    return to;
  };
  return Explore(Alphabet(classes), Pair(a.start(), b.start()), step, [&](Pair states) {
    return a.IsAccepting(states.first) && b.IsAccepting(states.second) != negate_b;
  });
}

absl::Status Dfa::TooLarge() { return Invalid("its automaton would be too large"); }

bool Dfa::Accepts(std::string_view text) const {
  int state = start();
  for (const char32_t c : CodePointsOf(text)) state = Next(state, c);
  return IsAccepting(state);
}

}  // namespace shardwell::grammar
