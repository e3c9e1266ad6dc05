// Collects an answer's items. A stream tells of each item as it begins, grows and ends, and then
// repeats them all, so the writer keeps the whole output.
#include "coordinator/api/openai/responses_writer.h"

#include <ctime>
#include <deque>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "coordinator/api/http/answer_blocks.h"
#include "coordinator/api/http/http_error.h"
#include "coordinator/api/openai/openai_writer.h"
#include "coordinator/api/served_model.h"

namespace shardwell {
namespace {

// The names that one type of item has in the JSON and in the events.
struct ItemType {
  const char* name;
  const char* id_prefix;
  // The events that carry its text are this with ".delta" and ".done".
  const char* text_event;
  // The key of its text, in the item or its content part, and in the ".done" event.
  const char* text_key;
  // The type of its one content part, or null for a call, which has none.
  const char* part;
};

constexpr ItemType kReasoning{"reasoning", "rs_", "response.reasoning_text", "text",
                              "reasoning_text"};
constexpr ItemType kMessage{"message", "msg_", "response.output_text", "text", "output_text"};
constexpr ItemType kFunctionCall{"function_call", "fc_", "response.function_call_arguments",
                                 "arguments", nullptr};
constexpr ItemType kCustomCall{"custom_tool_call", "ctc_", "response.custom_tool_call_input",
                               "input", nullptr};

constexpr std::string_view kInProgress = "in_progress";
constexpr std::string_view kCompleted = "completed";
constexpr std::string_view kIncomplete = "incomplete";

// One item of the output. Unsent JSON may refer to its text, which therefore only grows.
struct Item {
  BlockKind kind;
  const ItemType* type;
  std::string text;
  std::string_view status = kInProgress;
  // The rest are a call's.
  std::string call_id;
  DeclaredTool tool;
};

LazyJson PartJson(const Item& item) {
  JsonObject part = {{"type", item.type->part}};
  if (item.type == &kMessage) part["annotations"] = part["logprobs"] = JsonArray();
  return LazyJson::Object(part, {{"text", LazyJson::String(item.text)}});
}

class ResponsesWriter final : public AnswerWriter {
 public:
  ResponsesWriter(const ServedModel& model, const ResponsesRequest& request)
      : model_name_(model.NameInAnswer(request.generate.model())),
        id_(request.generate.request_id()),
        stream_(request.options.stream),
        tools_(request.tools),
        repeated_fields_(request.repeated_fields),
        splitter_(request.options.include_reasoning) {}

  LazyJson Write(CompactResponse response) override {
    const v1::GenerateResponse& message = response.message;
    const v1::Choice& choice = message.choices(0);
    if (message.has_seed()) outcome_["seed"] = message.seed();
    outcome_["weight_version"] = message.weight_version();
    if (next_event_ == 0) AddProgressEvents();
    const bool hit_limit = choice.finish_reason() == v1::FINISH_REASON_LENGTH;
    // The item that the limit has cut need not be the last, since a message's calls follow its
    // text.
    const auto is_cut = [&] {
      return hit_limit && !items_.empty() && items_.back().kind == response.last_block;
    };
    bool has_added = false;
    for (const BlockPiece& piece : splitter_.Split(choice)) {
      if (piece.begins_block) {
        EndItem(has_added && is_cut());
        BeginItem(piece);
      }
      AddPiece(piece.text);
      has_added = true;
    }
    if (!message.has_usage()) return std::exchange(events_, {});

    EndItem(is_cut());
    const std::string_view status = hit_limit || has_unfinished_call_ ? kIncomplete : kCompleted;
    RecordOutcome(status, message.usage(), hit_limit);
    if (!stream_) return ResponseJson();
    AddResponseEvent(absl::StrCat("response.", status));
    return std::exchange(events_, {});
  }

  // Codex counts only events as signs of life, and not comments.
  LazyJson WriteKeepAlive() override {
    AddProgressEvents();
    return std::exchange(events_, {});
  }

  // Clients differ in where they look: the `openai` package at the first event's `error`, others at
  // that event's own members, and Codex at the failed response.
  LazyJson WriteError(const absl::Status& error) override {
    const int status = HttpStatusOf(error);
    const char* code = status == 429  ? "rate_limit_exceeded"
                       : status < 500 ? "invalid_prompt"
                                      : "server_error";
    const Json details = ResponsesError(error).at("error");
    const Json& message = details.at("message");
    AddEvent(
        "error",
        {{"code", code}, {"message", message}, {"param", details.at("param")}, {"error", details}});
    if (!items_.empty()) items_.back().status = kIncomplete;
    outcome_["status"] = "failed";
    outcome_["error"] = {{"code", code}, {"message", message}};
    AddResponseEvent("response.failed");
    return std::exchange(events_, {});
  }

