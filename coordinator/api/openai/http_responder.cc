// Maps errors to HTTP statuses, and moves a LazyJson into a connection as that makes room.
#include "coordinator/api/openai/http_responder.h"

#include <optional>
#include <string>
#include <utility>

#include "base/json.h"
#include "base/status.h"
#include "coordinator/api/inference_service.h"

namespace shardwell {
namespace {

constexpr std::string_view kEventsType = "text/event-stream";
// The size of the pieces in which a text is written. A response that fits in one has a
// Content-Length.
constexpr size_t kPieceBytes = 2 * size_t{kSendWindowBytes};

int HttpStatusOf(const absl::Status& status) {
  using Code = absl::StatusCode;
  for (const auto& [code, number] : {std::pair{Code::kInvalidArgument, 400},
                                     {Code::kUnauthenticated, 401},
                                     {Code::kNotFound, 404},
                                     {Code::kUnimplemented, 405},
                                     {Code::kOutOfRange, 413},
                                     {Code::kResourceExhausted, 429},
                                     {Code::kUnavailable, 503}}) {
    if (code == status.code()) return number;
  }
  return 500;
}

std::string ErrorBody(const absl::Status& error) {
  const int status = HttpStatusOf(error);
  const char* type = status == 401  ? "authentication_error"
                     : status < 500 ? "invalid_request_error"
                                    : "server_error";
  const std::optional<std::string> field = FieldOf(error);
  const Json param = field ? Json(*field) : Json();
  return DumpJson(
      {{"error",
        {{"message", error.message()}, {"type", type}, {"param", param}, {"code", status}}}});
}

// One text on its way into a connection. Only the action that waits for room owns it, so it is
// freed if the connection closes.
struct Transfer {
  // Writes the next piece, if any is left. Returns true if the transfer is over: the text has been
  // written, and there is room for whatever follows it.
  bool Advance() {
    if (!text.empty()) {
      std::string piece = text.Read(kPieceBytes);
      reply->SendPart(type, std::move(piece), ends_response && text.empty());
    }
    return text.empty() && (ends_response || reply->HasRoom());
  }

  InferenceService& service;
  std::shared_ptr<HttpReply> reply;
  std::string_view type;
  LazyJson text;
  std::shared_ptr<const void> owner;
  bool ends_response;
  // It is called when the transfer is over, unless that ends the response.
  std::function<void()> then;
};

// Advances `transfer` each time that there is room. Each piece is a task of its own, so that many
// large answers share the threads with new requests.
void AdvanceWhenRoom(const std::shared_ptr<Transfer>& transfer) {
  transfer->reply->WhenRoom([transfer] {
    transfer->service.Offload(/*bytes=*/0, [transfer] {
      if (!transfer->Advance()) return AdvanceWhenRoom(transfer);
      if (!transfer->ends_response) transfer->then();
    });
  });
}

class HttpResponder final : public Responder {
 public:
  HttpResponder(std::shared_ptr<OpenAiWriter> writer, InferenceService& service,
                std::shared_ptr<HttpReply> reply)
      : writer_(std::move(writer)), service_(service), reply_(std::move(reply)) {}

  bool Send(CompactResponse response, std::function<void()> resume) override {
    const bool is_last = response.message.has_usage();
    LazyJson text = writer_->Write(std::move(response));
    if (!writer_->stream()) {
      SendJson(std::move(text), writer_, service_, reply_);
      return true;
    }
    if (!stream_begun_) {
      stream_begun_ = true;
      reply_->AddHeader("Cache-Control", "no-cache");
    }
    Transfer transfer{service_, reply_,  kEventsType,      std::move(text),
                      writer_,  is_last, std::move(resume)};
    if (transfer.Advance()) return true;
    AdvanceWhenRoom(std::make_shared<Transfer>(std::move(transfer)));
    return false;
  }

  void SendError(const absl::Status& error) override {
    if (!stream_begun_) return shardwell::SendError(error, *reply_);
    reply_->SendPart(kEventsType, absl::StrCat("data: ", ErrorBody(error), "\n\n"), /*last=*/true);
  }

 private:
  const std::shared_ptr<OpenAiWriter> writer_;
  InferenceService& service_;
  const std::shared_ptr<HttpReply> reply_;
  bool stream_begun_ = false;
};

}  // namespace

void SendError(const absl::Status& error, HttpReply& reply) {
  if (absl::IsUnauthenticated(error)) reply.AddHeader("WWW-Authenticate", "Bearer");
  if (absl::IsResourceExhausted(error)) reply.AddHeader("Retry-After", "1");
  reply.Send(HttpStatusOf(error), kJsonType, ErrorBody(error));
}

void SendJson(LazyJson body, std::shared_ptr<const void> owner, InferenceService& service,
              std::shared_ptr<HttpReply> reply) {
  std::string first = body.Read(kPieceBytes);
  if (body.empty()) return reply->Send(200, kJsonType, std::move(first));
  reply->SendPart(kJsonType, std::move(first), /*last=*/false);
  AdvanceWhenRoom(
      std::make_shared<Transfer>(Transfer{service, std::move(reply), kJsonType, std::move(body),
                                          std::move(owner), /*ends_response=*/true}));
}

std::shared_ptr<Responder> NewHttpResponder(std::shared_ptr<OpenAiWriter> writer,
                                            InferenceService& service,
                                            std::shared_ptr<HttpReply> reply) {
  return std::make_shared<HttpResponder>(std::move(writer), service, std::move(reply));
}

}  // namespace shardwell
