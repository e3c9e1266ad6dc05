#include "coordinator/api/http_routes.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "base/json.h"
#include "base/status.h"
#include "coordinator/api/completions.h"
#include "coordinator/api/request.h"

namespace shardwell {
namespace {

using ReplyPtr = std::shared_ptr<HttpReply>;

std::string ErrorBody(int status, const std::string& message) {
  const char* type = status < 500 ? "invalid_request_error" : "server_error";
  return DumpJson(
      {{"error", {{"message", message}, {"type", type}, {"param", nullptr}, {"code", status}}}});
}

int HttpStatusOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return 400;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

std::string ErrorBodyOf(const absl::Status& status) {
  return ErrorBody(HttpStatusOf(status), std::string(status.message()));
}

void SendIfError(const absl::Status& status, HttpReply& reply) {
  if (!status.ok()) reply.Send(HttpStatusOf(status), ErrorBodyOf(status));
}

absl::StatusOr<Json> ParseBody(const HttpCall& call, const ServedModel& model) {
  ASSIGN_OR_RETURN(Json body, ParseJson(call.body));
  if (!body.is_object()) return Invalid("the body must be a JSON object");
  std::string name;
  RETURN_IF_ERROR(ReadField(body, "model", &name));
  if (!name.empty() && name != model.info.name()) {
    return absl::NotFoundError(absl::StrCat("the model `", name.substr(0, 200),
                                            "` does not exist; this server has `",
                                            model.info.name(), "`"));
  }
  return body;
}

absl::Status Health(InferenceService& /*service*/, const HttpCall& /*call*/,
                    const ReplyPtr& reply) {
  reply->Send(200, R"({"status":"ok"})");
  return absl::OkStatus();
}

absl::Status Ready(InferenceService& service, const HttpCall& call, const ReplyPtr& reply) {
  return service.ready() ? Health(service, call, reply)
                         : absl::UnavailableError("the model is not ready");
}

absl::Status Models(InferenceService& service, const HttpCall& /*call*/, const ReplyPtr& reply) {
  const v1::ModelInfo& info = service.model().info;
  const Json model = {{"id", info.name()},
                      {"object", "model"},
                      {"created", 0},
                      {"owned_by", "shardwell"},
                      {"max_model_len", info.max_model_len()}};
  reply->Send(200, DumpJson({{"object", "list"}, {"data", Json::array({model})}}));
  return absl::OkStatus();
}

absl::Status TokenizeText(InferenceService& service, const HttpCall& call, const ReplyPtr& reply) {
  ASSIGN_OR_RETURN(const Json body, ParseBody(call, service.model()));
  std::string prompt;
  bool add_special_tokens = true;
  RETURN_IF_ERROR(RequireField(body, "prompt", &prompt));
  RETURN_IF_ERROR(ReadField(body, "add_special_tokens", &add_special_tokens));
  ASSIGN_OR_RETURN(const auto ids, Tokenize(service.model(), prompt, add_special_tokens));
  reply->Send(200, DumpJson({{"count", ids.size()},
                             {"max_model_len", service.model().info.max_model_len()},
                             {"tokens", ids}}));
  return absl::OkStatus();
}

absl::Status Completions(InferenceService& service, const HttpCall& call, const ReplyPtr& reply) {
  ASSIGN_OR_RETURN(const Json body, ParseBody(call, service.model()));
  ASSIGN_OR_RETURN(const CompletionRequest request, ParseCompletionRequest(body));
  // An error before the first event can still be an HTTP status.
  auto on_response = [writer = CompletionWriter(service.model(), request), reply,
                      stream = request.stream,
                      begun = false](const absl::StatusOr<v1::GenerateResponse>& response) mutable {
    if (!response.ok() && begun) {
      reply->SendEvents(absl::StrCat("data: ", ErrorBodyOf(response.status()), "\n\n"),
                        /*last=*/true);
    } else if (!response.ok()) {
      SendIfError(response.status(), *reply);
    } else if (stream) {
      begun = true;
      reply->SendEvents(writer.Events(*response), response->has_usage());
    } else {
      reply->Send(200, writer.Whole(*response));
    }
  };
  ASSIGN_OR_RETURN(auto cancel,
                   service.Generate(request.generate, request.stream, std::move(on_response)));
  reply->OnDisconnect(std::move(cancel));
  return absl::OkStatus();
}

struct Route {
  std::string_view method;
  std::string_view path;
  // On an error it has sent nothing.
  absl::Status (*handle)(InferenceService&, const HttpCall&, const ReplyPtr&);
};

constexpr Route kRoutes[] = {{"GET", "/health", Health},
                             {"GET", "/ready", Ready},
                             {"GET", "/v1/models", Models},
                             {"POST", "/tokenize", TokenizeText},
                             {"POST", "/v1/completions", Completions}};

void Dispatch(InferenceService& service, HttpCall call, const ReplyPtr& reply) {
  const auto* route = std::ranges::find(kRoutes, call.path, &Route::path);
  if (route == std::end(kRoutes)) {
    return reply->Send(404, ErrorBody(404, absl::StrCat("there is no route ", call.path)));
  }
  if (route->method != call.method) {
    return reply->Send(405, ErrorBody(405, absl::StrCat(call.path, " takes ", route->method)));
  }
  // Probes are answered at once, however long the queue for request bodies is.
  if (call.method == "GET") return SendIfError(route->handle(service, call, reply), *reply);
  const size_t bytes = call.body.size();
  SendIfError(
      service.Offload(bytes, [&service, route, call = std::move(call),
                              reply] { SendIfError(route->handle(service, call, reply), *reply); }),
      *reply);
}

}  // namespace

HttpServer::Handlers HttpRoutes(InferenceService& service) {
  return {.request = std::bind_front(Dispatch, std::ref(service)), .error_body = ErrorBody};
}

}  // namespace shardwell
