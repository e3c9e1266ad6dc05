// Converts shardwell.v1 responses to OpenAI's JSON.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_WRITER_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_WRITER_H_

#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"
#include "base/types.h"
#include "coordinator/api/openai/openai_request.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

struct ServedModel;

// Writes the answer to one request. This class writes what completions and chats share, and a
// subclass adds the rest. It is not thread-safe.
class OpenAiWriter {
 public:
  virtual ~OpenAiWriter() = default;

  // Returns the whole HTTP body if the request is not streamed. Otherwise it returns the
  // server-sent events for the stream's next message, which may be none. [DONE] follows the last
  // message.
  std::string Write(const v1::GenerateResponse& response);

 protected:
  // `id_prefix` goes before the request's id in `id`, and `object` is the value of `object`.
  OpenAiWriter(const ServedModel& model, OpenAiRequest request, const char* id_prefix,
               const char* object);

  // Handles what `response` says about its prompts, before any of its choices is written. `body` is
  // the JSON of this message alone.
  virtual void OnPrompts(const v1::GenerateResponse& response, JsonObject& body) = 0;
  // Adds the route's own members to `out`, the JSON of `choice`. Returns false if they hold nothing
  // that is worth an event of a stream.
  virtual bool FillChoice(const v1::Choice& choice, JsonObject& out) = 0;

  const ServedModel& model() const { return model_; }
  const OpenAiRequest& request() const { return request_; }

 private:
  const ServedModel& model_;
  const OpenAiRequest request_;
  const char* const id_prefix_;
  // The members that every message repeats, and an empty `choices`.
  JsonObject envelope_;
};

// These return the writers for /v1/completions and /v1/chat/completions. `model` must outlive them.
std::unique_ptr<OpenAiWriter> NewCompletionWriter(const ServedModel& model, OpenAiRequest request);
std::unique_ptr<OpenAiWriter> NewChatWriter(const ServedModel& model, OpenAiRequest request);

// Returns a list of numbers, such as a repeated field of token ids, as a JSON array.
template <typename Numbers>
JsonArray ToJsonArray(const Numbers& numbers) {
  return JsonArray(numbers.begin(), numbers.end());
}

// Returns the name of a token in logprobs, which is normally its text. A token that is not whole
// characters is spelt `bytes:\xNN`, as OpenAI does, so that no two share a name. With `by_id`, or
// if the token has no bytes, the name is `token_id:N`.
std::string TokenName(TokenId id, std::string_view bytes, bool by_id = false);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_WRITER_H_
