// Lists every metric, with its name, labels and help text. docs/monitoring.md describes them.
#include "coordinator/api/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <cmath>
#include <map>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/log.h"
#include "base/memory_budget.h"
#include "proto/shardwell.pb.h"

namespace shardwell {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using prometheus::MetricType;

constexpr double kSecondsBuckets[] = {0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08,
                                      0.1,   0.15,   0.25,  0.5,  0.75, 1,    2.5,  5,
                                      7.5,   10,     20,    40,   80,   160,  640,  2560};
constexpr double kTokenBuckets[] = {1,   2,   5,   10,  20,  50,  100, 200, 500, 1e3,
                                    2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6};

std::vector<double> Bounds(std::span<const double> all) { return {all.begin(), all.end()}; }

// Collects the samples of one scrape, and labels each with the model's name.
class Exposition {
 public:
  explicit Exposition(std::string model) : model_(std::move(model)) {}

  // Makes the samples that are added after this appear as vllm:NAME, as well as shardwell_NAME.
  void AlsoUseVllmNames() { use_vllm_names_ = true; }

  // Adds a sample of a counter if `name` ends in _total, and otherwise of a gauge.
  template <typename Number>
  void Add(std::string_view name, const char* help, Number value, Labels labels = {}) {
    prometheus::ClientMetric metric{.label = std::move(labels)};
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
    Add(name, help, name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge,
        std::move(metric));
  }

  void AddHistogram(std::string_view name, const char* help,
                    const prometheus::Histogram& histogram) {
    Add(name, help, MetricType::Histogram, histogram.Collect());
  }

  // Adds a histogram of which only the count and the sum are known.
  void AddHistogram(std::string_view name, const char* help, uint64_t count, int64_t sum) {
    Add(name, help, MetricType::Histogram,
        {.histogram = {.sample_count = count,
                       .sample_sum = static_cast<double>(sum),
                       .bucket = {{.cumulative_count = count, .upper_bound = INFINITY}}}});
  }

  std::string Text() const {
    std::vector<prometheus::MetricFamily> all;
    all.reserve(families_.size());
    for (const auto& [name, family] : families_) all.push_back(family);
    return prometheus::TextSerializer().Serialize(all);
  }

 private:
  void Add(std::string_view name, const char* help, MetricType type,
           prometheus::ClientMetric metric) {
    metric.label.push_back({"model_name", model_});
    for (const char* prefix : {"shardwell_", "vllm:"}) {
      const std::string full_name = absl::StrCat(prefix, name);
      families_.try_emplace(full_name, prometheus::MetricFamily{full_name, help, type})
          .first->second.metric.push_back(metric);
      if (!use_vllm_names_) break;
    }
  }

