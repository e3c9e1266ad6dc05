#ifndef SHARDWELL_COORDINATOR_OPTIONS_H_
#define SHARDWELL_COORDINATOR_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/net/trust.h"
#include "coordinator/api/access.h"
#include "coordinator/cluster/timeouts.h"

namespace shardwell {

// The flags of `serve` and `coordinator`, by the same names.
struct CoordinatorOptions {
  std::string model;
  std::string revision = "main";
  std::string download_dir;
  std::vector<std::string> served_model_names;
  std::string generation_config = "auto";
  std::string override_generation_config = "{}";
  std::string chat_template;
  std::string default_chat_template_kwargs;
  std::string tool_call_parser = "auto";
  std::string reasoning_parser = "auto";
  std::string load_format = "auto";
  std::string dtype = "auto";
  std::string quantization = "none";
  std::string kv_cache_dtype = "auto";
  uint64_t kv_cache_memory_bytes = 0;
  int tensor_parallel_size = 1;
  int data_parallel_size = 1;
  int spares = 0;
  bool allow_remote_spares = false;
  bool single_host_groups = false;
  Timeouts timeouts;
  int max_model_len = 0;
  int max_num_seqs = 0;  // 0 leaves each of these two to the device.
  int max_num_batched_tokens = 0;
  std::string speculative_config;

  std::optional<float> gpu_memory_utilization;
  bool deterministic = false;
  bool enforce_eager = false;
  std::vector<std::string> disable_gpu_features;  // Each may be a list itself.

  std::string cache_store;
  uint64_t cache_store_size = uint64_t{10} << 30;
  absl::Duration cache_store_max_age = absl::Hours(30 * 24);  // 0 is no limit, as in the next.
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
  bool disable_log_requests = false;
  // The workers are this command's own, so the cluster port stays on loopback.
  bool local_workers = false;

  int workers() const { return tensor_parallel_size * data_parallel_size + spares; }
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_OPTIONS_H_
