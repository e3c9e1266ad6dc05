// The settings of a coordinator.
#ifndef SHARDWELL_COORDINATOR_OPTIONS_H_
#define SHARDWELL_COORDINATOR_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/limits.h"
#include "base/net/trust.h"
#include "coordinator/api/access.h"
#include "coordinator/cluster/options.h"
#include "coordinator/cluster/timeouts.h"
#include "coordinator/scheduler/pool_options.h"

namespace shardwell {

// The flags of `serve` and `coordinator`, by the same names. docs/flags.md describes them.
struct CoordinatorOptions {
  std::string model;
  std::string revision = "main";
  std::string download_dir;
  // If these two are empty, they are `model` and `revision`.
  std::string tokenizer;
  std::string tokenizer_revision;
  std::string hf_overrides;
  std::vector<std::string> served_model_names;
  std::string generation_config = "auto";
  std::string override_generation_config = "{}";
  std::string chat_template;
  std::string chat_template_content_format = "auto";
  std::string default_chat_template_kwargs;
  std::string tool_call_parser = "auto";
  std::string reasoning_parser = "auto";
  std::string logprobs_mode = "raw_logprobs";
  int max_logprobs = 20;
  std::string runner = "auto";
  std::string convert = "auto";
  std::string pooler_config;
  bool enable_lora = false;
  std::vector<std::string> lora_modules;
  int max_loras = 8;
  int max_lora_rank = 0;  // 0 means 16, or the largest rank of `lora_modules` if that is more.
  std::string load_format = "auto";
  std::string dtype = "auto";
  std::string quantization = "none";
  std::string kv_cache_dtype = "auto";
  uint64_t kv_cache_memory_bytes = 0;
  std::optional<float> state_memory_fraction;
  int snapshot_interval = kDefaultSnapshotInterval;
  int tensor_parallel_size = 1;
  // The fewest ranks with which a group may go on. 0 means that groups never shrink.
  int min_tensor_parallel_size = 0;
  bool expert_parallel = false;
  int data_parallel_size = 1;
  // If this is not 0, the number of groups follows the workers, from data_parallel_size up to this.
  int max_data_parallel_size = 0;
  int prefill_groups = 0;
  int prefill_tensor_parallel_size = 0;  // 0 means tensor_parallel_size.
  int prefill_min_tokens = 1024;
  int spares = 0;
  bool allow_remote_spares = false;
  bool single_host_groups = false;
  Timeouts timeouts;
  // 0 means the model's own context length, and -1 as much of that as the KV pool holds.
  int max_model_len = 0;
  // If either of these two is 0, the ranks choose it for their device.
  int max_num_seqs = 0;
  int max_num_batched_tokens = 0;
  std::string speculative_config;

  std::optional<float> gpu_memory_utilization;
  // These two are set by --deterministic and --deterministic=any-size. The second implies the
  // first.
  bool deterministic = false;
  bool deterministic_at_any_size = false;
  bool enforce_eager = false;
  // Each entry may itself be a comma-separated list.
  std::vector<std::string> disable_gpu_features;

  bool no_prefix_caching = false;
  std::string cache_store;
  uint64_t cache_store_size = uint64_t{10} << 30;
  // For each of these two, 0 means no limit.
  absl::Duration cache_store_max_age = absl::Hours(30 * 24);
  uint64_t cache_store_write_rate = 0;
  bool cache_store_shared = false;
  std::optional<uint64_t> cache_host_size;
  std::string cache_reuse = "auto";
  int cache_restore_wait_ms = 250;

  std::string host = "127.0.0.1";
  int port = 8000;
  int grpc_port = 50051;
  int cluster_port = 50052;
  TrustOptions trust;
  AccessOptions access;
  // By default, it follows from the memory that the process may use.
  std::optional<uint64_t> max_request_memory;
  // 0 means that streams have no keep-alives.
  absl::Duration sse_keep_alive_interval = absl::Seconds(15);
  bool disable_log_requests = false;
  std::string otlp_traces_endpoint;
  // Whether this command starts the workers itself, as `serve` does. The cluster port then stays on
  // loopback.
  bool local_workers = false;

  // Returns `max_logprobs`, in which -1 means the highest limit.
  int most_logprobs() const { return max_logprobs < 0 ? kMaxLogprobs : max_logprobs; }
  Sizes sizes() const { return {tensor_parallel_size, data_parallel_size}; }
  PrefillOptions prefill() const {
    return {prefill_groups, prefill_tensor_parallel_size, prefill_min_tokens};
  }
  // Returns the number of ranks and spares together.
  int workers() const { return static_cast<int>(TotalRanks(sizes(), prefill())) + spares; }
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_OPTIONS_H_