  size_t kept_bytes() const override {
    size_t bytes = repeated_fields_.size();
    for (const auto& [function, tool] : tools_) bytes += 2 * (sizeof(tool) + function.size());
    return bytes;
  }
  size_t kept_output_bytes() const override { return output_bytes_; }

 private:
  void BeginItem(const BlockPiece& piece) {
    Item item{.kind = piece.kind,
              .type = piece.kind == BlockKind::kReasoning ? &kReasoning : &kMessage};
    if (piece.call != nullptr) {
      // The model may call a tool that the request lacks.
      const auto declared = tools_.find(piece.call->name());
      item.tool =
          declared != tools_.end() ? declared->second : DeclaredTool{.name = piece.call->name()};
      item.type = item.tool.is_custom ? &kCustomCall : &kFunctionCall;
      item.call_id = piece.call->id();
    }
    output_bytes_ += sizeof(item) + item.tool.space.size() + item.tool.name.size();
    items_.push_back(std::move(item));
    AddItemEvent("response.output_item.added", /*has_part=*/false);
    AddPartEvent("response.content_part.added");
  }

  void AddPiece(std::string_view text) {
    // A string that grows may take twice its size.
    output_bytes_ += 2 * text.size();
    if (items_.back().type == &kCustomCall) {
      custom_arguments_ += text;
    } else {
      AddText(text);
    }
  }

  void AddText(std::string_view text) {
    if (text.empty()) return;
    items_.back().text += text;
    if (stream_) AddTextEvent(".delta", {{"delta", text}}, {});
  }

  // Ends the last item, if there is one. `is_cut` says that the limit on tokens fell in its text. A
  // call is judged only by its arguments.
  void EndItem(bool is_cut) {
    if (items_.empty()) return;
    Item& item = items_.back();
    bool is_whole = !is_cut;
    if (item.type == &kCustomCall) {
      const std::string arguments = std::exchange(custom_arguments_, {});
      is_whole = IsWholeCall(arguments);
      // Any part of a free text might run, so an unfinished call gets none.
      if (is_whole) AddText(CustomInputOfArguments(arguments));
    } else if (item.type == &kFunctionCall) {
      is_whole = IsWholeCall(item.text);
    }
    item.status = is_whole ? kCompleted : kIncomplete;
    has_unfinished_call_ |= !is_whole && item.kind == BlockKind::kCall;
    JsonObject done;
    if (item.type == &kFunctionCall) done["name"] = item.tool.name;
    AddTextEvent(".done", std::move(done), {{item.type->text_key, LazyJson::String(item.text)}});
    AddPartEvent("response.content_part.done");
    AddItemEvent("response.output_item.done", /*has_part=*/true);
  }

  void RecordOutcome(std::string_view status, const v1::Usage& usage, bool hit_limit) {
    outcome_["status"] = status;
    // The API has no reason that stands for an unfinished call.
    if (hit_limit) outcome_["incomplete_details"].emplace_object()["reason"] = "max_output_tokens";
    if (status == kCompleted) outcome_["completed_at"] = std::time(nullptr);
    outcome_["usage"] = {
        {"input_tokens", usage.prompt_tokens()},
        {"input_tokens_details", {{"cached_tokens", usage.cached_tokens()}}},
        {"output_tokens", usage.completion_tokens()},
        {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens()}}},
        {"total_tokens", usage.prompt_tokens() + usage.completion_tokens()}};
  }

  std::string ItemId(size_t index) const {
    return absl::StrCat(items_[index].type->id_prefix, id_, "_", index);
  }

  // Returns an item as it is now. An event adds its content part, so at first it has none.
  LazyJson ItemJson(size_t index, bool has_part) const {
    const Item& item = items_[index];
    JsonObject plain = {{"type", item.type->name}, {"id", ItemId(index)}, {"status", item.status}};
    if (item.type->part == nullptr) {
      plain["call_id"] = item.call_id;
      plain["name"] = item.tool.name;
      if (!item.tool.space.empty()) plain["namespace"] = item.tool.space;
      return LazyJson::Object(plain, {{item.type->text_key, LazyJson::String(item.text)}});
    }
    if (item.type == &kMessage) {
      plain["role"] = "assistant";
    } else {
      plain["summary"] = JsonArray();
    }
    const auto part = [json = PartJson(item)](size_t /*index*/) { return json; };
    return LazyJson::Object(plain, {{"content", LazyJson::List(has_part ? 1 : 0, part)}});
  }

