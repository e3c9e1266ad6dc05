// Decides which words are flags and which are values, and what each kind of YAML value means.
#include "cli/launch/settings.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "cli/launch/launch_line.h"
#include "cli/launch/yaml_file.h"
#include "cli/words.h"

namespace shardwell {
namespace {

// A file with more faults than this is not a file of flags, and the rest of it is not read.
constexpr size_t kMaxFaults = 100;

// A word that begins with a dash, split into the flag's spelling and any value that it has.
struct FlagWord {
  std::string spelling;
  std::optional<std::string> value;
};

FlagWord SplitFlagWord(const std::string& word) {
  if (word.size() == 3 && word.starts_with("-O") && absl::ascii_isdigit(word[2])) {
    return {"-O", word.substr(2)};
  }
  const size_t equals = word.find('=');
  if (equals == std::string::npos) return {word, std::nullopt};
  return {word.substr(0, equals), word.substr(equals + 1)};
}

// Returns whether `text` is the flag's optional word. As in a name, an underscore counts as a
// hyphen.
bool IsWordOf(const FlagName& flag, std::string text) {
  std::ranges::replace(text, '_', '-');
  return !flag.word.empty() && text == flag.word;
}

// Checks that `setting` has values that suit its flag, and gives a switch its "true" or "false".
absl::Status Complete(Setting& setting) {
  if (!setting.flag.path.empty() &&
      (setting.flag.arity != Arity::kOne || setting.flag.name == kModel)) {
    return Invalid(setting.spelling.substr(0, setting.spelling.find('.')),
                   " takes no JSON object, so its name cannot go on after a dot");
  }
  if (setting.flag.arity != Arity::kNone) {
    return setting.values.empty() ? Invalid(setting.spelling, " needs a value") : absl::OkStatus();
  }
  bool on = true;
  if (!setting.values.empty()) {
    if (IsWordOf(setting.flag, setting.values[0])) {
      setting.values = {setting.flag.word};
      return absl::OkStatus();
    }
    const std::optional<bool> truth = ParseTruth(setting.values[0]);
    on = truth.value_or(false);
    if (!truth && !absl::SimpleAtob(setting.values[0], &on)) {
      return Invalid(setting.spelling, " can only be ", setting.flag.word,
                     setting.flag.word.empty() ? "" : ", ", "true or false");
    }
  }
  setting.values = {on != setting.flag.negated ? "true" : "false"};
  return absl::OkStatus();
}

bool LooksLikeModel(const std::string& word) {
  std::error_code error;
  return absl::StrContains(word, '/') || std::filesystem::is_directory(word, error);
}

// Reads the words of a command line from first to last.
class WordReader {
 public:
  WordReader(std::span<const std::string> words, const FlagNames& names)
      : words_(words), names_(names) {
    lists_are_greedy_ = std::ranges::any_of(words, [&](const std::string& word) {
      const std::optional<FlagName> flag = names.Find(SplitFlagWord(word).spelling);
      return flag && (flag->name == kModel || flag->name == "--config");
    });
  }

  bool done() const { return words_.empty(); }

  // Reads the next flag with its values, or the model.
  absl::StatusOr<Setting> Next() {
    const bool follows_secret = follows_secret_;
    follows_secret_ = false;
    if (words_.size() > 1 && words_[0] == "--") {
      Take();
      return ReadModel(follows_secret);
    }
    if (NextIsPlain() && follows_secret && !has_model_ && !LooksLikeModel(words_[0])) {
      return SkipFurtherSecrets();
    }
    if (NextIsPlain()) return ReadModel(follows_secret);
    auto [spelling, value] = SplitFlagWord(Take());
    std::optional<FlagName> flag = names_.Find(spelling);
    if (!flag) return SkipUnknownFlag(spelling, follows_secret, value.has_value());
    follows_secret_ = flag->is_secret();
    Setting setting{.flag = *std::move(flag), .spelling = std::move(spelling)};
    if (value) setting.values.push_back(*std::move(value));
    TakeValues(setting);
    RETURN_IF_ERROR(Complete(setting));
    return setting;
  }

 private:
  const std::string& Take() {
    const std::string& word = words_.front();
    words_ = words_.subspan(1);
    return word;
  }

  bool NextIsPlain() const { return !done() && !words_[0].starts_with('-'); }
  bool NextIsFlag() const { return names_.Find(SplitFlagWord(words_[0]).spelling).has_value(); }

  // A flag's first value may begin with a dash, as a random key may, unless it is itself a flag.
  void TakeValues(Setting& setting) {
    const bool word_follows = !done() && IsWordOf(setting.flag, words_[0]);
    if (setting.flag.arity == Arity::kNone && setting.flag.path.empty() && !word_follows) return;
    if (setting.values.empty() && !done() && !NextIsFlag()) setting.values.push_back(Take());
    while (setting.flag.arity == Arity::kList && lists_are_greedy_ && NextIsPlain()) {
      setting.values.push_back(Take());
    }
  }

