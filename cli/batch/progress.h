// Counts a batch's results, and reports them on standard error.
#ifndef SHARDWELL_CLI_BATCH_PROGRESS_H_
#define SHARDWELL_CLI_BATCH_PROGRESS_H_

#include <cstdint>
#include <string>

#include "absl/time/time.h"

namespace shardwell::batch {

// It is not thread-safe.
class Progress {
 public:
  // `kept` of the `total` requests have their results from earlier runs.
  Progress(int64_t total, int64_t kept);

  // Starts the clock of the rates, so that they leave out the time that a server takes to start.
  void Start();
  void AddSuccess(int64_t input_tokens, int64_t output_tokens);
  // Counts a failure, and logs it if it is one of the first.
  void AddFailure(int64_t line, const std::string& message);
  // Reports the counts, if the last report is old enough.
  void Tick();
  // Reports the final counts.
  void Finish();

  int64_t failed() const { return failed_; }

 private:
  std::string Describe(absl::Time now) const;

  const int64_t total_;
  const int64_t kept_;
  const bool terminal_;
  int64_t succeeded_ = 0;
  int64_t failed_ = 0;
  int64_t input_tokens_ = 0;
  int64_t output_tokens_ = 0;
  absl::Time started_;
  absl::Time reported_;
  // The length of the text that is drawn on the terminal's present line.
  size_t drawn_ = 0;
};

}  // namespace shardwell::batch

#endif  // SHARDWELL_CLI_BATCH_PROGRESS_H_
