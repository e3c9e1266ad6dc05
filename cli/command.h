// Defines what a subcommand is and how it declares its flags. Only command.cc includes CLI11, which
// is slow to compile.
#ifndef SHARDWELL_CLI_COMMAND_H_
#define SHARDWELL_CLI_COMMAND_H_

#include <cstdint>
#include <functional>
#include <map>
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

// How many values a flag takes.
enum class Arity : uint8_t { kNone, kOne, kList };

// Declares the flags of one command. Parsing writes each flag to the variable given here, which
// must still exist then, and whose initial value is the flag's default. If a flag is repeated, the
// last value wins.
class Flags {
 public:
  // Reads the words after a command's name, and passes their values to Set. Returns a message for
  // each fault.
  using Reader = std::function<std::vector<std::string>(Flags&, std::span<const std::string>)>;

  explicit Flags(CLI::App& app) : app_(app) {}

  // Sets the heading in --help of the flags that follow. An empty heading hides them.
  void Section(std::string heading) { section_ = std::move(heading); }
  // Hides from --help every flag that has been declared and is not in `shown`. They still work.
  void HideAllBut(const std::vector<std::string>& shown);

  // For a string, a name without dashes declares a required positional argument.
  void Add(const std::string& name, std::string* value, const std::string& help);
  // Declares an integer from `min` to `max`. A default below `min` means "not given", and --help
  // does not show it.
  void Add(const std::string& name, int* value, int min, int max, const std::string& help);
  // Declares a flag that takes no value.
  void Add(const std::string& name, bool* value, const std::string& help);
  // Declares such a flag that may also be given one word, as in --deterministic=any-size. That sets
  // both variables. It needs a Reader.
  void AddWithWord(const std::string& name, bool* value, const std::string& word, bool* has_word,
                   const std::string& help);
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
  // Declares a number of tokens from `min` to `max`, which may be written like 32k or 32K. If
  // `allows_auto` is set, "auto" and -1 both give -1.
  void AddTokenCount(const std::string& name, int* value, int min, int max, bool allows_auto,
                     const std::string& help);
  // These declare a size or a duration, in the syntax of ParseBytes or ParseDuration
  // (base/units.h).
  void AddBytes(const std::string& name, uint64_t* value, const std::string& help);
  void AddBytes(const std::string& name, std::optional<uint64_t>* value, const std::string& help);
  void AddDuration(const std::string& name, absl::Duration* value, const std::string& help);
  // Declares a duration from `min` to 24 hours. A plain number means seconds.
  void AddTimeout(const std::string& name, absl::Duration* value, absl::Duration min,
                  const std::string& help);

  // Has `reader` read this command's words, in place of the usual parser.
  void ReadWith(Reader reader) { reader_ = std::move(reader); }
  const Reader& reader() const { return reader_; }
  // Returns the names of the flags that have been declared, --help among them.
  std::map<std::string, Arity> Declared() const;
  // Returns the word of each flag that AddWithWord has declared, by the flag's name.
  const std::map<std::string, std::string>& words() const { return words_; }
  // Checks one value of a declared flag or positional argument, and writes it to its variable. The
  // value of a flag that takes none is "true", "false" or its word.
  absl::Status Set(const std::string& name, const std::string& value);

 private:
  CLI::App& app_;
  Reader reader_;
  // Set writes text through these, since CLI11 has escapes that would rewrite some values.
  std::map<std::string, std::function<void(const std::string&)>> text_setters_;
  std::map<std::string, std::string> words_;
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
extern const Command kPlan;
extern const Command kGenerate;
extern const Command kChat;
extern const Command kStatus;
extern const Command kResize;
extern const Command kCache;
extern const Command kCacheLs;
extern const Command kCacheVerify;
extern const Command kCacheGc;
extern const Command kBench;
extern const Command kRunBatch;
extern const Command kDoctor;

}  // namespace shardwell

#endif  // SHARDWELL_CLI_COMMAND_H_
