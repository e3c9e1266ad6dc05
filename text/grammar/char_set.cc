// Keeps a set as sorted ranges. Unicode's properties come from PCRE2, and its cases from utf8proc.
#include "text/grammar/char_set.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <memory>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "base/utf8.h"
#include "text/grammar/work_meter.h"

namespace shardwell::grammar {
namespace {

// Returns the name by which PCRE2 knows a property. It has only the short names of the general
// categories. All spellings of a name give the same result.
std::string Pcre2Name(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kCategories[] = {
      {"letter", "l"},
      {"casedletter", "lc"},
      {"uppercaseletter", "lu"},
      {"lowercaseletter", "ll"},
      {"titlecaseletter", "lt"},
      {"modifierletter", "lm"},
      {"otherletter", "lo"},
      {"mark", "m"},
      {"nonspacingmark", "mn"},
      {"spacingmark", "mc"},
      {"enclosingmark", "me"},
      {"number", "n"},
      {"decimalnumber", "nd"},
      {"letternumber", "nl"},
      {"othernumber", "no"},
      {"punctuation", "p"},
      {"dashpunctuation", "pd"},
      {"connectorpunctuation", "pc"},
      {"openpunctuation", "ps"},
      {"closepunctuation", "pe"},
      {"initialpunctuation", "pi"},
      {"finalpunctuation", "pf"},
      {"otherpunctuation", "po"},
      {"symbol", "s"},
      {"mathsymbol", "sm"},
      {"currencysymbol", "sc"},
      {"modifiersymbol", "sk"},
      {"othersymbol", "so"},
      {"separator", "z"},
      {"spaceseparator", "zs"},
      {"lineseparator", "zl"},
      {"paragraphseparator", "zp"},
      {"other", "c"},
      {"control", "cc"},
      {"format", "cf"},
      {"privateuse", "co"},
      {"unassigned", "cn"}};
  std::string folded = absl::AsciiStrToLower(name);
  std::erase_if(folded, [](char c) { return absl::ascii_isspace(c) || c == '_' || c == '-'; });
  const std::string_view bare =
      absl::StripPrefix(absl::StripPrefix(folded, "generalcategory="), "gc=");
  for (const auto& [long_name, short_name] : kCategories) {
    if (bare == long_name) return std::string(short_name);
  }
  return std::string(bare);
}

// Finds the characters that have a property, by searching a text that holds every character.
std::optional<CharSet> SearchForProperty(std::string_view name) {
  const std::string source = absl::StrCat("\\p{", name, "}++");
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_UTF, &error,
                    &error_offset, nullptr),
      pcre2_code_free);
  if (code == nullptr) return std::nullopt;
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<CharSet::Range> ranges;
  constexpr char32_t kBlock = kLastSurrogate + 1 - kFirstSurrogate;
  for (char32_t first = 0; first <= kLastCodePoint; first += kBlock) {
    if (first == kFirstSurrogate) continue;
    std::string text;
    for (char32_t c = first; c < first + kBlock; ++c) AppendUtf8(c, text);
    for (size_t from = 0;
         pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                     PCRE2_NO_UTF_CHECK, match.get(), nullptr) > 0;) {
      const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
      const std::string_view run = std::string_view(text).substr(bounds[0], bounds[1] - bounds[0]);
      ranges.emplace_back(FirstCodePoint(run), LastCodePoint(run));
      from = bounds[1];
    }
  }
  return CharSet(std::move(ranges));
}

// Returns a property's characters, which are kept for the life of the process, or null.
const CharSet* FindProperty(const std::string& name) {
  static absl::NoDestructor<absl::Mutex> mutex;
  const UnmeteredScope unmetered;
  static absl::NoDestructor<std::map<std::string, CharSet>> known;
  const absl::MutexLock lock(*mutex);
  if (!known->contains(name)) {
    std::optional<CharSet> set = SearchForProperty(name);
    if (!set) return nullptr;
    known->emplace(name, *std::move(set));
  }
  return &known->at(name);
}

}  // namespace

std::u32string CodePointsOf(std::string_view text) {
  std::u32string code_points;
  for (size_t i = 0; i < text.size(); i += CharacterBytes(text[i]))
    code_points += FirstCodePoint(text.substr(i));
  return code_points;
}

CharSet::CharSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  for (const auto& [first, last] : ranges) {
    if (ranges_.empty() || first > ranges_.back().second + 1) ranges_.emplace_back(first, last);
    ranges_.back().second = std::max(ranges_.back().second, last);
  }
}

CharSet CharSet::Word() { return CharSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}); }

std::optional<CharSet> CharSet::WithProperty(std::string_view name) {
  const CharSet* set = FindProperty(Pcre2Name(name));
  return set != nullptr ? std::optional(*set) : std::nullopt;
}

CharSet CharSet::Complement() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const auto& [first, last] : ranges_) {
    if (first > next) gaps.emplace_back(next, first - 1);
    next = last + 1;
  }
  if (next <= kLastCodePoint) gaps.emplace_back(next, kLastCodePoint);
  return CharSet(std::move(gaps));
}

CharSet CharSet::InBothCases() const {
  constexpr char32_t kLastWithCase = 0x1FFFF;
  std::vector<Range> ranges = ranges_;
  for (const auto& [first, last] : ranges_) {
    for (char32_t c = first; c <= std::min(last, kLastWithCase); ++c) {
      CountWork();
      const auto code = static_cast<utf8proc_int32_t>(c);
      for (const char32_t other : {utf8proc_tolower(code), utf8proc_toupper(code)}) {
        // Only Unicode's rules pair such letters as the Kelvin sign with ASCII's.
        if (other != c && (other < 0x80) == (c < 0x80)) ranges.emplace_back(other, other);
      }
    }
  }
  return CharSet(std::move(ranges));
}

bool CharSet::Contains(char32_t c) const {
  const auto range = std::ranges::lower_bound(ranges_, c, {}, &Range::second);
  return range != ranges_.end() && range->first <= c;
}

}  // namespace shardwell::grammar
