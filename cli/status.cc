// The `status` command, which prints a server's ServerStatus as text or JSON.
#include "base/status.h"

#include <algorithm>
#include <memory>

#include "absl/strings/str_format.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/terminal.h"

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
  PrintLineF("%11sblocks: %d restored (%d inexact, %d from the host tier of %s), %d missed", "",
             store.restored(), store.inexact_hits(), store.host_hits(),
             FormatBytes(store.host_bytes()), store.missed());
  if (store.fetched_bytes() > 0 || store.failed_fetches() > 0) {
    PrintLineF("%11sfrom other ranks: %d blocks restored, %s fetched, %d fetches failed", "",
               store.peer_hits(), FormatBytes(store.fetched_bytes()), store.failed_fetches());
  }
  PrintLineF("%11srestores: %d, mean %.1f ms, longest %.1f ms; %s read", "", store.restores(),
             MeanMilliseconds(store.restore_seconds(), store.restores()),
             1000 * store.longest_restore_seconds(), FormatBytes(store.read_bytes()));
  PrintLineF("%11smisses: %d absent, %d corrupt, %d newer, %d late, %d failed", "", misses.absent(),
             misses.corrupt(), misses.newer(), misses.late(), misses.failed());
  PrintLineF("%11sshards: %d saved (%s, mean %.1f ms), %d dropped, %d corrupt, %d collected", "",
             store.saved(), FormatBytes(store.written_bytes()),
             MeanMilliseconds(store.save_seconds(), store.saved()), store.dropped(),
             store.corrupt(), store.collected());
}

void PrintWorker(const v1::WorkerStatus& worker, bool with_store) {
  std::string line =
      absl::StrFormat("  %-8s %-9s %s, pid %d on %s",
                      worker.has_rank() ? absl::StrCat("rank ", worker.rank()) : "-",
                      worker.state(), worker.worker_id(), worker.pid(), worker.host());
  if (!worker.device().empty()) absl::StrAppend(&line, ", ", worker.device());
  if (worker.weight_bytes() > 0) {
    absl::StrAppendFormat(&line, ", %.1f MB of weights",
                          static_cast<double>(worker.weight_bytes()) / 1e6);
  }
  PrintLine(line);
  if (with_store && worker.has_store()) PrintStore(worker.store());
}

void PrintPool(const char* name, const v1::PoolStatus& pool) {
  PrintLineF("  %-8s %d pages of %d tokens: %d held, %d cached, %d free", name, pool.total_pages(),
             pool.page_tokens(), pool.held_pages(), pool.cached_pages(), pool.free_pages());
}

void PrintStates(const v1::GroupStatus& group) {
  const v1::PoolStatus& pool = group.state_pool();
  int64_t bytes = 0;
  for (const v1::WorkerStatus& worker : group.ranks()) bytes += worker.state_bytes();
  PrintLineF("  %-8s %d of %s: %d held, %d cached snapshots, %d free", "states", pool.total_pages(),
             FormatBytes(bytes), pool.held_pages(), pool.cached_pages(), pool.free_pages());
}

void PrintGroup(int index, const v1::GroupStatus& group, bool with_store) {
  PrintLineF(
      "group %d%s: %s, epoch %d, %d running, %d waiting, %.1f%% of %d prompt tokens from its pool",
      index, group.prefills() ? " (prefill)" : "", group.state(), group.epoch(), group.running(),
      group.waiting(), 100 * group.radix_hit_rate(), group.prompt_tokens());
  if (group.size() < group.full_size())
    PrintLineF("  below its size: %d of %d ranks", group.size(), group.full_size());
  for (const v1::WorkerStatus& worker : group.ranks()) PrintWorker(worker, with_store);
  if (group.has_pool()) PrintPool("pool", group.pool());
  if (group.has_window_pool()) PrintPool("window", group.window_pool());
  if (group.has_state_pool()) PrintStates(group);
  for (const v1::DisabledGpuFeature& feature : group.disabled_gpu_features()) {
    PrintLineF("  GPU feature %s is off: %s", feature.name(),
               feature.cause() == "flag" ? "a flag says so"
                                         : "it failed its self-check on " + feature.reason());
  }
  if (group.recoveries() > 0) {
    PrintLineF("  recoveries: %d, the last in %.2f s", group.recoveries(),
               group.last_recovery_seconds());
  }
  if (!group.last_failure().empty()) PrintLineF("  last failure: %s", group.last_failure());
}

const char* StateOf(const v1::ServerStatus& status) {
  if (status.draining()) return "stopping";
  if (status.sleeping()) return "asleep";
  return status.ready() ? "ready" : "not ready";
}

void PrintServer(const v1::ServerStatus& status, bool with_store) {
  const bool quantized = !status.quantization().empty() && status.quantization() != "none";
  PrintLineF("%s%s: %s", status.model(), quantized ? " (" + status.quantization() + ")" : "",
             StateOf(status));
  if (status.updating_weights()) PrintLine("loading new weights");
  if (status.weight_version() != "0" && !status.weight_version().empty())
    PrintLineF("weight version: %s", status.weight_version());
  for (const v1::LoraAdapter& adapter : status.lora_adapters()) {
    PrintLineF("adapter %s: rank %d, %d open requests, from %s", adapter.name(), adapter.rank(),
               adapter.open_requests(), adapter.path());
  }
  if (status.resizing()) {
    PrintLineF("resizing to tensor-parallel size %d and data-parallel size %d",
               status.tensor_parallel_size(), status.data_parallel_size());
  }
  if (!status.resize_failure().empty()) PrintLine(status.resize_failure());
  if (status.unplaced() > 0) PrintLineF("requests that wait for a group: %d", status.unplaced());
  for (int i = 0; i < status.groups_size(); ++i) {
    if (status.groups(i).state() == "removed") continue;
    PrintGroup(i, status.groups(i), with_store || status.groups_size() == 1);
  }
  PrintLineF("spares: %d", status.spares_size());
  for (const v1::WorkerStatus& worker : status.spares()) PrintWorker(worker, /*with_store=*/false);
  PrintLineF("recoveries: %d; %d tokens were taken up again, and %d of them recomputed",
             status.recoveries(), status.resumed_tokens(), status.recomputed_tokens());
  PrintLineF("prompt tokens: %d (%.1f%% from the pool, %.1f%% the host tier, %.1f%% the store)",
             status.prompt_tokens(), 100 * status.radix_hit_rate(), 100 * status.host_hit_rate(),
             100 * status.store_hit_rate());
  if (status.peer_hit_tokens() > 0) {
    PrintLineF("prompt tokens from other ranks: %d (%.1f%%)", status.peer_hit_tokens(),
               100 * status.peer_hit_rate());
  }
  if (status.prefill_groups() > 0) {
    PrintLineF("tokens handed off by prefill groups: %d", status.handed_off_tokens());
  }
  if (std::ranges::any_of(status.groups(), &v1::GroupStatus::has_state_pool)) {
    PrintLineF("hits cut short for want of a snapshot: %d, by %d tokens", status.hits_cut_short(),
               status.tokens_cut_short());
  }
  PrintLineF("generated tokens: %d (%d of %d drafts accepted), %d preemptions",
             status.generated_tokens(), status.accepted_tokens(), status.drafted_tokens(),
             status.preemptions());
}

absl::Status ShowStatus(Options& options) {
  RETURN_IF_ERROR(options.client.Open());
  ASSIGN_OR_RETURN(const v1::ServerStatus status, options.client.GetStatus());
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
