// Reads each route's body with its API's parser, and answers with its API's writer.
#include "coordinator/api/http/http_handlers.h"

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
#include "coordinator/api/openai/pooling_request.h"
#include "coordinator/api/openai/pooling_writer.h"
#include "coordinator/api/openai/responses_request.h"
#include "coordinator/api/openai/responses_writer.h"
#include "coordinator/api/request_memory.h"
#include "coordinator/api/tokenize.h"

namespace shardwell {
namespace {

// Answers 200 with `body`. It always returns OK, so that a handler can end with it.
absl::Status Send(const HttpExchange& exchange, const Json& body) {
  exchange.reply->Send(200, kJsonType, DumpJson(body));
  return absl::OkStatus();
}

// Answers 200 with a body that may be large, and that may refer to `owner`.
absl::Status SendLarge(const HttpExchange& exchange, LazyJson body,
                       std::shared_ptr<const void> owner = nullptr) {
  exchange.reply->OnEnd(exchange.service.LogIfCut(exchange.id, exchange.call.path));
  SendJson(std::move(body), std::move(owner), exchange.service, exchange.reply);
  return absl::OkStatus();
}

// Parses a request's body, checks its `model`, and returns what `read` makes of it. It frees the
// body, which is often far larger than what is kept of it.
template <typename Read>
std::invoke_result_t<Read, RequestBody> ReadBody(HttpExchange& exchange, Read read,
                                                 JsonParseOptions options = {}) {
  const std::string text = std::move(exchange.call.body);
  RETURN_IF_ERROR(exchange.call.memory->TryGrow(MemoryToParse(text.size(), CountJsonValues(text))));
  ASSIGN_OR_RETURN(Json json, ParseJson(text, options));
  if (!json.is_object()) return Invalid("the body must be a JSON object");
  RETURN_IF_ERROR(ReadField(json, "model", &exchange.model));
  RETURN_IF_ERROR(exchange.service.adapters().Find(exchange.model).status());
  return read(RequestBody{std::move(json), text});
}

// Schemas and arguments go from these two APIs' JSON to the chat template, which prints an integer
// of any length digit by digit.
absl::StatusOr<ResponsesRequest> ReadResponsesBody(HttpExchange& exchange) {
  const auto read = [](RequestBody body) { return ParseResponsesRequest(std::move(body.json)); };
  return ReadBody(exchange, read, {.keep_long_integers = true});
}

absl::StatusOr<OpenAiRequest> ReadMessagesBody(HttpExchange& exchange) {
  const auto read = [&exchange](RequestBody body) {
    return ParseMessagesRequest(std::move(body.json), exchange.service.model());
  };
  return ReadBody(exchange, read, {.keep_long_integers = true});
}

// Returns the entry for a name of the model, in the shape that the client expects. `adapter` is
// null unless the name is an adapter's.
Json ModelCard(const HttpExchange& exchange, const v1::ModelInfo& info, const std::string& name,
               const v1::LoraAdapter* adapter) {
  if (IsFromAnthropicClient(exchange.call)) {
    return {{"id", name},
            {"type", "model"},
            {"display_name", name},
            {"created_at", "1970-01-01T00:00:00Z"},
            {"max_input_tokens", info.max_model_len()}};
  }
  return {{"id", name},
          {"object", "model"},
          {"created", 0},
          {"owned_by", "shardwell"},
          {"root", adapter != nullptr ? adapter->path() : info.root()},
          {"parent", adapter != nullptr ? Json(info.name()) : Json()},
          {"max_model_len", info.max_model_len()}};
}

JsonArray ModelCards(const HttpExchange& exchange) {
  v1::ModelInfo info = exchange.service.model().info;
  info.set_max_model_len(exchange.service.MaxModelLen());
  JsonArray cards;
  for (const std::string& name : exchange.service.model().names)
    cards.push_back(ModelCard(exchange, info, name, /*adapter=*/nullptr));
  for (const v1::LoraAdapter& adapter : exchange.service.adapters().List())
    cards.push_back(ModelCard(exchange, info, adapter.name(), &adapter));
  return cards;
}

// Returns the length of the prompt of `request`, whose chat it takes.
absl::StatusOr<int> CountPromptTokens(const HttpExchange& exchange, v1::GenerateRequest& request) {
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

// Starts `message`. `call` has what depends on its kind.
template <typename Message>
absl::Status Start(const HttpExchange& exchange, const Message& message, GenerateCall call) {
  call.route = exchange.call.path;
  call.arrival = exchange.arrival;
  call.caller = exchange.caller.value_or(TraceContext());
  call.memory = exchange.call.memory;
  ASSIGN_OR_RETURN(auto report_end, exchange.service.Start(message, std::move(call)));
  exchange.reply->OnEnd(std::move(report_end));
  return absl::OkStatus();
}

// Gives `fields` the request's model, and its id unless the body has given one.
template <typename Fields>
void NameRequest(HttpExchange& exchange, Fields& fields) {
  fields.set_model(exchange.model);
  if (fields.request_id().empty()) fields.set_request_id(exchange.id);
  exchange.id = fields.request_id();
}

// These two start `request`. `new_writer` makes the writer of its answer.
template <typename Request, typename NewWriter>
absl::Status Generate(HttpExchange& exchange, Request& request, NewWriter new_writer,
                      LargeMaxTokens large_max_tokens) {
  InferenceService& service = exchange.service;
  NameRequest(exchange, request.generate);
  const std::shared_ptr<AnswerWriter> writer = new_writer(service.model(), request);
  const std::shared_ptr<HttpResponder> responder =
      request.options.stream
          ? HttpResponder::ForStream(writer, exchange.error_shape, service, exchange.reply)
          : HttpResponder::ForBody(writer, exchange.error_shape, service, exchange.reply);
  RETURN_IF_ERROR(Start(exchange, request.generate,
                        {.stream = request.options.stream,
                         .lowers_max_tokens = large_max_tokens == LargeMaxTokens::kLower,
                         .responder_bytes = writer->kept_bytes(),
                         .responder = responder}));
  if (exchange.keep_alive_interval > absl::ZeroDuration())
    responder->KeepAlive(exchange.keep_alive_interval);
  return absl::OkStatus();
}

template <typename Request, typename NewWriter>
absl::Status Pool(HttpExchange& exchange, Request& request, NewWriter new_writer) {
  NameRequest(exchange, *request.message.mutable_options());
  const std::shared_ptr<BodyWriter> writer = new_writer(exchange.service.model(), request);
  return Start(exchange, request.message,
               {.responder_bytes = writer->kept_bytes(),
                .responder = HttpResponder::ForBody(writer, exchange.error_shape, exchange.service,
                                                    exchange.reply)});
}

// Works like Pool, but an error has the body's own names for the queries and the documents.
template <typename NewWriter>
absl::Status Score(HttpExchange& exchange, RerankRequest& request, NewWriter new_writer) {
  return RenameFields(Pool(exchange, request, new_writer),
                      {{"queries", request.queries_key}, {"documents", request.documents_key}});
}

}  // namespace

absl::Status ServeHealth(HttpExchange& exchange) { return Send(exchange, {{"status", "ok"}}); }

absl::Status ServeReady(HttpExchange& exchange) {
  if (exchange.service.ready()) return ServeHealth(exchange);
  // This is the probe's answer, and no refusal.
  SendError(absl::UnavailableError("the model is not ready"), exchange.error_shape,
            *exchange.reply);
  return absl::OkStatus();
}

absl::Status ServeVersion(HttpExchange& exchange) {
  return Send(exchange, {{"version", exchange.service.model().info.version()}});
}

absl::Status ServeMetrics(HttpExchange& exchange) {
  exchange.reply->Send(200, "text/plain; version=0.0.4; charset=utf-8",
                       exchange.service.GetMetrics());
  return absl::OkStatus();
}

absl::Status ServeModels(HttpExchange& exchange) {
  const JsonArray cards = ModelCards(exchange);
  if (const std::string& path = exchange.call.path; path.size() > kModelsPath.size() + 1) {
    const std::string name = UrlUnescape(path.substr(kModelsPath.size() + 1));
    for (const Json& card : cards) {
      if (card.at("id").get_string() == name) return Send(exchange, card);
    }
    return exchange.service.adapters().UnknownModelError(name);
  }
  if (!IsFromAnthropicClient(exchange.call))
    return Send(exchange, {{"object", "list"}, {"data", cards}});
  return Send(exchange, {{"data", cards},
                         {"has_more", false},
                         {"first_id", cards.front().at("id")},
                         {"last_id", cards.back().at("id")}});
}

absl::Status ServeTokenize(HttpExchange& exchange) {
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

absl::Status ServeDetokenize(HttpExchange& exchange) {
  ASSIGN_OR_RETURN(const v1::DetokenizeRequest request, ReadBody(exchange, ParseDetokenizeRequest));
  ASSIGN_OR_RETURN(const v1::DetokenizeResponse response,
                   Detokenize(request, exchange.service.model(), *exchange.call.memory));
  return SendLarge(exchange, LazyJson({{"prompt", response.text()}}));
}

absl::Status ServeResponsesTokenCount(HttpExchange& exchange) {
  ASSIGN_OR_RETURN(ResponsesRequest request, ReadResponsesBody(exchange));
  ASSIGN_OR_RETURN(const int count, CountPromptTokens(exchange, request.generate));
  return Send(exchange, {{"object", "response.input_tokens"}, {"input_tokens", count}});
}

absl::Status ServeMessagesTokenCount(HttpExchange& exchange) {
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadMessagesBody(exchange));
  ASSIGN_OR_RETURN(const int count, CountPromptTokens(exchange, request.generate));
  return Send(exchange, {{"input_tokens", count}});
}

absl::Status ServeCompletions(HttpExchange& exchange) {
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadBody(exchange, ParseCompletionRequest));
  return Generate(exchange, request, NewCompletionWriter, LargeMaxTokens::kRefuse);
}

absl::Status ServeChatCompletions(HttpExchange& exchange) {
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadBody(exchange, ParseChatRequest));
  return Generate(exchange, request, NewChatWriter, LargeMaxTokens::kRefuse);
}

absl::Status ServeResponses(HttpExchange& exchange) {
  ASSIGN_OR_RETURN(ResponsesRequest request, ReadResponsesBody(exchange));
  return Generate(exchange, request, NewResponsesWriter, LargeMaxTokens::kLower);
}

absl::Status ServeMessages(HttpExchange& exchange) {
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadMessagesBody(exchange));
  return Generate(exchange, request, NewMessagesWriter, LargeMaxTokens::kLower);
}

absl::Status ServeEmbeddings(HttpExchange& exchange) {
  ASSIGN_OR_RETURN(EmbeddingsRequest request, ReadBody(exchange, ParseEmbeddingsRequest));
  return Pool(exchange, request, NewEmbeddingsWriter);
}

absl::Status ServeScore(HttpExchange& exchange) {
  ASSIGN_OR_RETURN(RerankRequest request, ReadBody(exchange, ParseScoreRequest));
  return Score(exchange, request, NewScoreWriter);
}

absl::Status ServeRerank(HttpExchange& exchange) {
  ASSIGN_OR_RETURN(RerankRequest request, ReadBody(exchange, ParseRerankRequest));
  return Score(exchange, request, NewRerankWriter);
}

}  // namespace shardwell
