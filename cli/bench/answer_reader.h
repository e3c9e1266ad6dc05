// Reads the server-sent events of one OpenAI completion or chat completion.
#ifndef SHARDWELL_CLI_BENCH_ANSWER_READER_H_
#define SHARDWELL_CLI_BENCH_ANSWER_READER_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "cli/bench/target.h"

namespace shardwell::bench {

inline constexpr size_t kMaxEventBytes = 1 << 20;

// The message of an error in OpenAI's shape or a like one, or else the start of `body`.
std::string ErrorMessage(std::string_view body);

class AnswerReader {
 public:
  AnswerReader(const Request& request, Clock::time_point sent);

  // `bytes` came at `now`, and may end anywhere.
  absl::Status Add(std::string_view bytes, Clock::time_point now);
  // An error if the stream broke off.
  absl::StatusOr<Reply> Finish() &&;

 private:
  absl::Status EndLine(Clock::time_point now);
  absl::Status TakeEvent(std::string_view data, Clock::time_point now);

  Reply reply_;
  size_t bytes_left_;
  std::string line_;
  std::string data_;  // Of the event that is being read.
  bool finished_ = false;
};

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_ANSWER_READER_H_
