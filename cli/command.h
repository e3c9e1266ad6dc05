// Defines what a subcommand is and how it declares its flags. Only command.cc includes CLI11, which
// is slow to compile.
#ifndef SHARDWELL_CLI_COMMAND_H_
#define SHARDWELL_CLI_COMMAND_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}  // namespace CLI

namespace shardwell {

// Declares the flags of one command. Parsing writes each flag to the variable given here, which
// must still exist then, and whose initial value is the flag's default. If a flag is repeated, the
// last value wins.
class Flags {
 public:
  explicit Flags(CLI::App& app) : app_(app) {}

  // Sets the heading in --help of the flags that follow. An empty heading hides them.
  void Section(std::string heading) { section_ = std::move(heading); }

  // For a string, a name without dashes declares a required positional argument.
  void Add(const std::string& name, std::string* value, const std::string& help);
  // Declares an integer from `min` to `max`. A default below `min` means "not given", and --help
  // does not show it.
  void Add(const std::string& name, int* value, int min, int max, const std::string& help);
  // Declares a flag that takes no value.
  void Add(const std::string& name, bool* value, const std::string& help);
  // Declares a flag that may be repeated. Each value is appended.
  void Add(const std::string& name, std::vector<std::string>* values, const std::string& help);
  // These declare numbers that stay empty unless the flag is given.
  void Add(const std::string& name, std::optional<int64_t>* value, const std::string& help);
  void Add(const std::string& name, std::optional<int>* value, const std::string& help);
  void Add(const std::string& name, std::optional<float>* value, const std::string& help);
  // Declares a hidden flag whose only effect is to call `seen`. `values` lists the values that it
  // accepts: none for a flag that takes no value, or "*" for any value.
  void AddIgnored(const std::string& name, const std::vector<std::string>& values,
                  std::function<void()> seen);
  // These declare a size or a duration, in the syntax of ParseBytes or ParseDuration
  // (base/units.h).
  void AddBytes(const std::string& name, uint64_t* value, const std::string& help);
  void AddBytes(const std::string& name, std::optional<uint64_t>* value, const std::string& help);
  void AddDuration(const std::string& name, absl::Duration* value, const std::string& help);
  // Declares a duration from `min` to 24 hours. A plain number means seconds.
  void AddTimeout(const std::string& name, absl::Duration* value, absl::Duration min,
                  const std::string& help);

 private:
  CLI::App& app_;
  std::string section_ = "Options";
};

// A subcommand of `shardwell`. `summary` and `example` appear in --help.
struct Command {
  // A nested command has two words, such as "cache ls", and must be listed after its parent.
  const char* name;
  const char* summary;
  const char* example;
  // Declares the flags, and returns the function to run once they are parsed. It is null for a
  // command that only groups others.
  std::function<absl::Status()> (*define)(Flags&);
};

inline constexpr int kExitError = 1;
inline constexpr int kExitUsage = 2;
// The exit code for an ABORTED error, after which the same command may succeed if it is run again.
inline constexpr int kExitRestart = 3;

// Parses `arguments`, which exclude the program's name, and runs the command that they select.
// Writes any error to the log, and returns the process's exit code.
int RunCommandLine(std::span<const Command> commands, std::vector<std::string> arguments);

// Each command is defined in the file or folder of its name.
extern const Command kServe;
extern const Command kCoordinator;
extern const Command kWorker;
extern const Command kGenerate;
extern const Command kChat;
extern const Command kStatus;
extern const Command kCache;
extern const Command kCacheLs;
extern const Command kCacheVerify;
extern const Command kCacheGc;
extern const Command kBench;
extern const Command kDoctor;

}  // namespace shardwell

#endif  // SHARDWELL_CLI_COMMAND_H_
