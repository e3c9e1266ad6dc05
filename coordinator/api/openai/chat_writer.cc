// The choices of /v1/chat/completions.
#include <set>
#include <utility>
#include <vector>

#include "coordinator/api/openai/openai_writer.h"

namespace shardwell {
namespace {

class ChatWriter final : public OpenAiWriter {
 public:
  ChatWriter(const ServedModel& model, OpenAiRequest request, const char* object)
      : OpenAiWriter(model, std::move(request), "chatcmpl-", object) {}

 private:
  void OnPrompts(const v1::GenerateResponse& response, JsonObject& body) override {
    if (!response.prompt_token_ids().empty())
      body["prompt_token_ids"] = ToJsonArray(response.prompt_token_ids());
  }

  bool Fill(const v1::Choice& choice, JsonObject& out) override {
    const bool stream = request().stream;
    JsonObject& message = out[stream ? "delta" : "message"].emplace_object();
    if (begun_.insert(choice.index()).second) message = {{"role", "assistant"}, {"content", ""}};
    if (!choice.text().empty()) {
      message["content"] = choice.text();
    } else if (!stream && (!choice.tool_calls().empty() || !choice.reasoning().empty())) {
      message["content"] = nullptr;
    }
    // vLLM has had both names.
    if (!choice.reasoning().empty() && request().include_reasoning) {
      for (const char* key : {"reasoning", "reasoning_content"}) message[key] = choice.reasoning();
    }
    if (!choice.tool_calls().empty()) {
      JsonArray& calls = message["tool_calls"].emplace_array();
      for (const v1::ToolCall& call : choice.tool_calls()) calls.push_back(CallJson(call));
    }
    if (!request().generate.has_logprobs()) return !message.empty();
    JsonArray& positions = out["logprobs"].emplace_object()["content"].emplace_array();
    for (const v1::PositionLogprobs& position : choice.logprobs()) {
      JsonObject chosen = EntryJson(position.chosen());
      JsonArray& top = chosen["top_logprobs"].emplace_array();
      for (const v1::Logprob& entry : position.top()) top.push_back(EntryJson(entry));
      positions.push_back(std::move(chosen));
    }
    return true;
  }

  JsonObject CallJson(const v1::ToolCall& call) const {
    JsonObject out = {{"function", {{"arguments", call.arguments()}}}};
    if (request().stream) out["index"] = call.index();
    if (call.id().empty()) return out;
    out["id"] = call.id();
    out["type"] = "function";
    out["function"].as_object()["name"] = call.name();
    return out;
  }

  JsonObject EntryJson(const v1::Logprob& entry) const {
    const std::string& bytes = entry.token_bytes();
    return {{"token", TokenName(entry.token_id(), bytes, request().names_tokens_by_id)},
            {"logprob", entry.logprob()},
            {"bytes", ToJsonArray(std::vector<uint8_t>(bytes.begin(), bytes.end()))}};
  }

  std::set<int> begun_;
};

}  // namespace

std::unique_ptr<OpenAiWriter> NewChatWriter(const ServedModel& model, OpenAiRequest request) {
  const char* object = request.stream ? "chat.completion.chunk" : "chat.completion";
  return std::make_unique<ChatWriter>(model, std::move(request), object);
}

}  // namespace shardwell
