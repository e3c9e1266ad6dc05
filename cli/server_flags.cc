#include "cli/server_flags.h"

#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "base/gpu_features.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "cli/vllm_flags.h"

namespace shardwell {
namespace {

void AddCacheFlags(Flags& flags, CoordinatorOptions& o) {
  flags.AddBytes("--cache-host-size", &o.cache_host_size,
                 "Each rank's tier of host memory, between the pool and the store; up to 4GiB by "
                 "default on a GPU that has a store, and otherwise 0");
  flags.Add("--cache-store", &o.cache_store,
            "Where computed prompts outlive the server: a directory, s3://BUCKET/PREFIX, or none; "
            "~/.cache/shardwell/store by default");
  flags.AddBytes("--cache-store-size", &o.cache_store_size,
                 "Beyond this the least recently used blocks are deleted; 10GiB by default");
  flags.AddAge("--cache-store-max-age", &o.cache_store_max_age,
               "Blocks unused for this long are deleted; 30d by default, and 0 for no limit");
  flags.AddBytes("--cache-store-write-rate", &o.cache_store_write_rate,
                 "The most that the group writes in a second; no limit by default");
  flags.Add("--cache-store-shared", &o.cache_store_shared,
            "Let the owner's group read and write a directory store's new files");
  flags.Add("--cache-reuse", &o.cache_reuse,
            "exact, or any to read blocks from other tensor-parallel sizes and devices too, which "
            "may change tokens; auto is any only on GPUs without --deterministic");
  flags.Add("--cache-restore-wait-ms", &o.cache_restore_wait_ms, 1, 3'600'000,
            "How long a request waits for the store; longer only while that beats computing");
}

void AddClusterFlags(Flags& flags, CoordinatorOptions& o) {
  const absl::Duration second = absl::Seconds(1);
  flags.Section("Groups and failover");
  flags.Add("--data-parallel-size", &o.data_parallel_size, 1, 1024,
            "The most groups of ranks; each serves the whole model");
  flags.Add("--spares", &o.spares, 0, 1024,
            "Workers that `serve` starts besides, to take over a rank. A `coordinator` holds all "
            "that its groups do not need");
  flags.Add("--allow-remote-spares", &o.allow_remote_spares,
            "Let a GPU on another host take a rank of a group that had one host, and so NVLink");
  flags.Add("--single-host-groups", &o.single_host_groups,
            "Wait until one host has the workers for a group, and form none across hosts");
  flags.AddTimeout("--heartbeat-timeout", &o.timeouts.heartbeat, second,
                   "A worker that is silent for this long is replaced");
  flags.AddTimeout("--step-timeout", &o.timeouts.step, second,
                   "The longest that a step, or joining the ranks, may take");
  flags.AddTimeout("--load-timeout", &o.timeouts.load, second,
                   "The longest that a rank may take to load, not counting the download");
  flags.AddTimeout("--recovery-timeout", &o.timeouts.recovery, absl::ZeroDuration(),
                   "How long requests wait while no group is ready");
  flags.AddTimeout("--shutdown-timeout", &o.timeouts.shutdown, absl::ZeroDuration(),
                   "How long this process, or a worker, serves on after SIGTERM");
}

void AddModelFlags(Flags& flags, CoordinatorOptions& o) {
  flags.Add("MODEL", &o.model, "A Hugging Face hub name, or a folder with config.json");

  flags.Section("Model");
  flags.Add("--tensor-parallel-size", &o.tensor_parallel_size, 1, 1024,
            "Ranks to split the model over; any number up to its attention heads");
  flags.Add("--revision", &o.revision, "The hub's branch, tag or commit");
  flags.Add("--download-dir", &o.download_dir,
            "Where to download to, instead of the Hugging Face cache");
  flags.Add("--load-format", &o.load_format,
            "auto, or dummy for random weights that need only config.json");
  flags.Add("--dtype", &o.dtype,
            "The weights in memory: auto (as stored), bfloat16, float16 or float32");
  flags.Add("--quantization", &o.quantization,
            "none, or int8 to round the matrices to 8 bits as they are loaded");
  flags.Add("--served-model-name", &o.served_model_names, "Its names in the API; MODEL by default");
  flags.Add("--max-model-len", &o.max_model_len, 2, kMaxContextTokens,
            "Tokens of prompt and output together; the model's own limit by default");
}

void AddAnswerFlags(Flags& flags, CoordinatorOptions& o) {
  flags.Section("Answers");
  flags.Add(
      "--generation-config", &o.generation_config,
      "Where sampling defaults come from: auto for generation_config.json, or vllm for nowhere");
  flags.Add("--override-generation-config", &o.override_generation_config,
            "JSON that is laid over them");
  flags.Add("--chat-template", &o.chat_template, "A Jinja file, in place of the model's own");
  flags.Add("--default-chat-template-kwargs", &o.default_chat_template_kwargs,
            R"(JSON: variables for the template, such as {"enable_thinking": false})");
  flags.Add("--tool-call-parser", &o.tool_call_parser,
            "auto goes by the template; or none, hermes, llama3_json, mistral, glm45, glm47, "
            "gemma4 or qwen3_coder");
  flags.Add("--reasoning-parser", &o.reasoning_parser,
            "auto goes by the template; or none, deepseek_r1, qwen3, glm45, mistral or gemma4");
}

void AddAccessFlags(Flags& flags, AccessOptions& o) {
  flags.Section("Access for clients, over HTTP and gRPC");
  flags.Add("--api-key", &o.api_keys,
            "Clients must send one of these as a bearer token; by default $SHARDWELL_API_KEY or "
            "$VLLM_API_KEY, which other users of the host cannot see");
  flags.Add("--ssl-certfile", &o.ssl.cert, "Speak only TLS, with this certificate chain");
  flags.Add("--ssl-keyfile", &o.ssl.key, "Its private key, unless that is in the same file");
  flags.Add("--ssl-ca-certs", &o.ssl.ca, "Clients must have a certificate from this authority");
  flags.Add("--ssl-cert-reqs", &o.ssl_cert_reqs, 0, 2, "With 0 or 1, they need none after all");
  flags.Add("--allowed-origins", &o.allowed_origins,
            R"(JSON: the web pages that may call the server, or ["*"])");
}

struct FileFlag {
  const char* name;
  std::string TrustOptions::* path;
  const char* help;
};

constexpr FileFlag kTrustFiles[] = {
    {"--cluster-token-file", &TrustOptions::token_file,
     "Holds the secret that workers must show; by default it is $SHARDWELL_CLUSTER_TOKEN"},
    {"--cluster-tls-cert", &TrustOptions::tls_cert, "For mutual TLS: this process's certificate"},
    {"--cluster-tls-key", &TrustOptions::tls_key, "Its private key"},
    {"--cluster-tls-ca", &TrustOptions::tls_ca,
     "Whoever has a certificate from this authority is let in"}};
constexpr char kAllowInsecure[] = "--allow-insecure-cluster";

}  // namespace

void AddLogFlags(Flags& flags, LogOptions& options) {
  flags.Section("Log");
  flags.Add("--log-format", &options.format, "text, or json for an object on each line");
}

absl::Status OpenLog(const LogOptions& options) {
  if (options.format != "text" && options.format != "json")
    return Invalid("--log-format ", options.format, " is unknown; use text or json");
  if (options.format == "json") UseJsonLog();
  for (const std::string& notice : options.notices) LOG(INFO) << notice;
  return absl::OkStatus();
}

void AddTrustFlags(Flags& flags, TrustOptions& options) {
  flags.Section("Trust between the coordinator and its workers");
  for (const auto& [name, path, help] : kTrustFiles) flags.Add(name, &(options.*path), help);
  flags.Add(kAllowInsecure, &options.allow_insecure,
            "Listen beyond loopback with neither a token nor TLS");
}

std::vector<std::string> TrustFlags(const TrustOptions& options) {
  std::vector<std::string> words;
  for (const auto& [name, path, help] : kTrustFiles) {
    if (!(options.*path).empty()) words.insert(words.end(), {name, options.*path});
  }
  if (options.allow_insecure) words.emplace_back(kAllowInsecure);
  return words;
}

void AddCoordinatorFlags(Flags& flags, CoordinatorOptions& o, LogOptions& log) {
  constexpr int kMaxPort = 65535;
  AddModelFlags(flags, o);
  AddAnswerFlags(flags, o);
  AddClusterFlags(flags, o);

  flags.Section("Batching");
  flags.Add("--max-num-seqs", &o.max_num_seqs, 1, kMaxBatchSequences,
            "Sequences that run at once; 128 on a CPU and 256 on a GPU by default");
  flags.Add("--max-num-batched-tokens", &o.max_num_batched_tokens, 1, kMaxBatchTokens,
            "Tokens in one step; longer prompts are computed in chunks. 512 on a CPU and 8192 on a "
            "GPU by default");
  flags.Add("--speculative-config", &o.speculative_config,
            R"(JSON: {"method":"ngram"} or {"method":"mtp"}, and optionally )"
            "num_speculative_tokens (4) and adaptive (true). ngram takes prompt_lookup_min (2) and "
            "prompt_lookup_max (5); mtp takes model, a head's own folder");

  flags.Section("Cache");
  flags.Add("--kv-cache-dtype", &o.kv_cache_dtype, "auto (16 bits), bfloat16, float16 or float32");
  flags.AddBytes("--kv-cache-memory-bytes", &o.kv_cache_memory_bytes,
                 "Each rank's KV pool, such as 2GiB; by default CPU ranks share up to a quarter of "
                 "memory, and GPU ranks follow --gpu-memory-utilization");
  AddCacheFlags(flags, o);

  flags.Section("GPU");
  flags.Add("--gpu-memory-utilization", &o.gpu_memory_utilization,
            "The share of its GPU's memory that a rank may take, the KV pool being what the model "
            "leaves; 0.9 by default");
  flags.Add("--deterministic", &o.deterministic,
            "Give a request the same tokens in any batch, as a CPU always does");
  flags.Add("--enforce-eager", &o.enforce_eager, "Use no CUDA graphs, and overlap no launches");
  flags.Add("--disable-gpu-features", &o.disable_gpu_features,
            absl::StrCat("Fast paths to do without, between commas: ",
                         absl::StrJoin(kGpuFeatureNames, ", "), ", or all"));

  flags.Section("Network (port 0 takes any free port)");
  flags.Add("--host", &o.host, "The address to listen on");
  flags.Add("--port", &o.port, 0, kMaxPort, "For HTTP clients");
  flags.Add("--grpc-port", &o.grpc_port, 0, kMaxPort, "For gRPC clients");
  flags.Add("--cluster-port", &o.cluster_port, 0, kMaxPort, "For workers");
  AddAccessFlags(flags, o.access);
  AddTrustFlags(flags, o.trust);
  AddLogFlags(flags, log);
  flags.Add("--disable-log-requests", &o.disable_log_requests, "Log no line for each request");
  AddInertVllmFlags(flags, log.notices);
}

void AddDeviceFlags(Flags& flags, DeviceOptions& options) {
  flags.Section("Device");
  flags.Add(
      "--device", &options.device,
      "auto, cpu, cpu-bf16 (faster on AMD's Zen 4 and later, and less exact), cuda, cuda:N to "
      "start at that GPU, or reference (the slow oracle for the kernels)");
  flags.Add("--threads", &options.threads, 1, 1024,
            "For each rank; by default all physical cores, divided among the ranks that one "
            "command starts");
}

}  // namespace shardwell
