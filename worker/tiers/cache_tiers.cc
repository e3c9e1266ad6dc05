#include "worker/tiers/cache_tiers.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "cache_store/objects/open_store.h"

namespace shardwell {
namespace {

// Each pool may queue this much for the store, or as much as its host tier keeps if that is more.
constexpr size_t kMinQueueBytes = size_t{256} << 20;
// The readers of the store hold a block each. Those of KV together hold at most about this much,
// and so do those of snapshots.
constexpr size_t kReadersBytes = size_t{512} << 20;
// This many fetches at once keep both ranks hashing while the network carries others.
constexpr int kPeerParallelism = 4;

// Returns how many blocks of KV, or else how many snapshots, may be read at once, if `most`
// reads keep their sources busy.
int ReadersFor(const ShardKinds::Options& kinds, bool paged, int most) {
  size_t largest = 1;
  for (const ShardKinds::StoredClass& stored : kinds.classes) {
    if (IsPaged(RetentionOf(stored.kind.shard_class)) != paged) continue;
    largest = std::max(largest, stored.kind.PayloadBytes());
  }
  return static_cast<int>(std::clamp<size_t>(kReadersBytes / largest, 2, most));
}

// Returns the fewest blocks that a pool's queue of saves must hold.
size_t MinQueueBlocks(const CacheClass& cache_class) {
  switch (cache_class.retention) {
    case Retention::kWholePrefix:
      break;
    case Retention::kLastWindow:  // A hit needs the whole of a prompt's last window.
      return CeilDiv(cache_class.window, kBlockTokens) + 1;
    case Retention::kSnapshot:  // A prompt may end with two snapshots, and so may its answer.
      return 4;
  }
  return 2;
}

}  // namespace

CacheTiers::CacheTiers(Options options, KvCache& cache)
    : options_(std::move(options)),
      cache_(cache),
      counters_(options_.send, options_.settings.host_bytes()),
      host_blocks_(std::make_shared<HostBlocks>(options_.kinds, options_.rank, options_.send)),
      peers_(host_blocks_->kinds(), *options_.network, counters_),
      pools_(cache.pool_count()) {}

CacheTiers::~CacheTiers() {
  exporter_.reset();
  restorer_.reset();
  pools_.clear();
  host_blocks_->kinds().StopOpening();
  host_blocks_->ReportChanges();
  options_.network->Retire();
}

absl::StatusOr<std::unique_ptr<CacheTiers>> CacheTiers::Create(Options options, Backend& backend,
                                                               KvCache& cache) {
  std::unique_ptr<CacheTiers> self(new CacheTiers(std::move(options), cache));
  const Options& own_options = self->options_;
  const rank::Cache& settings = own_options.settings;
  int parallelism = settings.shares_blocks() ? kPeerParallelism : 0;
  if (!settings.store().empty()) {
    auto objects = OpenStore(settings.store(), settings.shared());
    RETURN_IF_ERROR(Annotate(objects.status(), "--cache-store"));
    parallelism = std::max(parallelism, (*objects)->parallelism());
    const int64_t max_age_ms = settings.max_age_ms();
    const ShardStore::Options limits{settings.max_bytes(), max_age_ms > 0
                                                               ? absl::Milliseconds(max_age_ms)
                                                               : absl::InfiniteDuration()};
    self->shards_.emplace(own_options.rank, self->host_blocks_->kinds(), *std::move(objects),
                          limits, self->counters_);
  }
  int readers = 1;
  int snapshot_readers = 1;
  if (parallelism > 0) {
    self->host_blocks_->kinds().Open(*own_options.weights, own_options.mtp_weights,
                                     !settings.store().empty());
    readers = ReadersFor(own_options.kinds, /*paged=*/true, parallelism);
    snapshot_readers = ReadersFor(own_options.kinds, /*paged=*/false, parallelism);
  }
  for (int pool = 0; pool < cache.pool_count(); ++pool) {
    const bool paged = pool < cache.paged_pool_count();
    RETURN_IF_ERROR(self->OpenPool(pool, paged ? readers : snapshot_readers, backend));
  }
  CacheTiers* tiers = self.get();
  self->restorer_ = std::make_unique<BlockRestorer>(BlockRestorer::Options{
      .readers = readers,
      .candidate_readers = snapshot_readers,
      .wait = absl::Milliseconds(settings.restore_wait_ms()),
      .find = [tiers](const auto& block) { return tiers->TiersOf(block).host->Use(block.key()); },
      .read = std::bind_front(&CacheTiers::Read, tiers, /*prefetch=*/false),
      .prefetch = std::bind_front(&CacheTiers::Prefetch, tiers),
      .import = std::bind_front(&CacheTiers::CopyToPages, tiers),
      .answer = std::bind_front(&CacheTiers::Answer, tiers)});
  if (settings.shares_blocks()) own_options.network->Offer(self->host_blocks_);
  return self;
}

size_t CacheTiers::PayloadBytes(int cache_class) const {
  return options_.kinds.classes[cache_class].kind.PayloadBytes();
}

// The pools get equal shares of the host tier's size and of the rate of writing.
absl::Status CacheTiers::OpenPool(int pool, int parallelism, Backend& backend) {
  PoolTiers& tiers = pools_[pool];
  tiers.classes = cache_.ClassesOf(pool);
  const CacheClass& first_class = cache_.shares()[tiers.classes[0]].cache_class;
  tiers.retention = first_class.retention;
  size_t block_bytes = 0;
  size_t group_block_bytes = 0;  // What all ranks together write for a block.
  for (const int c : tiers.classes) {
    const ShardKind& kind = options_.kinds.classes[c].kind;
    block_bytes += kind.PayloadBytes();
    group_block_bytes += kind.PayloadBytes() / kind.writer.kv_heads.size() * kind.group_kv_heads;
  }
  const size_t max_cached_blocks = options_.settings.host_bytes() / pools_.size() / block_bytes;
  const size_t queue_blocks =
      shards_
          ? std::max({max_cached_blocks, kMinQueueBytes / block_bytes, MinQueueBlocks(first_class)})
          : max_cached_blocks;
  // Besides, each thread of the restorer may hold a block, and so may the exporter.
  const size_t slots = queue_blocks + parallelism + 2;
  absl::StatusOr<Buffer> memory = backend.AllocateTransferBuffer(slots * block_bytes);
  RETURN_IF_ERROR(Annotate(memory.status(), "the host tier (see --cache-host-size)"));
  tiers.host = &host_blocks_->AddPool(
      tiers.classes, *memory,
      {static_cast<std::byte*>(memory->get()), block_bytes, slots, max_cached_blocks});
  tiers.keeps_blocks = max_cached_blocks > 0;
  const auto ever_writes = [this](int c) { return shards_->EverWrites(c); };
  if (!shards_ || std::ranges::none_of(tiers.classes, ever_writes)) return absl::OkStatus();

  const auto rate = static_cast<double>(options_.settings.write_rate());
  // While ranks take turns, the group writes a block for each of them between two of this rank's.
  const int turns = options_.kinds.classes[tiers.classes[0]].kind.turns();
  const auto charged_bytes = static_cast<double>(group_block_bytes * pools_.size() * turns);
  tiers.saver = std::make_unique<BlockSaver>(BlockSaver::Options{
      .capacity = queue_blocks,
      // There are fewer writers than readers, because writers take cores from the steps.
      .writers = std::max(parallelism / 2, 1),
      .latest_first = !IsPaged(tiers.retention),
      .interval = absl::Seconds(rate > 0 ? charged_bytes / rate : 0),
      .write = std::bind_front(&RankShards::Write, &shards_.value(), std::span(tiers.classes)),
      .recheck = shards_.value().refresh_period(),
      .refresh = std::bind_front(&RankShards::Refresh, &shards_.value(), std::span(tiers.classes)),
      .dropped = [this, classes = tiers.classes](const rank::Block& block) {
        const auto writes = [&](int c) { return shards_->Writes(c, block); };
        counters_.OnDropped(static_cast<int>(std::ranges::count_if(classes, writes)));
      }});
  return absl::OkStatus();
}

std::string CacheTiers::RequiredParent(const rank::Block& block) {
  return TiersOf(block).retention == Retention::kWholePrefix ? block.parent_key() : "";
}

void CacheTiers::Save(const rank::StepPlan& plan) {
  rank::WorkerMessage done;
  done.mutable_exported()->set_epoch(plan.epoch());
  done.mutable_exported()->set_step(plan.step());
  exporter_->Post([this, saves = plan.saves(), done = std::move(done)] {
    for (const rank::Block& block : saves) Export(block);
    // The coordinator must know where the blocks are when it hears that they have been exported.
    host_blocks_->ReportChanges();
    options_.send(done);
  });
}

void CacheTiers::Export(const rank::Block& block) {
  PoolTiers& tiers = TiersOf(block);
  const auto is_writer = [&](int c) { return shards_->Writes(c, block); };
  const bool writes = tiers.saver != nullptr && std::ranges::any_of(tiers.classes, is_writer) &&
                      tiers.saver->Wants(block);
  // A block that a window has passed would push out the blocks that a hit needs. A reused block has
  // been offered to the host tier before, and comes back only for another group's sake.
  const bool is_wanted =
      !block.reused() || (block.hands_off() && tiers.host->Peek(block.key()) == nullptr);
  const bool keeps = tiers.keeps_blocks && !block.behind_window() && is_wanted;
  if (block.hands_off() && !is_wanted) tiers.host->Use(block.key());
  if (!writes && !keeps) return;
  std::shared_ptr<HostBlock> bytes = tiers.host->Allocate();
  if (bytes != nullptr && !CopyFromPages(block, *bytes).ok()) bytes.reset();
  if (bytes != nullptr && keeps) tiers.host->Keep(block.key(), RequiredParent(block), bytes);
  if (writes) tiers.saver->Add(block, std::move(bytes));
}

absl::Status CacheTiers::CopyFromPages(const rank::Block& block, HostBlock& out) {
  size_t offset = 0;
  for (const int c : TiersOf(block).classes) {
    RETURN_IF_ERROR(cache_.storage(c).Export(block.pages(), &out.bytes[offset]));
    offset += PayloadBytes(c);
  }
  out.exact = !block.inexact();
  for (int i = 0; i < block.pages_size(); ++i) {
    out.draft_kv_missing[i] =
        cache_.draft_kv_missing(static_cast<int>(block.pool()), block.pages(i));
  }
  return absl::OkStatus();
}

absl::Status CacheTiers::CopyToPages(const rank::Block& block, const HostBlock& bytes) {
  // The pool already has the block's first pages, and the restore names only the others.
  const int skipped_pages =
      IsPaged(TiersOf(block).retention) ? kPagesPerBlock - block.pages_size() : 0;
  size_t offset = 0;
  for (const int c : TiersOf(block).classes) {
    RETURN_IF_ERROR(cache_.storage(c).Import(block.pages(), skipped_pages, &bytes.bytes[offset]));
    offset += PayloadBytes(c);
  }
  for (int i = 0; i < block.pages_size(); ++i) {
    cache_.set_draft_kv_missing(static_cast<int>(block.pool()), block.pages(i),
                                bytes.draft_kv_missing[skipped_pages + i]);
  }
  return absl::OkStatus();
}

absl::Status CacheTiers::ReadFromStore(const rank::Block& block,
                                       const std::shared_ptr<HostBlock>& bytes) {
  PoolTiers& tiers = TiersOf(block);
  ASSIGN_OR_RETURN(const ShardStore::Loaded loaded, shards_->Read(tiers.classes, block, *bytes));
  if (tiers.saver != nullptr) {
    tiers.saver->NoteStored(block);
    if (loaded.needs_repair) tiers.saver->Repair(block, bytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<HostBlockPtr> CacheTiers::Read(bool prefetch, const rank::Restore& restore,
                                              const rank::Block& block) {
  absl::Status status = absl::NotFoundError("no other rank has the block, and there is no store");
  if (!shards_ && block.sources().empty()) return status;
  PoolTiers& tiers = TiersOf(block);
  std::shared_ptr<HostBlock> bytes = tiers.host->Allocate();
  if (bytes == nullptr) return absl::ResourceExhaustedError("the host tier has no free block");
  if (!block.sources().empty()) status = peers_.Read(tiers.classes, restore, block, *bytes);
  bytes->from_peer = status.ok();
  if (!status.ok() && shards_) status = ReadFromStore(block, bytes);
  RETURN_IF_ERROR(status);
  if (prefetch) {
    tiers.host->KeepUntilUsed(block.key(), RequiredParent(block), bytes);
  } else {
    tiers.host->Keep(block.key(), RequiredParent(block), bytes);
  }
  return bytes;
}

absl::Status CacheTiers::Prefetch(const rank::Restore& restore, const rank::Block& block) {
  HostTier& host = *TiersOf(block).host;
  if (host.Peek(block.key()) != nullptr) return absl::OkStatus();
  if (!host.HasRoomToPrefetch()) return absl::ResourceExhaustedError("");
  RETURN_IF_ERROR(Read(/*prefetch=*/true, restore, block).status());
  host_blocks_->ReportChanges();
  counters_.OnPrefetched();
  return absl::OkStatus();
}

void CacheTiers::Answer(const BlockRestorer::Answer& answer) {
  counters_.OnRestored(answer);
  host_blocks_->ReportChanges();
  rank::WorkerMessage message;
  *message.mutable_restored() = answer.restored;
  options_.send(std::move(message));
}

bool CacheTiers::Flush(absl::Time deadline) {
  if (!exporter_->Drain(deadline)) return false;
  const auto flush_all = [this](absl::Time until) {
    bool flushed = true;
    for (PoolTiers& tiers : pools_) {
      if (tiers.saver != nullptr && !tiers.saver->Flush(until)) flushed = false;
    }
    return flushed;
  };
  // The first round does not wait. It only lifts every saver's limit on the rate.
  return flush_all(absl::InfinitePast()) || flush_all(deadline);
}

}  // namespace shardwell
