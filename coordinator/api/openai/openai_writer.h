// Converts shardwell.v1 responses to OpenAI's JSON.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_WRITER_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_WRITER_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/json.h"
#include "base/types.h"
#include "coordinator/api/compact_response.h"
#include "coordinator/api/http/answer_writer.h"
#include "coordinator/api/http/lazy_json.h"
#include "coordinator/api/openai/openai_request.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

struct ServedModel;

// Writes the answer to one request. This class writes what completions and chats share, and a
// subclass adds the rest. It is not thread-safe.
class OpenAiWriter : public AnswerWriter {
 public:
  // In a stream, [DONE] follows the last message.
  LazyJson Write(CompactResponse response) override;
  LazyJson WriteKeepAlive() override;
  LazyJson WriteError(const absl::Status& error) override;

  bool stream() const { return options_.stream; }

 protected:
  // The members of an object that is being written. The long ones are lazy.
  struct Members {
    JsonObject plain;
    LazyJson::Members lazy;
  };

  // `id_prefix` goes before the request's id in `id`, and `object` is the value of `object`.
  OpenAiWriter(const ServedModel& model, const OpenAiRequest& request, const char* id_prefix,
               const char* object);

  // Handles what `response` says about its prompts, before any of its choices is written, and may
  // take their logprobs. `body` is the JSON of this message alone.
  virtual void OnPrompts(CompactResponse& response, Members& body) = 0;
  // Adds the route's own members to `out`, the JSON of `choice`. Returns false if they hold nothing
  // that is worth an event of a stream. `choice`, and what `logprobs` views, outlive the
  // reading of `out`.
  virtual bool FillChoice(const v1::Choice& choice, const ScoredTokens& logprobs, Members& out) = 0;

  // Returns the `count` likeliest tokens at `position`, which may list more.
  static std::span<const TokenLogprob> Likeliest(const ScoredTokens::Position& position,
                                                 size_t count) {
    return position.top.first(std::min(count, position.top.size()));
  }
  // Returns the bytes of a token, which are empty if the model has no tokenizer.
  std::string_view BytesOf(TokenId id) const;
  // Returns the token's name in logprobs.
  std::string NameOf(TokenId id) const;
  // Returns vLLM's `prompt_logprobs`, which the request must have asked for. `prompt` comes from
  // ScoredTokens::OfPrompt, and what it views must outlive the reading.
  LazyJson PromptLogprobsJson(const ScoredTokens& prompt) const;

  const ServedModel& model() const { return model_; }
  const ResponseOptions& options() const { return options_; }
  bool has_logprobs() const { return has_logprobs_; }

 private:
  // Returns the JSON of a choice of `response_`, or nothing if that is not worth an event.
  std::optional<LazyJson> WriteChoice(int index);
  // Returns one element of `prompt_logprobs`.
  JsonObject PromptPositionJson(const ScoredTokens::Position& position) const;

  const ServedModel& model_;
  const ResponseOptions options_;
  const bool has_logprobs_;
  const bool has_list_of_one_prompt_;
  const char* const id_prefix_;
  // The members that every message repeats, and an empty `choices`.
  JsonObject envelope_;
  // The message that is being written.
  CompactResponse response_;
};

// These return the writers for /v1/completions and /v1/chat/completions. `model` must outlive them.
std::unique_ptr<OpenAiWriter> NewCompletionWriter(const ServedModel& model,
                                                  const OpenAiRequest& request);
std::unique_ptr<OpenAiWriter> NewChatWriter(const ServedModel& model, const OpenAiRequest& request);

// Returns the `usage` of a completion, a chat or an embedding.
Json OpenAiUsage(const v1::Usage& usage);

// Returns `error` in OpenAI's shape.
Json OpenAiError(const absl::Status& error);

// Returns the name of a token in logprobs, which is normally its text. A token that is not whole
// characters is spelt `bytes:\xNN`, as OpenAI does, so that no two share a name. With `by_id`, or
// if the token has no bytes, the name is `token_id:N`.
std::string TokenName(TokenId id, std::string_view bytes, bool by_id = false);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_WRITER_H_
