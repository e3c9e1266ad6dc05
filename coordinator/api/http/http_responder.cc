// Moves a LazyJson into a connection as that makes room.
#include "coordinator/api/http/http_responder.h"

#include <functional>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "base/json.h"
#include "coordinator/api/inference_service.h"

namespace shardwell {
namespace {

constexpr std::string_view kEventsType = "text/event-stream";
// The size of the pieces in which a text is written. A response that fits in one has a
// Content-Length.
constexpr size_t kPieceBytes = 2 * size_t{kSendWindowBytes};

// Calls `write_piece` each time that `reply` has room, until it returns true. Each piece is a task
// of its own, so that many large answers share the threads with new requests. `write_piece` is
// dropped if the connection closes.
void WriteWhenRoom(InferenceService& service, const std::shared_ptr<HttpReply>& reply,
                   const std::function<bool()>& write_piece) {
  reply->WhenRoom([&service, reply, write_piece] {
    service.Offload(/*bytes=*/0, [&service, reply, write_piece] {
      if (!write_piece()) WriteWhenRoom(service, reply, write_piece);
    });
  });
}

// Sends an answer that is not streamed.
class BodyResponder final : public HttpResponder {
 public:
  BodyResponder(std::shared_ptr<BodyWriter> writer, ErrorShape error_shape,
                InferenceService& service, std::shared_ptr<HttpReply> reply)
      : writer_(std::move(writer)),
        error_shape_(error_shape),
        service_(service),
        reply_(std::move(reply)) {}

  bool Send(CompactResponse response, std::function<void()> /*resume*/) override {
    SendJson(writer_->Write(std::move(response)), writer_, service_, reply_);
    return true;
  }
  void SendError(const absl::Status& error) override {
    shardwell::SendError(error, error_shape_, *reply_);
  }
  // A byte before the answer would fix the HTTP status, and the body has no place for an error.
  void KeepAlive(absl::Duration /*interval*/) override {}

 private:
  const std::shared_ptr<BodyWriter> writer_;
  const ErrorShape error_shape_;
  InferenceService& service_;
  const std::shared_ptr<HttpReply> reply_;
};

// Sends a stream. Keep-alives come from another thread than the messages, and so it has a lock.
class StreamResponder final : public HttpResponder,
                              public std::enable_shared_from_this<StreamResponder> {
 public:
  StreamResponder(std::shared_ptr<AnswerWriter> writer, ErrorShape error_shape,
                  InferenceService& service, std::shared_ptr<HttpReply> reply)
      : writer_(std::move(writer)),
        error_shape_(error_shape),
        service_(service),
        reply_(std::move(reply)) {}

  bool Send(CompactResponse response, std::function<void()> resume) override {
    const absl::MutexLock lock(mutex_);
    ended_ = response.message.has_usage();
    SendEvents(writer_->Write(std::move(response)));
    if (waits_for_room_ && !ended_) resume_ = std::move(resume);
    return !waits_for_room_;
  }

  void SendError(const absl::Status& error) override {
    const absl::MutexLock lock(mutex_);
    ended_ = true;
    if (!begun_) return shardwell::SendError(error, error_shape_, *reply_);
    SendEvents(writer_->WriteError(error));
  }

  size_t kept_output_bytes() const override {
    const absl::MutexLock lock(mutex_);
    return writer_->kept_output_bytes();
  }

  void KeepAlive(absl::Duration interval) override {
    reply_->OnSilence(interval, [&service = service_, weak = weak_from_this()] {
      service.Offload(/*bytes=*/0, [weak] {
        if (const auto self = weak.lock()) self->SendKeepAlive();
      });
    });
  }

 private:
  void SendKeepAlive() {
    const absl::MutexLock lock(mutex_);
    if (!ended_ && !waits_for_room_) SendEvents(writer_->WriteKeepAlive());
  }

  // Sends `events` after those that wait, as far as there is room, and the rest later.
  void SendEvents(LazyJson events) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!begun_) reply_->AddHeader("Cache-Control", "no-cache");
    begun_ = true;
    unsent_.Append(std::move(events));
    if (waits_for_room_ || WritePiece()) return;
    waits_for_room_ = true;
    WriteWhenRoom(service_, reply_, [self = shared_from_this()] { return self->OnRoom(); });
  }

  // Writes the next piece, if any is left. Returns true if all has been written, and there is room
  // for whatever follows.
  bool WritePiece() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!unsent_.empty()) {
      std::string piece = unsent_.Read(kPieceBytes);
      reply_->SendPart(kEventsType, std::move(piece), /*last=*/ended_ && unsent_.empty());
    }
    return unsent_.empty() && (ended_ || reply_->HasRoom());
  }

  // Writes like WritePiece, and asks for the next message once that returns true.
  bool OnRoom() {
    std::function<void()> resume;
    {
      const absl::MutexLock lock(mutex_);
      if (!WritePiece()) return false;
      waits_for_room_ = false;
      resume.swap(resume_);
    }
    if (resume) resume();
    return true;
  }

  mutable absl::Mutex mutex_;
  const std::shared_ptr<AnswerWriter> writer_ ABSL_PT_GUARDED_BY(mutex_);
  const ErrorShape error_shape_;
  InferenceService& service_;
  const std::shared_ptr<HttpReply> reply_;
  LazyJson unsent_ ABSL_GUARDED_BY(mutex_);
  // This is set while a message is not sent whole, or leaves no room for the next.
  std::function<void()> resume_ ABSL_GUARDED_BY(mutex_);
  bool waits_for_room_ ABSL_GUARDED_BY(mutex_) = false;
  // Whether the writer has given the stream's first events, and its last.
  bool begun_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void SendError(const absl::Status& error, ErrorShape shape, HttpReply& reply) {
  if (absl::IsUnauthenticated(error)) reply.AddHeader("WWW-Authenticate", "Bearer");
  if (absl::IsResourceExhausted(error)) reply.AddHeader("Retry-After", "1");
  reply.Send(HttpStatusOf(error), kJsonType, DumpJson(shape(error)));
}

void SendJson(LazyJson body, std::shared_ptr<const void> owner, InferenceService& service,
              const std::shared_ptr<HttpReply>& reply) {
  std::string first = body.Read(kPieceBytes);
  if (body.empty()) return reply->Send(200, kJsonType, std::move(first));
  reply->SendPart(kJsonType, std::move(first), /*last=*/false);
  const auto rest = std::make_shared<LazyJson>(std::move(body));
  WriteWhenRoom(service, reply, [rest, owner = std::move(owner), reply] {
    std::string piece = rest->Read(kPieceBytes);
    reply->SendPart(kJsonType, std::move(piece), /*last=*/rest->empty());
    return rest->empty();
  });
}

std::shared_ptr<HttpResponder> HttpResponder::ForBody(std::shared_ptr<BodyWriter> writer,
                                                      ErrorShape error_shape,
                                                      InferenceService& service,
                                                      std::shared_ptr<HttpReply> reply) {
  return std::make_shared<BodyResponder>(std::move(writer), error_shape, service, std::move(reply));
}

std::shared_ptr<HttpResponder> HttpResponder::ForStream(std::shared_ptr<AnswerWriter> writer,
                                                        ErrorShape error_shape,
                                                        InferenceService& service,
                                                        std::shared_ptr<HttpReply> reply) {
  return std::make_shared<StreamResponder>(std::move(writer), error_shape, service,
                                           std::move(reply));
}

}  // namespace shardwell
