#include "cli/words.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/units.h"

namespace shardwell {
namespace {

// Returns the Levenshtein distance, in which a letter's case does not count.
size_t EditDistance(std::string_view a, std::string_view b) {
  // row[j] is the distance from the part of `a` that has been read to the first j letters of `b`.
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool differs = absl::ascii_tolower(letter) != absl::ascii_tolower(b[j - 1]);
      const size_t replaced = diagonal + (differs ? 1 : 0);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::optional<uint64_t> ParseCount(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.empty() || !absl::ascii_isdigit(text.front())) return std::nullopt;
  const bool has_suffix = absl::StrContains("kKmMgGtT", text.back());
  const std::string_view number = text.substr(0, text.size() - (has_suffix ? 1 : 0));
  const char* allowed = has_suffix ? "0123456789_." : "0123456789_";
  if (number.find_first_not_of(allowed) != std::string_view::npos) return std::nullopt;
  return ParseBytes(absl::StrReplaceAll(text, {{"_", ""}}));
}

std::optional<bool> ParseTruth(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

std::optional<std::string> NearestSpelling(std::string_view name,
                                           std::span<const std::string> known) {
  std::optional<std::string> nearest;
  // Up to about a third of a name may be wrong.
  size_t too_far = (name.size() + 1) / 3 + 1;
  for (const std::string& candidate : known) {
    if (name.size() >= candidate.size() + too_far) continue;
    if (const size_t distance = EditDistance(name, candidate); distance < too_far) {
      too_far = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

std::string SuggestSpelling(const std::optional<std::string>& nearest) {
  return nearest ? absl::StrCat("; did you mean ", *nearest, "?") : "; --help lists what there is";
}

}  // namespace shardwell