  const std::string model_;
  bool use_vllm_names_ = false;
  std::map<std::string, prometheus::MetricFamily> families_;
};

Labels WithLabel(Labels labels, const char* name, std::string value) {
  labels.push_back({name, std::move(value)});
  return labels;
}

// Returns the prompt tokens that were found below the pool, in what vLLM calls external caches.
int64_t ExternalHitTokens(const v1::ServerStatus& status) {
  return status.host_hit_tokens() + status.peer_hit_tokens() + status.store_hit_tokens();
}

// Returns the prompt tokens that were computed, and the tokens that were generated.
int64_t ProcessedTokens(const v1::ServerStatus& status) {
  return status.prompt_tokens() - status.radix_hit_tokens() - ExternalHitTokens(status) +
         status.generated_tokens();
}

// Adds the counters and gauges that vLLM also has, summed over the groups.
void AddLoad(const v1::ServerStatus& status, Exposition& out) {
  int running = 0;
  int waiting = status.unplaced();
  int64_t held = 0;
  int64_t pages = 0;
  for (const v1::GroupStatus& group : status.groups()) {
    running += group.running();
    waiting += group.waiting();
    held += group.pool().held_pages();
    pages += group.pool().total_pages();
  }
  out.Add("num_requests_running", "Sequences in a batch.", running);
  out.Add("num_requests_waiting", "Sequences that wait for a place in a batch.", waiting);
  out.Add("kv_cache_usage_perc", "The share of KV pages that sequences hold, from 0 to 1.",
          pages > 0 ? static_cast<double>(held) / static_cast<double>(pages) : 0);
  out.Add("prompt_tokens_total", "Prompt tokens, cached or not.", status.prompt_tokens());
  out.Add("generation_tokens_total", "Generated tokens.", status.generated_tokens());
  out.Add("prefix_cache_queries_total", "Prompt tokens that were looked for in the pool.",
          status.prompt_tokens());
  out.Add("prefix_cache_hits_total", "Prompt tokens that the pool had.", status.radix_hit_tokens());
  out.Add("external_prefix_cache_queries_total", "Prompt tokens that the pool lacked.",
          status.prompt_tokens() - status.radix_hit_tokens());
  out.Add("external_prefix_cache_hits_total",
          "Prompt tokens that a host tier, a peer or the store had.", ExternalHitTokens(status));
  out.Add("num_preemptions_total", "Sequences that gave up their pages.", status.preemptions());
  out.Add("spec_decode_num_draft_tokens_total", "Drafted tokens.", status.drafted_tokens());
  out.Add("spec_decode_num_accepted_tokens_total", "Drafts that were accepted.",
          status.accepted_tokens());
}

// Adds the metric by which gateways send a request to a server that is using its adapter. As in
// vLLM, its value is the time.
void AddAdapters(const v1::ServerStatus& status, Exposition& out) {
  if (status.max_loras() == 0) return;
  std::vector<std::string_view> in_use;
  for (const v1::LoraAdapter& adapter : status.lora_adapters()) {
    if (adapter.open_requests() > 0) in_use.push_back(adapter.name());
  }
  out.Add("lora_requests_info", "The adapters that have open requests, as labels.",
          absl::ToUnixSeconds(absl::Now()),
          {{"max_lora", absl::StrCat(status.max_loras())},
           {"running_lora_adapters", absl::StrJoin(in_use, ",")},
           {"waiting_lora_adapters", ""}});
}

// Adds the metrics of one rank's store and host tier. `rank` has the labels that identify it.
void AddStore(const v1::StoreStatus& store, const Labels& rank, Exposition& out) {
  out.Add("store_saved_shards_total", "Shards written.", store.saved(), rank);
  out.Add("store_dropped_shards_total", "Shards not written: the store was full, slow or failing.",
          store.dropped(), rank);
  out.Add("store_corrupt_shards_total", "Shards that failed verification.", store.corrupt(), rank);
  out.Add("store_collected_shards_total", "Shards deleted to keep the store within its limits.",
          store.collected(), rank);
  out.Add("store_restored_blocks_total", "Blocks loaded into the pool.", store.restored(), rank);
  out.Add("store_restored_snapshots_total", "Restored blocks that were recurrent states.",
          store.restored_snapshots(), rank);
  out.Add("store_missed_blocks_total", "Blocks asked for, and not loaded.", store.missed(), rank);
  out.Add("store_inexact_blocks_total", "Restored blocks of another numerics id.",
          store.inexact_hits(), rank);
  out.Add("store_prefetched_blocks_total", "Blocks read ahead into the host tier.",
          store.prefetched(), rank);
  out.Add("store_read_bytes_total", "Of verified shards.", store.read_bytes(), rank);
  out.Add("store_written_bytes_total", "Of saved shards.", store.written_bytes(), rank);
  out.Add("store_restores_total", "Times that a request asked for blocks.", store.restores(), rank);
  out.Add("store_restore_seconds_total", "Time spent restoring.", store.restore_seconds(), rank);
  out.Add("store_longest_restore_seconds", "The longest restore.", store.longest_restore_seconds(),
          rank);
  out.Add("store_save_seconds_total", "Time spent saving.", store.save_seconds(), rank);
  out.Add("store_peer_hit_blocks_total", "Restored blocks that came from other ranks.",
          store.peer_hits(), rank);
  out.Add("store_fetched_bytes_total", "Of verified shards from other ranks.",
          store.fetched_bytes(), rank);
  out.Add("store_failed_fetches_total", "Fetches from other ranks that failed or were damaged.",
          store.failed_fetches(), rank);
  out.Add("host_tier_hit_blocks_total", "Restored blocks that the host tier had.",
          store.host_hits(), rank);
  out.Add("host_tier_capacity_bytes", "What the host tier may hold.", store.host_bytes(), rank);
  const v1::MissCauses& misses = store.misses();
  for (const auto& [cause, count] : {std::pair{"absent", misses.absent()},
                                     {"corrupt", misses.corrupt()},
                                     {"newer", misses.newer()},
                                     {"late", misses.late()},
                                     {"failed", misses.failed()}}) {
    out.Add("store_misses_total", "Restores that ended early.", count,
            WithLabel(rank, "cause", cause));
  }
}

std::vector<std::pair<const char*, int>> PagesByState(const v1::PoolStatus& pool) {
  return {
      {"free", pool.free_pages()}, {"cached", pool.cached_pages()}, {"held", pool.held_pages()}};
}

void AddPool(const v1::PoolStatus& pool, const Labels& labels, Exposition& out) {
  for (const auto& [state, count] : PagesByState(pool)) {
    out.Add("kv_pages", "KV pages, by their state.", count, WithLabel(labels, "state", state));
  }
}

void AddStatePool(const v1::PoolStatus& pool, const Labels& labels, Exposition& out) {
  for (const auto& [state, count] : PagesByState(pool)) {
    out.Add("recurrent_states", "Places for recurrent states: in use, cached snapshots, or free.",
            count, WithLabel(labels, "state", state));
  }
}

void AddGroup(const v1::GroupStatus& group, const Labels& labels, Exposition& out) {
  out.Add("group_ready", "Whether the group serves.", group.state() == "ready", labels);
  out.Add("group_ranks", "The ranks that it has.", group.ranks_size(), labels);
  out.Add("group_size", "The ranks that it serves or forms with.", group.size(), labels);
  out.Add("group_full_size", "The ranks that it is meant to have.", group.full_size(), labels);
  out.Add("group_prefills", "Whether it is set aside for long prompts.", group.prefills(), labels);
  out.Add("group_epochs_total", "Times that its ranks began to join.", group.epoch(), labels);
  out.Add("recoveries_total", "Times that it became ready again after a failure.",
          group.recoveries(), labels);
  out.Add("last_recovery_seconds", "From the failure until it was ready.",
          group.last_recovery_seconds(), labels);
  out.Add("steps_total", "Steps that every rank has confirmed.", group.steps(), labels);
  out.Add("step_seconds_total", "Time for which a step was in flight.", group.step_seconds(),
          labels);
  for (const v1::DisabledGpuFeature& feature : group.disabled_gpu_features()) {
    out.Add("gpu_feature_disabled", "1 for each fast path of the GPU that the group does without.",
            1, WithLabel(WithLabel(labels, "feature", feature.name()), "cause", feature.cause()));
  }
  AddPool(group.pool(), WithLabel(labels, "pool", "full"), out);
  if (group.has_window_pool())
    AddPool(group.window_pool(), WithLabel(labels, "pool", "window"), out);
  if (group.has_state_pool()) AddStatePool(group.state_pool(), labels, out);
  for (const v1::WorkerStatus& worker : group.ranks()) {
    if (worker.has_store())
      AddStore(worker.store(), WithLabel(labels, "rank", absl::StrCat(worker.rank())), out);
  }
}

// Adds the metrics of the cluster, and of each of its groups and ranks, that vLLM lacks.
void AddCluster(const v1::ServerStatus& status, Exposition& out) {
  out.Add("ready", "Whether the server takes requests.", status.ready());
  out.Add("draining", "Whether it is finishing its streams, to stop.", status.draining());
  out.Add("sleeping", "Whether its ranks have given their memory up.", status.sleeping());
  out.Add("updating_weights", "Whether new weights are being loaded.", status.updating_weights());
  out.Add("weights_info", "1, with the version of the weights that serve.", 1,
          {{"weight_version", status.weight_version()}});
  out.Add("lora_adapters", "The LoRA adapters that are loaded.", status.lora_adapters_size());
  out.Add("spares", "Workers that have no rank.", status.spares_size());
  out.Add("tensor_parallel_size", "The ranks in a group, as the flags or the last resize asked.",
          status.tensor_parallel_size());
  out.Add("data_parallel_size", "The groups, as the flags or the last resize asked.",
          status.data_parallel_size());
  out.Add("resizing", "Whether a resize is in progress.", status.resizing());
  out.Add("resize_failed", "Whether the last resize was given up.",
          !status.resize_failure().empty());
  out.Add("resumed_tokens_total", "Tokens of sequences that were taken up again after a move.",
          status.resumed_tokens());
  out.Add("recomputed_tokens_total", "Resumed tokens that no cache had.",
          status.recomputed_tokens());
  out.Add("handed_off_tokens_total", "Tokens whose KV went from a prefill group to another.",
          status.handed_off_tokens());
  out.Add("cache_hits_cut_short_total", "Hits that ended early for want of a snapshot.",
          status.hits_cut_short());
  out.Add("cache_tokens_cut_short_total", "Prompt tokens that those hits lost.",
          status.tokens_cut_short());
  for (const auto& [tier, count] : {std::pair{"pool", status.radix_hit_tokens()},
                                    {"host", status.host_hit_tokens()},
                                    {"peer", status.peer_hit_tokens()},
                                    {"store", status.store_hit_tokens()}}) {
    out.Add("cache_hit_tokens_total", "Prompt tokens that a tier had.", count, {{"tier", tier}});
  }
  for (int i = 0; i < status.groups_size(); ++i) {
    // A group that should not exist has no series, so that no alert is about it.
    if (status.groups(i).state() == "removed") continue;
    AddGroup(status.groups(i), {{"group", absl::StrCat(i)}}, out);
  }
}

}  // namespace

