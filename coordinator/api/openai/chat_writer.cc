// Writes the choices of /v1/chat/completions.
#include <set>
#include <utility>

#include "coordinator/api/openai/openai_writer.h"

namespace shardwell {
namespace {

// Writes each choice as a `message`, or in a stream as a `delta`.
class ChatWriter final : public OpenAiWriter {
 public:
  ChatWriter(const ServedModel& model, const OpenAiRequest& request, const char* object)
      : OpenAiWriter(model, request, "chatcmpl-", object) {}

 private:
  void OnPrompts(CompactResponse& response, Members& body) override {
    const auto& ids = response.message.prompt_token_ids();
    if (ids.empty()) return;
    if (options().return_token_ids) body.lazy["prompt_token_ids"] = LazyJson::Numbers(ids);
    if (options().prompt_logprobs) {
      body.lazy["prompt_logprobs"] =
          PromptLogprobsJson(ScoredTokens::OfPrompt(ids, response.prompt_logprobs[0]));
    }
  }

  bool FillChoice(const v1::Choice& choice, const ScoredTokens& logprobs, Members& out) override {
    JsonObject& message = out.plain[stream() ? "delta" : "message"].emplace_object();
    if (begun_choices_.insert(choice.index()).second)
      message = {{"role", "assistant"}, {"content", ""}};
    if (!choice.text().empty()) {
      message["content"] = choice.text();
    } else if (!stream() && (!choice.tool_calls().empty() || !choice.reasoning().empty())) {
      message["content"] = nullptr;
    }
    // vLLM has used both of these names, so clients may read either.
    if (!choice.reasoning().empty() && options().include_reasoning) {
      for (const char* key : {"reasoning", "reasoning_content"}) message[key] = choice.reasoning();
    }
    if (!choice.tool_calls().empty()) {
      JsonArray& calls = message["tool_calls"].emplace_array();
      for (const v1::ToolCall& call : choice.tool_calls()) calls.push_back(ToolCallJson(call));
    }
    if (!has_logprobs()) return !message.empty();
    LazyJson::Members content;
    content["content"] = LazyJson::List(logprobs.size(), [this, logprobs](size_t i) {
      return LazyJson(PositionJson(logprobs[i]));
    });
    out.lazy["logprobs"] = LazyJson::Object({}, std::move(content));
    return true;
  }

  // Returns a tool call, or in a stream a piece of one. Only the first piece has the id and the
  // name.
  JsonObject ToolCallJson(const v1::ToolCall& call) const {
    JsonObject out = {{"function", {{"arguments", call.arguments()}}}};
    if (stream()) out["index"] = call.index();
    if (call.id().empty()) return out;
    out["id"] = call.id();
    out["type"] = "function";
    out["function"].as_object()["name"] = call.name();
    return out;
  }

  JsonObject PositionJson(const ScoredTokens::Position& position) const {
    JsonObject chosen = LogprobJson(position.chosen);
    JsonArray& top = chosen["top_logprobs"].emplace_array();
    for (const TokenLogprob& entry : position.top) top.push_back(LogprobJson(entry));
    return chosen;
  }

  JsonObject LogprobJson(const TokenLogprob& entry) const {
    JsonObject out = {{"token", NameOf(entry.token)}, {"logprob", entry.logprob}};
    JsonArray& bytes = out["bytes"].emplace_array();
    for (const char byte : BytesOf(entry.token)) bytes.emplace_back(static_cast<uint8_t>(byte));
    return out;
  }

  // The indices of the choices whose `role` has been sent.
  std::set<int> begun_choices_;
};

}  // namespace

std::unique_ptr<OpenAiWriter> NewChatWriter(const ServedModel& model,
                                            const OpenAiRequest& request) {
  const char* object = request.options.stream ? "chat.completion.chunk" : "chat.completion";
  return std::make_unique<ChatWriter>(model, request, object);
}

}  // namespace shardwell
