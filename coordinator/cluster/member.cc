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
    }
  }
  return status;
}

std::string Printable(std::string_view text) {
  constexpr size_t kMaxBytes = 2048;
  return EscapeControlCharacters(text.substr(0, kMaxBytes));
}

}  // namespace shardwell
