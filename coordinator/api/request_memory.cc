// The sizes behind the estimates. Wherever a container grows by doubling, they allow for that.
#include "coordinator/api/request_memory.h"

#include <algorithm>

#include "base/net/limits.h"
#include "coordinator/api/response_queue.h"
#include "coordinator/api/token_rules.h"

namespace shardwell {
namespace {

// Parsing copies a text to the parser's stack, to the tree and to the request, and a chat is parsed
// twice. A value takes 24 bytes on the stack, which doubles, and 24 in the tree.
constexpr size_t kCopiesToParse = 4;
constexpr size_t kBytesPerParsedValue = 100;
constexpr size_t kBytesPerKeptValue = 32;
// Rendering copies a text to the conversation, to the template's values and to the prompt.
constexpr size_t kCopiesToRender = 6;
constexpr size_t kBytesPerTemplateValue = 128;
// A message, a content part and a tool call each become a dict of about this many values.
constexpr size_t kValuesPerChatEntry = 8;

constexpr size_t kBytesPerChoice = 2 << 10;
// A prompt's token is stored once, and has its share of the key of its block.
constexpr size_t kBytesPerPromptToken = 8;
constexpr size_t kSchedulerBytesPerToken = 8;
// A token that waits to be sent has its id and a typical text, and its share of a message.
constexpr size_t kUnsentBytesPerToken = 32;
constexpr size_t kBytesPerLogprob = 2 * sizeof(TokenLogprob);
// In protobuf's encoding, a logprob also has its token's text twice.
constexpr size_t kBytesPerEncodedLogprob = 32;
// A pooled value is held by the answer, by its protobuf message, and twice while that is encoded.
constexpr size_t kBytesPerPooledValue = 4 * sizeof(float);
// Each byte of a stop string has an entry in its table.
constexpr size_t kBytesPerStopByte = 2 + sizeof(size_t);
constexpr size_t kMaxReservedTokens = 2048;
// The encoded bytes that wait for a client, and the messages that wait to be encoded.
constexpr size_t kMaxBufferBytes =
    4 * kSendWindowBytes + ResponseQueue::kMaxUnmergedMessages * ResponseQueue::kBytesPerMessage;

}  // namespace

size_t MemoryToParse(size_t bytes, size_t values) {
  return kMemoryPerRequest + bytes * kCopiesToParse + values * kBytesPerParsedValue;
}

size_t CountJsonValues(std::string_view json) {
  size_t values = 1;
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++at;
    } else if (c == ',' || c == ':' || c == '[' || c == '{') {
      ++values;
    }
  }
  return values;
}

size_t MemoryToRender(const v1::Chat& chat) {
  size_t values = CountJsonValues(chat.tools_json()) + CountJsonValues(chat.documents_json()) +
                  CountJsonValues(chat.template_kwargs_json());
  for (const v1::ChatMessage& message : chat.messages()) {
    values += (1 + message.content_parts_size() + message.tool_calls_size()) * kValuesPerChatEntry;
    for (const v1::ToolCall& call : message.tool_calls())
      values += CountJsonValues(call.arguments());
  }
  return chat.ByteSizeLong() * kCopiesToRender + values * kBytesPerTemplateValue;
}

size_t MemoryToRender(const v1::ScoreRequest& request) {
  return request.ByteSizeLong() * kCopiesToRender;
}

AnswerMemory MemoryToAnswer(const PreparedRequest& request, const GenerateCall& call,
                            int context_length) {
  size_t fixed = kMemoryPerRequest + call.responder_bytes;
  // All prompts share the logit bias and the stop tokens.
  if (const auto& lists = request.prompts[0].sampling_lists) fixed += lists->SpaceUsedLong();
  fixed += request.prompts.size() * request.pooled_width * kBytesPerPooledValue;
  for (const std::string& stop : request.stop_strings) fixed += stop.size() * kBytesPerStopByte;
  if (request.rules != nullptr) {
    // The answer's parser keeps the schemas of the tools that are called, both as text and parsed.
    for (const Tool& tool : request.rules->tools) {
      fixed += sizeof(tool) + tool.name.size() + 2 * tool.parameters.size() +
               CountJsonValues(tool.parameters) * kBytesPerKeptValue;
    }
  }
  if (request.token_rules != nullptr)
    fixed += request.token_rules->MemoryFor(request.prompts.size() * request.choices);
  // All prompts ask for the same logprobs.
  const rank::Sampling& sampling = request.prompts[0].sampling;
  const size_t logprobs_per_token = sampling.has_logprobs() ? sampling.logprobs() + 1 : 0;
  const bool reserves_all = logprobs_per_token > 0 && request.has_max_tokens;
  size_t prompt_tokens = 0;
  size_t output_tokens = 0;
  for (const SequenceSpec& prompt : request.prompts) {
    fixed += prompt.length() * kBytesPerPromptToken + prompt.tokens.scope().salt.size() +
             request.choices * kBytesPerChoice;
    prompt_tokens += prompt.prompt_length();
    const size_t output = prompt.max_length.value_or(context_length) - prompt.prompt_length();
    output_tokens +=
        request.choices * (reserves_all ? output : std::min(output, kMaxReservedTokens));
  }
  const size_t sent_tokens = output_tokens + (request.return_prompt ? prompt_tokens : 0);
  const size_t prompt_logprobs =
      sampling.has_prompt_logprobs() ? prompt_tokens * (sampling.prompt_logprobs() + 1) : 0;
  const size_t logprobs = prompt_logprobs + output_tokens * logprobs_per_token;
  fixed += std::min(kMaxBufferBytes, (sent_tokens + logprobs) * ResponseQueue::kBytesPerMessage);
  size_t per_token = kSchedulerBytesPerToken;
  if (call.encodes_whole_messages) {
    fixed += prompt_logprobs * kBytesPerEncodedLogprob;
    // A stream's output is encoded a few tokens at a time.
    if (!call.stream) per_token += logprobs_per_token * kBytesPerEncodedLogprob;
  }
  return {.fixed = fixed,
          .per_token = per_token,
          .reserved = fixed + output_tokens * per_token + sent_tokens * kUnsentBytesPerToken +
                      logprobs * kBytesPerLogprob};
}

}  // namespace shardwell
