#include "worker/prompt_store.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr size_t kMaxQueuedSaveBytes = size_t{256} << 20;
// A few seconds of hashing.
constexpr uint64_t kMaxAwaitedWeightBytes = uint64_t{4} << 30;
// A store that takes longer than this to measure, or hangs, does not hold up the start.
constexpr absl::Duration kMaxOpenWait = absl::Seconds(20);
constexpr int kWarnEverySeconds = 60;

// Of one block in every class.
size_t BlockBytes(const ByClass<ShardKind>& kinds) {
  size_t bytes = 0;
  for (const ShardKind& kind : kinds.values) bytes += kind.PayloadBytes();
  return bytes;
}

// A hit needs all of these, so the queue keeps room for them.
size_t BlocksOfLastWindow(const PromptStore::Options& options) {
  return CeilDiv(options.window, kBlockTokens) + 1;
}

// Window blocks may be tens of times the size of the others, so they have a budget of their own.
size_t SaveBuffers(const PromptStore::Options& options, LayerClass layer_class) {
  const size_t window = options.kinds[LayerClass::kWindow].PayloadBytes();
  if (layer_class != LayerClass::kWindow)
    return std::max<size_t>(kMaxQueuedSaveBytes / (BlockBytes(options.kinds) - window), 2);
  return window > 0 ? kMaxQueuedSaveBytes / window + BlocksOfLastWindow(options) : 0;
}

// Whether a head's block has a token that was restored without its KV. Pages of such a block can
// start another, through a prefix hit. The first token of all has none of its own.
bool HasBlanks(const ShardKind& kind, const rank::Block& block,
               std::span<const std::byte> payload) {
  const size_t row = kind.ArrayBytes() / kBlockTokens;
  for (size_t token = block.start() == 0 ? 1 : 0; token < kBlockTokens; ++token) {
    if (std::ranges::count(payload.subspan(token * row, row), std::byte{0}) == row) return true;
  }
  return false;
}

BlockIdentity IdentityOf(const rank::Block& block) {
  return {block.key(),
          block.parent_key(),
          block.start(),
          {block.tokens().begin(), block.tokens().end()}};
}

}  // namespace

// The restorer's buffers come first, and then each saver's.
size_t PromptStore::TransferBytes(const Options& options) {
  size_t bytes = BlockRestorer::kReaders * BlockBytes(options.kinds);
  for (const LayerClass c : kLayerClasses)
    bytes += SaveBuffers(options, c) * options.kinds[c].PayloadBytes();
  return bytes;
}

PromptStore::PromptStore(Options options, const WeightSource& weights, const WeightSource* head,
                         const KvPools& pools)
    : options_(std::move(options)),
      pools_(pools),
      restorer_({.block_bytes = BlockBytes(options_.kinds),
                 .buffers = static_cast<std::byte*>(options_.transfer.get()),
                 .wait = options_.restore_wait,
                 .read = std::bind_front(&PromptStore::Read, this),
                 .import = std::bind_front(&PromptStore::Import, this),
                 .answer = std::bind_front(&PromptStore::Answer, this)}),
      opener_([this, &weights, head] {
        const absl::Status status = Open(weights, head);
        LOG_IF(WARNING, !status.ok() && !closing_)
            << "the cache store is not used: " << status.message();
        opened_.Notify();
      }) {
  std::byte* buffers = static_cast<std::byte*>(options_.transfer.get()) +
                       BlockRestorer::kReaders * BlockBytes(options_.kinds);
  for (const LayerClass c : kLayerClasses) {
    if (!Writes(c)) continue;
    const size_t bytes = options_.kinds[c].PayloadBytes();
    const size_t count = SaveBuffers(options_, c);
    savers_[c].emplace(*pools[c], bytes, buffers, count,
                       std::bind_front(&PromptStore::Write, this, c));
    buffers += count * bytes;
  }
  if (weights.StoredBytes() > kMaxAwaitedWeightBytes ||
      !opened_.WaitForNotificationWithTimeout(kMaxOpenWait)) {
    LOG(INFO) << "fingerprinting the weights; the cache store is not used until that is done";
  }
}

