// A request to generate or to pool, once it is checked and tokenized. PrepareRequest makes one.
#ifndef SHARDWELL_COORDINATOR_API_PREPARED_REQUEST_H_
#define SHARDWELL_COORDINATOR_API_PREPARED_REQUEST_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"
#include "coordinator/api/pooled_vectors.h"
#include "coordinator/scheduler/sequence.h"
#include "text/answer/answer_format.h"
#include "text/grammar/answer_grammar.h"

namespace shardwell {

class TokenRules;

// The sequences to run for a request, and what is needed to turn their tokens into a response.
struct PreparedRequest {
  std::string id;
  // The name of the model or of the adapter that answers.
  std::string model;
  // The sequence of each prompt's first choice, still without its id and its token masks.
  std::vector<SequenceSpec> prompts;
  // Whether the prompts came as a list, even of one. The response then has a result for each.
  bool batch = false;
  // The number of choices for each prompt, which the API calls `n`.
  int choices = 1;
  std::vector<std::string> stop_strings;
  // The request's own `stop_token_ids`, without the model's end-of-sequence tokens.
  std::vector<TokenId> stop_tokens;
  bool include_stop_in_output = false;
  bool skip_special_tokens = true;
  // Whether the client chose `max_tokens`. If it did not, the output seldom reaches its limit.
  bool has_max_tokens = false;
  // Whether the answer has no tokens. For a `max_tokens` of 0, one is generated and dropped.
  bool prompt_only = false;
  // Whether the response has the prompt's token ids, and any logprobs of them.
  bool return_prompt = false;
  // Whether `tool_choice` names a tool. The finish reason is then "stop", and not "tool_calls".
  bool has_named_tool_choice = false;
  // How to split reasoning and tool calls from the output. It is null if the output is only text.
  std::shared_ptr<const AnswerRules> rules;
  // The grammar that constrains the output, if any. It has yet to be compiled.
  std::optional<GrammarSource> grammar;
  // What else limits the output's tokens. It is null if nothing does.
  std::shared_ptr<const TokenRules> token_rules;
  // In a request to pool, each prompt gives so many values, and this function turns all of those
  // into the answer. Any other request has 0 and null.
  int pooled_width = 0;
  std::function<PooledVectors(PooledVectors)> finish_pooled;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_PREPARED_REQUEST_H_
