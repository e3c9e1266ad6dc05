#ifndef SHARDWELL_WORKER_BLOCK_SAVER_H_
#define SHARDWELL_WORKER_BLOCK_SAVER_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <span>
#include <utility>

#include "absl/time/time.h"
#include "base/task_queue.h"
#include "kernels/kv_pool.h"
#include "proto/step.pb.h"

namespace shardwell {

// Writes blocks behind the steps. A block leaves the pool at once, so a slow store pins no page.
class BlockSaver {
 public:
  using Write = std::function<void(const rank::Block&, std::span<const std::byte> payload)>;

  BlockSaver(const KvPool& pool, size_t block_bytes, size_t max_queued_bytes, Write write)
      : pool_(pool),
        block_bytes_(block_bytes),
        max_queued_(std::max<size_t>(max_queued_bytes / block_bytes, 2)),
        write_(std::move(write)) {}

  // Returns false, and drops the block, if the queue is full. Call between steps.
  bool Save(const rank::Block& block);

  // Returns false if blocks are still queued at `deadline`.
  bool Flush(absl::Time deadline) { return writer_.Drain(deadline); }

 private:
  const KvPool& pool_;
  const size_t block_bytes_;
  const size_t max_queued_;
  const Write write_;
  std::atomic<size_t> queued_ = 0;
  TaskQueue writer_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_BLOCK_SAVER_H_