// A head from elsewhere has a namespace to itself, so the model's shards serve with any head or
// none.
absl::Status PromptStore::Open(const WeightSource& weights, const WeightSource* head) {
  NamespaceInputs identity = options_.identity;
  ASSIGN_OR_RETURN(identity.weights, weights.Fingerprint(closing_));
  kinds_ = options_.kinds;
  for (ShardKind& kind : kinds_.values) kind.namespace_id = NamespaceId(identity);
  if (head != nullptr) {
    ASSIGN_OR_RETURN(const Digest own, head->Fingerprint(closing_));
    identity.weights =
        Sha256().Field("model", ToHex(identity.weights)).Field("head", ToHex(own)).Finish();
    kinds_[LayerClass::kDraft].namespace_id = NamespaceId(identity);
  }
  if (std::ranges::any_of(kLayerClasses, std::bind_front(&PromptStore::Writes, this)))
    store_.Measure();
  open_ = true;
  return absl::OkStatus();
}

bool PromptStore::Writes(LayerClass layer_class) const {
  return pools_[layer_class] != nullptr &&
         options_.kinds[layer_class].writer.tp_rank == options_.rank;
}

std::vector<LayerClass> PromptStore::ClassesOf(const rank::Block& block) const {
  if (block.window()) return {LayerClass::kWindow};
  if (pools_[LayerClass::kDraft] == nullptr) return {LayerClass::kFull};
  return {LayerClass::kFull, LayerClass::kDraft};
}

void PromptStore::Save(const rank::Block& block) {
  const size_t spare = block.passed() ? BlocksOfLastWindow(options_) : 0;
  for (const LayerClass c : ClassesOf(block)) {
    if (auto& saver = savers_[c]; saver && !(open_ && saver->Save(block, spare))) {
      Count([](auto& counters) { counters.set_dropped(counters.dropped() + 1); });
    }
  }
}

void PromptStore::AwaitExports() {
  for (auto& saver : savers_.values) {
    if (saver) saver->AwaitExports();
  }
}

bool PromptStore::Flush(absl::Time deadline) {
  return std::ranges::all_of(savers_.values,
                             [deadline](auto& saver) { return !saver || saver->Flush(deadline); });
}

void PromptStore::Write(LayerClass layer_class, const rank::Block& block,
                        const BlockSaver::Payload& payload) {
  if (layer_class == LayerClass::kDraft && payload.ok() &&
      HasBlanks(kinds_[layer_class], block, *payload))
    return;
  const absl::StatusOr<bool> wrote =
      payload.ok() ? store_.Save(kinds_[layer_class], IdentityOf(block), *payload)
                   : payload.status();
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
  for (const LayerClass c : ClassesOf(block)) {
    const std::span<std::byte> own = payload.first(kinds_[c].PayloadBytes());
    payload = payload.subspan(own.size());
    const absl::Status status = store_.Load(kinds_[c], IdentityOf(block), own);
    if (status.ok()) continue;
    if (!absl::IsNotFound(status) && !absl::IsUnimplemented(status)) {
      LOG_EVERY_N_SEC(WARNING, kWarnEverySeconds) << "not using a shard: " << status.message();
      Count([](auto& counters) { counters.set_corrupt(counters.corrupt() + 1); });
    }
    if (c != LayerClass::kDraft) return false;
    // The head then guesses less well. Its later KV does not depend on this.
    std::ranges::fill(own, std::byte{0});
  }
  return true;
}

absl::Status PromptStore::Import(const rank::Block& block, const std::byte* payload) {
  for (const LayerClass c : ClassesOf(block)) {
    RETURN_IF_ERROR(pools_[c]->Import(block.pages(), kPagesPerBlock - block.pages_size(), payload));
    payload += kinds_[c].PayloadBytes();
  }
  return absl::OkStatus();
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
