// Limits the size of a regular expression from a request, before xgrammar compiles it.
#ifndef SHARDWELL_TEXT_GRAMMAR_PATTERN_SIZE_H_
#define SHARDWELL_TEXT_GRAMMAR_PATTERN_SIZE_H_

#include <string_view>

#include "absl/status/status.h"

namespace shardwell {

// The most characters that a pattern may have when each counted repetition is written out.
inline constexpr int kMaxPatternSize = 10'000;

// Returns an error if `pattern` is too large or too deeply nested. Its syntax is not checked.
absl::Status CheckPattern(std::string_view pattern);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_PATTERN_SIZE_H_
