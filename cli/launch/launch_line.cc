// Lays the command line over the file, works out each flag's final value, and applies it.
#include "cli/launch/launch_line.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"
#include "cli/launch/flag_names.h"
#include "cli/launch/settings.h"
#include "cli/words.h"

namespace shardwell {
namespace {

// Returns the settings of the file, and then those of the command line. A flag on the command line
// replaces all of the file's value for it, except that dotted keys from the two add up.
std::vector<Setting> Overlay(std::vector<Setting> file, std::vector<Setting> line) {
  std::set<std::string> given;
  std::set<std::string> given_whole;
  for (const Setting& setting : line) {
    given.insert(setting.flag.name);
    if (setting.flag.path.empty()) given_whole.insert(setting.flag.name);
  }
  std::erase_if(file, [&](const Setting& setting) {
    return (setting.flag.path.empty() ? given : given_whole).contains(setting.flag.name);
  });
  std::ranges::move(line, std::back_inserter(file));
  return file;
}

std::vector<Setting> ReadSettings(std::span<const std::string> words, const FlagNames& names,
                                  std::vector<std::string>& faults) {
  std::vector<Setting> line = SettingsFromWords(words, names, faults);
  std::vector<std::string> files;
  for (const Setting& setting : line) {
    if (setting.flag.name == "--config") files.push_back(setting.values[0]);
  }
  if (files.size() > 1) faults.emplace_back("--config may be given only once");
  if (files.size() != 1) return line;
  return Overlay(SettingsFromFile(files[0], names, faults), std::move(line));
}

// Groups the settings by flag, in the order in which the flags first appear.
std::vector<std::vector<Setting>> GroupByFlag(std::vector<Setting> settings) {
  std::vector<std::vector<Setting>> groups;
  std::map<std::string, size_t> indexes;
  for (Setting& setting : settings) {
    const auto [index, is_new] = indexes.try_emplace(setting.flag.name, groups.size());
    if (is_new) groups.emplace_back();
    groups[index->second].push_back(std::move(setting));
  }
  return groups;
}

// The value of a dotted key is JSON if it parses as that, or a count such as 8k, or else text.
Json ParseMemberValue(std::string_view text) {
  absl::StatusOr<Json> json = ParseJson(text, {.keep_long_integers = true});
  if (json.ok()) return *std::move(json);
  if (const std::optional<uint64_t> count = ParseCount(text)) return *count;
  return Json(text);
}

// Sets the member of `root` that a dotted setting names. A key that ends in "+" appends the
// comma-separated texts of its value to a list.
absl::Status SetMember(const Setting& setting, Json& root) {
  std::string_view path = setting.flag.path;
  const bool appends = absl::ConsumeSuffix(&path, "+");
  const std::vector<std::string_view> keys = absl::StrSplit(path.substr(1), '.');
  if (keys.size() > kMaxJsonDepth || std::ranges::count(keys, "") > 0) {
    return Invalid(setting.flag.name, " needs a key after each dot, and at most ", kMaxJsonDepth,
                   " keys");
  }
  Json* member = &root;
  for (const std::string_view key : keys) {
    if (!member->is_object()) member->emplace_object();
    member = &member->get_object()[key];
  }
  if (!appends) {
    *member = ParseMemberValue(setting.values[0]);
    return absl::OkStatus();
  }
  if (!member->is_array()) member->emplace_array();
  for (const std::string_view item : absl::StrSplit(setting.values[0], ',')) {
    member->get_array().emplace_back(item);
  }
  return absl::OkStatus();
}

// Returns the values that all the uses of one flag come to. A list has those of every use. Any
// other flag has its last value, in which its dotted keys are then set.
absl::StatusOr<std::vector<std::string>> FinalValues(const std::vector<Setting>& uses) {
  std::vector<std::string> values;
  std::vector<const Setting*> dotted;
  for (const Setting& use : uses) {
    if (!use.flag.path.empty()) {
      dotted.push_back(&use);
      continue;
    }
    if (use.flag.arity != Arity::kList) values.clear();
    values.insert(values.end(), use.values.begin(), use.values.end());
  }
  if (dotted.empty()) return values;
  absl::StatusOr<Json> object =
      ParseJson(values.empty() ? "{}" : values[0], {.keep_long_integers = true});
  if (!object.ok() || !object->is_object()) {
    return Invalid(uses[0].flag.name, " has dotted keys, so its own value must be a JSON object");
  }
  for (const Setting* use : dotted) RETURN_IF_ERROR(SetMember(*use, *object));
  return std::vector{DumpJsonAsParsed(*object)};
}

absl::Status Apply(const std::vector<Setting>& uses, Flags& flags, LaunchReport& report) {
  ASSIGN_OR_RETURN(const std::vector<std::string> values, FinalValues(uses));
  const Setting& last = uses.back();
  if (const VllmFlag* flag = last.flag.vllm) {
    const std::string& name = flag->arity == Arity::kNone ? last.spelling : flag->name;
    for (const std::string& value : values) RETURN_IF_ERROR(flag->Check(name, value));
    report.notices.push_back(absl::StrCat(name, " has no effect: ", flag->reason));
    return absl::OkStatus();
  }
  if (!last.place.empty()) report.places[last.flag.name] = last.place;
  for (const std::string& value : values) RETURN_IF_ERROR(flags.Set(last.flag.name, value));
  return absl::OkStatus();
}

}  // namespace

LaunchReport ReadLaunchLine(std::span<const std::string> words, Flags& flags) {
  LaunchReport report;
  std::vector<Setting> settings = ReadSettings(words, FlagNames(flags), report.faults);
  // After a fault, the model may only have been taken for the value of an unknown flag.
  const auto is_model = [](const Setting& setting) { return setting.flag.name == kModel; };
  if (report.faults.empty() && std::ranges::none_of(settings, is_model)) {
    report.faults.emplace_back(
        "MODEL is required; give a hub name or a folder, or `model` in --config");
  }
  for (const std::vector<Setting>& uses : GroupByFlag(std::move(settings))) {
    const absl::Status status = Apply(uses, flags, report);
    if (!status.ok()) report.faults.push_back(AtPlace(uses.back().place, status.message()));
  }
  return report;
}

}  // namespace shardwell
