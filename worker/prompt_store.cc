#include "worker/prompt_store.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/time/clock.h"

namespace shardwell {
namespace {

constexpr size_t kMaxQueuedSaveBytes = size_t{256} << 20;
// A few seconds of hashing.
constexpr uint64_t kMaxAwaitedWeightBytes = uint64_t{4} << 30;
// A store that takes longer than this to measure, or hangs, does not hold up the start.
constexpr absl::Duration kMaxOpenWait = absl::Seconds(20);
constexpr int kWarnEverySeconds = 60;

size_t SaveBuffers(const ShardKind& kind) {
  return std::max<size_t>(kMaxQueuedSaveBytes / kind.PayloadBytes(), 2);
}

// The restorer's buffers come first, and then the saver's.
std::byte* BufferAt(const PromptStore::Options& options, size_t index) {
  return static_cast<std::byte*>(options.transfer.get()) + index * options.kind.PayloadBytes();
}

BlockIdentity IdentityOf(const rank::Block& block) {
  return {block.key(),
          block.parent_key(),
          block.start(),
          {block.tokens().begin(), block.tokens().end()}};
}

}  // namespace

size_t PromptStore::TransferBytes(const ShardKind& kind) {
  return (BlockRestorer::kReaders + SaveBuffers(kind)) * kind.PayloadBytes();
}

PromptStore::PromptStore(Options options, const WeightSource& weights, KvPool& pool)
    : options_(std::move(options)),
      saver_(pool, options_.kind.PayloadBytes(), BufferAt(options_, BlockRestorer::kReaders),
             SaveBuffers(options_.kind), std::bind_front(&PromptStore::Write, this)),
      restorer_(pool, {.block_bytes = options_.kind.PayloadBytes(),
                       .buffers = BufferAt(options_, 0),
                       .wait = options_.restore_wait,
                       .read = std::bind_front(&PromptStore::Read, this),
                       .answer = std::bind_front(&PromptStore::Answer, this)}),
      opener_([this, &weights] {
        Open(weights);
        opened_.Notify();
      }) {
  if (weights.StoredBytes() > kMaxAwaitedWeightBytes ||
      !opened_.WaitForNotificationWithTimeout(kMaxOpenWait)) {
    LOG(INFO) << "fingerprinting the weights; the cache store is not used until that is done";
  }
}

void PromptStore::Open(const WeightSource& weights) {
  const absl::StatusOr<Digest> fingerprint = weights.Fingerprint(closing_);
  if (!fingerprint.ok()) {
    LOG_IF(WARNING, !closing_) << "the cache store is not used: " << fingerprint.status().message();
    return;
  }
  NamespaceInputs identity = options_.identity;
  identity.weights = *fingerprint;
  ShardKind kind = options_.kind;
  kind.namespace_id = NamespaceId(identity);
  store_ = std::make_unique<DirectoryStore>(options_.directory, std::move(kind));
  if (options_.writes) store_->Measure();
  open_ = true;
}

void PromptStore::Save(const rank::Block& block) {
  if (options_.writes && !(open_ && saver_.Save(block))) {
    Count([](auto& counters) { counters.set_dropped(counters.dropped() + 1); });
  }
}

void PromptStore::Write(const rank::Block& block, const BlockSaver::Payload& payload) {
  const absl::StatusOr<bool> wrote =
      payload.ok() ? store_->Save(IdentityOf(block), *payload) : payload.status();
  if (!wrote.ok()) {
    LOG_EVERY_N_SEC(WARNING, kWarnEverySeconds)
        << "not saving a block: " << wrote.status().message();
    Count([](auto& counters) { counters.set_dropped(counters.dropped() + 1); });
  } else if (*wrote) {
    Count([](auto& counters) { counters.set_saved(counters.saved() + 1); });
  }
}

bool PromptStore::Read(const rank::Block& block, std::span<std::byte> payload) {
  if (!open_) return false;
  const absl::Status status = store_->Load(IdentityOf(block), payload);
  if (!status.ok() && !absl::IsNotFound(status) && !absl::IsUnimplemented(status)) {
    LOG_EVERY_N_SEC(WARNING, kWarnEverySeconds) << "not using a shard: " << status.message();
    Count([](auto& counters) { counters.set_corrupt(counters.corrupt() + 1); });
  }
  return status.ok();
}

void PromptStore::Answer(const rank::Restore& restore, int blocks) {
  Count([&](auto& counters) {
    counters.set_restored(counters.restored() + blocks);
    counters.set_missed(counters.missed() + restore.blocks_size() - blocks);
  });
  rank::WorkerMessage message;
  rank::Restored& restored = *message.mutable_restored();
  restored.set_epoch(restore.epoch());
  restored.set_id(restore.id());
  restored.set_blocks(blocks);
  options_.send(std::move(message));
}

void PromptStore::Count(absl::FunctionRef<void(rank::StoreCounters&)> change) {
  const absl::MutexLock lock(mutex_);
  change(counters_);
  rank::WorkerMessage message;
  *message.mutable_store_counters() = counters_;
  options_.send(std::move(message));
}

}  // namespace shardwell
