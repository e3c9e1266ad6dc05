// The handlers of the HTTP routes. A handler that returns an error has sent nothing, and its caller
// sends the error.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_HTTP_HANDLERS_H_
#define SHARDWELL_COORDINATOR_API_HTTP_HTTP_HANDLERS_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "base/net/http_server.h"
#include "coordinator/api/http/http_error.h"
#include "coordinator/api/request_log.h"
#include "coordinator/api/tracing/trace_context.h"

namespace shardwell {

class AdminService;
class InferenceService;

inline constexpr std::string_view kModelsPath = "/v1/models";

// One HTTP request, with the means to answer it.
struct HttpExchange {
  InferenceService& service;
  AdminService& admin;
  HttpCall call;
  std::shared_ptr<HttpReply> reply;
  // The value of --sse-keep-alive-interval.
  absl::Duration keep_alive_interval;
  ErrorShape error_shape = nullptr;
  // The body's `request_id` once that has been read, or the client's X-Request-Id if it is usable,
  // or else a random id.
  std::string id;
  absl::Time arrival = absl::Now();
  // The body's `model`, once that has been read.
  std::string model;
  // This is filled in only for an administrative route.
  AdminCall admin_call;
  // This is filled in only for a request to generate or to pool, if those are traced.
  std::optional<TraceContext> caller;
};

// Returns whether the request comes from a client of Anthropic's API, by a header that they all
// send.
inline bool IsFromAnthropicClient(const HttpCall& call) {
  return call.headers.contains("anthropic-version");
}

absl::Status ServeHealth(HttpExchange& exchange);
absl::Status ServeReady(HttpExchange& exchange);
absl::Status ServeVersion(HttpExchange& exchange);
absl::Status ServeMetrics(HttpExchange& exchange);
// Answers /v1/models with the names of the model and its adapters, and /v1/models/NAME with one.
absl::Status ServeModels(HttpExchange& exchange);

absl::Status ServeTokenize(HttpExchange& exchange);
absl::Status ServeDetokenize(HttpExchange& exchange);
// These answer with the length of the prompt that the same body would give ServeResponses, and
// ServeMessages.
absl::Status ServeResponsesTokenCount(HttpExchange& exchange);
absl::Status ServeMessagesTokenCount(HttpExchange& exchange);

// These start a generation, whose answer is sent later from another thread.
absl::Status ServeCompletions(HttpExchange& exchange);
absl::Status ServeChatCompletions(HttpExchange& exchange);
absl::Status ServeResponses(HttpExchange& exchange);
absl::Status ServeMessages(HttpExchange& exchange);
// These start a request to pool, which is answered likewise.
absl::Status ServeEmbeddings(HttpExchange& exchange);
absl::Status ServeScore(HttpExchange& exchange);
absl::Status ServeRerank(HttpExchange& exchange);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_HTTP_HANDLERS_H_
