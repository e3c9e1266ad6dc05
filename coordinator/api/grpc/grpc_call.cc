// The state machine of one call: it admits the call, reads its request, and writes its messages.
#include "coordinator/api/grpc/grpc_call.h"

#include <grpcpp/alarm.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "base/host.h"
#include "base/net/limits.h"
#include "base/net/rpc.h"
#include "base/status.h"
#include "coordinator/api/grpc/metadata.h"
#include "coordinator/api/grpc/wire_format.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/request_memory.h"
#include "coordinator/api/tokenize.h"

namespace shardwell {
namespace {

// gRPC does not tell the size of a request until all of it has arrived. A small one comes with its
// headers, so one that is still arriving after this time is taken to be of the largest size.
constexpr absl::Duration kUploadCheckPeriod = absl::Milliseconds(250);
// Nor does gRPC tell whether a message is moving, so a stall is known only by the time that one
// message has taken. This leaves the largest messages some kilobytes a second.
constexpr absl::Duration kMaxTimeForMessage = absl::Hours(1);
constexpr absl::Duration kWriteCheckPeriod = absl::Minutes(1);
// What gRPC and the queue take for a waiting message, beyond its bytes.
constexpr size_t kBytesPerQueuedMessage = 256;
// A message with more logprobs than this takes milliseconds to encode, and so is offloaded.
constexpr size_t kMaxInlineLogprobs = 4096;
constexpr size_t kTypicalBytesPerLogprob = 24;

// The object stays alive until gRPC has called OnDone and the InferenceService has let go of it.
// gRPC runs no reaction inside the calls that are made with `mutex_` held.
class Call final : public grpc::ServerGenericBidiReactor,
                   public Responder,
                   public std::enable_shared_from_this<Call> {
 public:
  Call(grpc::GenericCallbackServerContext& context, InferenceService& service,
       std::atomic<size_t>& open_calls)
      : context_(context), method_(context.method()), service_(service), open_calls_(open_calls) {}

  // Begins to read the request, or refuses the call.
  void Begin(const absl::Status& access_status) {
    self_ = shared_from_this();
    if (const absl::Status admitted = Admit(access_status); !admitted.ok()) return Refuse(admitted);
    is_open_ = true;
    ++open_calls_;
    const absl::MutexLock lock(mutex_);
    is_uploading_ = true;
    CheckLater(kUploadCheckPeriod, &Call::CheckUpload);
    StartRead(&request_);
  }

  bool Send(CompactResponse response, std::function<void()> resume) override {
    const bool is_last = response.message.has_usage();
    if (encode_pooled_ != nullptr)
      return Write(encode_pooled_(std::move(response)), is_last, resume);
    const size_t logprobs = response.logprob_entries();
    if (logprobs <= kMaxInlineLogprobs)
      return Write(EncodeResponse(std::move(response), service_.model()), is_last, resume);
    service_.Offload(logprobs * kTypicalBytesPerLogprob,
                     [self = shared_from_this(), response = std::move(response), is_last,
                      resume = std::move(resume)]() mutable {
                       const ServedModel& model = self->service_.model();
                       if (self->Write(EncodeResponse(std::move(response), model), is_last, resume))
                         resume();
                     });
    return false;
  }

  void SendError(const absl::Status& error) override {
    const absl::MutexLock lock(mutex_);
    if (final_status_) return;
    // gRPC's own code for a request that is too large is RESOURCE_EXHAUSTED.
    final_status_ =
        absl::IsOutOfRange(error) ? absl::ResourceExhaustedError(error.message()) : error;
    if (unsent_.empty()) Finish(ToGrpc(*final_status_));
  }

 private:
  using Handler = absl::Status (Call::*)();
  struct Method {
    std::string_view name;
    Handler handler;
    bool is_traced = true;
  };

  absl::Status Admit(const absl::Status& access_status) {
    constexpr Method kMethods[] = {
        {"Generate", &Call::Generate</*kStream=*/false>},
        {"GenerateStream", &Call::Generate</*kStream=*/true>},
        {"Embed", &Call::Pool<v1::EmbedRequest, EncodeEmbeddings>},
        {"Score", &Call::Pool<v1::ScoreRequest, EncodeScores>},
        {"Tokenize", &Call::Compute<v1::TokenizeRequest, Tokenize>, /*is_traced=*/false},
        {"Detokenize", &Call::Compute<v1::DetokenizeRequest, Detokenize>, /*is_traced=*/false}};
    std::string_view name = method_;
    const bool is_ours = absl::ConsumePrefix(&name, "/shardwell.v1.Inference/");
    const Method* method = std::ranges::find(kMethods, name, &Method::name);
    if (!is_ours || method == std::end(kMethods))
      return absl::UnimplementedError("there is no such method");
    handler_ = method->handler;
    RETURN_IF_ERROR(access_status);
    if (service_.traces() && method->is_traced)
      caller_ = TraceContext::Read([this](const char* key) { return Metadata(context_, key); });
    RETURN_IF_ERROR(service_.CheckAdmission());
    return memory_->TryResize(kMemoryPerRequest);
  }

  void Refuse(const absl::Status& error) {
    service_.log().OnRefused(id_, method_, error);
    if (caller_) service_.TraceRefusal(*caller_, id_, method_, arrival_, error);
    SendError(error);
  }

  // Calls `check` after `delay`, in place of any check that is waiting.
  void CheckLater(absl::Duration delay, void (Call::*check)())
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    alarm_ = std::make_unique<grpc::Alarm>();
    alarm_->Set(absl::ToChronoTime(absl::Now() + delay),
                [weak = weak_from_this(), check](bool expired) {
                  if (const auto self = expired ? weak.lock() : nullptr) (*self.*check)();
                });
  }

