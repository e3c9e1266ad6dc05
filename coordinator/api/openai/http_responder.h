// Sends answers and errors over HTTP, no faster than the client reads them.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_HTTP_RESPONDER_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_HTTP_RESPONDER_H_

#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "base/net/http_server.h"
#include "coordinator/api/generate_call.h"
#include "coordinator/api/openai/lazy_json.h"
#include "coordinator/api/openai/openai_writer.h"

namespace shardwell {

class InferenceService;

inline constexpr std::string_view kJsonType = "application/json";

// Sends `error` as the whole response, in OpenAI's shape and with the matching HTTP status.
void SendError(const absl::Status& error, HttpReply& reply);

// Sends `body` as the whole response, piece by piece on the service's threads. `owner` is kept for
// as long as `body` may need it.
void SendJson(LazyJson body, std::shared_ptr<const void> owner, InferenceService& service,
              std::shared_ptr<HttpReply> reply);

// Returns a responder that sends what `writer` writes. An error before the first event of a stream
// is sent as an HTTP status, and a later one as the last event.
std::shared_ptr<Responder> NewHttpResponder(std::shared_ptr<OpenAiWriter> writer,
                                            InferenceService& service,
                                            std::shared_ptr<HttpReply> reply);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_HTTP_RESPONDER_H_
