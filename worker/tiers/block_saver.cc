#include "worker/tiers/block_saver.h"

#include <iterator>
#include <utility>

#include "absl/time/clock.h"

namespace shardwell {
namespace {

// The history is cleared when it reaches this size, which is more blocks than a pool holds.
constexpr size_t kMaxHistoryBlocks = size_t{1} << 17;
constexpr size_t kMaxToRefresh = 4096;

}  // namespace

BlockSaver::BlockSaver(Options options) : options_(std::move(options)) {
  for (int i = 0; i < options_.writers; ++i) threads_.emplace_back([this] { WriterLoop(); });
}

BlockSaver::~BlockSaver() {
  const absl::MutexLock lock(mutex_);
  closing_ = true;
  changed_.SignalAll();
}

BlockSaver::Order BlockSaver::OrderOf(const rank::Block& block, Priority priority) const {
  return {priority, options_.latest_first ? -block.start() : block.start(), block.key()};
}

BlockSaver::Order BlockSaver::OrderOf(const rank::Block& block) const {
  if (block.reused()) return OrderOf(block, Priority::kReused);
  return OrderOf(block, block.behind_window() ? Priority::kBehindWindow : Priority::kNew);
}

BlockSaver::History& BlockSaver::HistoryOf(const rank::Block& block) {
  if (history_.size() == kMaxHistoryBlocks) history_.clear();
  return history_[block.key()];
}

bool BlockSaver::WantsReused(const rank::Block& block) {
  // If the block is still queued from its first offer, it gains the priority of a reused block.
  for (const Priority priority : {Priority::kNew, Priority::kBehindWindow}) {
    if (auto node = queue_.extract(OrderOf(block, priority))) {
      node.key() = OrderOf(block);
      queue_.insert(std::move(node));
    }
  }
  History& history = HistoryOf(block);
  const absl::Time now = absl::Now();
  if (now < history.next_try || queue_.contains(OrderOf(block))) return false;
  history.next_try = now + options_.recheck;
  if (!history.missing && to_refresh_.size() < kMaxToRefresh) {
    to_refresh_.push_back(block);
    changed_.Signal();
  }
  return history.missing;
}

bool BlockSaver::Wants(const rank::Block& block) {
  const absl::MutexLock lock(mutex_);
  if (block.reused() && !WantsReused(block)) return false;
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
  HistoryOf(block) = {.missing = false, .next_try = absl::Now() + options_.recheck};
  queue_[OrderOf(block)] = {block, std::move(bytes)};
  changed_.Signal();
}

void BlockSaver::NoteStored(const rank::Block& block) {
  const absl::MutexLock lock(mutex_);
  HistoryOf(block) = {.missing = false, .next_try = absl::Now() + options_.recheck};
}

void BlockSaver::Repair(const rank::Block& block, HostBlockPtr bytes) {
  const absl::MutexLock lock(mutex_);
  // The last place may have been promised by Wants to a block that is yet to be added.
  if (queue_.size() + writing_ + 1 >= options_.capacity) return;
  queue_[OrderOf(block)] = {block, std::move(bytes)};
  changed_.Signal();
}

// A block that has never been hit is tried again at its first hit, however soon that comes.
void BlockSaver::Drop(const rank::Block& block) {
  HistoryOf(block) = {
      .missing = true,
      .next_try = block.reused() ? absl::Now() + options_.recheck : absl::InfinitePast()};
  options_.dropped(block);
}

void BlockSaver::RefreshNext() {
  const rank::Block block = std::move(to_refresh_.front());
  to_refresh_.pop_front();
  mutex_.unlock();
  const bool stored = options_.refresh(block);
  mutex_.lock();
  if (!stored) HistoryOf(block) = {.missing = true};
}

bool BlockSaver::Flush(absl::Time deadline) {
  const auto idle = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return queue_.empty() && writing_ == 0;
  };
  const absl::MutexLock lock(mutex_);
  flushing_ = true;
  changed_.SignalAll();
  if (!mutex_.AwaitWithDeadline(absl::Condition(&idle), deadline)) return false;
  flushing_ = false;
  return true;
}

void BlockSaver::WriterLoop() {
  const absl::MutexLock lock(mutex_);
  while (!closing_) {
    if (!to_refresh_.empty() && !flushing_) RefreshNext();
    if (queue_.empty() || (!flushing_ && absl::Now() < next_write_)) {
      if (closing_ || (!to_refresh_.empty() && !flushing_)) continue;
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
