// Reads each route's body with its API's parser, and answers with its API's writer.
#include "coordinator/api/http/http_handlers.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "base/json.h"
#include "base/net/url.h"
#include "base/status.h"
#include "coordinator/api/anthropic/messages_request.h"
#include "coordinator/api/anthropic/messages_writer.h"
#include "coordinator/api/http/http_responder.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/openai/openai_request.h"
#include "coordinator/api/openai/openai_writer.h"
#include "coordinator/api/openai/responses_request.h"
#include "coordinator/api/openai/responses_writer.h"
#include "coordinator/api/request_memory.h"
#include "coordinator/api/tokenize.h"

namespace shardwell {
namespace {

// Answers 200 with `body`. It always returns OK, so that a handler can end with it.
absl::Status Send(const Exchange& exchange, const Json& body) {
  exchange.reply->Send(200, kJsonType, DumpJson(body));
  return absl::OkStatus();
}

// Answers 200 with a body that may be large, and that may refer to `owner`.
absl::Status SendLarge(const Exchange& exchange, LazyJson body,
                       std::shared_ptr<const void> owner = nullptr) {
  exchange.reply->OnEnd(exchange.service.LogIfCut(exchange.id, exchange.call.path));
  SendJson(std::move(body), std::move(owner), exchange.service, exchange.reply);
  return absl::OkStatus();
}

// Checks that `name` is empty or one of the served model's names.
absl::Status CheckModelName(std::string_view name, const ServedModel& model) {
  if (name.empty() || std::ranges::count(model.names, name) > 0) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("the model `", name.substr(0, 200),
                                          "` does not exist; this server has `", model.info.name(),
                                          "`"));
}

// Parses a request's body, checks its `model`, and returns what `read` makes of it. It frees the
// body, which is often far larger than what is kept of it.
template <typename Read>
std::invoke_result_t<Read, RequestBody> ReadBody(Exchange& exchange, Read read,
                                                 JsonParseOptions options = {}) {
  const std::string text = std::move(exchange.call.body);
  RETURN_IF_ERROR(exchange.call.memory->TryGrow(MemoryToParse(text.size(), CountJsonValues(text))));
  ASSIGN_OR_RETURN(Json json, ParseJson(text, options));
  if (!json.is_object()) return Invalid("the body must be a JSON object");
  std::string name;
  RETURN_IF_ERROR(ReadField(json, "model", &name));
  RETURN_IF_ERROR(CheckModelName(name, exchange.service.model()));
  return read(RequestBody{std::move(json), text});
}

// Schemas and arguments go from these two APIs' JSON to the chat template, which prints an integer
// of any length digit by digit.
absl::StatusOr<ResponsesRequest> ReadResponsesBody(Exchange& exchange) {
  const auto read = [](RequestBody body) { return ParseResponsesRequest(std::move(body.json)); };
  return ReadBody(exchange, read, {.keep_long_integers = true});
}

absl::StatusOr<OpenAiRequest> ReadMessagesBody(Exchange& exchange) {
  const auto read = [&exchange](RequestBody body) {
    return ParseMessagesRequest(std::move(body.json), exchange.service.model());
  };
  return ReadBody(exchange, read, {.keep_long_integers = true});
}

// Returns the entry for one of the model's names, in the shape that the client expects.
Json ModelCard(const Exchange& exchange, const std::string& name) {
  const int length = exchange.service.MaxModelLen();
  if (IsFromAnthropicClient(exchange.call)) {
    return {{"id", name},
            {"type", "model"},
            {"display_name", name},
            {"created_at", "1970-01-01T00:00:00Z"},
            {"max_input_tokens", length}};
  }
  return {{"id", name},
          {"object", "model"},
          {"created", 0},
          {"owned_by", "shardwell"},
          {"root", exchange.service.model().info.root()},
          {"parent", nullptr},
          {"max_model_len", length}};
}

// Returns the length of the prompt of `request`, whose chat it takes.
absl::StatusOr<int> CountPromptTokens(const Exchange& exchange, v1::GenerateRequest& request) {
  v1::TokenizeRequest tokenize;
  tokenize.mutable_chat()->Swap(request.mutable_chat());
  tokenize.set_add_special_tokens(request.add_special_tokens());
  ASSIGN_OR_RETURN(const v1::TokenizeResponse response,
                   Tokenize(tokenize, exchange.service.model(), *exchange.call.memory));
  return response.token_ids_size();
}

// Agents set the limit on the output once, for a far larger context, so the APIs for them lower a
// limit that does not fit.
enum class LargeMaxTokens : uint8_t { kRefuse, kLower };

// Starts `request`. `new_writer` makes the writer of its answer.
template <typename Request, typename NewWriter>
absl::Status Generate(Exchange& exchange, Request& request, NewWriter new_writer,
                      LargeMaxTokens large_max_tokens) {
  InferenceService& service = exchange.service;
  if (request.generate.request_id().empty()) request.generate.set_request_id(exchange.id);
  exchange.id = request.generate.request_id();
  const std::shared_ptr<AnswerWriter> writer = new_writer(service.model(), request);
  const std::shared_ptr<HttpResponder> responder = HttpResponder::New(
      writer, request.options.stream, exchange.error_shape, service, exchange.reply);
  GenerateCall call{.route = exchange.call.path,
                    .stream = request.options.stream,
                    .lowers_max_tokens = large_max_tokens == LargeMaxTokens::kLower,
                    .arrival = exchange.arrival,
                    .caller = exchange.caller.value_or(TraceContext()),
                    .memory = exchange.call.memory,
                    .responder_bytes = writer->kept_bytes(),
                    .responder = responder};
  ASSIGN_OR_RETURN(auto report_end, service.Generate(request.generate, std::move(call)));
  exchange.reply->OnEnd(std::move(report_end));
  if (exchange.keep_alive_interval > absl::ZeroDuration())
    responder->KeepAlive(exchange.keep_alive_interval);
  return absl::OkStatus();
}

}  // namespace

