// The log: a line on standard error for each event, as text for people or as JSON.
#ifndef SHARDWELL_BASE_LOG_H_
#define SHARDWELL_BASE_LOG_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace shardwell {

// Sends Abseil's LOG here. Call once, first.
void StartLog();

// For this process and those that it starts. Call before there are threads.
void UseJsonLog();

struct LogField {
  std::string_view name;
  std::variant<std::string, int64_t> value;
};

// Values are quoted where needed, so none can forge a field or a line.
void LogEvent(std::string_view message, std::span<const LogField> fields);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_LOG_H_
