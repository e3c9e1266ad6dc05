// Lists every spelling of every flag, and looks spellings up.
#include "cli/launch/flag_names.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cli/words.h"

namespace shardwell {
namespace {

// No flag's name is longer than this.
constexpr size_t kMaxNameBytes = 64;
constexpr size_t kMaxListedCompletions = 5;

// Returns the part of a spelling before its first dot, with hyphens for underscores.
std::string NameOf(std::string_view spelling) {
  std::string name(spelling.substr(0, spelling.find('.')));
  std::ranges::replace(name, '_', '-');
  return name;
}

// Returns the start of `spelling` that could be a name. What follows may be a value that lacks its
// separator, as in the line `api-key:secret` of a file.
std::string_view NameToShow(std::string_view spelling) {
  const auto ends_name = [](char c) { return c == ':' || c == '=' || absl::ascii_isspace(c); };
  const auto length =
      static_cast<size_t>(std::ranges::find_if(spelling, ends_name) - spelling.begin());
  return spelling.substr(0, std::min(length, kMaxNameBytes));
}

}  // namespace

FlagNames::FlagNames(const Flags& own_flags) {
  spellings_["--model"] = {.name = kModel};
  for (const auto& [name, arity] : own_flags.Declared()) {
    if (name != "--help") spellings_[name] = {.name = name, .arity = arity};
  }
  for (const auto& [name, word] : own_flags.words()) spellings_[name].word = word;
  for (const VllmFlag& flag : VllmFlags()) {
    spellings_.try_emplace(flag.name,
                           FlagName{.name = flag.name, .arity = flag.arity, .vllm = &flag});
  }
  std::vector<FlagName> switches;
  for (const auto& [name, flag] : spellings_) {
    if (flag.arity == Arity::kNone) switches.push_back(flag);
  }
  for (const FlagName& flag : switches) AddOpposites(flag);
  for (const auto& [alias, meaning] : VllmAliases()) {
    if (const std::optional<FlagName> flag = Find(meaning)) spellings_.emplace(alias, *flag);
  }
}

void FlagNames::AddOpposites(const FlagName& flag) {
  std::string_view stem = flag.name;
  stem.remove_prefix(2);
  const bool declared_with_no = absl::ConsumePrefix(&stem, "no-");
  const auto add = [&](std::string_view spelled_stem, bool negated) {
    FlagName meaning = flag;
    meaning.word.clear();
    meaning.negated = negated;
    spellings_.try_emplace(absl::StrCat("--", spelled_stem), meaning);
    meaning.negated = !negated;
    spellings_.try_emplace(absl::StrCat("--no-", spelled_stem), meaning);
  };
  add(stem, declared_with_no);
  if (absl::ConsumePrefix(&stem, "enable-")) {
    add(absl::StrCat("disable-", stem), !declared_with_no);
  } else if (absl::ConsumePrefix(&stem, "disable-")) {
    add(absl::StrCat("enable-", stem), !declared_with_no);
  }
}

std::vector<std::string> FlagNames::Completions(const std::string& start) const {
  std::vector<std::string> completions;
  if (start.size() <= 2 || !start.starts_with("--")) return completions;
  std::set<std::tuple<std::string, bool, std::string>> meanings;
  for (auto it = spellings_.lower_bound(start);
       it != spellings_.end() && it->first.starts_with(start); ++it) {
    const auto& [spelling, flag] = *it;
    if (meanings.emplace(flag.name, flag.negated, flag.path).second)
      completions.push_back(spelling);
  }
  return completions;
}

std::optional<FlagName> FlagNames::Find(std::string_view spelling) const {
  const std::string name = NameOf(spelling);
  auto found = spellings_.find(name);
  if (found == spellings_.end()) {
    const std::vector<std::string> completions = Completions(name);
    if (completions.size() != 1) return std::nullopt;
    found = spellings_.find(completions[0]);
  }
  FlagName flag = found->second;
  flag.path += spelling.substr(name.size());
  return flag;
}

std::optional<std::string> FlagNames::Nearest(std::string_view spelling) const {
  // Of two that are equally near, the command's own flag is the likelier one.
  std::vector<std::string> known;
  for (const bool own : {true, false}) {
    for (const auto& [name, flag] : spellings_) {
      if ((flag.vllm == nullptr) == own) known.push_back(name);
    }
  }
  return NearestSpelling(NameOf(NameToShow(spelling)), known);
}

std::string FlagNames::DescribeUnknown(std::string_view spelling) const {
  const std::string_view shown = NameToShow(spelling);
  if (shown.size() < spelling.size() && Find(shown)) {
    return absl::StrCat(shown, " is joined to its value; separate the two");
  }
  std::vector<std::string> completions = Completions(NameOf(shown));
  if (completions.size() < 2) {
    return absl::StrCat(shown, " is not a known flag", SuggestSpelling(Nearest(spelling)));
  }
  const char* more = completions.size() > kMaxListedCompletions ? " and more" : "";
  completions.resize(std::min(completions.size(), kMaxListedCompletions));
  return absl::StrCat(shown, " is only the start of ", absl::StrJoin(completions, ", "), more,
                      "; write the whole name");
}

}  // namespace shardwell
