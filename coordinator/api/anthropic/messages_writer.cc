// Writes an answer as content blocks. A stream opens, fills and closes each block in turn, and
// keeps only the arguments of the open call.
#include "coordinator/api/anthropic/messages_writer.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "coordinator/api/http/answer_blocks.h"
#include "coordinator/api/http/http_error.h"
#include "coordinator/api/served_model.h"

namespace shardwell {
namespace {

// Anthropic signs thinking, and some clients drop a block that has no signature. This server
// neither signs nor checks one.
constexpr std::string_view kSignature = "unsigned";

// Anthropic's `input_tokens` leaves out the tokens that came from the cache.
Json UsageJson(const v1::Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens() - usage.cached_tokens()},
          {"cache_read_input_tokens", usage.cached_tokens()},
          {"cache_creation_input_tokens", 0},
          {"output_tokens", usage.completion_tokens()},
          {"output_tokens_details", {{"thinking_tokens", usage.reasoning_tokens()}}}};
}

// Returns the block that `piece` begins, still without its content.
JsonObject EmptyBlock(const BlockPiece& piece) {
  if (piece.kind == BlockKind::kText) return {{"type", "text"}, {"text", ""}};
  if (piece.kind == BlockKind::kReasoning)
    return {{"type", "thinking"}, {"thinking", ""}, {"signature", ""}};
  return {{"type", "tool_use"},
          {"id", piece.call->id()},
          {"name", piece.call->name()},
          {"input", JsonObject()}};
}

JsonObject DeltaJson(const BlockPiece& piece) {
  if (piece.kind == BlockKind::kText) return {{"type", "text_delta"}, {"text", piece.text}};
  if (piece.kind == BlockKind::kReasoning)
    return {{"type", "thinking_delta"}, {"thinking", piece.text}};
  return {{"type", "input_json_delta"}, {"partial_json", piece.text}};
}

// Returns the block that `piece` holds all of. `choice` must outlive the reading.
LazyJson WholeBlock(const BlockPiece& piece, const v1::Choice& choice) {
  LazyJson::Members content;
  if (piece.kind == BlockKind::kText) {
    content["text"] = LazyJson::String(choice.text());
  } else if (piece.kind == BlockKind::kReasoning) {
    content["thinking"] = LazyJson::String(choice.reasoning());
    content["signature"] = LazyJson(Json(kSignature));
  } else if (const auto input = ParseJson(piece.text, {.keep_long_integers = true}); input.ok()) {
    content["input"].Append(DumpJsonAsParsed(*input));
  }
  return LazyJson::Object(EmptyBlock(piece), std::move(content));
}

void AddEvent(std::string_view type, JsonObject members, LazyJson& events) {
  members["type"] = type;
  AppendEvent(type, LazyJson(std::move(members)), events);
}

class MessagesWriter final : public AnswerWriter {
 public:
  MessagesWriter(const ServedModel& model, const OpenAiRequest& request)
      : model_name_(model.NameInAnswer(request.generate.model())),
        context_length_(model.info.max_model_len()),
        id_("msg_" + request.generate.request_id()),
        stream_(request.options.stream),
        max_tokens_(request.generate.max_tokens()),
        splitter_(request.options.include_reasoning) {}

  LazyJson Write(CompactResponse response) override {
    message_ = std::move(response.message);
    std::vector<BlockPiece> pieces = splitter_.Split(message_.choices(0));
    return stream_ ? WriteEvents(pieces) : WriteBody(std::move(pieces));
  }

  // Clients skip a ping wherever it comes, so `message_start` can wait until its usage is known.
  LazyJson WriteKeepAlive() override {
    LazyJson events;
    AddEvent("ping", {}, events);
    return events;
  }

  LazyJson WriteError(const absl::Status& error) override {
    LazyJson events;
    AppendEvent("error", LazyJson(AnthropicError(error)), events);
    return events;
  }

  // A string that grows may take twice its size.
  size_t kept_output_bytes() const override { return 2 * open_arguments_.size(); }

 private:
  // An unfinished call is left out, since any `input` would make it one to run.
  LazyJson WriteBody(std::vector<BlockPiece> blocks) {
    has_call_ = !message_.choices(0).tool_calls().empty();
    has_unfinished_call_ = std::erase_if(blocks, [](const BlockPiece& block) {
                             return block.kind == BlockKind::kCall && !IsWholeCall(block.text);
                           }) > 0;
    JsonObject body = Envelope(message_.usage());
    for (const auto& [key, value] : StopJson()) body[key] = value;
    const size_t count = blocks.size();
    LazyJson::Members content;
    content["content"] = LazyJson::List(count, [this, blocks = std::move(blocks)](size_t i) {
      return WholeBlock(blocks[i], message_.choices(0));
    });
    return LazyJson::Object(body, std::move(content));
  }

