#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <cmath>
#include <iostream>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace shardwell {
namespace {

std::optional<uint64_t> ParseBytes(std::string_view text) {
  const size_t unit_at = std::min(text.find_first_not_of("0123456789. "), text.size());
  const std::string unit = absl::AsciiStrToLower(text.substr(unit_at));
  double number = 0;
  if (!absl::SimpleAtod(text.substr(0, unit_at), &number)) return std::nullopt;
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string rest = unit.substr(1);
    if (power == std::string_view::npos || (!rest.empty() && rest != "b" && rest != "ib")) {
      return std::nullopt;
    }
    const bool binary = rest == "ib" || (rest.empty() && absl::ascii_isupper(text[unit_at]));
    number *= std::pow(binary ? 1024 : 1000, power + 1);
  }
  return number < 0x1p60 ? std::optional(static_cast<uint64_t>(number)) : std::nullopt;
}

}  // namespace

void Flags::Add(const std::string& name, std::string* value, const std::string& help) {
  CLI::Option* option = app_.add_option(name, *value, help)->capture_default_str();
  name.starts_with('-') ? option->group(section_) : option->required()->type_name("");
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

void Flags::AddBytes(const std::string& name, uint64_t* value, const std::string& help) {
  const auto parse = [name, value](const std::string& text) {
    const std::optional<uint64_t> bytes = ParseBytes(text);
    if (!bytes) throw CLI::ValidationError(name, text + " is not a size like 512MB or 4GiB");
    *value = *bytes;
  };
  app_.add_option_function<std::string>(name, parse, help)->type_name("SIZE")->group(section_);
}

int RunCommandLine(std::span<const Command> commands, int argc, char** argv) {
  CLI::App app("Serves a language model across tensor-parallel ranks.", "shardwell");
  app.require_subcommand(0, 1);
  app.footer("`shardwell COMMAND --help` describes a command.");
  app.get_formatter()->column_width(36);
  app.get_formatter()->enable_footer_formatting(false);
  app.option_defaults()->take_last();
  std::map<const CLI::App*, std::function<absl::Status()>> runs;
  for (const Command& command : commands) {
    CLI::App* subcommand = app.add_subcommand(command.name, command.summary);
    subcommand->footer(absl::StrCat("Example:\n  ", command.example));
    Flags flags(*subcommand);
    runs[subcommand] = command.define(flags);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return 2;
  }
  const absl::Status status = runs.at(app.get_subcommands().front())();
  if (!status.ok()) std::cerr << absl::StrCat("shardwell: ", status.message(), "\n");
  return status.ok() ? 0 : 1;
}

}  // namespace shardwell
