#include "worker/block_saver.h"

#include <iterator>
#include <utility>

#include "absl/time/clock.h"

namespace shardwell {
namespace {

// More blocks than a pool holds.
constexpr size_t kMaxDroppedKeys = size_t{1} << 17;

}  // namespace

BlockSaver::BlockSaver(Options options) : options_(std::move(options)) {
  for (int i = 0; i < options_.writers; ++i) threads_.emplace_back([this] { WriteQueued(); });
}

BlockSaver::~BlockSaver() {
  const absl::MutexLock lock(mutex_);
  closing_ = true;
  changed_.SignalAll();
}

BlockSaver::Order BlockSaver::OrderOf(const rank::Block& block) {
  if (block.reused()) return {0, block.start(), block.key()};
  return {block.passed() ? 2 : 1, block.start(), block.key()};
}

bool BlockSaver::Wants(const rank::Block& block) {
  const absl::MutexLock lock(mutex_);
  if (block.reused() && !dropped_keys_.contains(block.key())) {
    for (const int rank : {1, 2}) {
      if (auto node = queue_.extract({rank, block.start(), block.key()})) {
        node.key() = OrderOf(block);
        queue_.insert(std::move(node));
      }
    }
    return false;
  }
  if (queue_.size() + writing_ < options_.capacity) return true;
  if (queue_.empty() || queue_.rbegin()->first < OrderOf(block)) {
    Drop(block);
    return false;
  }
  Drop(queue_.rbegin()->second.block);
  queue_.erase(std::prev(queue_.end()));
  return true;
}

void BlockSaver::Add(const rank::Block& block, HostBlockPtr bytes) {
  const absl::MutexLock lock(mutex_);
  if (bytes == nullptr) return Drop(block);
  dropped_keys_.erase(block.key());
  queue_[OrderOf(block)] = {block, std::move(bytes)};
  changed_.Signal();
}

void BlockSaver::Drop(const rank::Block& block) {
  if (dropped_keys_.size() == kMaxDroppedKeys) dropped_keys_.clear();
  dropped_keys_.insert(block.key());
  options_.dropped(block);
}

bool BlockSaver::Flush(absl::Time deadline) {
  const auto idle = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return queue_.empty() && writing_ == 0;
  };
  const absl::MutexLock lock(mutex_);
  flushing_ = true;
  changed_.SignalAll();
  return mutex_.AwaitWithDeadline(absl::Condition(&idle), deadline);
}

void BlockSaver::WriteQueued() {
  const absl::MutexLock lock(mutex_);
  while (!closing_) {
    if (queue_.empty() || (!flushing_ && absl::Now() < next_write_)) {
      changed_.WaitWithDeadline(&mutex_, queue_.empty() ? absl::InfiniteFuture() : next_write_);
      continue;
    }
    Queued next = std::move(queue_.extract(queue_.begin()).mapped());
    next_write_ = absl::Now() + options_.interval;
    ++writing_;
    mutex_.unlock();
    const bool saved = options_.write(next.block, *next.bytes);
    next.bytes = nullptr;
    mutex_.lock();
    --writing_;
    if (!saved) Drop(next.block);
  }
}

}  // namespace shardwell
