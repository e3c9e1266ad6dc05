#include "kernels/cuda/runtime/queue.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "absl/time/clock.h"

namespace shardwell::cuda {
namespace {

constexpr size_t kStagingBytes = size_t{16} << 20;
constexpr size_t kMaxPieces = 16384;
// A block copies this much with one load for each thread.
constexpr size_t kPieceBytes = size_t{16} * kPlainThreads;
// Each upload is compared with the pieces that wait, so few may.
constexpr size_t kMaxWaitingPieces = 512;

}  // namespace

absl::Status Poll(absl::Duration spin, absl::FunctionRef<absl::StatusOr<bool>()> done) {
  for (const absl::Time naps = absl::Now() + spin;;) {
    ASSIGN_OR_RETURN(const bool is_done, done());
    if (is_done) return absl::OkStatus();
    absl::Now() < naps ? std::this_thread::yield() : absl::SleepFor(absl::Microseconds(50));
  }
}

absl::Status AwaitTransfers(Stream& stream) {
  return Poll(absl::ZeroDuration(), [&stream] { return stream.Idle(); });
}

void Watch::Fail(absl::Status why) {
  const absl::MutexLock lock(mutex_);
  failure_.Update(std::move(why));
}

absl::Status Watch::failure() const {
  const absl::MutexLock lock(mutex_);
  return failure_;
}

bool Watch::AwaitFailure(absl::Duration timeout) const {
  const auto failed = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !failure_.ok(); };
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(&failed), timeout);
}

absl::StatusOr<std::unique_ptr<Queue>> Queue::Create(Device& device) {
  std::unique_ptr<Queue> queue(new Queue(device));
  ASSIGN_OR_RETURN(queue->stream_, device.CreateStream(/*urgent=*/false));
  RETURN_IF_ERROR(queue->upload_.Find(device));
  RETURN_IF_ERROR(queue->copy_rows_.Find(device));
  ASSIGN_OR_RETURN(queue->staging_,
                   device.AllocatePinned(kStagingBytes + kMaxPieces * sizeof(UploadPiece)));
  return queue;
}

Stream& Queue::stream() {
  if (watch_ != nullptr && watch_->busy_since == 0)
    watch_->busy_since = absl::GetCurrentTimeNanos();
  if (!pieces_.empty()) {
    auto* end_of_bytes = static_cast<std::byte*>(staging_.get()) + kStagingBytes;
    UploadPiece* table = reinterpret_cast<UploadPiece*>(end_of_bytes) + staged_pieces_;
    std::ranges::copy(pieces_, table);
    const UploadParams params{table};
    // Only an ordinary launch is sure to see all that the host has written before it.
    Note(stream_->Launch(upload_.info, static_cast<int>(pieces_.size()), &params, /*early=*/false));
    staged_pieces_ += pieces_.size();
    pieces_.clear();
  }
  return *stream_;
}

absl::StatusOr<std::byte*> Queue::Stage(size_t bytes) {
  if (staged_bytes_ + bytes > kStagingBytes || staged_pieces_ + pieces_.size() == kMaxPieces) {
    RETURN_IF_ERROR(Await());
  }
  return static_cast<std::byte*>(staging_.get()) +
         std::exchange(staged_bytes_, RoundUp<size_t>(staged_bytes_ + bytes, 16));
}

void Queue::Upload(const void* host, void* device, size_t bytes) {
  auto* to = static_cast<std::byte*>(device);
  // The pieces of one launch are copied in no order.
  const auto overlaps = [&](const UploadPiece& piece) {
    return piece.to < to + bytes && to < piece.to + piece.bytes;
  };
  if (pieces_.size() >= kMaxWaitingPieces || std::ranges::any_of(pieces_, overlaps)) stream();
  for (size_t at = 0; at < bytes; at += kPieceBytes) {
    const size_t size = std::min(kPieceBytes, bytes - at);
    const absl::StatusOr<std::byte*> staged = Stage(size);
    if (!staged.ok()) return;  // The next Await fails too.
    std::memcpy(*staged, static_cast<const std::byte*>(host) + at, size);
    pieces_.push_back({*staged, to + at, static_cast<int>(size)});
  }
}

// A copy straight to pageable memory would wait inside the driver.
absl::Status Queue::Download(const void* device, void* host, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kStagingBytes) {
    const size_t size = std::min(kStagingBytes, bytes - at);
    ASSIGN_OR_RETURN(std::byte* const staged, Stage(size));
    Note(stream().Copy({staged, size, static_cast<const std::byte*>(device) + at, size, size}));
    RETURN_IF_ERROR(Await());
    std::memcpy(static_cast<std::byte*>(host) + at, staged, size);
  }
  return bytes > 0 ? absl::OkStatus() : Await();
}

absl::Status Queue::Await(absl::Time deadline) {
  Stream& flushed = stream();
  // A nap would show in a decode step, and is lost in a longer one.
  RETURN_IF_ERROR(Poll(absl::Milliseconds(100), [&]() -> absl::StatusOr<bool> {
    const absl::StatusOr<bool> idle = flushed.Idle();
    Note(idle.status());
    RETURN_IF_ERROR(status_);
    // Asked second: an aborted collective ends too, with wrong results.
    if (watch_ != nullptr) RETURN_IF_ERROR(watch_->failure());
    if (!*idle && absl::Now() > deadline) return absl::DeadlineExceededError("the GPU is stuck");
    return *idle;
  }));
  staged_bytes_ = staged_pieces_ = 0;
  if (watch_ != nullptr) watch_->busy_since = 0;
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Recording>> Queue::Capture(absl::FunctionRef<absl::Status()> pass) {
  Stream& flushed = stream();
  RETURN_IF_ERROR(status_);
  RETURN_IF_ERROR(flushed.BeginCapture());
  const size_t staged = staged_bytes_;
  capturing_ = true;
  absl::Status status = pass();
  capturing_ = false;
  // Nothing has run, so no error here has broken anything.
  status.Update(std::exchange(status_, absl::OkStatus()));
  if (staged_bytes_ != staged) status.Update(absl::InternalError("a captured pass cannot upload"));
  pieces_.clear();
  absl::StatusOr<std::unique_ptr<Recording>> recording = flushed.EndCapture();
  RETURN_IF_ERROR(status);
  return recording;
}

void Queue::Replay(const Recording& recording) {
  if (status_.ok() && (watch_ == nullptr || watch_->failure().ok()))
    Note(stream().Replay(recording));
}

}  // namespace shardwell::cuda
