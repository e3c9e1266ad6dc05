#include "worker/tiers/cache_tiers.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "cache_store/objects/open_store.h"

namespace shardwell {
namespace {

// Saves may queue this much in each lane, or as much as its host tier holds.
constexpr size_t kLeastQueueBytes = size_t{256} << 20;
// Each reader holds a block, so large blocks have fewer readers.
constexpr size_t kReadersBytes = size_t{512} << 20;

// A hit on a window block needs no earlier one.
std::string NeededBefore(const rank::Block& block) {
  return block.window() ? "" : block.parent_key();
}

}  // namespace

CacheTiers::CacheTiers(Options options, const KvPools& pools)
    : options_(std::move(options)),
      pools_(pools),
      counters_(options_.send, options_.settings.host_bytes()) {
  for (const LayerClass c : kLayerClasses) {
    if (pools[c] != nullptr) lanes_[c == LayerClass::kWindow ? 1 : 0].classes.push_back(c);
  }
}

absl::StatusOr<std::unique_ptr<CacheTiers>> CacheTiers::Create(Options options, Backend& backend,
                                                               const KvPools& pools) {
  std::unique_ptr<CacheTiers> self(new CacheTiers(std::move(options), pools));
  const Options& own = self->options_;
  int parallelism = 1;
  if (!own.settings.store().empty()) {
    auto objects = OpenStore(own.settings.store(), own.settings.shared());
    RETURN_IF_ERROR(Annotate(objects.status(), "--cache-store"));
    size_t largest = 1;
    for (const ShardKind& kind : own.shards.kinds.values) {
      largest = std::max(largest, kind.PayloadBytes());
    }
    parallelism =
        static_cast<int>(std::clamp<size_t>(kReadersBytes / largest, 2, (*objects)->parallelism()));
    self->shards_.emplace(own.shards, *std::move(objects), *own.weights, own.head, self->counters_);
  }
  for (Lane& lane : self->lanes_) {
    if (!lane.classes.empty()) RETURN_IF_ERROR(self->OpenLane(lane, parallelism, backend));
  }
  CacheTiers* tiers = self.get();
  self->restorer_ = std::make_unique<BlockRestorer>(BlockRestorer::Options{
      .readers = parallelism,
      .wait = absl::Milliseconds(own.settings.restore_wait_ms()),
      .find = [tiers](const auto& block) { return tiers->LaneOf(block).host->Use(block.key()); },
      .read = [tiers](const auto& block) { return tiers->Read(block, /*prefetch=*/false); },
      .prefetch = std::bind_front(&CacheTiers::Prefetch, tiers),
      .import = std::bind_front(&CacheTiers::Import, tiers),
      .answer = std::bind_front(&CacheTiers::Answer, tiers)});
  return self;
}

absl::Status CacheTiers::OpenLane(Lane& lane, int parallelism, Backend& backend) {
  size_t bytes = 0;
  size_t group_bytes = 0;
  int written = 0;
  for (const LayerClass c : lane.classes) {
    const ShardKind& kind = options_.shards.kinds[c];
    bytes += kind.PayloadBytes();
    group_bytes += kind.PayloadBytes() / kind.writer.kv_heads.size() * kind.group_kv_heads;
    written += shards_ && shards_->Writes(c) ? 1 : 0;
  }
  const size_t lanes = lanes_[1].classes.empty() ? 1 : 2;
  const size_t kept = options_.settings.host_bytes() / lanes / bytes;
  // A hit needs the whole of a prompt's last window.
  const size_t least = &lane == &lanes_[1] ? CeilDiv(options_.window, kBlockTokens) + 1 : 2;
  const size_t queue = shards_ ? std::max({kept, kLeastQueueBytes / bytes, least}) : kept;
  // Besides, each thread of the restorer may hold a block, and so may the exporter.
  const size_t slots = queue + parallelism + 2;
  absl::StatusOr<Buffer> memory = backend.AllocateTransfer(slots * bytes);
  RETURN_IF_ERROR(Annotate(memory.status(), "the host tier (see --cache-host-size)"));
  lane.memory = *std::move(memory);
  lane.host = std::make_unique<HostTier>(
      HostTier::Options{static_cast<std::byte*>(lane.memory.get()), bytes, slots, kept});
  lane.keeps = kept > 0;
  if (written == 0) return absl::OkStatus();

  const auto rate = static_cast<double>(options_.settings.write_rate());
  lane.saver = std::make_unique<BlockSaver>(BlockSaver::Options{
      .capacity = queue,
      // They take cores from the steps.
      .writers = std::max(parallelism / 2, 1),
      .interval = absl::Seconds(rate > 0 ? static_cast<double>(group_bytes * lanes) / rate : 0),
      .write = std::bind_front(&RankShards::Write, &shards_.value(), std::span(lane.classes)),
      .recheck = shards_.value().refresh_period(),
      .refresh = std::bind_front(&RankShards::Refresh, &shards_.value(), std::span(lane.classes)),
      .dropped = [this, written](const auto&) { counters_.OnDropped(written); }});
  return absl::OkStatus();
}

void CacheTiers::Save(const rank::StepPlan& plan) {
  rank::WorkerMessage done;
  done.mutable_exported()->set_epoch(plan.epoch());
  done.mutable_exported()->set_step(plan.step());
  exporter_.Post([this, saves = plan.saves(), done = std::move(done)] {
    for (const rank::Block& block : saves) Export(block);
    options_.send(done);
  });
}

void CacheTiers::Export(const rank::Block& block) {
  Lane& lane = LaneOf(block);
  const bool writes = lane.saver != nullptr && lane.saver->Wants(block);
  // A window block that has been passed would push out those that a hit needs.
  const bool keeps = lane.keeps && !block.passed() && !block.reused();
  if (!writes && !keeps) return;
  std::shared_ptr<HostBlock> bytes = lane.host->Allocate();
  size_t at = 0;
  for (const LayerClass c : lane.classes) {
    if (bytes != nullptr && !pools_[c]->Export(block.pages(), &bytes->bytes[at]).ok())
      bytes.reset();
    at += options_.shards.kinds[c].PayloadBytes();
  }
  if (bytes != nullptr) bytes->exact = !block.inexact();
  if (bytes != nullptr && keeps) lane.host->Keep(block.key(), NeededBefore(block), bytes);
  if (writes) lane.saver->Add(block, std::move(bytes));
}

absl::Status CacheTiers::Import(const rank::Block& block, const HostBlock& bytes) {
  size_t at = 0;
  for (const LayerClass c : LaneOf(block).classes) {
    RETURN_IF_ERROR(
        pools_[c]->Import(block.pages(), kPagesPerBlock - block.pages_size(), &bytes.bytes[at]));
    at += options_.shards.kinds[c].PayloadBytes();
  }
  return absl::OkStatus();
}

absl::StatusOr<HostBlockPtr> CacheTiers::Read(const rank::Block& block, bool prefetch) {
  if (!shards_) return absl::NotFoundError("there is no store");
  Lane& lane = LaneOf(block);
  std::shared_ptr<HostBlock> bytes = lane.host->Allocate();
  if (bytes == nullptr) return absl::ResourceExhaustedError("the host tier has no free block");
  RETURN_IF_ERROR(shards_->Read(lane.classes, block, *bytes));
  if (lane.saver != nullptr) lane.saver->NoteStored(block);
  prefetch ? lane.host->KeepUntilUsed(block.key(), NeededBefore(block), bytes)
           : lane.host->Keep(block.key(), NeededBefore(block), bytes);
  return bytes;
}

absl::Status CacheTiers::Prefetch(const rank::Block& block) {
  HostTier& host = *LaneOf(block).host;
  if (host.Contains(block.key())) return absl::OkStatus();
  if (!host.HasRoomToPrefetch()) return absl::ResourceExhaustedError("");
  RETURN_IF_ERROR(Read(block, /*prefetch=*/true).status());
  counters_.OnPrefetched();
  return absl::OkStatus();
}

void CacheTiers::Answer(const BlockRestorer::Answer& answer) {
  counters_.OnRestored(answer);
  rank::WorkerMessage message;
  *message.mutable_restored() = answer.restored;
  options_.send(std::move(message));
}

bool CacheTiers::Flush(absl::Time deadline) {
  // Every lane is told before any is waited for.
  const auto flush = [this](absl::Time until) {
    return std::ranges::count_if(
        lanes_, [&](Lane& lane) { return lane.saver != nullptr && !lane.saver->Flush(until); });
  };
  return exporter_.Drain(deadline) && (flush(absl::InfinitePast()) == 0 || flush(deadline) == 0);
}

}  // namespace shardwell
