#ifndef SHARDWELL_WORKER_BLOCK_SAVER_H_
#define SHARDWELL_WORKER_BLOCK_SAVER_H_

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/task_queue.h"
#include "kernels/kv_pool.h"
#include "proto/step.pb.h"

namespace shardwell {

// Writes blocks behind the steps. A block leaves the pool while one step runs, so a slow store pins
// no page.
class BlockSaver {
 public:
  using Payload = absl::StatusOr<std::span<const std::byte>>;
  using Write = std::function<void(const rank::Block&, const Payload&)>;

  // `buffers` has room for `count` blocks, which is as many as may be queued.
  BlockSaver(const KvPool& pool, size_t block_bytes, std::byte* buffers, size_t count, Write write);

  // Returns false, and drops the block, unless the queue has room for it and `spare` more. Its
  // pages must stay as they are until AwaitExports has returned.
  bool Save(const rank::Block& block, size_t spare = 0);
  void AwaitExports() { exporter_.Drain(); }

  // Returns false if blocks are still queued at `deadline`.
  bool Flush(absl::Time deadline) { return exporter_.Drain(deadline) && writer_.Drain(deadline); }

 private:
  const KvPool& pool_;
  const size_t block_bytes_;
  const Write write_;
  absl::Mutex mutex_;
  // The last one freed is the next one used, so a store that keeps up touches little memory.
  std::vector<std::byte*> free_ ABSL_GUARDED_BY(mutex_);
  TaskQueue writer_;
  TaskQueue exporter_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_BLOCK_SAVER_H_