  absl::StatusOr<Setting> ReadModel(bool follows_secret) {
    const std::string& word = Take();
    if (has_model_) {
      follows_secret_ = follows_secret;
      return Invalid("not expected: ", follows_secret ? "a further word after a secret" : word,
                     "; the model has been named already");
    }
    has_model_ = lists_are_greedy_ = true;
    return Setting{.flag = {.name = kModel}, .spelling = kModel, .values = {word}};
  }

  // Skips words that may be secrets. As the model's name, one would be logged and sent to the hub.
  absl::Status SkipFurtherSecrets() {
    while (NextIsPlain() && !LooksLikeModel(words_[0])) Take();
    follows_secret_ = true;
    return Invalid(
        "a word after a secret is neither a folder nor a name like OWNER/MODEL; "
        "put the model before the flags");
  }

  // Skips what may be the values of an unknown flag, and returns its error.
  absl::Status SkipUnknownFlag(const std::string& spelling, bool follows_secret, bool has_value) {
    if (follows_secret && !names_.Nearest(spelling)) {
      follows_secret_ = true;
      return Invalid(
          "a word after a secret begins with a dash and is no flag; to give it as a "
          "further key, write --api-key=KEY or --admin-api-key=KEY");
    }
    if (!has_value && !done() && !words_[0].starts_with("--") && !NextIsFlag()) Take();
    while (NextIsPlain()) Take();
    return Invalid(names_.DescribeUnknown(spelling));
  }

  std::span<const std::string> words_;
  const FlagNames& names_;
  bool has_model_ = false;
  // Until the model is sure to be named elsewhere, the word after a list's first value may be it.
  bool lists_are_greedy_ = false;
  bool follows_secret_ = false;
};

// Returns the setting of one key of a file, or nullopt if its value asks for the default.
absl::StatusOr<std::optional<Setting>> ReadEntry(const YamlEntry& entry, const FlagNames& names) {
  const std::string spelling = entry.key.starts_with('-') ? entry.key : "--" + entry.key;
  std::optional<FlagName> flag = names.Find(spelling);
  if (!flag) return Invalid(names.DescribeUnknown(spelling));
  if (flag->name == "--config") return Invalid("one --config file cannot name another");
  Setting setting{
      .flag = *std::move(flag), .spelling = spelling, .values = entry.texts, .place = entry.place};
  if (!setting.flag.path.empty()) {
    // A dotted key has the text that it would have on the command line, or else JSON.
    if (!entry.value.is_string()) setting.values = {DumpJsonAsParsed(entry.value)};
  } else if (entry.value.is_null() || entry.texts.empty()) {
    // An empty key is most likely a secret that was not filled in, and must not open the server.
    if (!setting.flag.is_access_key()) return std::nullopt;
    setting.values.clear();
  } else if (entry.value.is_bool() && setting.flag.arity != Arity::kNone) {
    return Invalid(spelling, " needs a value, and not a boolean; put it in quotes if it is text");
  } else if (entry.value.is_array() && setting.flag.arity != Arity::kList) {
    setting.values = {DumpJsonAsParsed(entry.value)};
  }
  RETURN_IF_ERROR(Complete(setting));
  return setting;
}

}  // namespace

std::vector<Setting> SettingsFromWords(std::span<const std::string> words, const FlagNames& names,
                                       std::vector<std::string>& faults) {
  std::vector<Setting> settings;
  for (WordReader reader(words, names); !reader.done() && faults.size() < kMaxFaults;) {
    absl::StatusOr<Setting> setting = reader.Next();
    if (setting.ok()) {
      settings.push_back(*std::move(setting));
    } else {
      faults.emplace_back(setting.status().message());
    }
  }
  return settings;
}

std::vector<Setting> SettingsFromFile(const std::string& path, const FlagNames& names,
                                      std::vector<std::string>& faults) {
  std::vector<Setting> settings;
  const absl::StatusOr<std::vector<YamlEntry>> entries = ReadYamlFile(path);
  if (!entries.ok()) {
    faults.push_back(absl::StrCat("--config: ", entries.status().message()));
    return settings;
  }
  for (const YamlEntry& entry : *entries) {
    if (faults.size() >= kMaxFaults) break;
    absl::StatusOr<std::optional<Setting>> setting = ReadEntry(entry, names);
    if (!setting.ok()) {
      faults.push_back(AtPlace(entry.place, setting.status().message()));
    } else if (setting->has_value()) {
      settings.push_back(**std::move(setting));
    }
  }
  return settings;
}

}  // namespace shardwell
