#ifndef SHARDWELL_WORKER_PROMPT_STORE_H_
#define SHARDWELL_WORKER_PROMPT_STORE_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <thread>
#include <vector>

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
    ByClass<ShardKind> kinds;  // With no layers for a class that is absent, and no namespace,
    NamespaceInputs identity;  // which follows from this and the weights' fingerprint.
    int rank = 0;
    int window = 0;  // Of LayerClass::kWindow.
    absl::Duration restore_wait;
    std::function<void(rank::WorkerMessage)> send;  // Must not block.
    Buffer transfer;  // Of TransferBytes, from Backend::AllocateTransfer.
  };

  static size_t TransferBytes(const Options& options);

  // Fingerprints small weights at once. Large ones are hashed in the background, and until then
  // every restore misses and every save is dropped. `head` is null unless an MTP head has weights
  // of its own. The last three must outlive the store.
  PromptStore(Options options, const WeightSource& weights, const WeightSource* head,
              const KvPools& pools);
  ~PromptStore() { closing_ = true; }

  void Save(const rank::Block& block);
  void AwaitExports();
  BlockRestorer& restorer() { return restorer_; }
  bool Flush(absl::Time deadline);

 private:
  absl::Status Open(const WeightSource& weights, const WeightSource* head);
  bool Writes(LayerClass layer_class) const;
  // The class that a block names, and any that go with it.
  std::vector<LayerClass> ClassesOf(const rank::Block& block) const;
  void Write(LayerClass layer_class, const rank::Block& block, const BlockSaver::Payload& payload);
  bool Read(const rank::Block& block, std::span<std::byte> payload);
  absl::Status Import(const rank::Block& block, const std::byte* payload);
  void Answer(const rank::Restore& restore, int blocks);
  void Count(absl::FunctionRef<void(rank::StoreCounters&)> change);

  const Options options_;
  const KvPools& pools_;
  DirectoryStore store_{options_.directory};
  ByClass<ShardKind> kinds_;  // Set once, before open_.
  std::atomic<bool> open_ = false;
  std::atomic<bool> closing_ = false;
  absl::Mutex mutex_;
  rank::StoreCounters counters_ ABSL_GUARDED_BY(mutex_);
  ByClass<std::optional<BlockSaver>> savers_;
  BlockRestorer restorer_;
  absl::Notification opened_;
  std::jthread opener_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_PROMPT_STORE_H_
