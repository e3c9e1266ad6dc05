#ifndef SHARDWELL_WORKER_PROMPT_STORE_H_
#define SHARDWELL_WORKER_PROMPT_STORE_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "cache_store/directory_store.h"
#include "checkpoint/weights.h"
#include "kernels/buffer.h"
#include "proto/rank.pb.h"
#include "worker/block_restorer.h"
#include "worker/block_saver.h"

namespace shardwell {

// One rank's use of the shard store. Trouble there is counted and logged, and is never an error.
class PromptStore {
 public:
  struct Options {
    DirectoryStore::Options directory;
    ShardKind kind;            // Without its namespace,
    NamespaceInputs identity;  // which follows from this and the weights' fingerprint.
    bool writes = false;       // False if a lower rank holds the same heads.
    absl::Duration restore_wait;
    std::function<void(rank::WorkerMessage)> send;  // Must not block.
    Buffer transfer;  // Of TransferBytes, from Backend::AllocateTransfer.
  };

  static size_t TransferBytes(const ShardKind& kind);

  // Fingerprints small weights at once. Large ones are hashed in the background, and until then
  // every restore misses and every save is dropped. `weights` and `pool` must outlive the store.
  PromptStore(Options options, const WeightSource& weights, KvPool& pool);
  ~PromptStore() { closing_ = true; }

  void Save(const rank::Block& block);
  void AwaitExports() { saver_.AwaitExports(); }
  BlockRestorer& restorer() { return restorer_; }
  bool Flush(absl::Time deadline) { return saver_.Flush(deadline); }

 private:
  void Open(const WeightSource& weights);
  void Write(const rank::Block& block, const BlockSaver::Payload& payload);
  bool Read(const rank::Block& block, std::span<std::byte> payload);
  void Answer(const rank::Restore& restore, int blocks);
  void Count(absl::FunctionRef<void(rank::StoreCounters&)> change);

  const Options options_;
  std::unique_ptr<DirectoryStore> store_;  // Set once, before open_.
  std::atomic<bool> open_ = false;
  std::atomic<bool> closing_ = false;
  absl::Mutex mutex_;
  rank::StoreCounters counters_ ABSL_GUARDED_BY(mutex_);
  BlockSaver saver_;
  BlockRestorer restorer_;
  absl::Notification opened_;
  std::jthread opener_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_PROMPT_STORE_H_
