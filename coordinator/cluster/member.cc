#include "coordinator/cluster/member.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/escape.h"
#include "coordinator/cluster/rank_pools.h"

namespace shardwell {
namespace {

std::string NameOf(WorkerId id) { return absl::StrCat("worker-", static_cast<uint64_t>(id)); }

}  // namespace

std::string Member::Name() const {
  return absl::StrCat(NameOf(id), " (pid ", registration.pid(), " on ", host(), ")");
}

void Member::Send(rank::CoordinatorMessage message) const {
  link.send(std::make_shared<rank::CoordinatorMessage>(std::move(message)));
}

// Smaller sizes take more memory, unless the worker has shown that one of them fits.
bool Member::LacksMemoryFor(int ranks, absl::Time now) const {
  return shortage && now < shortage->until && ranks <= shortage->size && ranks != last_loaded_size;
}

void Member::QueueSeat(RankSlice slice, GpuFeatures disabled, absl::Time now) {
  rank = slice.rank;
  size = slice.size;
  loaded.reset();
  seated_at = now;
  rank::Seat& seat = *queued.emplace().mutable_seat();
  seat.set_rank(rank);
  seat.set_size(size);
  seat.set_ticket(++ticket);
  seat.set_disabled_gpu_features(disabled.ToString());
}

void Member::QueueUnload() {
  preloads_for = nullptr;
  loaded.reset();
  check.reset();
  queued.emplace().mutable_unload();
}

void Member::SendQueued(int host_ranks) {
  std::optional<rank::CoordinatorMessage> message = std::exchange(queued, std::nullopt);
  // A worker that is about to exit needs neither, and would have less time for its saves.
  if (!message || dismissed_at || (serves_until && group == nullptr)) return;
  held = {message->seat().rank(), message->seat().size()};
  if (message->has_seat()) message->mutable_seat()->set_host_ranks(host_ranks);
  Send(*std::move(message));
}

v1::WorkerStatus Member::Describe(const char* state) const {
  v1::WorkerStatus status;
  status.set_worker_id(NameOf(id));
  status.set_host(host());
  status.set_pid(registration.pid());
  status.set_build(registration.build());
  status.set_state(state);
  if (prepared) status.set_device(prepared->device());
  if (!loaded) return status;
  if (loaded->saves_blocks()) *status.mutable_store() = store;
  status.set_weight_bytes(loaded->weight_bytes());
  for (const RankPool& pool : PoolsOf(*loaded)) {
    switch (pool.options.retention) {
      case Retention::kWholePrefix:
        status.set_page_bytes(pool.page_bytes);
        break;
      case Retention::kLastWindow:
        status.set_window_page_bytes(pool.page_bytes);
        break;
      case Retention::kSnapshot:
        status.set_state_bytes(pool.page_bytes);
        break;
    }
  }
  return status;
}

std::string Printable(std::string_view text) {
  constexpr size_t kMaxBytes = 2048;
  return EscapeControlCharacters(text.substr(0, kMaxBytes));
}

}  // namespace shardwell
