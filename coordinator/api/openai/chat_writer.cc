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
  void OnPrompts(const v1::GenerateResponse& response, Json& body) override {
    if (!response.prompt_token_ids().empty())
      body["prompt_token_ids"] = response.prompt_token_ids();
  }

  bool Fill(const v1::Choice& choice, Json& out) override {
    const bool stream = request().stream;
    Json& message = out[stream ? "delta" : "message"] = Json::object();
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
    for (const v1::ToolCall& call : choice.tool_calls())
      message["tool_calls"].push_back(CallJson(call));
    if (!request().generate.has_logprobs()) return !message.empty();
    Json& positions = out["logprobs"]["content"] = Json::array();
    for (const v1::PositionLogprobs& position : choice.logprobs()) {
      Json& top = positions.emplace_back(EntryJson(position.chosen()))["top_logprobs"] =
          Json::array();
      for (const v1::Logprob& entry : position.top()) top.push_back(EntryJson(entry));
    }
    return true;
  }

  Json CallJson(const v1::ToolCall& call) const {
    Json out = {{"function", {{"arguments", call.arguments()}}}};
    if (request().stream) out["index"] = call.index();
    if (call.id().empty()) return out;
    out["id"] = call.id();
    out["type"] = "function";
    out["function"]["name"] = call.name();
    return out;
  }

  Json EntryJson(const v1::Logprob& entry) const {
    const std::string& bytes = entry.token_bytes();
    return {{"token", TokenName(entry.token_id(), bytes, request().names_tokens_by_id)},
            {"logprob", entry.logprob()},
            {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  }

  std::set<int> begun_;
};

}  // namespace

std::unique_ptr<OpenAiWriter> NewChatWriter(const ServedModel& model, OpenAiRequest request) {
  const char* object = request.stream ? "chat.completion.chunk" : "chat.completion";
  return std::make_unique<ChatWriter>(model, std::move(request), object);
}

}  // namespace shardwell
