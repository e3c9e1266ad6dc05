// Implements Flags and RunCommandLine on top of CLI11.
#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <map>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/commit.h"
#include "base/log.h"
#include "base/units.h"
#include "base/version.h"

namespace shardwell {
namespace {

// Declares a size in bytes. T is uint64_t, or an optional one.
template <typename T>
CLI::Option* AddSize(CLI::App& app, const std::string& name, T* value, const std::string& help) {
  const auto parse = [name, value](const std::string& text) {
    const std::optional<uint64_t> bytes = ParseBytes(text);
    if (!bytes) throw CLI::ValidationError(name, text + " is not a size like 512MB or 4GiB");
    *value = uint64_t{*bytes};
  };
  return app.add_option_function<std::string>(name, parse, help)->type_name("SIZE");
}

}  // namespace

void Flags::Add(const std::string& name, std::string* value, const std::string& help) {
  CLI::Option* option = app_.add_option(name, *value, help)->capture_default_str();
  if (name.starts_with('-')) {
    option->group(section_);
  } else {
    option->required()->type_name("");
  }
}

void Flags::Add(const std::string& name, int* value, int min, int max, const std::string& help) {
  CLI::Option* option = app_.add_option(name, *value, help)->group(section_);
  option->check(CLI::Range(min, max).description(""));
  if (*value >= min) option->capture_default_str();
}

void Flags::Add(const std::string& name, bool* value, const std::string& help) {
  app_.add_flag(name, *value, help)->group(section_);
}

void Flags::Add(const std::string& name, std::vector<std::string>* values,
                const std::string& help) {
  const auto append = [values](const std::string& value) { values->push_back(value); };
  app_.add_option_function<std::string>(name, append, help)->trigger_on_parse()->group(section_);
}

void Flags::Add(const std::string& name, std::optional<int64_t>* value, const std::string& help) {
  app_.add_option(name, *value, help)->group(section_);
}

void Flags::Add(const std::string& name, std::optional<int>* value, const std::string& help) {
  app_.add_option(name, *value, help)->group(section_);
}

void Flags::Add(const std::string& name, std::optional<float>* value, const std::string& help) {
  app_.add_option(name, *value, help)->group(section_);
}

void Flags::AddIgnored(const std::string& name, const std::vector<std::string>& values,
                       std::function<void()> seen) {
  if (values.empty()) {
    app_.add_flag_callback(name, std::move(seen))->group("");
    return;
  }
  const auto check = [name, values, seen = std::move(seen)](const std::string& value) {
    if (values[0] != "*" && std::ranges::count(values, value) == 0) {
      throw CLI::ValidationError(name, absl::StrCat(value, " is not supported; only ",
                                                    absl::StrJoin(values, " or "), " is"));
    }
    seen();
  };
  app_.add_option_function<std::string>(name, check)->group("");
}

void Flags::AddBytes(const std::string& name, uint64_t* value, const std::string& help) {
  AddSize(app_, name, value, help)->group(section_);
}

void Flags::AddBytes(const std::string& name, std::optional<uint64_t>* value,
                     const std::string& help) {
  AddSize(app_, name, value, help)->group(section_);
}

void Flags::AddDuration(const std::string& name, absl::Duration* value, const std::string& help) {
  const auto parse = [name, value](const std::string& text) {
    const std::optional<absl::Duration> age = ParseDuration(text);
    if (!age) throw CLI::ValidationError(name, text + " is not a time like 90s, 12h or 7d");
    *value = *age;
  };
  app_.add_option_function<std::string>(name, parse, help)->type_name("TIME")->group(section_);
}

void Flags::AddTimeout(const std::string& name, absl::Duration* value, absl::Duration min,
                       const std::string& help) {
  const auto parse = [name, value, min](const std::string& text) {
    const bool has_unit = text.find_first_not_of("0123456789.") != std::string::npos;
    const std::optional<absl::Duration> time = ParseDuration(has_unit ? text : text + "s");
    if (!time || *time < min || *time > absl::Hours(24)) {
      throw CLI::ValidationError(name, absl::StrCat(text, " is not a time like 90s or 5m, from ",
                                                    absl::FormatDuration(min), " to 24h"));
    }
    *value = *time;
  };
  app_.add_option_function<std::string>(name, parse, help)
      ->type_name("TIME")
      ->default_str(absl::FormatDuration(*value))
      ->group(section_);
}

int RunCommandLine(std::span<const Command> commands, std::vector<std::string> arguments) {
  CLI::App app("Serves a language model across tensor-parallel ranks.", "shardwell");
  app.require_subcommand(0, 1);
  app.set_version_flag("--version",
                       absl::StrCat("shardwell ", kVersion, " (commit ", Commit(), ")"),
                       "Print the version and the commit, and exit");
  app.footer("`shardwell COMMAND --help` describes a command.");
  app.get_formatter()->column_width(36);
  app.get_formatter()->enable_footer_formatting(false);
  app.option_defaults()->take_last();
  std::map<const CLI::App*, std::function<absl::Status()>> actions;
  for (const Command& command : commands) {
    const std::vector<std::string> words = absl::StrSplit(command.name, ' ');
    CLI::App* parent = words.size() == 1 ? &app : app.get_subcommand(words[0]);
    CLI::App* subcommand = parent->add_subcommand(words.back(), command.summary);
    subcommand->footer(absl::StrCat("Example:\n  ", command.example));
    Flags flags(*subcommand);
    if (command.define != nullptr) actions[subcommand] = command.define(flags);
  }
  try {
    // CLI11 takes the arguments from the back of the vector.
    std::ranges::reverse(arguments);
    app.parse(arguments);
  } catch (const CLI::ExtrasError&) {
    const std::vector<std::string> extras = app.remaining(/*recurse=*/true);
    LogLastWords(absl::StrCat("shardwell: not expected: ", absl::StrJoin(extras, " ")));
    LogLastWords("It is not supported; run with --help for what is.");
    return kExitUsage;
  } catch (const CLI::ParseError& error) {
    std::ostringstream complaint;
    const int code = app.exit(error, std::cout, complaint);
    for (const std::string_view line : absl::StrSplit(complaint.view(), '\n', absl::SkipEmpty()))
      LogLastWords(line);
    return code == 0 ? 0 : kExitUsage;
  }
  const CLI::App* chosen = &app;
  while (!chosen->get_subcommands().empty()) chosen = chosen->get_subcommands().front();
  if (!actions.contains(chosen)) {
    std::cerr << app.help();
    return kExitUsage;
  }
  const absl::Status status = actions.at(chosen)();
  if (!status.ok()) LogLastWords(absl::StrCat("shardwell: ", status.message()));
  if (absl::IsAborted(status)) return kExitRestart;
  return status.ok() ? 0 : kExitError;
}

}  // namespace shardwell
