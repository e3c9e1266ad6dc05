#include "worker/tiers/store_counters.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"

namespace shardwell {
namespace {

void CountMiss(const absl::Status& cause, v1::MissCauses& misses) {
  if (absl::IsNotFound(cause)) {
    misses.set_absent(misses.absent() + 1);
  } else if (absl::IsDataLoss(cause)) {
    misses.set_corrupt(misses.corrupt() + 1);
  } else if (absl::IsUnimplemented(cause)) {
    misses.set_newer(misses.newer() + 1);
  } else if (absl::IsDeadlineExceeded(cause)) {
    misses.set_late(misses.late() + 1);
  } else {
    LOG_EVERY_N_SEC(WARNING, kWarnEverySeconds) << "not restoring a block: " << cause.message();
    misses.set_failed(misses.failed() + 1);
  }
}

}  // namespace

StoreCounters::StoreCounters(std::function<void(rank::WorkerMessage)> send, size_t host_bytes)
    : send_(std::move(send)) {
  const absl::MutexLock lock(mutex_);
  status_.set_host_bytes(static_cast<int64_t>(host_bytes));
  Send();
}

void StoreCounters::OnTraffic(const ShardStore::Traffic& traffic) {
  const absl::MutexLock lock(mutex_);
  status_.set_read_bytes(status_.read_bytes() + static_cast<int64_t>(traffic.read_bytes));
  status_.set_written_bytes(status_.written_bytes() + static_cast<int64_t>(traffic.written_bytes));
  status_.set_collected(status_.collected() + static_cast<int64_t>(traffic.collected_shards));
  if (!traffic.corrupt.ok()) {
    LOG_EVERY_N_SEC(WARNING, kWarnEverySeconds)
        << "not using a shard: " << traffic.corrupt.message();
    status_.set_corrupt(status_.corrupt() + 1);
  }
  // The byte counts need no message of their own: they are sent when their restore or save ends.
  if (traffic.collected_shards > 0 || !traffic.corrupt.ok()) Send();
}

void StoreCounters::OnSaved(absl::Duration elapsed) {
  const absl::MutexLock lock(mutex_);
  status_.set_saved(status_.saved() + 1);
  status_.set_save_seconds(status_.save_seconds() + absl::ToDoubleSeconds(elapsed));
  Send();
}

void StoreCounters::OnDropped(int shards) {
  const absl::MutexLock lock(mutex_);
  status_.set_dropped(status_.dropped() + shards);
  Send();
}

// A block that the other rank has evicted meanwhile is a miss, and no failure.
void StoreCounters::OnFetched(const absl::Status& outcome, size_t bytes) {
  const absl::MutexLock lock(mutex_);
  if (outcome.ok())
    status_.set_fetched_bytes(status_.fetched_bytes() + static_cast<int64_t>(bytes));
  if (outcome.ok() || absl::IsNotFound(outcome)) return;
  LOG_EVERY_N_SEC(WARNING, kWarnEverySeconds) << "not fetching a shard from " << outcome.message();
  status_.set_failed_fetches(status_.failed_fetches() + 1);
  if (absl::IsDataLoss(outcome)) status_.set_corrupt(status_.corrupt() + 1);
  Send();
}

void StoreCounters::OnPrefetched() {
  const absl::MutexLock lock(mutex_);
  status_.set_prefetched(status_.prefetched() + 1);
  Send();
}

void StoreCounters::OnRestored(const BlockRestorer::Answer& answer) {
  const rank::Restored& restored = answer.restored;
  const double seconds = absl::ToDoubleSeconds(answer.elapsed);
  const auto count = [&](int blocks) { return answer.takes_last ? std::min(blocks, 1) : blocks; };
  const absl::MutexLock lock(mutex_);
  status_.set_restored(status_.restored() + count(restored.blocks()));
  if (answer.takes_last) {
    status_.set_restored_snapshots(status_.restored_snapshots() + count(restored.blocks()));
  }
  status_.set_missed(status_.missed() + answer.missed);
  status_.set_host_hits(status_.host_hits() + count(restored.host_blocks()));
  status_.set_peer_hits(status_.peer_hits() +
                        count(restored.host_or_peer_blocks() - restored.host_blocks()));
  status_.set_inexact_hits(status_.inexact_hits() +
                           count(restored.blocks() - restored.exact_blocks()));
  status_.set_restores(status_.restores() + 1);
  status_.set_restore_seconds(status_.restore_seconds() + seconds);
  status_.set_longest_restore_seconds(std::max(status_.longest_restore_seconds(), seconds));
  if (answer.missed > 0) CountMiss(answer.cause, *status_.mutable_misses());
  Send();
}

void StoreCounters::Send() {
  rank::WorkerMessage message;
  *message.mutable_store_status() = status_;
  send_(std::move(message));
}

}  // namespace shardwell
