// The table of HTTP routes, and a handler for each.
#include "coordinator/api/openai/http_routes.h"

#include <algorithm>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "base/host.h"
#include "base/json.h"
#include "base/net/url.h"
#include "base/status.h"
#include "coordinator/api/access.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/openai/http_responder.h"
#include "coordinator/api/openai/openai_request.h"
#include "coordinator/api/openai/openai_writer.h"
#include "coordinator/api/request.h"
#include "coordinator/api/request_memory.h"
#include "coordinator/api/tokenize.h"

namespace shardwell {
namespace {

constexpr std::string_view kModelsPath = "/v1/models";

// One HTTP request, with the means to answer it.
struct Exchange {
  InferenceService& service;
  HttpCall call;
  std::shared_ptr<HttpReply> reply;
  // The body's `request_id` once that has been read, or the client's X-Request-Id if it is usable,
  // or else a random id.
  std::string id;
  absl::Time arrival = absl::Now();

  // Answers 200 with `body`. It always returns OK, so that a handler can end with it.
  absl::Status Send(const Json& body) const {
    reply->Send(200, kJsonType, DumpJson(body));
    return absl::OkStatus();
  }

  // Answers 200 with a body that may be large, and that may refer to `owner`.
  absl::Status SendLarge(LazyJson body, std::shared_ptr<const void> owner = nullptr) const {
    reply->OnEnd(service.LogIfCut(id, call.path));
    SendJson(std::move(body), std::move(owner), service, reply);
    return absl::OkStatus();
  }

