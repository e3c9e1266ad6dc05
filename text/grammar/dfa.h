// Deterministic finite automata (DFAs) over Unicode characters. Each stands for a set of texts,
// such as the strings that match a pattern, or the spellings of the numbers in a range.
#ifndef SHARDWELL_TEXT_GRAMMAR_DFA_H_
#define SHARDWELL_TEXT_GRAMMAR_DFA_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/sha256.h"
#include "text/grammar/char_set.h"

namespace shardwell::grammar {

// Divides the characters into classes, whose members an automaton need not tell apart.
class Alphabet {
 public:
  // The class of the surrogates, and of numbers above the last code point.
  static constexpr int kNoClass = -1;

  // Makes the fewest classes such that each of `sets` is a union of them.
  explicit Alphabet(const std::set<CharSet>& sets);

  // Returns the members of each class.
  std::set<CharSet> Classes() const;
  int size() const { return static_cast<int>(samples_.size()); }
  // Returns a member of a class.
  char32_t Sample(int char_class) const { return samples_[char_class]; }
  int ClassOf(char32_t c) const { return c < ascii_.size() ? ascii_[c] : classes_[RunOf(c)]; }
  // Returns the classes of the code points from `first` to `last`, perhaps with repeats.
  std::span<const int> ClassesIn(char32_t first, char32_t last) const {
    return std::span(classes_).subspan(RunOf(first), RunOf(last) + 1 - RunOf(first));
  }
  void AddTo(Sha256& hash) const;

 private:
  size_t RunOf(char32_t c) const {
    return std::ranges::upper_bound(starts_, c) - starts_.begin() - 1;
  }

  // The first code point and the class of each run of code points.
  std::vector<char32_t> starts_;
  std::vector<int> classes_;
  std::vector<char32_t> samples_;
  std::array<int, 128> ascii_{};
};

class Dfa;
using DfaPtr = std::shared_ptr<const Dfa>;

// An immutable automaton that starts in state 0. From each of its states some text is accepted, so
// one that accepts nothing has no states.
class Dfa {
 public:
  // Where a text leads that cannot be continued to an accepted one.
  static constexpr int kDead = -1;
  // The limits on the number of states, and on that number times the number of classes.
  static constexpr size_t kMaxStates = 100'000;
  static constexpr size_t kMaxTransitions = 4'000'000;

  // Builds the automaton of all states that can be reached from `start`. `step(state, character)`
  // returns the next state or nullopt, and `accepts(state)` whether a text may end there.
  template <typename State, typename Step, typename Accepts>
  static absl::StatusOr<DfaPtr> Explore(const Alphabet& alphabet, State start, Step step,
                                        Accepts accepts) {
    std::map<State, int> ids;
    std::vector<const State*> states = {&ids.emplace(std::move(start), 0).first->first};
    std::vector<int> next;
    std::vector<bool> accepting;
    for (size_t i = 0; i < states.size(); ++i) {
      if (states.size() > kMaxStates || next.size() > kMaxTransitions) return TooLarge();
      accepting.push_back(accepts(*states[i]));
      for (int char_class = 0; char_class < alphabet.size(); ++char_class) {
        std::optional<State> target = step(*states[i], alphabet.Sample(char_class));
        if (!target) {
          next.push_back(kDead);
          continue;
        }
        const auto [entry, is_new] = ids.try_emplace(*std::move(target), states.size());
        if (is_new) states.push_back(&entry->first);
        next.push_back(entry->second);
      }
    }
    return DfaPtr(new Dfa(alphabet, next, accepting));
  }

  // Returns the automaton that accepts just `texts`.
  static absl::StatusOr<DfaPtr> OneOf(std::span<const std::string_view> texts);
  // Returns the automaton for the texts of `a` that `b` accepts, or rejects if `negate_b` is set.
  static absl::StatusOr<DfaPtr> Intersect(const Dfa& a, const Dfa& b, bool negate_b);
  static absl::Status TooLarge();

  int size() const { return static_cast<int>(distances_.size()); }
  bool empty() const { return distances_.empty(); }
  int start() const { return empty() ? kDead : 0; }
  const Alphabet& alphabet() const { return alphabet_; }
  // Two automata with the same digest are the same, state by state.
  const Digest& digest() const { return digest_; }

  int NextByClass(int state, int char_class) const {
    if (state == kDead || char_class == Alphabet::kNoClass) return kDead;
    return next_[state * alphabet_.size() + char_class];
  }
  int Next(int state, char32_t c) const { return NextByClass(state, alphabet_.ClassOf(c)); }
  // Returns the fewest characters that lead from `state` to an accepted text.
  int DistanceToEnd(int state) const { return distances_[state]; }
  bool IsAccepting(int state) const { return state != kDead && distances_[state] == 0; }
  bool Accepts(std::string_view text) const;

 private:
  // Keeps the states from which an accepting one can be reached.
  Dfa(Alphabet alphabet, const std::vector<int>& next, const std::vector<bool>& accepting);

  Alphabet alphabet_;
  std::vector<int> next_;
  std::vector<int> distances_;
  Digest digest_{};
};

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_DFA_H_
