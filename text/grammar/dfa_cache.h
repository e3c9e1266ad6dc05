// Builds the automata of one grammar, each only once.
#ifndef SHARDWELL_TEXT_GRAMMAR_DFA_CACHE_H_
#define SHARDWELL_TEXT_GRAMMAR_DFA_CACHE_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/status/statusor.h"
#include "text/grammar/dfa.h"
#include "text/grammar/number_dfa.h"

namespace shardwell::grammar {

// In the arguments of these methods, a null automaton stands for every text. Not thread-safe.
class DfaCache {
 public:
  // Returns the automaton for the texts in which a search finds `pattern`.
  const absl::StatusOr<DfaPtr>& Pattern(std::string_view pattern);
  // Does the same for a pattern of ours, which must be valid.
  const DfaPtr& Builtin(std::string_view pattern);
  const DfaPtr& AnyText() { return Builtin(""); }

  const absl::StatusOr<DfaPtr>& Bound(const NumberBound& bound);
  const absl::StatusOr<DfaPtr>& Multiple(const Decimal& divisor);

  // Returns the automaton for the texts that both accept. It is null if both are.
  absl::StatusOr<DfaPtr> Both(const DfaPtr& a, const DfaPtr& b);
  // Returns the automaton for the texts that `a` accepts and `b` does not. It is never null.
  absl::StatusOr<DfaPtr> Without(const DfaPtr& a, const DfaPtr& b);

 private:
  template <typename Map, typename Key, typename Build>
  const absl::StatusOr<DfaPtr>& FindOrBuild(Map& map, const Key& key, Build build);
  const absl::StatusOr<DfaPtr>& Intersect(const Dfa& a, const Dfa& b, bool negate_b);

  std::map<std::string, absl::StatusOr<DfaPtr>, std::less<>> patterns_;
  std::map<std::string, DfaPtr, std::less<>> builtins_;
  std::map<NumberBound, absl::StatusOr<DfaPtr>> bounds_;
  std::map<Decimal, absl::StatusOr<DfaPtr>> multiples_;
  std::map<std::tuple<Digest, Digest, bool>, absl::StatusOr<DfaPtr>> intersections_;
  // This bounds the work, to a few seconds.
  int64_t transitions_left_ = 64'000'000;
};

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_DFA_CACHE_H_