// The accumulated values. Prometheus's types are thread-safe, and the maps get all their keys in
// the constructor, so no lock is needed.
struct Metrics::Series {
  Series() {
    for (const char* reason : {"stop", "length", "abort", "error"}) finished[reason];
    for (const std::string_view cause : kRefusalCauses) refused[cause];
  }

  prometheus::Histogram first_token{Bounds(kSecondsBuckets)};
  prometheus::Histogram queue{Bounds(kSecondsBuckets)};
  prometheus::Histogram prefill{Bounds(kSecondsBuckets)};
  prometheus::Histogram decode{Bounds(kSecondsBuckets)};
  prometheus::Histogram inference{Bounds(kSecondsBuckets)};
  prometheus::Histogram inter_token{Bounds(kSecondsBuckets)};
  prometheus::Histogram per_token{Bounds(kSecondsBuckets)};
  prometheus::Histogram end_to_end{Bounds(kSecondsBuckets)};
  prometheus::Histogram prompt_tokens{Bounds(kTokenBuckets)};
  prometheus::Histogram generated_tokens{Bounds(kTokenBuckets)};
  prometheus::Histogram most_generated_tokens{Bounds(kTokenBuckets)};
  std::map<std::string_view, prometheus::Counter> finished;
  std::map<std::string_view, prometheus::Counter> refused;
};

