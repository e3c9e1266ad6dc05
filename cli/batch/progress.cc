// A terminal gets one line that is redrawn, and any other log a line every few seconds.
#include "cli/batch/progress.h"

#include <unistd.h>

#include <algorithm>

#include "absl/log/log.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/log.h"

namespace shardwell::batch {
namespace {

constexpr int64_t kMaxLoggedFailures = 20;
constexpr absl::Duration kTerminalPeriod = absl::Milliseconds(250);
constexpr absl::Duration kLogPeriod = absl::Seconds(5);

}  // namespace

Progress::Progress(int64_t total, int64_t kept)
    : total_(total), kept_(kept), terminal_(isatty(STDERR_FILENO) != 0) {
  Start();
}

void Progress::Start() { started_ = reported_ = absl::Now(); }

void Progress::AddSuccess(int64_t input_tokens, int64_t output_tokens) {
  ++succeeded_;
  input_tokens_ += input_tokens;
  output_tokens_ += output_tokens;
}

void Progress::AddFailure(int64_t line, const std::string& message) {
  ++failed_;
  if (failed_ > kMaxLoggedFailures) return;
  if (drawn_ > 0) ShowProgress("", /*last=*/true);
  drawn_ = 0;
  LOG(WARNING) << "line " << line << ": " << message;
  LOG_IF(WARNING, failed_ == kMaxLoggedFailures) << "further failures are in the output file only";
}

std::string Progress::Describe(absl::Time now) const {
  const double seconds = std::max(absl::ToDoubleSeconds(now - started_), 1e-3);
  const int64_t done = kept_ + succeeded_ + failed_;
  std::string text = absl::StrFormat(
      "%d of %d requests, %d failed, in %.2f s; %.1f input and %.1f output tokens/s", done, total_,
      failed_, seconds, input_tokens_ / seconds, output_tokens_ / seconds);
  if (succeeded_ > 0 && done < total_) {
    const absl::Duration left = (now - started_) / succeeded_ * (total_ - done);
    absl::StrAppend(&text, "; ", absl::FormatDuration(absl::Ceil(left, absl::Seconds(1))), " left");
  }
  return text;
}

void Progress::Tick() {
  const absl::Time now = absl::Now();
  if (now - reported_ < (terminal_ ? kTerminalPeriod : kLogPeriod)) return;
  reported_ = now;
  std::string text = Describe(now);
  if (!terminal_) {
    LOG(INFO) << "batch: " << text;
    return;
  }
  // The spaces cover the end of a longer line.
  drawn_ = std::max(drawn_, text.size());
  text.resize(drawn_, ' ');
  ShowProgress(text, /*last=*/false);
}

void Progress::Finish() {
  if (drawn_ > 0) ShowProgress("", /*last=*/true);
  drawn_ = 0;
  LOG(INFO) << "batch: " << Describe(absl::Now());
}

}  // namespace shardwell::batch
