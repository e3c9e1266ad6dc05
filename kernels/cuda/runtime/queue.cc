// Staging of uploads and downloads, polling, and graph capture for Queue.
#include "kernels/cuda/runtime/queue.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "absl/time/clock.h"

namespace shardwell::cuda {
namespace {

// The pinned staging buffer has room for this many bytes, and then for a table of kMaxPieces.
constexpr size_t kStagingBytes = size_t{16} << 20;
constexpr size_t kMaxPieces = 16384;
// An upload is cut into pieces of this size, which a thread block copies with one 16-byte load for
// each thread.
constexpr size_t kPieceBytes = size_t{16} * kPlainThreads;
// Each upload is checked for overlap with every pending piece, so their number is limited.
constexpr size_t kMaxPendingPieces = 512;
// Staged bytes are aligned for the upload kernel's widest load.
constexpr size_t kStagingAlignment = 16;

constexpr absl::Duration kPollInterval = absl::Microseconds(50);
// Await spins this long before it starts to sleep. A sleep would add noticeably to a decode step,
// but is negligible in a step that is longer than this.
constexpr absl::Duration kAwaitSpin = absl::Milliseconds(100);

}  // namespace

absl::Status Poll(absl::Duration spin, absl::FunctionRef<absl::StatusOr<bool>()> done) {
  for (const absl::Time spin_end = absl::Now() + spin;;) {
    ASSIGN_OR_RETURN(const bool is_done, done());
    if (is_done) return absl::OkStatus();
    if (absl::Now() < spin_end) {
      std::this_thread::yield();
    } else {
      absl::SleepFor(kPollInterval);
    }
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
    // This launch must not be early: only an ordinary launch is sure to see all that the host has
    // written before it.
    RecordError(
        stream_->Launch(upload_.info, static_cast<int>(pieces_.size()), &params, /*early=*/false));
    staged_pieces_ += pieces_.size();
    pieces_.clear();
  }
  return *stream_;
}

absl::StatusOr<std::byte*> Queue::Stage(size_t bytes) {
  if (staged_bytes_ + bytes > kStagingBytes || staged_pieces_ + pieces_.size() == kMaxPieces) {
    RETURN_IF_ERROR(Await());
  }
  std::byte* const start = static_cast<std::byte*>(staging_.get()) + staged_bytes_;
  staged_bytes_ = RoundUp<size_t>(staged_bytes_ + bytes, kStagingAlignment);
  return start;
}

void Queue::Upload(const void* host, void* device, size_t bytes) {
  auto* to = static_cast<std::byte*>(device);
  // The pieces of one launch are copied in no particular order. So if this upload overlaps a
  // pending piece, the call of stream() below launches the pending pieces first.
  const auto overlaps = [&](const UploadPiece& piece) {
    return piece.to < to + bytes && to < piece.to + piece.bytes;
  };
  if (pieces_.size() >= kMaxPendingPieces || std::ranges::any_of(pieces_, overlaps)) stream();
  for (size_t offset = 0; offset < bytes; offset += kPieceBytes) {
    const size_t size = std::min(kPieceBytes, bytes - offset);
    const absl::StatusOr<std::byte*> staged = Stage(size);
    if (!staged.ok()) return;  // The next Await fails too.
    std::memcpy(*staged, static_cast<const std::byte*>(host) + offset, size);
    pieces_.push_back({*staged, to + offset, static_cast<int>(size)});
  }
}

// The bytes go through the staging buffer, because a copy straight to pageable memory would wait
// inside the driver.
absl::Status Queue::Download(const void* device, void* host, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kStagingBytes) {
    const size_t size = std::min(kStagingBytes, bytes - offset);
    ASSIGN_OR_RETURN(std::byte* const staged, Stage(size));
    RecordError(
        stream().Copy({staged, size, static_cast<const std::byte*>(device) + offset, size, size}));
    RETURN_IF_ERROR(Await());
    std::memcpy(static_cast<std::byte*>(host) + offset, staged, size);
  }
  return bytes > 0 ? absl::OkStatus() : Await();
}

absl::Status Queue::Await(absl::Time deadline) {
  Stream& flushed_stream = stream();
  RETURN_IF_ERROR(Poll(kAwaitSpin, [&]() -> absl::StatusOr<bool> {
    const absl::StatusOr<bool> idle = flushed_stream.Idle();
    RecordError(idle.status());
    RETURN_IF_ERROR(status_);
    // The watch is checked after the stream, because an aborted collective also leaves the stream
    // idle, with wrong results.
    if (watch_ != nullptr) RETURN_IF_ERROR(watch_->failure());
    if (!*idle && absl::Now() > deadline) return absl::DeadlineExceededError("the GPU is stuck");
    return *idle;
  }));
  staged_bytes_ = staged_pieces_ = 0;
  if (watch_ != nullptr) watch_->busy_since = 0;
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<CapturedGraph>> Queue::Capture(
    absl::FunctionRef<absl::Status()> pass) {
  Stream& flushed_stream = stream();
  RETURN_IF_ERROR(status_);
  RETURN_IF_ERROR(flushed_stream.BeginCapture());
  const size_t staged = staged_bytes_;
  capturing_ = true;
  absl::Status status = pass();
  capturing_ = false;
  // Nothing has run, so an error during the capture has broken nothing, and the queue forgets it.
  status.Update(status_);
  status_ = absl::OkStatus();
  if (staged_bytes_ != staged) status.Update(absl::InternalError("a captured pass cannot upload"));
  pieces_.clear();
  absl::StatusOr<std::unique_ptr<CapturedGraph>> recording = flushed_stream.EndCapture();
  RETURN_IF_ERROR(status);
  return recording;
}

void Queue::Replay(const CapturedGraph& recording) {
  if (status_.ok() && (watch_ == nullptr || watch_->failure().ok()))
    RecordError(stream().Replay(recording));
}

}  // namespace shardwell::cuda
