// Looks each automaton up before it builds it. Errors are kept too, since they can be slow to find.
#include "text/grammar/dfa_cache.h"

#include <utility>

#include "absl/log/check.h"
#include "base/status.h"
#include "text/grammar/regex.h"
#include "text/grammar/regex_dfa.h"

namespace shardwell::grammar {
namespace {

absl::StatusOr<DfaPtr> PatternDfa(std::string_view pattern) {
  ASSIGN_OR_RETURN(const Regex regex, ParseRegex(pattern));
  return SearchDfa(regex);
}

}  // namespace

template <typename Map, typename Key, typename Build>
const absl::StatusOr<DfaPtr>& DfaCache::FindOrBuild(Map& map, const Key& key, Build build) {
  if (const auto found = map.find(key); found != map.end()) return found->second;
  absl::StatusOr<DfaPtr> dfa = Invalid("the automata of the request are too large in all");
  if (transitions_left_ > 0) dfa = build();
  if (dfa.ok()) transitions_left_ -= (*dfa)->size() * (*dfa)->alphabet().size();
  if (dfa.status() == Dfa::TooLarge()) transitions_left_ -= Dfa::kMaxTransitions;
  return map.emplace(key, std::move(dfa)).first->second;
}

const absl::StatusOr<DfaPtr>& DfaCache::Pattern(std::string_view pattern) {
  return FindOrBuild(patterns_, pattern, [&] { return PatternDfa(pattern); });
}

const DfaPtr& DfaCache::Builtin(std::string_view pattern) {
  if (const auto found = builtins_.find(pattern); found != builtins_.end()) return found->second;
  absl::StatusOr<DfaPtr> dfa = PatternDfa(pattern);
  CHECK_OK(dfa.status()) << pattern;
  return builtins_.emplace(pattern, *std::move(dfa)).first->second;
}

const absl::StatusOr<DfaPtr>& DfaCache::Bound(const NumberBound& bound) {
  return FindOrBuild(bounds_, bound, [&] { return BoundDfa(bound); });
}

const absl::StatusOr<DfaPtr>& DfaCache::Multiple(const Decimal& divisor) {
  return FindOrBuild(multiples_, divisor, [&] { return MultipleDfa(divisor); });
}

absl::StatusOr<DfaPtr> DfaCache::Both(const DfaPtr& a, const DfaPtr& b) {
  if (a == nullptr || a == b) return b;
  if (b == nullptr) return a;
  return Intersect(*a, *b, /*negate_b=*/false);
}

absl::StatusOr<DfaPtr> DfaCache::Without(const DfaPtr& a, const DfaPtr& b) {
  return Intersect(a ? *a : *AnyText(), b ? *b : *AnyText(), /*negate_b=*/true);
}

const absl::StatusOr<DfaPtr>& DfaCache::Intersect(const Dfa& a, const Dfa& b, bool negate_b) {
  return FindOrBuild(intersections_, std::tuple(a.digest(), b.digest(), negate_b),
                     [&] { return Dfa::Intersect(a, b, negate_b); });
}

}  // namespace shardwell::grammar
