// The table of HTTP routes, a handler for each, and the mapping of errors to HTTP statuses.
#include "coordinator/api/openai/http_routes.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/host.h"
#include "base/json.h"
#include "base/net/url.h"
#include "base/status.h"
#include "coordinator/api/access.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/openai/openai_request.h"
#include "coordinator/api/openai/openai_writer.h"
#include "coordinator/api/request.h"

namespace shardwell {
namespace {

constexpr std::string_view kJsonType = "application/json";
constexpr std::string_view kModelsPath = "/v1/models";

// One HTTP request, with the means to answer it.
struct Exchange {
  InferenceService& service;
  HttpCall call;
  std::shared_ptr<HttpReply> reply;
  // The client's X-Request-Id if it is usable, and otherwise a random id.
  std::string id;
  absl::Time arrival = absl::Now();

  // Answers 200 with `body`. It always returns OK, so that a handler can end with it.
  absl::Status Send(const Json& body) const {
    reply->Send(200, kJsonType, DumpJson(body));
    return absl::OkStatus();
  }
};

// Returns an error in OpenAI's shape. `field` is the field of the request at fault, if one is.
std::string ErrorBody(int status, std::string_view message,
                      const std::optional<std::string>& field) {
  const char* type = status == 401  ? "authentication_error"
                     : status < 500 ? "invalid_request_error"
                                    : "server_error";
  const Json param = field ? Json(*field) : Json();
  return DumpJson(
      {{"error", {{"message", message}, {"type", type}, {"param", param}, {"code", status}}}});
}

int HttpStatusOf(const absl::Status& status) {
  using Code = absl::StatusCode;
  for (const auto& [code, number] : {std::pair{Code::kInvalidArgument, 400},
                                     {Code::kUnauthenticated, 401},
                                     {Code::kNotFound, 404},
                                     {Code::kUnimplemented, 405},
                                     {Code::kResourceExhausted, 429},
                                     {Code::kUnavailable, 503}}) {
    if (code == status.code()) return number;
  }
  return 500;
}

std::string ErrorBodyOf(const absl::Status& status) {
  return ErrorBody(HttpStatusOf(status), status.message(), FieldOf(status));
}

void SendIfError(const absl::Status& status, HttpReply& reply) {
  if (status.ok()) return;
  if (absl::IsUnauthenticated(status)) reply.AddHeader("WWW-Authenticate", "Bearer");
  if (absl::IsResourceExhausted(status)) reply.AddHeader("Retry-After", "1");
  reply.Send(HttpStatusOf(status), kJsonType, ErrorBodyOf(status));
}

// Checks that `name` is empty or one of the served model's names.
absl::Status CheckModelName(std::string_view name, const ServedModel& model) {
  if (name.empty() || std::ranges::count(model.names, name) > 0) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("the model `", name.substr(0, 200),
                                          "` does not exist; this server has `", model.info.name(),
                                          "`"));
}

// Parses a request's body, and checks its `model`.
absl::StatusOr<RequestBody> ParseBody(const Exchange& exchange) {
  ASSIGN_OR_RETURN(Json json, ParseJson(exchange.call.body));
  if (!json.is_object()) return Invalid("the body must be a JSON object");
  std::string name;
  RETURN_IF_ERROR(ReadField(json, "model", &name));
  RETURN_IF_ERROR(CheckModelName(name, exchange.service.model()));
  return RequestBody{std::move(json), exchange.call.body};
}

absl::Status ServeHealth(const Exchange& exchange) { return exchange.Send({{"status", "ok"}}); }

absl::Status ServeReady(const Exchange& exchange) {
  return exchange.service.ready() ? ServeHealth(exchange)
                                  : absl::UnavailableError("the model is not ready");
}

absl::Status ServeVersion(const Exchange& exchange) {
  return exchange.Send({{"version", exchange.service.model().info.version()}});
}

absl::Status ServeMetrics(const Exchange& exchange) {
  exchange.reply->Send(200, "text/plain; version=0.0.4; charset=utf-8",
                       exchange.service.GetMetrics());
  return absl::OkStatus();
}

// Answers /v1/models with the list of the model's names, and /v1/models/NAME with that one entry.
absl::Status ServeModels(const Exchange& exchange) {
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

absl::Status ServeTokenize(const Exchange& exchange) {
  const ServedModel& model = exchange.service.model();
  ASSIGN_OR_RETURN(const RequestBody body, ParseBody(exchange));
  ASSIGN_OR_RETURN(const v1::TokenizeRequest request, ParseTokenizeRequest(body));
  bool return_token_strs = false;
  RETURN_IF_ERROR(ReadField(body.json, "return_token_strs", &return_token_strs));
  ASSIGN_OR_RETURN(const v1::TokenizeResponse response, Tokenize(request, model));
  JsonObject out = {{"count", response.token_ids_size()},
                    {"max_model_len", model.info.max_model_len()},
                    {"tokens", ToJsonArray(response.token_ids())}};
  if (return_token_strs) {
    JsonArray& names = out["token_strs"].emplace_array();
    for (const TokenId id : response.token_ids())
      names.emplace_back(TokenName(id, model.tokenizer->BytesOf(id)));
  }
  return exchange.Send(std::move(out));
}

absl::Status ServeDetokenize(const Exchange& exchange) {
  ASSIGN_OR_RETURN(const RequestBody body, ParseBody(exchange));
  ASSIGN_OR_RETURN(const v1::DetokenizeRequest request, ParseDetokenizeRequest(body));
  ASSIGN_OR_RETURN(const v1::DetokenizeResponse response,
                   Detokenize(request, exchange.service.model()));
  return exchange.Send({{"prompt", response.text()}});
}

// Starts a completion or a chat, whose answer is sent later from another thread. `kParse` reads the
// route's request, and `kNewWriter` makes the writer of its response.
template <auto kParse, auto kNewWriter>
absl::Status ServeGenerate(const Exchange& exchange) {
  ASSIGN_OR_RETURN(const RequestBody body, ParseBody(exchange));
  ASSIGN_OR_RETURN(OpenAiRequest request, kParse(body));
  if (request.generate.request_id().empty()) request.generate.set_request_id(exchange.id);
  const std::shared_ptr<OpenAiWriter> writer = kNewWriter(exchange.service.model(), request);
  // An error before the first event is sent as an HTTP status, and a later one as the last event.
  auto on_response = [writer, reply = exchange.reply, stream = request.stream,
                      stream_begun =
                          false](const absl::StatusOr<v1::GenerateResponse>& response) mutable {
    if (!response.ok() && stream_begun) {
      reply->SendEvents(absl::StrCat("data: ", ErrorBodyOf(response.status()), "\n\n"),
                        /*last=*/true);
    } else if (!response.ok()) {
      SendIfError(response.status(), *reply);
    } else if (stream) {
      stream_begun = true;
      reply->SendEvents(writer->Write(*response), response->has_usage());
    } else {
      reply->Send(200, kJsonType, writer->Write(*response));
    }
  };
  ASSIGN_OR_RETURN(auto cancel,
                   exchange.service.Generate(request.generate, {.stream = request.stream,
                                                                .arrival = exchange.arrival,
                                                                .reply = std::move(on_response)}));
  exchange.reply->OnDisconnect(std::move(cancel));
  return absl::OkStatus();
}

struct Route {
  std::string_view method;
  std::string_view path;
  // The handler. If it returns an error it has sent nothing, and the caller sends the error.
  absl::Status (*handle)(const Exchange&);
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

// Finds the request's route, checks its API key, and runs or queues its handler. The caller sends
// any error that this returns.
absl::Status Dispatch(const Access& access, Exchange exchange) {
  const HttpCall& call = exchange.call;
  exchange.id = call.Header("x-request-id");
  if (exchange.id.empty() || !IsRequestId(exchange.id)) exchange.id = RandomId();
  exchange.reply->AddHeader("X-Request-Id", exchange.id);
  if (HandleCors(access, call, *exchange.reply)) return absl::OkStatus();

  const bool names_model = call.path.starts_with(absl::StrCat(kModelsPath, "/"));
  const auto* route =
      std::ranges::find(kRoutes, names_model ? kModelsPath : call.path, &Route::path);
  if (route == std::end(kRoutes))
    return absl::NotFoundError(absl::StrCat("there is no route ", call.path));
  if (route->method != call.method)
    return absl::UnimplementedError(absl::StrCat(call.path, " takes ", route->method));
  if (route->needs_key) RETURN_IF_ERROR(access.Check(call.Header("authorization")));
  // GET routes, which include the probes, are answered at once, however many bodies wait to be
  // parsed.
  if (call.method == "GET") return route->handle(exchange);
  InferenceService& service = exchange.service;
  const size_t bytes = call.body.size();
  return service.Offload(bytes, [route, exchange = std::move(exchange)] {
    SendIfError(route->handle(exchange), *exchange.reply);
  });
}

}  // namespace

HttpServer::Handlers HttpRoutes(const Access& access, InferenceService& service) {
  return {.request =
              [&access, &service](HttpCall call, const std::shared_ptr<HttpReply>& reply) {
                SendIfError(Dispatch(access, {service, std::move(call), reply}), *reply);
              },
          .error_body =
              [](int status, const std::string& message) {
                return ErrorBody(status, message, /*field=*/std::nullopt);
              }};
}

}  // namespace shardwell
