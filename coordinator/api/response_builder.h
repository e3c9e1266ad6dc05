// Builds the messages of a response from generated tokens.
#ifndef SHARDWELL_COORDINATOR_API_RESPONSE_BUILDER_H_
#define SHARDWELL_COORDINATOR_API_RESPONSE_BUILDER_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/api/compact_response.h"
#include "coordinator/api/prepared_request.h"
#include "coordinator/api/served_model.h"
#include "coordinator/scheduler/sequence.h"
#include "proto/shardwell.pb.h"
#include "text/answer/answer_parser.h"
#include "text/answer/stop_matcher.h"
#include "text/tokenizer/detokenizer.h"

namespace shardwell {

// Turns one request's tokens into the messages of its stream: text, stop strings, reasoning, tool
// calls, logprobs and usage. It is not thread-safe.
class ResponseBuilder {
 public:
  // `model` and `request` must outlive the builder.
  ResponseBuilder(const ServedModel& model, const PreparedRequest& request);

  // Returns whether the resumed tokens already hold a stop string. Ask before the first Add.
  bool resumed_output_has_stop_string() const { return unfinished_choices_ == 0; }

  // Returns the message for the next output of choice `index`, or nullopt if that choice has ended
  // already. Tokens after a stop string are dropped. The message that ends the last choice has the
  // usage, and every message has the usage so far.
  std::optional<CompactResponse> Add(int index, SequenceOutput output);

  // Returns the usage so far.
  const v1::Usage& usage() const { return usage_; }

 private:
  struct Choice {
    std::optional<Detokenizer> detokenizer;
    StopMatcher stop_matcher;
    std::optional<AnswerParser> parser;
    // The number of output tokens so far, resumed ones included.
    int tokens = 0;
    bool ended = false;
    // What the model has written last.
    std::optional<BlockKind> last_block;
    // The number of first tokens for which it is known whether they are reasoning.
    int classified_tokens = 0;
    // Whether the reasoning that opens the answer is over, or has been left out.
    bool past_reasoning = false;
    // The last bytes of the text, in which the marker that ends reasoning may begin.
    std::string recent_text;
  };

  struct Prompt {
    // Whether BeginPrompt has run for this prompt.
    bool begun = false;
    // The number of the prompt's inexact tokens that `usage_` counts.
    int inexact_tokens = 0;
  };

  // Decodes `token`, and adds to `out` the text that can be sent already. `finish` is not kNone if
  // this token ends the sequence. It counts the token in the usage, and sets `choice.ended` if the
  // token ends the sequence or completes a stop string.
  void AddToken(Choice& choice, TokenId token, Finish finish, v1::Choice& out);
  // Counts the choice's latest token in the usage, if it belongs to the reasoning. `text` is what
  // the token gave the parser, and `parts` what the parser made of it.
  void CountReasoning(Choice& choice, std::string_view text, const AnswerParser::Parts& parts);
  // Adds the content, reasoning and pieces of tool calls that the parser has split from the text.
  void AddParsedParts(const AnswerParser::Parts& parts, v1::Choice& out) const;
  // Counts prompt `index` in the usage, and adds its seed and any token ids to `response`. It
  // moves any logprobs there from `output`, which is the first of its choice 0, which the other
  // choices wait for.
  void BeginPrompt(int index, SequenceOutput& output, CompactResponse& response);
  // Records in `out` why the choice has ended, and which stop string or token matched.
  void SetFinishReason(const Choice& choice, Finish finish, v1::Choice& out) const;

  const ServedModel& model_;
  const PreparedRequest& request_;
  std::vector<Prompt> prompts_;
  std::vector<Choice> choices_;
  int unfinished_choices_;
  v1::Usage usage_;
  // In a request to pool, this has a vector for each prompt.
  PooledVectors pooled_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_RESPONSE_BUILDER_H_
