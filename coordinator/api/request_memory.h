// Estimates of the memory that a request takes at each stage, which it reserves in the server's
// MemoryBudget before that stage begins:
//
//   uploading -> parsing -> rendering a chat -> tokenizing -> generating and sending
//
// The reservation grows through the first four, and is then replaced by what the last one needs.
#ifndef SHARDWELL_COORDINATOR_API_REQUEST_MEMORY_H_
#define SHARDWELL_COORDINATOR_API_REQUEST_MEMORY_H_

#include <cstddef>
#include <string_view>

#include "coordinator/api/generate_call.h"
#include "coordinator/api/prepared_request.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// What even the smallest request takes.
inline constexpr size_t kMemoryPerRequest = 16 << 10;

// Returns the memory to parse a body of `bytes` bytes that has `values` JSON values or protobuf
// fields, and to check what it holds. The body itself is not included.
size_t MemoryToParse(size_t bytes, size_t values);

// Returns about how many values and keys `json` has, without parsing it. It need not be valid.
size_t CountJsonValues(std::string_view json);

// Returns the memory to turn `chat` into its prompt.
size_t MemoryToRender(const v1::Chat& chat);
// Returns the memory to turn the pairs of `request` into their prompts, one at a time.
size_t MemoryToRender(const v1::ScoreRequest& request);

// The memory that a request holds from when it is tokenized until its answer has been sent.
struct AnswerMemory {
  // What it holds whatever its output: its prompts, its choices' state, and buffers.
  size_t fixed = 0;
  // What it needs for each output token, apart from the messages that wait to be sent.
  size_t per_token = 0;
  // What it reserves at the start: `fixed`, and enough for its output even if the client reads none
  // of that until the end. An output is cheap without logprobs, and seldom long without
  // `max_tokens`, so unless it has both, only its first 2,048 tokens are included.
  size_t reserved = 0;
};

AnswerMemory MemoryToAnswer(const PreparedRequest& request, const GenerateCall& call,
                            int context_length);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_REQUEST_MEMORY_H_
