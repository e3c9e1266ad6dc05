// Looks each automaton up before it builds it. Errors are kept too, since they can be slow to find.
#include "text/grammar/dfa_cache.h"

#include "absl/log/check.h"
#include "base/status.h"
#include "text/grammar/regex.h"
#include "text/grammar/regex_dfa.h"

namespace shardwell::grammar {
namespace {

template <typename Map, typename Key, typename Build>
const absl::StatusOr<DfaPtr>& FindOrBuild(Map& map, const Key& key, Build build) {
  const auto found = map.find(key);
  return (found != map.end() ? found : map.emplace(key, build()).first)->second;
}

}  // namespace

const absl::StatusOr<DfaPtr>& DfaCache::Pattern(std::string_view pattern) {
  return FindOrBuild(patterns_, pattern, [&]() -> absl::StatusOr<DfaPtr> {
    ASSIGN_OR_RETURN(const Regex regex, ParseRegex(pattern));
    return SearchDfa(regex);
  });
}

const DfaPtr& DfaCache::Builtin(std::string_view pattern) {
  const absl::StatusOr<DfaPtr>& dfa = Pattern(pattern);
  CHECK_OK(dfa.status()) << pattern;
  return *dfa;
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
