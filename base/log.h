// The log, which is one line on standard error for each event, as text or as JSON.
//
// Logging never waits for whoever reads standard error: lines that it does not take in time are
// dropped and counted (see log_writer.h). A line has no raw control characters, and is cut to a
// size that a pipe takes in one piece. All functions are thread-safe unless they say otherwise.
#ifndef SHARDWELL_BASE_LOG_H_
#define SHARDWELL_BASE_LOG_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace shardwell {

// Routes Abseil's LOG to this log, and has the queued lines written before the process exits or
// crashes. Call it once, before anything is logged.
void StartLog();

// Switches this process, and the processes that it starts, to JSON. Call it before any other thread
// logs or reads the environment.
void UseJsonLog();

// Turns each line that is printed to stdout, stderr, std::cout, std::cerr or std::clog into a line
// of the log. Libraries such as NCCL print there, and could otherwise block a server. Call it once,
// before any other thread prints.
void LogStandardStreams();

// A named value in a log line. The name is written as it is, so it must need no quoting.
struct LogField {
  std::string_view name;
  std::variant<std::string, int64_t> value;
};

// Logs `message` and `fields` at the info level. Values are quoted where needed, so that none can
// forge a field or a line.
void LogEvent(std::string_view message, std::span<const LogField> fields);

// Writes a line of the error with which the process is about to exit, with no time or level.
void LogLastWords(std::string_view line);

// Draws `line` over the present line of the terminal that standard error is. If `last` is set, it
// then ends that line.
void ShowProgress(std::string_view line, bool last);

// Returns how many lines this process has dropped because standard error did not take them.
int64_t DroppedLogLines();

}  // namespace shardwell

#endif  // SHARDWELL_BASE_LOG_H_
