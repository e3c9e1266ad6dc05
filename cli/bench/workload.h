// Generates the benchmark's prompts. They depend only on the seeds, except that a chat includes the
// server's earlier replies.
#ifndef SHARDWELL_CLI_BENCH_WORKLOAD_H_
#define SHARDWELL_CLI_BENCH_WORKLOAD_H_

#include <cstdint>

#include "cli/bench/target.h"

namespace shardwell::bench {

// The shape of each conversation. Lengths are in tokens, and all conversations share the prefix.
struct Workload {
  // Whether to send chats instead of token ids. A chat is made of common words, which are one token
  // each, and its prefix is its system prompt.
  bool chat = false;
  int turns = 1;
  int prefix_length = 0;
  int input_length = 128;
  int output_length = 128;
  int vocab_size = 0;
  float temperature = 0;
  uint64_t seed = 0;
  uint64_t prefix_seed = 0;

  // Returns the first request of the conversation with this number.
  Request FirstRequest(int conversation) const;
  // Turns a chat's `request` into that of its next turn, by appending `reply` and a new user
  // message.
  void Continue(const Reply& reply, Request& request) const;
};

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_WORKLOAD_H_