absl::Status ServeHealth(Exchange& exchange) { return Send(exchange, {{"status", "ok"}}); }

absl::Status ServeReady(Exchange& exchange) {
  if (exchange.service.ready()) return ServeHealth(exchange);
  // This is the probe's answer, and no refusal.
  SendError(absl::UnavailableError("the model is not ready"), exchange.error_shape,
            *exchange.reply);
  return absl::OkStatus();
}

absl::Status ServeVersion(Exchange& exchange) {
  return Send(exchange, {{"version", exchange.service.model().info.version()}});
}

absl::Status ServeMetrics(Exchange& exchange) {
  exchange.reply->Send(200, "text/plain; version=0.0.4; charset=utf-8",
                       exchange.service.GetMetrics());
  return absl::OkStatus();
}

absl::Status ServeModels(Exchange& exchange) {
  const ServedModel& model = exchange.service.model();
  if (const std::string& path = exchange.call.path; path.size() > kModelsPath.size() + 1) {
    const std::string name = UrlUnescape(path.substr(kModelsPath.size() + 1));
    RETURN_IF_ERROR(CheckModelName(name, model));
    return Send(exchange, ModelCard(exchange, name));
  }
  JsonArray cards;
  for (const std::string& name : model.names) cards.push_back(ModelCard(exchange, name));
  if (!IsFromAnthropicClient(exchange.call))
    return Send(exchange, {{"object", "list"}, {"data", std::move(cards)}});
  return Send(exchange, {{"data", std::move(cards)},
                         {"has_more", false},
                         {"first_id", model.names.front()},
                         {"last_id", model.names.back()}});
}

absl::Status ServeTokenize(Exchange& exchange) {
  const ServedModel& model = exchange.service.model();
  bool return_token_strs = false;
  const auto read = [&](const RequestBody& body) -> absl::StatusOr<v1::TokenizeRequest> {
    RETURN_IF_ERROR(ReadField(body.json, "return_token_strs", &return_token_strs));
    return ParseTokenizeRequest(body);
  };
  ASSIGN_OR_RETURN(const v1::TokenizeRequest request, ReadBody(exchange, read));
  const auto response = std::make_shared<v1::TokenizeResponse>();
  ASSIGN_OR_RETURN(*response, Tokenize(request, model, *exchange.call.memory));
  const auto& ids = response->token_ids();
  LazyJson::Members lists;
  lists["tokens"] = LazyJson::Numbers(ids);
  if (return_token_strs) {
    lists["token_strs"] = LazyJson::List(ids.size(), [&model, &ids](int i) {
      return LazyJson(Json(TokenName(ids[i], model.tokenizer->BytesOf(ids[i]))));
    });
  }
  const JsonObject numbers = {{"count", ids.size()},
                              {"max_model_len", exchange.service.MaxModelLen()}};
  return SendLarge(exchange, LazyJson::Object(numbers, std::move(lists)), response);
}

absl::Status ServeDetokenize(Exchange& exchange) {
  ASSIGN_OR_RETURN(const v1::DetokenizeRequest request, ReadBody(exchange, ParseDetokenizeRequest));
  ASSIGN_OR_RETURN(const v1::DetokenizeResponse response,
                   Detokenize(request, exchange.service.model(), *exchange.call.memory));
  return SendLarge(exchange, LazyJson({{"prompt", response.text()}}));
}

absl::Status ServeResponsesTokenCount(Exchange& exchange) {
  ASSIGN_OR_RETURN(ResponsesRequest request, ReadResponsesBody(exchange));
  ASSIGN_OR_RETURN(const int count, CountPromptTokens(exchange, request.generate));
  return Send(exchange, {{"object", "response.input_tokens"}, {"input_tokens", count}});
}

absl::Status ServeMessagesTokenCount(Exchange& exchange) {
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadMessagesBody(exchange));
  ASSIGN_OR_RETURN(const int count, CountPromptTokens(exchange, request.generate));
  return Send(exchange, {{"input_tokens", count}});
}

absl::Status ServeCompletions(Exchange& exchange) {
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadBody(exchange, ParseCompletionRequest));
  return Generate(exchange, request, NewCompletionWriter, LargeMaxTokens::kRefuse);
}

absl::Status ServeChatCompletions(Exchange& exchange) {
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadBody(exchange, ParseChatRequest));
  return Generate(exchange, request, NewChatWriter, LargeMaxTokens::kRefuse);
}

absl::Status ServeResponses(Exchange& exchange) {
  ASSIGN_OR_RETURN(ResponsesRequest request, ReadResponsesBody(exchange));
  return Generate(exchange, request, NewResponsesWriter, LargeMaxTokens::kLower);
}

absl::Status ServeMessages(Exchange& exchange) {
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadMessagesBody(exchange));
  return Generate(exchange, request, NewMessagesWriter, LargeMaxTokens::kLower);
}

}  // namespace shardwell