  // Clients complete a call's partial JSON, and some run the call as soon as its block is closed.
  // So an unfinished call's block stays open, and the stream ends with an error. Only a call that
  // the limit on tokens has cut is closed, as at Anthropic.
  LazyJson WriteEvents(const std::vector<BlockPiece>& pieces) {
    LazyJson events;
    if (!begun_)
      AddEvent("message_start", {{"message", Envelope(message_.usage_so_far())}}, events);
    begun_ = true;
    for (const BlockPiece& piece : pieces) {
      if (piece.begins_block) CheckOpenCall();
      if (has_unfinished_call_) break;
      if (piece.begins_block) BeginBlock(piece, events);
      if (piece.kind == BlockKind::kCall) open_arguments_ += piece.text;
      if (!piece.text.empty()) AddDelta(DeltaJson(piece), events);
    }
    if (!message_.has_usage()) return events;
    if (message_.choices(0).finish_reason() != v1::FINISH_REASON_LENGTH) CheckOpenCall();
    if (has_unfinished_call_) {
      events.Append(WriteError(UnfinishedCallError()));
      return events;
    }
    CloseBlock(events);
    AddEvent("message_delta", {{"delta", StopJson()}, {"usage", UsageJson(message_.usage())}},
             events);
    AddEvent("message_stop", {}, events);
    return events;
  }

  // Records whether the open block, which gets no more text, is an unfinished call.
  void CheckOpenCall() {
    if (open_block_ == BlockKind::kCall && !has_unfinished_call_)
      has_unfinished_call_ = !IsWholeCall(open_arguments_);
  }

  absl::Status UnfinishedCallError() const {
    const bool has_stop = !message_.choices(0).matched_stop().empty();
    return absl::InternalError(
        absl::StrCat("the model's tool call is unfinished or malformed, and must not be run; ",
                     has_stop ? "check that `stop_sequences` has nothing that a call may contain"
                              : "try again, or make the tool `strict`"));
  }

  void BeginBlock(const BlockPiece& piece, LazyJson& events) {
    CloseBlock(events);
    open_block_ = piece.kind;
    open_arguments_ = std::string();
    has_call_ |= piece.kind == BlockKind::kCall;
    AddEvent("content_block_start", {{"index", index_}, {"content_block", EmptyBlock(piece)}},
             events);
  }

  void AddDelta(JsonObject delta, LazyJson& events) const {
    AddEvent("content_block_delta", {{"index", index_}, {"delta", std::move(delta)}}, events);
  }

  void CloseBlock(LazyJson& events) {
    if (!open_block_) return;
    if (open_block_ == BlockKind::kReasoning)
      AddDelta({{"type", "signature_delta"}, {"signature", kSignature}}, events);
    AddEvent("content_block_stop", {{"index", index_}}, events);
    ++index_;
  }

  // Returns the message as it is before any content.
  JsonObject Envelope(const v1::Usage& usage) const {
    return {{"id", id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model_name_},
            {"weight_version", message_.weight_version()},
            {"content", JsonArray()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", UsageJson(usage)}};
  }

  // Returns why the answer has ended. As in a chat, whole calls outrank a stop sequence, but not
  // the limit on tokens.
  JsonObject StopJson() const {
    const v1::Choice& choice = message_.choices(0);
    const char* reason = "end_turn";
    if (choice.finish_reason() == v1::FINISH_REASON_LENGTH) {
      const v1::Usage& usage = message_.usage();
      const bool filled_context =
          usage.completion_tokens() != max_tokens_ &&
          usage.prompt_tokens() + usage.completion_tokens() >= context_length_;
      reason = filled_context ? "model_context_window_exceeded" : "max_tokens";
    } else if (has_call_ && !has_unfinished_call_) {
      reason = "tool_use";
    } else if (!choice.matched_stop().empty()) {
      return {{"stop_reason", "stop_sequence"}, {"stop_sequence", choice.matched_stop()}};
    }
    return {{"stop_reason", reason}, {"stop_sequence", nullptr}};
  }

  const std::string model_name_;
  const int context_length_;
  const std::string id_;
  const bool stream_;
  const int max_tokens_;
  BlockSplitter splitter_;
  // The message that is being written.
  v1::GenerateResponse message_;
  bool begun_ = false;
  bool has_call_ = false;
  bool has_unfinished_call_ = false;
  // The kind and the index of a stream's current block, and its arguments if it is a call.
  std::optional<BlockKind> open_block_;
  int index_ = 0;
  std::string open_arguments_;
};

}  // namespace

std::unique_ptr<AnswerWriter> NewMessagesWriter(const ServedModel& model,
                                                const OpenAiRequest& request) {
  return std::make_unique<MessagesWriter>(model, request);
}

Json AnthropicError(const absl::Status& error) {
  const char* type = "invalid_request_error";
  for (const auto& [status, name] : {std::pair{401, "authentication_error"},
                                     {404, "not_found_error"},
                                     {413, "request_too_large"},
                                     {429, "rate_limit_error"},
                                     {500, "api_error"},
                                     {503, "overloaded_error"}}) {
    if (status == HttpStatusOf(error)) type = name;
  }
  const absl::Status renamed =
      RenameFields(error, {{"stop", "stop_sequences"},
                           {"reasoning_effort", "output_config.effort"},
                           {"thinking_token_budget", "thinking.budget_tokens"}});
  return {{"type", "error"}, {"error", {{"type", type}, {"message", renamed.message()}}}};
}

}  // namespace shardwell