  bool IsMessageOverdue() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return absl::Now() - message_since_ > kMaxTimeForMessage;
  }

  // Reserves memory for a request that is still arriving, or refuses it.
  void CheckUpload() {
    absl::ReleasableMutexLock lock(mutex_);
    if (!is_uploading_) return;
    absl::Status status = service_.CheckNotCut();
    if (IsMessageOverdue()) status.Update(absl::CancelledError("the request has stalled"));
    if (status.ok()) status = memory_->TryResize(kMemoryPerRequest + kMaxRequestBytes);
    if (status.ok()) return CheckLater(kUploadCheckPeriod, &Call::CheckUpload);
    is_uploading_ = false;
    lock.Release();
    Refuse(status);
  }

  // Cancels the call if its client has stopped reading.
  void CheckWrite() {
    const absl::MutexLock lock(mutex_);
    if (is_done_) return;
    if (!unsent_.empty() && IsMessageOverdue()) return context_.TryCancel();
    CheckLater(kWriteCheckPeriod, &Call::CheckWrite);
  }

  void OnReadDone(bool ok) override {
    {
      const absl::MutexLock lock(mutex_);
      // CheckUpload may have refused the call.
      if (!is_uploading_) return;
      is_uploading_ = false;
      CheckLater(kWriteCheckPeriod, &Call::CheckWrite);
    }
    if (!ok) {
      return Refuse(
          absl::CancelledError(absl::StrCat("the call was cancelled, or its request is "
                                            "missing or larger than ",
                                            kMaxRequestBytes, " bytes")));
    }
    arrival_ = absl::Now();
    const absl::Status reserved = memory_->TryResize(kMemoryPerRequest + request_.Length());
    if (!reserved.ok()) return Refuse(reserved);
    service_.Offload(request_.Length(), [self = shared_from_this()] {
      if (const absl::Status status = self->HandleQueued(); !status.ok()) self->Refuse(status);
    });
  }

  // Runs the handler of a request that has waited for a thread, unless that is of no use any more.
  absl::Status HandleQueued() {
    RETURN_IF_ERROR(service_.CheckNotCut());
    if (cancelled_) return absl::CancelledError("the call was cancelled");
    return (this->*handler_)();
  }

  // Parses the request, and frees its bytes.
  absl::Status TakeRequest(google::protobuf::Message& request) {
    grpc::ByteBuffer bytes;
    bytes.Swap(&request_);
    return DecodeRequest(bytes, *memory_, request);
  }

  template <bool kStream>
  absl::Status Generate() {
    v1::GenerateRequest request;
    RETURN_IF_ERROR(TakeRequest(request));
    if (request.request_id().empty()) request.set_request_id(id_);
    id_ = request.request_id();
    return Start(request, kStream);
  }

  // Starts a request to pool, whose answer `kEncode` encodes.
  template <typename Request, auto kEncode>
  absl::Status Pool() {
    Request request;
    RETURN_IF_ERROR(TakeRequest(request));
    if (request.options().request_id().empty()) request.mutable_options()->set_request_id(id_);
    id_ = request.options().request_id();
    encode_pooled_ = kEncode;
    return Start(request, /*stream=*/false);
  }

  template <typename Request>
  absl::Status Start(const Request& request, bool stream) {
    ASSIGN_OR_RETURN(auto report_end,
                     service_.Start(request, {.route = method_,
                                              .stream = stream,
                                              .arrival = arrival_,
                                              .caller = caller_.value_or(TraceContext()),
                                              .memory = memory_,
                                              .encodes_whole_messages = true,
                                              .responder = shared_from_this()}));
    OnEnd(std::move(report_end));
    return absl::OkStatus();
  }

  // Has `report_end` called when the call is done, even if it is already.
  void OnEnd(InferenceService::EndReporter report_end) {
    absl::ReleasableMutexLock lock(mutex_);
    if (!is_done_) {
      report_end_ = std::move(report_end);
      return;
    }
    lock.Release();
    report_end(/*sent_whole=*/!cancelled_);
  }

  // Answers with the result of `kCompute`, which takes a `Request`.
  template <typename Request, auto kCompute>
  absl::Status Compute() {
    Request request;
    RETURN_IF_ERROR(TakeRequest(request));
    ASSIGN_OR_RETURN(const auto response, kCompute(request, service_.model(), *memory_));
    OnEnd(service_.LogIfCut(id_, method_));
    Write(EncodeMessage(response), /*is_last=*/true, /*resume=*/nullptr);
    return absl::OkStatus();
  }