  // Answers with `status` and records the refusal, unless `status` is OK.
  void RefuseIfError(const absl::Status& status) const {
    if (status.ok()) return;
    service.log().OnRefused(id, call.path, status);
    SendError(status, *reply);
  }
};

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
std::invoke_result_t<Read, RequestBody> ReadBody(Exchange& exchange, Read read) {
  const std::string text = std::move(exchange.call.body);
  RETURN_IF_ERROR(exchange.call.memory->TryGrow(MemoryToParse(text.size(), CountJsonValues(text))));
  ASSIGN_OR_RETURN(Json json, ParseJson(text));
  if (!json.is_object()) return Invalid("the body must be a JSON object");
  std::string name;
  RETURN_IF_ERROR(ReadField(json, "model", &name));
  RETURN_IF_ERROR(CheckModelName(name, exchange.service.model()));
  return read(RequestBody{std::move(json), text});
}

absl::Status ServeHealth(Exchange& exchange) { return exchange.Send({{"status", "ok"}}); }

absl::Status ServeReady(Exchange& exchange) {
  if (exchange.service.ready()) return ServeHealth(exchange);
  // This is the probe's answer, and no refusal.
  SendError(absl::UnavailableError("the model is not ready"), *exchange.reply);
  return absl::OkStatus();
}

absl::Status ServeVersion(Exchange& exchange) {
  return exchange.Send({{"version", exchange.service.model().info.version()}});
}

absl::Status ServeMetrics(Exchange& exchange) {
  exchange.reply->Send(200, "text/plain; version=0.0.4; charset=utf-8",
                       exchange.service.GetMetrics());
  return absl::OkStatus();
}

// Answers /v1/models with the list of the model's names, and /v1/models/NAME with that one entry.
absl::Status ServeModels(Exchange& exchange) {
  const ServedModel& model = exchange.service.model();
  const auto card = [&](const std::string& name) -> Json {
    return {{"id", name},
            {"object", "model"},
            {"created", 0},
            {"owned_by", "shardwell"},
            {"max_model_len", model.info.max_model_len()}};
  };
  if (const std::string& path = exchange.call.path; path.size() > kModelsPath.size() + 1) {
    const std::string name = UrlUnescape(path.substr(kModelsPath.size() + 1));
    RETURN_IF_ERROR(CheckModelName(name, model));
    return exchange.Send(card(name));
  }
  JsonArray cards;
  for (const std::string& name : model.names) cards.push_back(card(name));
  return exchange.Send({{"object", "list"}, {"data", std::move(cards)}});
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
  const JsonObject numbers = {{"count", ids.size()}, {"max_model_len", model.info.max_model_len()}};
  return exchange.SendLarge(LazyJson::Object(numbers, std::move(lists)), response);
}

absl::Status ServeDetokenize(Exchange& exchange) {
  ASSIGN_OR_RETURN(const v1::DetokenizeRequest request, ReadBody(exchange, ParseDetokenizeRequest));
  ASSIGN_OR_RETURN(const v1::DetokenizeResponse response,
                   Detokenize(request, exchange.service.model(), *exchange.call.memory));
  return exchange.SendLarge(LazyJson({{"prompt", response.text()}}));
}

// Starts a completion or a chat, whose answer is sent later from another thread. `kParse` reads the
// route's request, and `kNewWriter` makes the writer of its response.
template <auto kParse, auto kNewWriter>
absl::Status ServeGenerate(Exchange& exchange) {
  InferenceService& service = exchange.service;
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadBody(exchange, kParse));
  if (request.generate.request_id().empty()) request.generate.set_request_id(exchange.id);
  exchange.id = request.generate.request_id();
  const std::shared_ptr<OpenAiWriter> writer = kNewWriter(service.model(), request);
  GenerateCall call{.route = exchange.call.path,
                    .stream = request.options.stream,
                    .arrival = exchange.arrival,
                    .memory = exchange.call.memory,
                    .responder_bytes = writer->kept_bytes(),
                    .responder = NewHttpResponder(writer, service, exchange.reply)};
  ASSIGN_OR_RETURN(auto report_end, service.Generate(request.generate, std::move(call)));
  exchange.reply->OnEnd(std::move(report_end));
  return absl::OkStatus();
}

struct Route {
  std::string_view method;
  std::string_view path;
  // The handler. If it returns an error it has sent nothing, and the caller sends the error.
  absl::Status (*handle)(Exchange&);
  // Whether the route needs the API key, if the server has one.
  bool needs_key = true;
};

constexpr Route kRoutes[] = {
    {"GET", "/health", ServeHealth, /*needs_key=*/false},
    {"GET", "/ready", ServeReady, /*needs_key=*/false},
    {"GET", "/version", ServeVersion, /*needs_key=*/false},
    {"GET", "/metrics", ServeMetrics, /*needs_key=*/false},
    {"GET", kModelsPath, ServeModels},
    {"POST", "/tokenize", ServeTokenize},
    {"POST", "/detokenize", ServeDetokenize},
    {"POST", "/v1/completions", ServeGenerate<ParseCompletionRequest, NewCompletionWriter>},
    {"POST", "/v1/chat/completions", ServeGenerate<ParseChatRequest, NewChatWriter>}};

// Adds the CORS headers if the request comes from an allowed origin. Returns true if it was a
// preflight request, which this has then answered.
bool HandleCors(const Access& access, const HttpCall& call, HttpReply& reply) {
  const std::string origin = call.Header("origin");
  if (origin.empty() || !access.AllowsOrigin(origin)) return false;
  reply.AddHeader("Access-Control-Allow-Origin", origin);
  reply.AddHeader("Vary", "Origin");
  if (call.method != "OPTIONS") return false;
  reply.AddHeader("Access-Control-Allow-Methods", "GET, POST");
  reply.AddHeader("Access-Control-Allow-Headers", call.Header("access-control-request-headers"));
  reply.Send(200, kJsonType, "{}");
  return true;
}

const Route* FindRoute(std::string_view path) {
  const bool names_model = path.starts_with(absl::StrCat(kModelsPath, "/"));
  const auto* route = std::ranges::find(kRoutes, names_model ? kModelsPath : path, &Route::path);
  return route == std::end(kRoutes) ? nullptr : route;
}

// Checks what the headers alone decide: the route, the API key, and whether the server is stopping.
absl::Status Admit(const Access& access, const InferenceService& service, const HttpCall& call) {
  const Route* route = FindRoute(call.path);
  if (route == nullptr) return absl::NotFoundError(absl::StrCat("there is no route ", call.path));
  if (route->method != call.method)
    return absl::UnimplementedError(absl::StrCat(call.path, " takes ", route->method));
  if (route->needs_key) RETURN_IF_ERROR(access.Check(call.Header("authorization")));
  return call.method == "GET" ? absl::OkStatus() : service.CheckAdmission();
}

// Runs the handler of a request that has waited for a thread, unless that is of no use any more.
absl::Status HandleQueued(const Route& route, Exchange& exchange) {
  RETURN_IF_ERROR(exchange.service.CheckNotCut());
  if (exchange.reply->closed()) return absl::CancelledError("the client has disconnected");
  return route.handle(exchange);
}

// Sends the request's refusal, or runs or queues its handler.
void Dispatch(const Access& access, Exchange exchange) {
  const HttpCall& call = exchange.call;
  exchange.id = call.Header("x-request-id");
  if (exchange.id.empty() || !IsRequestId(exchange.id)) exchange.id = RandomId();
  exchange.reply->AddHeader("X-Request-Id", exchange.id);
  if (HandleCors(access, call, *exchange.reply)) return;
  if (!call.refusal.ok()) return exchange.RefuseIfError(call.refusal);
  const Route& route = *FindRoute(call.path);
  // GET routes, which include the probes, are answered at once, however many bodies wait to be
  // parsed.
  if (call.method == "GET") return exchange.RefuseIfError(route.handle(exchange));
  InferenceService& service = exchange.service;
  const size_t bytes = call.body.size();
  service.Offload(bytes, [&route, exchange = std::move(exchange)]() mutable {
    exchange.RefuseIfError(HandleQueued(route, exchange));
  });
}

}  // namespace

HttpServer::Handlers HttpRoutes(const Access& access, InferenceService& service) {
  return {
      .admit = [&access, &service](const HttpCall& call) { return Admit(access, service, call); },
      .request =
          [&access, &service](HttpCall call, std::shared_ptr<HttpReply> reply) {
            Dispatch(access, {service, std::move(call), std::move(reply)});
          }};
}

}  // namespace shardwell
