// Writes the choices of /v1/chat/completions.
#include <set>
#include <utility>
#include <vector>

#include "coordinator/api/openai/openai_writer.h"

namespace shardwell {
namespace {

// Writes each choice as a `message`, or in a stream as a `delta`.
class ChatWriter final : public OpenAiWriter {
 public:
  ChatWriter(const ServedModel& model, OpenAiRequest request, const char* object)
      : OpenAiWriter(model, std::move(request), "chatcmpl-", object) {}

 private:
  void OnPrompts(const v1::GenerateResponse& response, JsonObject& body) override {
    if (!response.prompt_token_ids().empty())
      body["prompt_token_ids"] = ToJsonArray(response.prompt_token_ids());
  }

  bool FillChoice(const v1::Choice& choice, JsonObject& out) override {
    const bool stream = request().stream;
    JsonObject& message = out[stream ? "delta" : "message"].emplace_object();
    if (begun_choices_.insert(choice.index()).second)
      message = {{"role", "assistant"}, {"content", ""}};
    if (!choice.text().empty()) {
      message["content"] = choice.text();
    } else if (!stream && (!choice.tool_calls().empty() || !choice.reasoning().empty())) {
      message["content"] = nullptr;
    }
    // vLLM has used both of these names, so clients may read either.
    if (!choice.reasoning().empty() && request().include_reasoning) {
      for (const char* key : {"reasoning", "reasoning_content"}) message[key] = choice.reasoning();
    }
    if (!choice.tool_calls().empty()) {
      JsonArray& calls = message["tool_calls"].emplace_array();
      for (const v1::ToolCall& call : choice.tool_calls()) calls.push_back(ToolCallJson(call));
    }
    if (!request().generate.has_logprobs()) return !message.empty();
    JsonArray& positions = out["logprobs"].emplace_object()["content"].emplace_array();
    for (const v1::PositionLogprobs& position : choice.logprobs()) {
      JsonObject chosen = LogprobJson(position.chosen());
      JsonArray& top = chosen["top_logprobs"].emplace_array();
      for (const v1::Logprob& entry : position.top()) top.push_back(LogprobJson(entry));
      positions.push_back(std::move(chosen));
    }
    return true;
  }

  // Returns a tool call, or in a stream a piece of one. Only the first piece has the id and the
  // name.
  JsonObject ToolCallJson(const v1::ToolCall& call) const {
    JsonObject out = {{"function", {{"arguments", call.arguments()}}}};
    if (request().stream) out["index"] = call.index();
    if (call.id().empty()) return out;
    out["id"] = call.id();
    out["type"] = "function";
    out["function"].as_object()["name"] = call.name();
    return out;
  }

  JsonObject LogprobJson(const v1::Logprob& entry) const {
    const std::string& bytes = entry.token_bytes();
    return {{"token", TokenName(entry.token_id(), bytes, request().return_tokens_as_token_ids)},
            {"logprob", entry.logprob()},
            {"bytes", ToJsonArray(std::vector<uint8_t>(bytes.begin(), bytes.end()))}};
  }

  // The indices of the choices whose `role` has been sent.
  std::set<int> begun_choices_;
};

}  // namespace

std::unique_ptr<OpenAiWriter> NewChatWriter(const ServedModel& model, OpenAiRequest request) {
  const char* object = request.stream ? "chat.completion.chunk" : "chat.completion";
  return std::make_unique<ChatWriter>(model, std::move(request), object);
}

}  // namespace shardwell
