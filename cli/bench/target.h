// The server that is timed, whichever protocol it speaks.
#ifndef SHARDWELL_CLI_BENCH_TARGET_H_
#define SHARDWELL_CLI_BENCH_TARGET_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardwell::bench {

using Clock = std::chrono::steady_clock;

struct Message {
  std::string role;
  std::string content;
};

// It is streamed, and runs past any EOS.
struct Request {
  // One of these two is empty.
  std::vector<int> token_ids;
  std::vector<Message> messages;
  int input_tokens = 0;  // For a chat, an estimate.
  int output_tokens = 0;
  float temperature = 0;
  int64_t seed = 0;
};

struct Reply {
  Clock::time_point sent;
  std::vector<Clock::time_point> arrivals;  // Of the messages that carried tokens; never empty.
  Clock::time_point ended;                  // When the output's last message came.
  int first_message_tokens = 1;
  int input_tokens = 0;
  int cached_tokens = 0;
  int output_tokens = 0;
  bool has_usage = false;  // Otherwise the counts are estimates.
  std::string text;
};

// Sends a request and reads its answer. For one thread. Overload is RESOURCE_EXHAUSTED.
using Connection = std::function<absl::StatusOr<Reply>(const Request&)>;

struct Target {
  std::string model;
  int vocab_size = 0;                   // 0 if the protocol does not tell.
  std::function<Connection()> connect;  // Thread-safe.
};

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_TARGET_H_
