// Matches plain names by their parts, wildcards with fnmatch, and regular expressions with PCRE2.
#include "checkpoint/module_patterns.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/json.h"

namespace shardwell {
namespace {

// Configs and tensors do not always agree on where a multimodal model keeps its language model.
constexpr std::string_view kRoots[] = {"model.language_model.", "language_model.model.", "model."};

// Returns the names by which a config may know `module`.
std::vector<std::string> SpellingsOf(std::string_view module) {
  for (const std::string_view own : kRoots) {
    if (!absl::ConsumePrefix(&module, own)) continue;
    std::vector<std::string> spellings;
    for (const std::string_view root : kRoots) spellings.push_back(absl::StrCat(root, module));
    return spellings;
  }
  return {std::string(module)};
}

// Returns whether some consecutive parts of `module`, which dots separate, are among `names`.
bool HasPartsIn(std::string_view module, const std::set<std::string, std::less<>>& names) {
  for (size_t begin = 0; begin < module.size(); ++begin) {
    if (begin > 0 && module[begin - 1] != '.') continue;
    for (size_t end = begin + 1; end <= module.size(); ++end) {
      if (end < module.size() && module[end] != '.') continue;
      if (names.contains(module.substr(begin, end - begin))) return true;
    }
  }
  return false;
}

}  // namespace

std::string UnwrapTensorName(std::string_view stored_name) {
  const std::string name = absl::StrReplaceAll(
      stored_name,
      {{"_orig_mod.", ""}, {"_fsdp_wrapped_module.", ""}, {"_checkpoint_wrapped_module.", ""}});
  return std::string(absl::StripPrefix(absl::StripPrefix(name, "module."), "base_model.model."));
}

std::string WithFirstExpert(std::string_view name) {
  constexpr std::string_view kExperts = ".experts.";
  const size_t at = name.find(kExperts);
  if (at == std::string_view::npos) return std::string(name);
  const size_t begin = at + kExperts.size();
  const size_t end = std::min(name.find_first_not_of("0123456789", begin), name.size());
  return absl::StrCat(name.substr(0, begin), end > begin ? "0" : "", name.substr(end));
}

std::optional<NameRegex> NameRegex::Compile(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                   PCRE2_ANCHORED, &error, &offset, nullptr);
  if (code == nullptr) return std::nullopt;
  NameRegex regex;
  regex.code_.reset(code, pcre2_code_free);
  return regex;
}

std::optional<bool> NameRegex::Matches(std::string_view name) const {
  // This is enough for a pattern with three `.*`, on the longest names.
  constexpr uint32_t kMaxSteps = 200'000;
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(context.get(), kMaxSteps);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(name.data()),
                                 name.size(), 0, 0, match.get(), context.get());
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) return std::nullopt;
  return result >= 0;
}

void ModulePatterns::Add(std::string_view pattern) {
  if (absl::ConsumePrefix(&pattern, kRegexPrefix)) {
    if (std::optional<NameRegex> regex = NameRegex::Compile(pattern)) {
      regexes_.push_back(*std::move(regex));
    } else {
      LOG(WARNING) << "the config's pattern " << QuoteJson(pattern)
                   << " is not a regular expression, so it is taken to match no module";
    }
  } else if (absl::StrContains(pattern, '*')) {
    const std::string glob = WithFirstExpert(pattern);
    globs_.insert({glob, glob + ".*"});
  } else {
    names_.insert(WithFirstExpert(absl::StripSuffix(pattern, ".")));
  }
}

bool ModulePatterns::Match(std::string_view module) const {
  return std::ranges::any_of(SpellingsOf(module),
                             [this](const std::string& name) { return MatchSpelling(name); });
}

bool ModulePatterns::MatchSpelling(const std::string& module) const {
  const auto glob_matches = [&](const std::string& glob) {
    return fnmatch(glob.c_str(), module.c_str(), 0) == 0;
  };
  const auto regex_matches = [&](const NameRegex& regex) {
    return regex.Matches(module).value_or(false);
  };
  return HasPartsIn(module, names_) || std::ranges::any_of(globs_, glob_matches) ||
         std::ranges::any_of(regexes_, regex_matches);
}

}  // namespace shardwell
