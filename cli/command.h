// A subcommand, and how it declares its flags. CLI11 stays behind this, since it is slow to
// compile.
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

// A name without dashes is a required positional argument. What a variable holds is its default.
class Flags {
 public:
  explicit Flags(CLI::App& app) : app_(app) {}

  // The heading, in --help, of the flags that follow. An empty one hides them.
  void Section(std::string heading) { section_ = std::move(heading); }

  void Add(const std::string& name, std::string* value, const std::string& help);
  void Add(const std::string& name, int* value, int min, int max, const std::string& help);
  void Add(const std::string& name, bool* value, const std::string& help);
  void Add(const std::string& name, std::vector<std::string>* values, const std::string& help);
  void Add(const std::string& name, std::optional<int64_t>* value, const std::string& help);
  void Add(const std::string& name, std::optional<int>* value, const std::string& help);
  void Add(const std::string& name, std::optional<float>* value, const std::string& help);
  // A flag that --help leaves out, and that has no effect but to call `seen`. It takes
  // a value only if `values` has any, of which "*" stands for all.
  void AddInert(const std::string& name, const std::vector<std::string>& values,
                std::function<void()> seen);
  // As base/units.h reads them.
  void AddBytes(const std::string& name, uint64_t* value, const std::string& help);
  void AddBytes(const std::string& name, std::optional<uint64_t>* value, const std::string& help);
  void AddAge(const std::string& name, absl::Duration* value, const std::string& help);
  // The same, or a number of seconds; from `least` to a day.
  void AddTimeout(const std::string& name, absl::Duration* value, absl::Duration least,
                  const std::string& help);

 private:
  CLI::App& app_;
  std::string section_ = "Options";
};

struct Command {
  const char* name;  // Two words for a command under an earlier one.
  const char* summary;
  const char* example;
  // Declares the flags, and returns what to run once they are parsed. Null if it only has commands.
  std::function<absl::Status()> (*define)(Flags&);
};

inline constexpr int kExitError = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitRestart = 3;  // For ABORTED: the same command may well succeed.

// Returns the exit code.
int RunCommandLine(std::span<const Command> commands, std::vector<std::string> arguments);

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
