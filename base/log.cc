// Formats log lines, and hands them to the one LogWriter of standard error.
#include "base/log.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ext/stdio_sync_filebuf.h>
#include <iostream>

#include "absl/functional/function_ref.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/escape.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log_writer.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

// The environment variable through which child processes inherit the format.
constexpr char kFormatVariable[] = "SHARDWELL_LOG_FORMAT";
std::atomic<bool> as_json = false;

// A pipe takes this much in one piece, so the lines of the processes that share it never mix.
constexpr size_t kMaxLineBytes = PIPE_BUF;

// Returns `text`, or if it is longer than `limit` bytes, its start and an ellipsis.
std::string Shortened(std::string_view text, size_t limit) {
  if (text.size() <= limit) return std::string(text);
  while (limit > 0 && IsContinuationByte(text[limit])) --limit;
  return absl::StrCat(text.substr(0, limit), "...");
}

// Returns what `format` does, escaped and with a line break. `format` must shorten each text in the
// line to the limit that it is given, which is lowered until the line fits. So a line loses the
// ends of its longest texts, and keeps its structure.
std::string FitLine(absl::FunctionRef<std::string(size_t limit)> format) {
  for (size_t limit = kMaxLineBytes;; limit = limit * 3 / 4) {
    const std::string line = EscapeControlCharacters(format(limit));
    if (line.size() < kMaxLineBytes || limit == 0) return line + '\n';
  }
}

// Returns a field's value. A string is quoted, unless it is a simple word in the text format.
std::string ValueText(const LogField& field, size_t limit) {
  const auto* whole = std::get_if<std::string>(&field.value);
  if (whole == nullptr) return absl::StrCat(std::get<int64_t>(field.value));
  const std::string text = Shortened(*whole, limit);
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  return !as_json && !text.empty() && std::ranges::all_of(text, is_plain) ? text : QuoteJson(text);
}

std::string FormatLine(bool warning, std::string_view message, std::span<const LogField> fields) {
  return FitLine([&](size_t limit) {
    if (!as_json) {
      std::string line =
          absl::StrCat(absl::FormatTime("%H:%M:%S ", absl::Now(), absl::LocalTimeZone()),
                       warning ? "warning: " : "", Shortened(message, limit));
      for (const LogField& field : fields)
        absl::StrAppend(&line, " ", field.name, "=", ValueText(field, limit));
      return line;
    }
    std::string line = absl::StrCat(
        R"({"time":")", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone()),
        R"(","level":")", warning ? "warning" : "info", R"(","message":)",
        QuoteJson(Shortened(message, limit)));
    for (const LogField& field : fields)
      absl::StrAppend(&line, ",\"", field.name, "\":", ValueText(field, limit));
    return line + '}';
  });
}

std::string DescribeDrops(int64_t lines) {
  const LogField count{"lines", lines};
  return FormatLine(/*warning=*/true, "the log was blocked, and dropped lines", {&count, 1});
}

LogWriter& Writer() {
  static auto* const writer = new LogWriter(STDERR_FILENO, DescribeDrops);
  return *writer;
}

void Flush() { Writer().Flush(); }

class Sink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    if (entry.log_severity() != absl::LogSeverity::kFatal) {
      const bool warning = entry.log_severity() != absl::LogSeverity::kInfo;
      return Writer().Write(FormatLine(warning, entry.text_message(), {}));
    }
    // A fatal entry comes twice, the second time with its stack trace.
    const auto write = [](std::string_view line) {
      Writer().Write(FormatLine(/*warning=*/true, line, {}), /*vital=*/true);
    };
    if (entry.stacktrace().empty()) {
      write(absl::StrCat(entry.source_basename(), ":", entry.source_line(), ": ",
                         entry.text_message()));
    }
    for (const std::string_view line : absl::StrSplit(entry.stacktrace(), '\n', absl::SkipEmpty()))
      write(line);
    // Abseil resets the handler of SIGABRT before it aborts.
    shardwell::Flush();
  }
};

// Has a crash wait for the queued lines. A signal that has a handler, as under a sanitizer, keeps
// it.
void FlushOnCrash() {
  for (const int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
    struct sigaction handling{};
    sigaction(number, nullptr, &handling);
    if (handling.sa_handler != SIG_DFL) continue;
    handling.sa_handler = [](int received) {
      Flush();
      raise(received);
    };
    handling.sa_flags = static_cast<int>(SA_RESETHAND);
    sigaction(number, &handling, nullptr);
  }
}

// Logs what a line-buffered stream has been given.
ssize_t LogPrinted(void* /*cookie*/, const char* data, size_t size) {
  for (const std::string_view line :
       absl::StrSplit(std::string_view(data, size), '\n', absl::SkipEmpty())) {
    LogEvent(line, {});
  }
  return static_cast<ssize_t>(size);
}

}  // namespace

void StartLog() {
  as_json = Environment(kFormatVariable) == "json";
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  static auto* const sink = new Sink;
  absl::AddLogSink(sink);
  // A signal handler could not create the writer.
  Writer();
  FlushOnCrash();
  std::atexit(Flush);
  std::at_quick_exit(Flush);
}

void UseJsonLog() {
  as_json = true;
  setenv(kFormatVariable, "json", /*replace=*/1);
}

void LogStandardStreams() {
  static FILE* const stream = fopencookie(nullptr, "w", {.write = LogPrinted});
  if (stream == nullptr) return;
  setvbuf(stream, nullptr, _IOLBF, BUFSIZ);
  // The GNU C library documents that these may be assigned.
  stdout = stream;
  stderr = stream;
  static auto* const buffer = new __gnu_cxx::stdio_sync_filebuf<char>(stream);
  for (std::ostream* standard : {&std::cout, &std::cerr, &std::clog}) {
    standard->rdbuf(buffer);
    // Flushing after each insertion would cut lines into pieces.
    standard->unsetf(std::ios::unitbuf);
    standard->tie(nullptr);
  }
}

void LogEvent(std::string_view message, std::span<const LogField> fields) {
  Writer().Write(FormatLine(/*warning=*/false, message, fields));
}

void LogLastWords(std::string_view line) {
  Writer().Write(FitLine([line](size_t limit) { return Shortened(line, limit); }), /*vital=*/true);
}

void ShowProgress(std::string_view line, bool last) {
  std::string text = '\r' + FitLine([line](size_t limit) { return Shortened(line, limit); });
  if (!last) text.pop_back();
  Writer().Write(std::move(text));
}

int64_t DroppedLogLines() { return Writer().dropped(); }

}  // namespace shardwell
