// The `status` command, which prints a server's ServerStatus as text or JSON.
#include "base/status.h"

#include <chrono>
#include <memory>

#include "absl/strings/str_format.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/command.h"

namespace shardwell {
namespace {

struct Options {
  Client client;
  bool json = false;
  bool store = false;
};

double MeanMilliseconds(double seconds, int64_t count) {
  return count > 0 ? 1000 * seconds / static_cast<double>(count) : 0;
}

void PrintStore(const v1::StoreStatus& store) {
  const v1::MissCauses& misses = store.misses();
  absl::PrintF("%11sblocks: %d restored (%d inexact, %d from the host tier of %s), %d missed\n", "",
               store.restored(), store.inexact_hits(), store.host_hits(),
               FormatBytes(store.host_bytes()), store.missed());
  absl::PrintF("%11srestores: %d, mean %.1f ms, longest %.1f ms; %s read\n", "", store.restores(),
               MeanMilliseconds(store.restore_seconds(), store.restores()),
               1000 * store.longest_restore_seconds(), FormatBytes(store.read_bytes()));
  absl::PrintF("%11smisses: %d absent, %d corrupt, %d newer, %d late, %d failed\n", "",
               misses.absent(), misses.corrupt(), misses.newer(), misses.late(), misses.failed());
  absl::PrintF("%11sshards: %d saved (%s, mean %.1f ms), %d dropped, %d corrupt, %d collected\n",
               "", store.saved(), FormatBytes(store.written_bytes()),
               MeanMilliseconds(store.save_seconds(), store.saved()), store.dropped(),
               store.corrupt(), store.collected());
}

void PrintWorker(const v1::WorkerStatus& worker, bool with_store) {
  absl::PrintF("  %-8s %-9s %s, pid %d on %s",
               worker.has_rank() ? absl::StrCat("rank ", worker.rank()) : "-", worker.state(),
               worker.worker_id(), worker.pid(), worker.host());
  if (!worker.device().empty()) absl::PrintF(", %s", worker.device());
  if (worker.weight_bytes() > 0) {
    absl::PrintF(", %.1f MB of weights", static_cast<double>(worker.weight_bytes()) / 1e6);
  }
  absl::PrintF("\n");
  if (with_store && worker.has_store()) PrintStore(worker.store());
}

void PrintPool(const char* name, const v1::PoolStatus& pool) {
  absl::PrintF("  %-8s %d pages of %d tokens: %d held, %d cached, %d free\n", name,
               pool.total_pages(), pool.page_tokens(), pool.held_pages(), pool.cached_pages(),
               pool.free_pages());
}

void PrintGroup(int index, const v1::GroupStatus& group, bool with_store) {
  absl::PrintF(
      "group %d: %s, epoch %d, %d running, %d waiting, %.1f%% of %d prompt tokens from its pool\n",
      index, group.state(), group.epoch(), group.running(), group.waiting(),
      100 * group.radix_hit_rate(), group.prompt_tokens());
  for (const v1::WorkerStatus& worker : group.ranks()) PrintWorker(worker, with_store);
  if (group.has_pool()) PrintPool("pool", group.pool());
  if (group.has_window_pool()) PrintPool("window", group.window_pool());
  for (const v1::DisabledGpuFeature& feature : group.disabled_gpu_features()) {
    absl::PrintF("  GPU feature %s is off: %s\n", feature.name(),
                 feature.cause() == "flag" ? "a flag says so"
                                           : "it failed its self-check on " + feature.reason());
  }
  if (group.recoveries() > 0) {
    absl::PrintF("  recoveries: %d, the last in %.2f s\n", group.recoveries(),
                 group.last_recovery_seconds());
  }
  if (!group.last_failure().empty()) absl::PrintF("  last failure: %s\n", group.last_failure());
}

void PrintServer(const v1::ServerStatus& status, bool with_store) {
  const char* state = status.ready() ? "ready" : "not ready";
  absl::PrintF("%s%s: %s\n", status.model(), status.quantization() == "int8" ? " (int8)" : "",
               status.draining() ? "stopping" : state);
  if (status.unplaced() > 0)
    absl::PrintF("requests that wait for a group: %d\n", status.unplaced());
  for (int i = 0; i < status.groups_size(); ++i) {
    PrintGroup(i, status.groups(i), with_store || status.groups_size() == 1);
  }
  absl::PrintF("spares: %d\n", status.spares_size());
  for (const v1::WorkerStatus& worker : status.spares()) PrintWorker(worker, /*with_store=*/false);
  absl::PrintF("recoveries: %d; %d tokens were taken up again, and %d of them recomputed\n",
               status.recoveries(), status.resumed_tokens(), status.recomputed_tokens());
  absl::PrintF("prompt tokens: %d (%.1f%% from the pool, %.1f%% the host tier, %.1f%% the store)\n",
               status.prompt_tokens(), 100 * status.radix_hit_rate(), 100 * status.host_hit_rate(),
               100 * status.store_hit_rate());
  absl::PrintF("generated tokens: %d (%d of %d drafts accepted), %d preemptions\n",
               status.generated_tokens(), status.accepted_tokens(), status.drafted_tokens(),
               status.preemptions());
}

absl::Status ShowStatus(Options& options) {
  RETURN_IF_ERROR(options.client.Open());
  grpc::ClientContext context;
  options.client.AddApiKey(context);
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(30));
  v1::ServerStatus status;
  RETURN_IF_ERROR(
      options.client.ExplainError(options.client.stub().GetStatus(&context, {}, &status)));
  if (options.json) {
    absl::PrintF("%s", ToJsonLine(status));
  } else {
    PrintServer(status, options.store);
  }
  return absl::OkStatus();
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.Section("Request");
  options->client.AddFlags(flags);
  flags.Add("--json", &options->json, "Print JSON, with the fields of shardwell.v1.ServerStatus");
  flags.Add("--store", &options->store,
            "Show each rank's use of the store; with only one group, it is always shown");
  return [options] { return ShowStatus(*options); };
}

}  // namespace

const Command kStatus{"status", "Show a server's groups, ranks, spares, pools and hit rates",
                      "shardwell status --json", Define};

}  // namespace shardwell
