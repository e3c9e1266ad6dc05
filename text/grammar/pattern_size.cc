// Estimates a regular expression's expanded size in one scan, without parsing it in full.
#include "text/grammar/pattern_size.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <vector>

#include "base/status.h"

namespace shardwell {

absl::Status CheckPattern(std::string_view pattern) {
  constexpr size_t kMaxGroupDepth = 64;
  // The expanded size so far of each open group. The first entry stands for the whole pattern.
  std::vector<int64_t> group_sizes = {0};
  // The size of the character, class or group that a following {m,n} would repeat.
  int64_t last_atom_size = 0;
  for (size_t i = 0; i < pattern.size() && group_sizes.back() <= kMaxPatternSize; ++i) {
    if (pattern[i] == '(') {
      last_atom_size = 0;
      group_sizes.push_back(0);
      if (group_sizes.size() > kMaxGroupDepth)
        return Invalid("a pattern's groups are nested deeper than ", kMaxGroupDepth);
    } else if (pattern[i] == ')' && group_sizes.size() > 1) {
      last_atom_size = group_sizes.back();
      group_sizes.pop_back();
      group_sizes.back() += last_atom_size;
    } else if (pattern[i] == '{') {
      const std::string_view bounds = pattern.substr(i + 1, pattern.find('}', i) - i - 1);
      double min_count = 1;
      double max_count = 1;
      std::from_chars(bounds.begin(), bounds.end(), min_count, std::chars_format::fixed);
      std::from_chars(bounds.begin() + (bounds.find(',') + 1), bounds.end(), max_count,
                      std::chars_format::fixed);
      // The cap is far above the limit, and keeps the products from overflowing.
      const auto times = static_cast<int64_t>(std::min(std::max({1.0, min_count, max_count}), 1e6));
      group_sizes.back() += last_atom_size * (times - 1);
      last_atom_size *= times;
      i += bounds.size() + 1;
    } else {
      // A character, an escape and a character class each count as one. Move `i` to the last byte.
      const bool is_class = pattern[i] == '[';
      for (; i < pattern.size() && (pattern[i] == '\\' || (is_class && pattern[i] != ']')); ++i) {
        if (pattern[i] != '\\') continue;
        ++i;
        if (!is_class) break;
      }
      last_atom_size = 1;
      ++group_sizes.back();
    }
  }
  if (group_sizes.back() <= kMaxPatternSize && pattern.size() <= kMaxPatternSize)
    return absl::OkStatus();
  return Invalid("a pattern, with its repetitions written out, is longer than ", kMaxPatternSize,
                 " characters");
}

}  // namespace shardwell
