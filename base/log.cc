// Formats log lines, and writes each with one call so that threads' lines do not interleave.
#include "base/log.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "base/json.h"

namespace shardwell {
namespace {

// The environment variable through which child processes inherit the format.
constexpr char kFormatVariable[] = "SHARDWELL_LOG_FORMAT";
bool as_json = false;
std::atomic<int64_t> dropped_lines = 0;

// Returns a field's value. A string is quoted, unless it is a simple word in the text format.
std::string ValueText(const LogField& field) {
  const auto* text = std::get_if<std::string>(&field.value);
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  if (!as_json && text != nullptr && !text->empty() && std::ranges::all_of(*text, is_plain))
    return *text;
  return text != nullptr ? QuoteJson(*text) : absl::StrCat(std::get<int64_t>(field.value));
}

void Write(bool warning, std::string_view message, std::span<const LogField> fields) {
  std::string line;
  if (as_json) {
    line = absl::StrCat(
        R"({"time":")", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone()),
        R"(","level":")", warning ? "warning" : "info", R"(","message":)", QuoteJson(message));
    for (const LogField& field : fields)
      absl::StrAppend(&line, ",\"", field.name, "\":", ValueText(field));
    line += '}';
  } else {
    line = absl::StrCat(absl::FormatTime("%H:%M:%S ", absl::Now(), absl::LocalTimeZone()),
                        warning ? "warning: " : "", message);
    for (const LogField& field : fields)
      absl::StrAppend(&line, " ", field.name, "=", ValueText(field));
  }
  line += '\n';
  if (std::fwrite(line.data(), 1, line.size(), stderr) != line.size()) ++dropped_lines;
}

class Sink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    Write(entry.log_severity() != absl::LogSeverity::kInfo, entry.text_message(), {});
  }
};

}  // namespace

void StartLog() {
  as_json = Environment(kFormatVariable) == "json";
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverity::kFatal);
  static auto* const sink = new Sink;
  absl::AddLogSink(sink);
}

void UseJsonLog() {
  as_json = true;
  setenv(kFormatVariable, "json", /*replace=*/1);
}

void LogEvent(std::string_view message, std::span<const LogField> fields) {
  Write(/*warning=*/false, message, fields);
}

int64_t DroppedLogLines() { return dropped_lines; }

}  // namespace shardwell
