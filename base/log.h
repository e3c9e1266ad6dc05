// The log, which is one line on standard error for each event, as text or as JSON.
#ifndef SHARDWELL_BASE_LOG_H_
#define SHARDWELL_BASE_LOG_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace shardwell {

// Routes Abseil's LOG to this log. Call it once, before anything is logged.
void StartLog();

// Switches this process, and the processes that it starts, to JSON. Call it before any other thread
// exists.
void UseJsonLog();

// A named value in a log line. The name is written as it is, so it must need no quoting.
struct LogField {
  std::string_view name;
  std::variant<std::string, int64_t> value;
};

// Logs `message` and `fields` at the info level. Values are quoted where needed, so that none can
// forge a field or a line. Thread-safe.
void LogEvent(std::string_view message, std::span<const LogField> fields);

// Returns how many lines this process has dropped because standard error did not take them.
// Thread-safe.
int64_t DroppedLogLines();

}  // namespace shardwell

#endif  // SHARDWELL_BASE_LOG_H_