Metrics::Metrics() : series_(std::make_unique<Series>()) {}
Metrics::~Metrics() = default;

// vLLM records the queue and prefill times when a request ends. An autoscaler needs them sooner.
void Metrics::OnFirstToken(const FirstToken& wait) {
  series_->first_token.Observe(absl::ToDoubleSeconds(wait.since_arrival));
  series_->queue.Observe(absl::ToDoubleSeconds(wait.queue_time));
  series_->prefill.Observe(absl::ToDoubleSeconds(wait.prefill_time));
}
void Metrics::OnNextTokens(absl::Duration wait) {
  series_->inter_token.Observe(absl::ToDoubleSeconds(wait));
}
void Metrics::OnPromptFinished(int most_generated_tokens) {
  series_->most_generated_tokens.Observe(most_generated_tokens);
}
void Metrics::OnRefusal(std::string_view cause) { series_->refused.at(cause).Increment(); }

void Metrics::OnChoiceFinished(const FinishedChoice& choice) {
  series_->finished.at(choice.reason).Increment();
  if (choice.reason == "abort" || choice.reason == "error") return;
  series_->end_to_end.Observe(absl::ToDoubleSeconds(choice.total_time));
  series_->prompt_tokens.Observe(choice.prompt_tokens);
  series_->generated_tokens.Observe(choice.generated_tokens);
  const absl::Duration decode_time = choice.total_time - choice.first_token.since_arrival;
  series_->decode.Observe(absl::ToDoubleSeconds(decode_time));
  series_->inference.Observe(absl::ToDoubleSeconds(choice.first_token.prefill_time + decode_time));
  if (choice.generated_tokens < 2) return;
  series_->per_token.Observe(absl::ToDoubleSeconds(decode_time) / (choice.generated_tokens - 1));
}

