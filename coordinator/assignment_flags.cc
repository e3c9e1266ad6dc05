// Each Assign or Check function handles the flags of one subject.
#include "coordinator/assignment_flags.h"

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "base/file.h"
#include "base/limits.h"
#include "base/status.h"
#include "cache_store/objects/location.h"
#include "coordinator/cluster/roster.h"
#include "coordinator/speculation_config.h"

namespace shardwell {
namespace {

constexpr float kDefaultStateMemoryFraction = 0.5F;
constexpr float kDefaultGpuMemoryUtilization = 0.9F;

// Makes `path` absolute, since workers may start in another directory. An empty path stays empty.
std::string AbsolutePath(const std::string& path) {
  std::error_code error;
  return path.empty() ? path : std::filesystem::absolute(path, error).string();
}

// Returns the settings of the host tier and the store, from the --cache-* flags.
absl::StatusOr<rank::Cache> CacheFromFlags(const CoordinatorOptions& options) {
  rank::Cache cache;
  if (options.cache_reuse == "any" || options.cache_reuse == "exact") {
    cache.set_reuse_any(options.cache_reuse == "any");
  } else if (options.cache_reuse != "auto") {
    return Invalid("--cache-reuse ", options.cache_reuse, " is unknown; use auto, exact or any");
  }
  if (options.cache_store.empty()) {
    cache.set_store(UserCacheDirectory() + "/shardwell/store");
  } else if (options.cache_store != "none") {
    const auto s3 = ParseStoreLocation(options.cache_store);
    RETURN_IF_ERROR(Annotate(s3.status(), "--cache-store"));
    cache.set_store(s3->has_value() ? options.cache_store : AbsolutePath(options.cache_store));
  }
  if (options.cache_store_size == 0 && !cache.store().empty()) {
    return Invalid("--cache-store-size 0 would empty the store; --cache-store none turns it off");
  }
  cache.set_max_bytes(options.cache_store_size);
  cache.set_max_age_ms(absl::ToInt64Milliseconds(options.cache_store_max_age));
  cache.set_write_rate(options.cache_store_write_rate);
  cache.set_shared(options.cache_store_shared);
  cache.set_restore_wait_ms(options.cache_restore_wait_ms);
  if (options.cache_host_size) cache.set_host_bytes(*options.cache_host_size);
  return cache;
}

// vLLM's loaders that differ only in how they read the same weights are all read as safetensors.
absl::Status AssignLoadFormat(const CoordinatorOptions& options, rank::Assign& assign) {
  constexpr std::string_view kFormats[] = {
      "auto",          "dummy",          "safetensors", "fastsafetensors",
      "instanttensor", "runai_streamer", "hf",          "mistral"};
  if (std::ranges::count(kFormats, options.load_format) == 0) {
    return Invalid("--load-format ", options.load_format, " is not supported; use auto or dummy");
  }
  assign.set_dummy_weights(options.load_format == "dummy");
  return absl::OkStatus();
}

absl::Status AssignSizes(const CoordinatorOptions& options, rank::Assign& assign) {
  if (options.workers() > Roster::kMaxWorkers) {
    return Invalid("--tensor-parallel-size, --data-parallel-size and --spares make ",
                   options.workers(), " workers; the limit is ", Roster::kMaxWorkers);
  }
  if (options.min_tensor_parallel_size > options.tensor_parallel_size) {
    return Invalid("--min-tensor-parallel-size ", options.min_tensor_parallel_size,
                   " exceeds --tensor-parallel-size ", options.tensor_parallel_size,
                   "; it is the fewest ranks to which a group may shrink");
  }
  assign.set_expert_parallel(options.expert_parallel);
  assign.set_download_directory(AbsolutePath(options.download_dir));
  assign.set_kv_cache_bytes(static_cast<int64_t>(options.kv_cache_memory_bytes));
  assign.set_max_sequences(options.max_num_seqs);
  assign.set_max_batched_tokens(options.max_num_batched_tokens);
  return absl::OkStatus();
}

absl::Status CheckGroupCounts(const CoordinatorOptions& options) {
  const int most = options.max_data_parallel_size;
  if (most > 0 && options.local_workers) {
    return Invalid(
        "--max-data-parallel-size is for `shardwell coordinator`, whose workers come and go; "
        "`serve` starts those of --data-parallel-size");
  }
  if (most > 0 && most < options.data_parallel_size) {
    return Invalid("--max-data-parallel-size ", most, " is below --data-parallel-size ",
                   options.data_parallel_size, ", which is then the fewest groups");
  }
  if (options.prefill_groups >= options.data_parallel_size) {
    return Invalid("--prefill-groups ", options.prefill_groups,
                   " leaves no group to decode; raise "
                   "--data-parallel-size, which counts the prefill groups too");
  }
  return absl::OkStatus();
}

absl::Status CheckPrefillGroups(const CoordinatorOptions& options) {
  const int size = options.prefill_tensor_parallel_size;
  if (size > 0 && options.prefill_groups == 0) {
    return Invalid("--prefill-tensor-parallel-size needs --prefill-groups");
  }
  if (size > 0 && size < options.min_tensor_parallel_size) {
    return Invalid("--prefill-tensor-parallel-size ", size, " is below --min-tensor-parallel-size ",
                   options.min_tensor_parallel_size);
  }
  if (options.prefill_groups > 0 && (options.no_prefix_caching || options.cache_host_size == 0)) {
    return Invalid("--prefill-groups hands KV over through the host tier, which ",
                   options.no_prefix_caching ? "--no-enable-prefix-caching" : "--cache-host-size 0",
                   " turns off");
  }
  return absl::OkStatus();
}

absl::Status AssignStateSettings(const CoordinatorOptions& options, rank::Assign& assign) {
  const float fraction = options.state_memory_fraction.value_or(kDefaultStateMemoryFraction);
  if (!(fraction > 0 && fraction < 1)) {
    return Invalid("--state-memory-fraction ", fraction, " must be above 0 and below 1");
  }
  assign.set_state_memory_fraction(fraction);
  if (options.snapshot_interval % kBlockTokens != 0) {
    return Invalid("--snapshot-interval ", options.snapshot_interval, " must be a multiple of ",
                   kBlockTokens, ", the tokens in a block");
  }
  return absl::OkStatus();
}

absl::Status AssignGpuSettings(const CoordinatorOptions& options, rank::Assign& assign) {
  const float utilization = options.gpu_memory_utilization.value_or(kDefaultGpuMemoryUtilization);
  if (!(utilization > 0 && utilization <= 1)) {
    return Invalid("--gpu-memory-utilization ", utilization, " must be above 0 and at most 1");
  }
  assign.set_gpu_memory_utilization(utilization);
  assign.set_deterministic(options.deterministic);
  assign.set_deterministic_at_any_size(options.deterministic_at_any_size);
  return absl::OkStatus();
}

absl::Status AssignLogprobs(const CoordinatorOptions& options, rank::Assign& assign) {
  const std::string& mode = options.logprobs_mode;
  if (mode != "raw_logprobs" && mode != "processed_logprobs") {
    return Invalid("--logprobs-mode ", mode,
                   " is not supported; use raw_logprobs or processed_logprobs");
  }
  assign.set_processed_logprobs(mode == "processed_logprobs");
  // The logprobs of all the tokens in a step come in one message, whose size is limited.
  constexpr int64_t kMaxEntries = int64_t{21} * kMaxBatchTokens;
  const int entries = options.most_logprobs() + 1;
  if (int64_t{entries} * options.max_num_batched_tokens <= kMaxEntries) return absl::OkStatus();
  return Invalid("--max-logprobs ", entries - 1, " needs --max-num-batched-tokens to be at most ",
                 kMaxEntries / entries);
}

absl::Status AssignSpeculation(const CoordinatorOptions& options, rank::Assign& assign) {
  const absl::StatusOr<rank::Speculation> speculation =
      ParseSpeculativeConfig(options.speculative_config);
  RETURN_IF_ERROR(Annotate(speculation.status(), "--speculative-config"));
  *assign.mutable_speculation() = *speculation;
  return absl::OkStatus();
}

absl::Status AssignCache(const CoordinatorOptions& options, rank::Assign& assign) {
  ASSIGN_OR_RETURN(*assign.mutable_cache(), CacheFromFlags(options));
  if (options.no_prefix_caching) {
    // No request could find what the lower tiers would keep.
    assign.mutable_cache()->clear_store();
    assign.mutable_cache()->set_host_bytes(0);
  }
  // The ranks of `serve` have nobody to share with, unless there is or may be another group or a
  // successor.
  const bool has_peers = !options.local_workers || options.access.enable_admin_api ||
                         options.workers() > options.tensor_parallel_size;
  const rank::Cache& cache = assign.cache();
  assign.mutable_cache()->set_shares_blocks(has_peers &&
                                            (!cache.has_host_bytes() || cache.host_bytes() > 0));
  return absl::OkStatus();
}

}  // namespace

std::vector<absl::Status> AssignFromFlags(const CoordinatorOptions& options, rank::Assign& assign) {
  return {AssignLoadFormat(options, assign),
          AssignSizes(options, assign),
          CheckGroupCounts(options),
          CheckPrefillGroups(options),
          AssignStateSettings(options, assign),
          AssignGpuSettings(options, assign),
          AssignLogprobs(options, assign),
          AssignSpeculation(options, assign),
          AssignCache(options, assign)};
}

}  // namespace shardwell