  // Queues a message, since gRPC allows one write at a time. It returns what Responder::Send does.
  bool Write(grpc::ByteBuffer bytes, bool is_last, const std::function<void()>& resume) {
    const absl::MutexLock lock(mutex_);
    if (final_status_) return false;
    if (is_last) final_status_ = absl::OkStatus();
    unsent_bytes_ += bytes.Length() + kBytesPerQueuedMessage;
    unsent_.emplace_back().Swap(&bytes);
    if (unsent_.size() == 1) WriteNextOrFinish();
    if (is_last || unsent_bytes_ < kSendWindowBytes) return true;
    resume_ = resume;
    return false;
  }

  // Starts to write the first queued message. If there is none and no more will come, it finishes
  // the call.
  void WriteNextOrFinish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    message_since_ = absl::Now();
    if (unsent_.empty()) {
      if (final_status_) Finish(ToGrpc(*final_status_));
    } else if (unsent_.size() == 1 && final_status_ && final_status_->ok()) {
      // With the status in the same write, a client that has the whole answer has not cancelled.
      StartWriteAndFinish(&unsent_.front(), grpc::WriteOptions(), grpc::Status::OK);
    } else {
      StartWrite(&unsent_.front());
    }
  }

  void OnWriteDone(bool ok) override {
    const auto keep_alive = shared_from_this();
    absl::ReleasableMutexLock lock(mutex_);
    unsent_bytes_ -= unsent_.front().Length() + kBytesPerQueuedMessage;
    unsent_.pop_front();
    if (!ok) {
      cancelled_ = true;
      unsent_.clear();
      final_status_ = absl::CancelledError("the call was cancelled");
    }
    WriteNextOrFinish();
    if (!resume_ || unsent_bytes_ >= kSendWindowBytes) return;
    const std::function<void()> resume = std::exchange(resume_, nullptr);
    lock.Release();
    resume();
  }

  // gRPC also calls this when the call's deadline passes.
  void OnCancel() override {
    const auto keep_alive = shared_from_this();
    cancelled_ = true;
    SendError(absl::CancelledError("the call was cancelled"));
  }

  void OnDone() override {
    // This drops gRPC's reference on return, which may destroy this object.
    const auto last = std::move(self_);
    absl::ReleasableMutexLock lock(mutex_);
    is_done_ = true;
    resume_ = nullptr;
    unsent_.clear();
    const InferenceService::EndReporter report_end = std::exchange(report_end_, nullptr);
    lock.Release();
    if (report_end) report_end(/*sent_whole=*/!cancelled_);
    if (is_open_) --open_calls_;
  }

  // It is valid until OnDone.
  grpc::GenericCallbackServerContext& context_;
  const std::string method_;
  InferenceService& service_;
  std::atomic<size_t>& open_calls_;
  const std::shared_ptr<MemoryReservation> memory_ =
      std::make_shared<MemoryReservation>(service_.budget());
  // The reference that is held on gRPC's behalf, from Begin until OnDone.
  std::shared_ptr<Call> self_;
  // Whether the call counts in `open_calls_`.
  bool is_open_ = false;
  Handler handler_ = nullptr;
  // This is set only for a call to pool.
  grpc::ByteBuffer (*encode_pooled_)(CompactResponse) = nullptr;
  // The request's own id once that has been read, and until then a random one.
  std::string id_ = RandomId();
  grpc::ByteBuffer request_;
  // When the request had been read, and until then when the call began.
  absl::Time arrival_ = absl::Now();
  // This is set only for a call to generate or to pool, and only if those are traced.
  std::optional<TraceContext> caller_;
  std::atomic<bool> cancelled_ = false;

  absl::Mutex mutex_;
  bool is_uploading_ ABSL_GUARDED_BY(mutex_) = false;
  std::unique_ptr<grpc::Alarm> alarm_ ABSL_GUARDED_BY(mutex_);
  // When the message that is being read or written began.
  absl::Time message_since_ ABSL_GUARDED_BY(mutex_) = absl::Now();
  // The first of these messages is always being written.
  std::deque<grpc::ByteBuffer> unsent_ ABSL_GUARDED_BY(mutex_);
  size_t unsent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::function<void()> resume_ ABSL_GUARDED_BY(mutex_);
  // This is set once the last message or an error has come.
  std::optional<absl::Status> final_status_ ABSL_GUARDED_BY(mutex_);
  InferenceService::EndReporter report_end_ ABSL_GUARDED_BY(mutex_);
  bool is_done_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

grpc::ServerGenericBidiReactor* ServeGrpcCall(grpc::GenericCallbackServerContext& context,
                                              const absl::Status& access_status,
                                              InferenceService& service,
                                              std::atomic<size_t>& open_calls) {
  const auto call = std::make_shared<Call>(context, service, open_calls);
  call->Begin(access_status);
  return call.get();
}

}  // namespace shardwell
