// The interface to the server that `bench` times, whichever protocol it speaks.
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

// One request. It is always streamed, and ignores the end-of-sequence token.
struct Request {
  // A completion has `token_ids` and a chat has `messages`. The other is empty.
  std::vector<int> token_ids;
  std::vector<Message> messages;
  // The length of the prompt, which for a chat is an estimate.
  int input_tokens = 0;
  int output_tokens = 0;
  float temperature = 0;
  int64_t seed = 0;
};

// The timing, token counts and text of one successful response.
struct Reply {
  Clock::time_point sent;
  // When each message that carried tokens arrived. There is at least one.
  std::vector<Clock::time_point> arrivals;
  // When the last message of the output arrived.
  Clock::time_point ended;
  int first_message_tokens = 1;
  int input_tokens = 0;
  int cached_tokens = 0;
  int output_tokens = 0;
  // Whether the server reported the token counts. If not, they are estimates.
  bool has_usage = false;
  std::string text;
};

// Sends a request and reads its whole response. Only one thread may use a connection. If the server
// is overloaded, the error is RESOURCE_EXHAUSTED.
using Connection = std::function<absl::StatusOr<Reply>(const Request&)>;

struct Target {
  std::string model;
  // The size of the model's vocabulary, or 0 if the protocol does not report it.
  int vocab_size = 0;
  // Returns a new connection. Any thread may call it.
  std::function<Connection()> connect;
};

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_TARGET_H_
