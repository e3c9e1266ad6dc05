// What is sent. It follows from the seeds alone, but for the server's own replies in a chat.
#ifndef SHARDWELL_CLI_BENCH_WORKLOAD_H_
#define SHARDWELL_CLI_BENCH_WORKLOAD_H_

#include <cstdint>

#include "cli/bench/target.h"

namespace shardwell::bench {

struct Workload {
  // A chat is made of common words, which are a token each, and its prefix is its system prompt.
  bool chat = false;
  int turns = 1;
  int prefix_length = 0;
  int input_length = 128;
  int output_length = 128;
  int vocab_size = 0;
  float temperature = 0;
  uint64_t seed = 0;
  uint64_t prefix_seed = 0;

  Request FirstRequest(int conversation) const;
  // Turns a chat's request into that of its next turn.
  void Continue(const Reply& reply, Request& request) const;
};

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_WORKLOAD_H_
