// From shardwell.v1 to OpenAI's JSON.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_WRITER_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_WRITER_H_

#include <memory>
#include <string>

#include "base/json.h"
#include "coordinator/api/openai/openai_request.h"
#include "coordinator/api/served_model.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// Writes the answer to one request.
class OpenAiWriter {
 public:
  virtual ~OpenAiWriter() = default;

  // The body, if the request is not streamed. Otherwise the events for its next message, which may
  // be none, and after the last message [DONE].
  std::string Write(const v1::GenerateResponse& response);

 protected:
  OpenAiWriter(const ServedModel& model, OpenAiRequest request, const char* id_prefix,
               const char* object);

  // Takes what `response` says of its prompts. `body` is for this message alone.
  virtual void OnPrompts(const v1::GenerateResponse& response, JsonObject& body) = 0;
  // Adds what is the route's own. Returns whether a stream has anything to say.
  virtual bool Fill(const v1::Choice& choice, JsonObject& out) = 0;

  const ServedModel& model() const { return model_; }
  const OpenAiRequest& request() const { return request_; }

 private:
  const ServedModel& model_;
  const OpenAiRequest request_;
  const char* const id_prefix_;
  JsonObject envelope_;
};

std::unique_ptr<OpenAiWriter> NewCompletionWriter(const ServedModel& model, OpenAiRequest request);
std::unique_ptr<OpenAiWriter> NewChatWriter(const ServedModel& model, OpenAiRequest request);

// Returns a list of numbers, such as a repeated field of token ids, as a JSON array.
template <typename Numbers>
JsonArray ToJsonArray(const Numbers& numbers) {
  return JsonArray(numbers.begin(), numbers.end());
}

// A token that is not whole characters is spelt as OpenAI spells it, so no two share a name.
std::string TokenName(TokenId id, std::string_view bytes, bool by_id = false);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_WRITER_H_
