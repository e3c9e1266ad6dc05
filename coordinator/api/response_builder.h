#ifndef SHARDWELL_COORDINATOR_API_RESPONSE_BUILDER_H_
#define SHARDWELL_COORDINATOR_API_RESPONSE_BUILDER_H_

#include <optional>
#include <string>
#include <vector>

#include "coordinator/api/request.h"
#include "coordinator/api/served_model.h"
#include "coordinator/scheduler/sequence.h"
#include "proto/shardwell.pb.h"
#include "text/answer/answer_parser.h"
#include "text/answer/stop_matcher.h"
#include "text/tokenizer/detokenizer.h"

namespace shardwell {

// Turns one request's tokens into the messages of its stream: text, stop strings, reasoning, tool
// calls, logprobs and usage.
class ResponseBuilder {
 public:
  // The references must outlive it.
  ResponseBuilder(const ServedModel& model, const PreparedRequest& request);

  // Whether the resumed tokens already hold a stop string.
  bool ended_before_it_began() const { return open_choices_ == 0; }

  // The next message, or none if the choice has ended already. Tokens after a stop string are cut.
  // The message that ends the last choice has the usage.
  std::optional<v1::GenerateResponse> Add(int index, const SequenceOutput& output);

  // So far.
  const v1::Usage& usage() const { return usage_; }

 private:
  struct Choice {
    std::optional<Detokenizer> detokenizer;
    StopMatcher matcher;
    std::optional<AnswerParser> parser;
    int tokens = 0;
    bool ended = false;
  };

  struct Prompt {
    bool begun = false;
    int inexact_tokens = 0;
  };

  // Adds what can be sent now to `out`. `finish` is set if this token ends the sequence.
  void AddToken(Choice& choice, TokenId token, Finish finish, v1::Choice& out);
  void AddParts(const AnswerParser::Parts& parts, v1::Choice& out) const;
  void BeginPrompt(int index, const SequenceOutput& output, v1::GenerateResponse& response);
  void EndChoice(const Choice& choice, Finish finish, v1::Choice& out) const;
  void Describe(TokenId token, const rank::Logprobs& logprobs, v1::PositionLogprobs& out) const;

  const ServedModel& model_;
  const PreparedRequest& request_;
  std::vector<Prompt> prompts_;
  std::vector<Choice> choices_;
  int open_choices_;
  v1::Usage usage_;
};

// Adds a later message of a stream to the earlier ones.
void MergeResponse(const v1::GenerateResponse& later, v1::GenerateResponse& whole);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_RESPONSE_BUILDER_H_