  // Returns the response as it is now. Only the last item can still change, so the JSON of the
  // others is made as it is read.
  LazyJson ResponseJson() const {
    const size_t count = items_.size();
    const LazyJson last = count > 0 ? ItemJson(count - 1, /*has_part=*/true) : LazyJson();
    LazyJson json;
    json.Append("{");
    json.Append(LazyJson::Verbatim(repeated_fields_));
    json.Append(R"("output":)");
    json.Append(LazyJson::List(count, [this, count, last](size_t i) {
      return i + 1 == count ? last : ItemJson(i, /*has_part=*/true);
    }));
    // The other members follow, without their opening brace.
    json.Append("," + DumpJson(outcome_).substr(1));
    return json;
  }

  // Adds an event to `events_`, if the answer is streamed.
  void AddEvent(std::string_view type, JsonObject plain, LazyJson::Members lazy = {}) {
    if (!stream_) return;
    plain["type"] = type;
    plain["sequence_number"] = next_event_++;
    AppendEvent(type, LazyJson::Object(plain, std::move(lazy)), events_);
  }

  void AddResponseEvent(std::string_view type) {
    AddEvent(type, {}, {{"response", ResponseJson()}});
  }

  void AddProgressEvents() {
    if (next_event_ == 0) AddResponseEvent("response.created");
    AddResponseEvent("response.in_progress");
  }

  // These add an event about the last item, about its content part if it has one, and about its
  // text.
  void AddItemEvent(std::string_view type, bool has_part) {
    const size_t index = items_.size() - 1;
    AddEvent(type, {{"output_index", index}}, {{"item", ItemJson(index, has_part)}});
  }

  void AddPartEvent(std::string_view type) {
    const Item& item = items_.back();
    if (item.type->part != nullptr) AddEvent(type, WithPlace({}), {{"part", PartJson(item)}});
  }

  void AddTextEvent(std::string_view suffix, JsonObject plain, LazyJson::Members lazy) {
    const ItemType* type = items_.back().type;
    if (type == &kMessage) plain["logprobs"] = JsonArray();
    AddEvent(absl::StrCat(type->text_event, suffix), WithPlace(std::move(plain)), std::move(lazy));
  }

  // Returns `event` with the members that locate the last item's text.
  JsonObject WithPlace(JsonObject event) const {
    event["item_id"] = ItemId(items_.size() - 1);
    event["output_index"] = items_.size() - 1;
    if (items_.back().type->part != nullptr) event["content_index"] = 0;
    return event;
  }

  const std::string model_name_;
  const std::string id_;
  const bool stream_;
  const DeclaredTools tools_;
  const std::string repeated_fields_;
  // The response's other members, apart from its output.
  JsonObject outcome_ = {{"id", "resp_" + id_},
                         {"object", "response"},
                         {"created_at", std::time(nullptr)},
                         {"model", model_name_},
                         {"status", kInProgress},
                         {"error", nullptr},
                         {"incomplete_details", nullptr},
                         {"usage", nullptr},
                         {"background", false},
                         {"store", false},
                         {"previous_response_id", nullptr},
                         {"truncation", "disabled"}};

  BlockSplitter splitter_;
  // A deque does not move its elements.
  std::deque<Item> items_;
  // The arguments of an open call of a custom tool, whose text is known only once they have ended.
  std::string custom_arguments_;
  bool has_unfinished_call_ = false;
  size_t output_bytes_ = 0;
  // The events that the current call will return, and the sequence number of the next one.
  LazyJson events_;
  int64_t next_event_ = 0;
};

}  // namespace

std::unique_ptr<AnswerWriter> NewResponsesWriter(const ServedModel& model,
                                                 const ResponsesRequest& request) {
  return std::make_unique<ResponsesWriter>(model, request);
}

Json ResponsesError(const absl::Status& error) {
  return OpenAiError(RenameFields(error, {{"messages", "input"},
                                          {"max_tokens", "max_output_tokens"},
                                          {"reasoning_effort", "reasoning.effort"}}));
}

}  // namespace shardwell
