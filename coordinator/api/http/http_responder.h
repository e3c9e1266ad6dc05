// Sends answers and errors over HTTP, no faster than the client reads them.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_HTTP_RESPONDER_H_
#define SHARDWELL_COORDINATOR_API_HTTP_HTTP_RESPONDER_H_

#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/net/http_server.h"
#include "coordinator/api/generate_call.h"
#include "coordinator/api/http/answer_writer.h"
#include "coordinator/api/http/http_error.h"
#include "coordinator/api/http/lazy_json.h"

namespace shardwell {

class InferenceService;

inline constexpr std::string_view kJsonType = "application/json";

// Sends `error` as the whole response, with the matching HTTP status.
void SendError(const absl::Status& error, ErrorShape shape, HttpReply& reply);

// Sends `body` as the whole response, piece by piece on the service's threads. `owner` is kept for
// as long as `body` may need it.
void SendJson(LazyJson body, std::shared_ptr<const void> owner, InferenceService& service,
              const std::shared_ptr<HttpReply>& reply);

// Sends what a writer writes. An error before the first event of a stream is sent as an HTTP
// status, and a later one as the stream's end.
class HttpResponder : public Responder {
 public:
  static std::shared_ptr<HttpResponder> ForBody(std::shared_ptr<BodyWriter> writer,
                                                ErrorShape error_shape, InferenceService& service,
                                                std::shared_ptr<HttpReply> reply);
  static std::shared_ptr<HttpResponder> ForStream(std::shared_ptr<AnswerWriter> writer,
                                                  ErrorShape error_shape, InferenceService& service,
                                                  std::shared_ptr<HttpReply> reply);

  // Makes a stream send a keep-alive whenever it has been silent for `interval`, even before its
  // first message. Call it once the request has been accepted, so that a refusal keeps its status.
  virtual void KeepAlive(absl::Duration interval) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_HTTP_RESPONDER_H_
