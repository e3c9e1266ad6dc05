// The table of HTTP routes, and the way from a request's headers to its handler.
#include "coordinator/api/http/http_routes.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "base/host.h"
#include "base/status.h"
#include "coordinator/api/access.h"
#include "coordinator/api/anthropic/messages_writer.h"
#include "coordinator/api/http/admin_handlers.h"
#include "coordinator/api/http/http_handlers.h"
#include "coordinator/api/http/http_responder.h"
#include "coordinator/api/http/status_page.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/openai/openai_writer.h"
#include "coordinator/api/openai/responses_writer.h"
#include "coordinator/api/request.h"

namespace shardwell {
namespace {

// Who may call a route: anyone, a client that passes Access::Check, or one that passes
// Access::CheckAdmin.
enum class Audience : uint8_t { kAnyone, kClients, kAdmins };

struct Route {
  std::string_view method;
  std::string_view path;
  absl::Status (*handle)(HttpExchange&);
  Audience audience = Audience::kClients;
};

constexpr std::string_view kUpdateWeightsPath = "/update_weights_from_disk";

constexpr Route kRoutes[] = {
    {"GET", "/health", ServeHealth, Audience::kAnyone},
    {"GET", "/ready", ServeReady, Audience::kAnyone},
    {"GET", "/version", ServeVersion, Audience::kAnyone},
    {"GET", "/metrics", ServeMetrics, Audience::kAnyone},
    {"GET", "/status", ServeStatus},
    {"GET", kModelsPath, ServeModels},
    {"POST", "/tokenize", ServeTokenize},
    {"POST", "/detokenize", ServeDetokenize},
    {"POST", "/v1/completions", ServeCompletions},
    {"POST", "/v1/chat/completions", ServeChatCompletions},
    {"POST", "/v1/responses", ServeResponses},
    {"POST", "/v1/responses/input_tokens", ServeResponsesTokenCount},
    {"POST", "/v1/messages", ServeMessages},
    {"POST", "/v1/messages/count_tokens", ServeMessagesTokenCount},
    {"POST", "/v1/embeddings", ServeEmbeddings},
    {"POST", "/score", ServeScore},
    {"POST", "/v1/score", ServeScore},
    {"POST", "/rerank", ServeRerank},
    {"POST", "/v1/rerank", ServeRerank},
    {"POST", "/v2/rerank", ServeRerank},
    {"GET", "/admin/status", ServeAdminStatus, Audience::kAdmins},
    {"POST", "/admin/resize", ServeResize, Audience::kAdmins},
    {"POST", "/v1/load_lora_adapter", ServeLoadLoraAdapter, Audience::kAdmins},
    {"POST", "/v1/unload_lora_adapter", ServeUnloadLoraAdapter, Audience::kAdmins},
    {"POST", kUpdateWeightsPath, ServeUpdateWeights, Audience::kAdmins},
    {"POST", "/reset_prefix_cache", ServeResetPrefixCache, Audience::kAdmins},
    {"POST", "/sleep", ServeSleep, Audience::kAdmins},
    {"POST", "/wake_up", ServeWakeUp, Audience::kAdmins},
    {"GET", "/is_sleeping", ServeIsSleeping, Audience::kAdmins}};

// This one route stands for all the files of the status page.
constexpr Route kPageRoute = {"GET", "/", ServePageFile, Audience::kAnyone};

const Route* FindRoute(std::string_view path) {
  if (IsPagePath(path)) return &kPageRoute;
  const bool names_model = path.starts_with(absl::StrCat(kModelsPath, "/"));
  const auto* route = std::ranges::find(kRoutes, names_model ? kModelsPath : path, &Route::path);
  return route == std::end(kRoutes) ? nullptr : route;
}

bool IsAdminRoute(std::string_view path) {
  const Route* route = FindRoute(path);
  return route != nullptr && route->audience == Audience::kAdmins;
}

bool RunsOnModel(const HttpCall& call) {
  constexpr std::array kHandlers = {ServeCompletions, ServeChatCompletions, ServeResponses,
                                    ServeMessages,    ServeEmbeddings,      ServeScore,
                                    ServeRerank};
  const Route* route = FindRoute(call.path);
  return route != nullptr && route->method == call.method &&
         std::ranges::count(kHandlers, route->handle) > 0;
}

ErrorShape ErrorShapeFor(const HttpCall& call) {
  if (call.path.starts_with("/v1/responses")) return ResponsesError;
  if (call.path.starts_with("/v1/messages")) return AnthropicError;
  if (call.path == kUpdateWeightsPath) return UpdateWeightsError;
  const bool is_shared = call.path.starts_with(kModelsPath);
  return is_shared && IsFromAnthropicClient(call) ? AnthropicError : OpenAiError;
}

// Answers with `status` and records the refusal, unless `status` is OK.
void RefuseIfError(const HttpExchange& exchange, const absl::Status& status) {
  if (status.ok()) return;
  if (!exchange.admin_call.route.empty()) {
    exchange.service.log().OnAdminCall(exchange.admin_call, status);
  } else {
    exchange.service.log().OnRefused(exchange.id, exchange.call.path, status);
  }
  if (exchange.caller) {
    exchange.service.TraceRefusal(*exchange.caller, exchange.id, exchange.call.path,
                                  exchange.arrival, status);
  }
  SendError(status, exchange.error_shape, *exchange.reply);
}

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

absl::Status NoRouteError(std::string_view path) {
  if (!path.starts_with("/v1/responses/"))
    return absl::NotFoundError(absl::StrCat("there is no route ", path));
  return absl::NotFoundError(
      "this server stores no responses, so it cannot return, cancel, compact or delete one; keep "
      "each response's `output`, and send it back in `input`");
}

// Checks what the headers alone decide: the route, the key, and whether the server is stopping.
absl::Status Admit(const Access& access, const InferenceService& service, const HttpCall& call) {
  const Route* route = FindRoute(call.path);
  // A client that posts to "/" has a wrong URL, not a wrong method.
  if (route == nullptr || (route == &kPageRoute && call.method != "GET"))
    return NoRouteError(call.path);
  if (route->method != call.method)
    return absl::UnimplementedError(absl::StrCat(call.path, " takes ", route->method));
  if (route->audience == Audience::kClients)
    RETURN_IF_ERROR(access.Check(call.Header("authorization"), call.Header("x-api-key")));
  if (route->audience == Audience::kAdmins)
    RETURN_IF_ERROR(
        access.CheckAdmin([&call](const std::string& name) { return call.Header(name); }));
  return call.method == "GET" ? absl::OkStatus() : service.CheckAdmission();
}

// Runs the handler of a request that has waited for a thread, unless that is of no use any more.
absl::Status HandleQueued(const Route& route, HttpExchange& exchange) {
  RETURN_IF_ERROR(exchange.service.CheckNotCut());
  if (exchange.reply->closed()) return absl::CancelledError("the client has disconnected");
  return route.handle(exchange);
}

// Sends the request's refusal, or runs or queues its handler.
void Dispatch(const Access& access, HttpExchange exchange) {
  const HttpCall& call = exchange.call;
  exchange.id = call.Header("x-request-id");
  if (exchange.id.empty() || !IsRequestId(exchange.id)) exchange.id = RandomId();
  exchange.reply->AddHeader("X-Request-Id", exchange.id);
  if (access.serves_admin_calls() && IsAdminRoute(call.path))
    exchange.admin_call = {exchange.id, call.path};
  exchange.error_shape = ErrorShapeFor(call);
  // Anthropic's clients know the id by another header.
  if (exchange.error_shape == AnthropicError) exchange.reply->AddHeader("Request-Id", exchange.id);
  if (HandleCors(access, call, *exchange.reply)) return;
  if (exchange.service.traces() && RunsOnModel(call))
    exchange.caller = TraceContext::Read([&call](const char* name) { return call.Header(name); });
  if (!call.refusal.ok()) return RefuseIfError(exchange, call.refusal);
  const Route& route = *FindRoute(call.path);
  // GET routes, which include the probes, are answered at once, however many bodies wait to be
  // parsed.
  if (call.method == "GET") return RefuseIfError(exchange, route.handle(exchange));
  InferenceService& service = exchange.service;
  const size_t bytes = call.body.size();
  service.Offload(bytes, [&route, exchange = std::move(exchange)]() mutable {
    RefuseIfError(exchange, HandleQueued(route, exchange));
  });
}

}  // namespace

HttpServer::Handlers HttpRoutes(const Access& access, InferenceService& service,
                                AdminService& admin, absl::Duration keep_alive_interval) {
  return {
      .admit = [&access, &service](const HttpCall& call) { return Admit(access, service, call); },
      .request =
          [&access, &service, &admin, keep_alive_interval](HttpCall call,
                                                           std::shared_ptr<HttpReply> reply) {
            Dispatch(access,
                     {service, admin, std::move(call), std::move(reply), keep_alive_interval});
          }};
}

}  // namespace shardwell