std::string Metrics::ToPrometheusText(const v1::ServerStatus& status,
                                      const MemoryBudget& budget) const {
  const Series& series = *series_;
  Exposition out(status.model());
  AddCluster(status, out);
  for (const auto& [cause, counter] : series.refused) {
    out.Add("requests_refused_total", "Requests that were turned away before any output.",
            counter.Value(), {{"cause", std::string(cause)}});
  }
  out.Add("request_memory_bytes", "The memory that is reserved for requests and grammars.",
          budget.used());
  out.Add("request_memory_limit_bytes", "The value of --max-request-memory.", budget.limit());
  out.Add("log_dropped_lines_total",
          "Lines that the coordinator dropped while its log was blocked.", DroppedLogLines());
  out.AlsoUseVllmNames();
  AddLoad(status, out);
  AddAdapters(status, out);
  for (const auto& [reason, counter] : series.finished) {
    out.Add("request_success_total", "Sequences that have ended.", counter.Value(),
            {{"finished_reason", std::string(reason)}});
  }
  out.AddHistogram("time_to_first_token_seconds",
                   "The time from a request's arrival to its first token.", series.first_token);
  out.AddHistogram("request_queue_time_seconds",
                   "The time for which a prompt waited until it first got a place in a batch.",
                   series.queue);
  out.AddHistogram("request_prefill_time_seconds",
                   "The time from a sequence's first place in a batch to its first token.",
                   series.prefill);
  out.AddHistogram("request_decode_time_seconds",
                   "The time from a sequence's first token to its last.", series.decode);
  out.AddHistogram("request_inference_time_seconds",
                   "The time from a sequence's first place in a batch to its last token.",
                   series.inference);
  out.AddHistogram("inter_token_latency_seconds",
                   "The time between the steps that give a sequence tokens.", series.inter_token);
  out.AddHistogram("request_time_per_output_token_seconds",
                   "Each sequence's mean time for a token after its first.", series.per_token);
  out.AddHistogram("e2e_request_latency_seconds",
                   "The time from a request's arrival to a sequence's end.", series.end_to_end);
  out.AddHistogram("request_prompt_tokens", "The prompt tokens of each sequence.",
                   series.prompt_tokens);
  out.AddHistogram("request_generation_tokens", "The generated tokens of each sequence.",
                   series.generated_tokens);
  out.AddHistogram("request_max_num_generation_tokens",
                   "The generated tokens of each prompt's longest choice.",
                   series.most_generated_tokens);
  out.AddHistogram("iteration_tokens_total", "The steps, and the tokens that they processed.",
                   status.steps(), ProcessedTokens(status));
  return out.Text();
}

}  // namespace shardwell
