#include "text/grammar/pattern_size.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <vector>

#include "base/status.h"

namespace shardwell {

absl::Status CheckPattern(std::string_view pattern) {
  constexpr size_t kMaxGroupDepth = 64;
  std::vector<int64_t> open = {0};  // The size so far of each group.
  int64_t last = 0;                 // Of what a repetition would repeat.
  for (size_t i = 0; i < pattern.size() && open.back() <= kMaxPatternSize; ++i) {
    if (pattern[i] == '(') {
      open.push_back(last = 0);
      if (open.size() > kMaxGroupDepth)
        return Invalid("a pattern's groups are nested deeper than ", kMaxGroupDepth);
    } else if (pattern[i] == ')' && open.size() > 1) {
      last = open.back();
      open.pop_back();
      open.back() += last;
    } else if (pattern[i] == '{') {
      const std::string_view bounds = pattern.substr(i + 1, pattern.find('}', i) - i - 1);
      double least = 1;
      double most = 1;
      std::from_chars(bounds.begin(), bounds.end(), least, std::chars_format::fixed);
      std::from_chars(bounds.begin() + (bounds.find(',') + 1), bounds.end(), most,
                      std::chars_format::fixed);
      const auto times = static_cast<int64_t>(std::min(std::max({1.0, least, most}), 1e6));
      open.back() += last * (times - 1);
      last *= times;
      i += bounds.size() + 1;
    } else {
      const bool is_class = pattern[i] == '[';
      for (; i < pattern.size() && (pattern[i] == '\\' || (is_class && pattern[i] != ']')); ++i) {
        if (pattern[i] != '\\') continue;
        ++i;
        if (!is_class) break;
      }
      open.back() += last = 1;
    }
  }
  if (open.back() <= kMaxPatternSize && pattern.size() <= kMaxPatternSize) return absl::OkStatus();
  return Invalid("a pattern, with its repetitions written out, is longer than ", kMaxPatternSize,
                 " characters");
}

}  // namespace shardwell
