// The names, ranges and help texts of the servers' flags. Keep docs/flags.md in step with them.
#include "cli/server_flags.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iterator>

#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "base/gpu_features.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "base/types.h"
#include "checkpoint/adapter.h"
#include "cli/launch/launch_line.h"
#include "coordinator/coordinator.h"

namespace shardwell {
namespace {

void AddCacheFlags(Flags& flags, CoordinatorOptions& options) {
  flags.Section("Cache");
  flags.Add("--kv-cache-dtype", &options.kv_cache_dtype,
            "auto (16 bits), fp8, bfloat16, float16 or float32");
  flags.AddBytes("--kv-cache-memory-bytes", &options.kv_cache_memory_bytes,
                 "Each rank's KV pool, such as 2GiB; by default CPU ranks share up to a quarter of "
                 "memory, and GPU ranks follow --gpu-memory-utilization");
  flags.Add("--state-memory-fraction", &options.state_memory_fraction,
            "The share of that memory for the states and snapshots of recurrent layers, if the "
            "model has them; 0.5 by default");
  flags.AddTokenCount(
      "--snapshot-interval", &options.snapshot_interval, kBlockTokens, kMaxContextTokens,
      /*allows_auto=*/false,
      "The most tokens between two snapshots of a recurrent state; a multiple of 128");
  flags.Add("--no-enable-prefix-caching", &options.no_prefix_caching,
            "Let no prompt reuse the KV of another, and keep no host tier or store");
  flags.AddBytes("--cache-host-size", &options.cache_host_size,
                 "Each rank's cache of KV in host memory, between the pool and the store, from "
                 "which other ranks fetch too; by default up to 16GiB if there may be other groups "
                 "or spares, and otherwise up to 4GiB on a GPU that has a store");
  flags.Add("--cache-store", &options.cache_store,
            "Where the prompt cache is kept across restarts: a directory, s3://BUCKET/PREFIX, or "
            "none; ~/.cache/shardwell/store by default");
  flags.AddBytes("--cache-store-size", &options.cache_store_size,
                 "The store's size limit, beyond which the least recently used blocks are deleted; "
                 "10GiB by default");
  flags.AddDuration("--cache-store-max-age", &options.cache_store_max_age,
                    "Blocks unused for this long are deleted; 30d by default, and 0 for no limit");
  flags.AddBytes(
      "--cache-store-write-rate", &options.cache_store_write_rate,
      "The most bytes that a group writes to the store in a second; no limit by default");
  flags.Add("--cache-store-shared", &options.cache_store_shared,
            "Let the owner's Unix group read and write a directory store's new files");
  flags.Add(
      "--cache-reuse", &options.cache_reuse,
      "Which stored blocks to read: `exact` for only those that this group would compute bit for "
      "bit, or `any` for those that were computed otherwise too, as on another device, which may "
      "change tokens. `auto` means `any` on GPUs without --deterministic, and otherwise `exact`");
  flags.Add("--cache-restore-wait-ms", &options.cache_restore_wait_ms, 1, 3'600'000,
            "How long a request waits for the store; it waits longer only while restoring is "
            "faster than computing");
}

void AddClusterFlags(Flags& flags, CoordinatorOptions& options) {
  const absl::Duration second = absl::Seconds(1);
  flags.Section("Groups and failover");
  flags.Add("--data-parallel-size", &options.data_parallel_size, 1, 1024,
            "The number of groups of ranks; each serves the whole model");
  flags.Add("--max-data-parallel-size", &options.max_data_parallel_size, 1, 1024,
            "For `coordinator`: form more groups as workers attach, up to this many, and remove "
            "them as their workers leave");
  flags.Add("--prefill-groups", &options.prefill_groups, 0, 1023,
            "Set this many of the groups aside for long prompts, whose KV the others then fetch");
  flags.Add("--prefill-tensor-parallel-size", &options.prefill_tensor_parallel_size, 1, 1024,
            "The ranks of each prefill group; --tensor-parallel-size by default");
  flags.AddTokenCount("--prefill-min-tokens", &options.prefill_min_tokens, kBlockTokens,
                      kMaxContextTokens, /*allows_auto=*/false,
                      "A prompt goes to a prefill group if this many of its tokens are not cached");
  flags.Add("--spares", &options.spares, 0, 1024,
            "Extra workers that `serve` starts, to take over a failed rank. A `coordinator` keeps "
            "as spares all workers that its groups do not need, and forms no further group from "
            "this many");
  flags.Add("--min-tensor-parallel-size", &options.min_tensor_parallel_size, 1, 1024,
            "Let a group that loses a rank and has no spare go on with as few ranks as this");
  flags.AddTimeout("--grow-delay", &options.timeouts.grow_delay, absl::ZeroDuration(),
                   "How long workers must have been spares before a group that has shrunk takes "
                   "them");
  flags.Add("--allow-remote-spares", &options.allow_remote_spares,
            "Let a GPU on another host, without NVLink, take over a rank of a single-host group");
  flags.Add("--single-host-groups", &options.single_host_groups,
            "Wait until one host has the workers for a group, and form none across hosts");
  flags.AddTimeout("--heartbeat-timeout", &options.timeouts.heartbeat, second,
                   "A worker that is silent for this long is replaced");
  flags.AddTimeout("--step-timeout", &options.timeouts.step, second,
                   "The longest that a step, or connecting the ranks, may take");
  flags.AddTimeout("--load-timeout", &options.timeouts.load, second,
                   "The longest that a rank may take to load, not counting the download");
  flags.AddTimeout("--recovery-timeout", &options.timeouts.recovery, absl::ZeroDuration(),
                   "How long requests wait while no group is ready");
  flags.AddTimeout("--shutdown-timeout", &options.timeouts.shutdown, absl::ZeroDuration(),
                   "How long this process, or a worker, keeps serving after SIGTERM");
}

void AddModelFlags(Flags& flags, CoordinatorOptions& options) {
  flags.Add("MODEL", &options.model, "A Hugging Face hub name, or a folder with config.json");

  flags.Section("Model");
  flags.Add("--tensor-parallel-size", &options.tensor_parallel_size, 1, 1024,
            "Ranks to split the model over; any number up to its attention heads");
  flags.Add("--enable-expert-parallel", &options.expert_parallel,
            "Give each rank whole experts, instead of a slice of every expert");
  flags.Add("--revision", &options.revision, "The hub's branch, tag or commit");
  flags.Add("--download-dir", &options.download_dir,
            "Where to download to, instead of the Hugging Face cache");
  flags.Add("--tokenizer", &options.tokenizer,
            "A hub name or a folder, whose tokenizer and chat template replace the model's own");
  flags.Add("--tokenizer-revision", &options.tokenizer_revision,
            "The tokenizer's branch, tag or commit; --revision by default");
  flags.Add("--hf-overrides", &options.hf_overrides,
            "A JSON object whose fields override those of config.json");
  flags.Add("--load-format", &options.load_format,
            "auto, or dummy for random weights that need only config.json");
  flags.Add("--dtype", &options.dtype,
            "The type of the weights in memory: auto (as stored), bfloat16, float16 or float32");
  flags.Add("--quantization", &options.quantization,
            "int8, fp8 or int4 to round a 16-bit checkpoint as it is loaded; a quantised one needs "
            "no flag");
  flags.Add("--served-model-name", &options.served_model_names,
            "The model's names in the API; MODEL by default");
  flags.AddTokenCount("--max-model-len", &options.max_model_len, 2, kMaxContextTokens,
                      /*allows_auto=*/true,
                      "The most tokens of prompt and output together; the model's own limit by "
                      "default, or auto for as much of that as the KV pool holds");
}

void AddAnswerFlags(Flags& flags, CoordinatorOptions& options) {
  flags.Section("Answers");
  flags.Add("--generation-config", &options.generation_config,
            "Where sampling defaults come from: auto for the model's generation_config.json, vllm "
            "for none, or a folder with another such file");
  flags.Add(
      "--override-generation-config", &options.override_generation_config,
      "A JSON object whose fields override those defaults; its max_new_tokens caps every request");
  flags.Add("--chat-template", &options.chat_template, "A Jinja file, in place of the model's own");
  flags.Add("--chat-template-content-format", &options.chat_template_content_format,
            "auto, or string to join a message's text parts even if the template takes a list");
  flags.Add("--default-chat-template-kwargs", &options.default_chat_template_kwargs,
            R"(JSON: variables for the template, such as {"enable_thinking": false})");
  flags.Add("--tool-call-parser", &options.tool_call_parser,
            "The format of tool calls: auto (inferred from the template), none, hermes, "
            "llama3_json, mistral, glm45, glm47, gemma4, qwen3_coder, pythonic, deepseek_v3, "
            "deepseek_v31, deepseek_v32 or openai");
  flags.Add("--reasoning-parser", &options.reasoning_parser,
            "The format of reasoning: auto (inferred from the template), none, deepseek_r1, qwen3, "
            "glm45, mistral, gemma4 or openai_gptoss");
  flags.Add("--logprobs-mode", &options.logprobs_mode,
            "raw_logprobs for the model's own, or processed_logprobs for those of the distribution "
            "that was sampled, after penalties, temperature and filters");
  flags.Add("--max-logprobs", &options.max_logprobs, -1, kMaxLogprobs,
            "The most top logprobs that a request may ask for with each token; -1 for the highest "
            "limit");
}

void AddAdapterFlags(Flags& flags, CoordinatorOptions& options) {
  constexpr int kMaxSlots = 256;
  flags.Section("LoRA adapters");
  flags.Add("--enable-lora", &options.enable_lora,
            "Keep room for LoRA adapters, which a request chooses by its `model`");
  flags.Add("--lora-modules", &options.lora_modules,
            "The adapters to begin with, each as NAME=PATH, where PATH is a folder that PEFT saved "
            "or a hub name");
  flags.Add("--max-loras", &options.max_loras, 1, kMaxSlots,
            "The most adapters that a group holds at once; requests for others wait their turn");
  flags.Add("--max-lora-rank", &options.max_lora_rank, 1, kMaxAdapterRank,
            "The highest rank of an adapter; by default 16, or that of --lora-modules if higher");
}

void AddPoolingFlags(Flags& flags, CoordinatorOptions& options) {
  flags.Section("Embeddings and reranking");
  flags.Add("--runner", &options.runner,
            "generate, pooling for embeddings and scores, or auto to go by the model's files");
  flags.Add("--convert", &options.convert,
            "What a model that pools gives: embed for embeddings, classify for a reranker's "
            "scores, or auto");
  flags.Add("--pooler-config", &options.pooler_config,
            "JSON: pooling_type (LAST, MEAN or CLS), use_activation and dimensions, in place of "
            "the model's own");
}

void AddAccessFlags(Flags& flags, AccessOptions& options) {
  flags.Section("Access for clients, over HTTP and gRPC");
  flags.Add("--api-key", &options.api_keys,
            "Clients must send one of these as a bearer token; by default $SHARDWELL_API_KEY or "
            "$VLLM_API_KEY, which other users of the host cannot see");
  flags.Add("--enable-admin-api", &options.enable_admin_api,
            "Serve administrative calls, which resize the cluster, load adapters or weights, and "
            "put the server to sleep");
  flags.Add("--admin-api-key", &options.admin_api_keys,
            "Administrative calls must send one of these as a bearer token, and need one beyond "
            "loopback; by default $SHARDWELL_ADMIN_API_KEY");
  flags.Add("--ssl-certfile", &options.ssl.cert, "Accept only TLS, with this certificate chain");
  flags.Add("--ssl-keyfile", &options.ssl.key,
            "The certificate's private key, unless that is in the same file");
  flags.Add("--ssl-ca-certs", &options.ssl.ca,
            "Clients must present a certificate that this CA signed");
  flags.Add("--ssl-cert-reqs", &options.ssl_cert_reqs, 0, 2,
            "0 or 1 requires no client certificate, even with --ssl-ca-certs");
  flags.Add("--allowed-origins", &options.allowed_origins,
            R"(JSON: the web origins that may call the server (CORS), or ["*"])");
}

// A flag that names a file in TrustOptions.
struct FileFlag {
  const char* name;
  std::string TrustOptions::* path;
  const char* help;
};

constexpr FileFlag kTrustFiles[] = {
    {"--cluster-token-file", &TrustOptions::token_file,
     "A file with the secret that workers need to join; the default secret is "
     "$SHARDWELL_CLUSTER_TOKEN"},
    {"--cluster-tls-cert", &TrustOptions::tls_cert, "For mutual TLS: this process's certificate"},
    {"--cluster-tls-key", &TrustOptions::tls_key, "The private key of that certificate"},
    {"--cluster-tls-ca", &TrustOptions::tls_ca,
     "Accept any peer with a certificate that this CA signed"}};
constexpr char kAllowInsecure[] = "--allow-insecure-cluster";

// Returns a message for each value that would be refused whatever the model is.
std::vector<std::string> FindBadValues(const CoordinatorFlags& parsed) {
  std::vector<std::string> faults;
  std::vector<absl::Status> results = Coordinator::CheckOptions(parsed.options);
  results.push_back(CheckDeviceFlag(parsed.device.device));
  for (const absl::Status& fault : results) {
    if (fault.ok()) continue;
    // A message begins with the flag that it is about.
    const std::string_view message = fault.message();
    const auto place =
        parsed.places.find(std::string(message.substr(0, message.find_first_of(" :"))));
    faults.push_back(AtPlace(place == parsed.places.end() ? "" : place->second, message));
  }
  return faults;
}

std::vector<std::string> ReadCoordinatorFlags(CoordinatorFlags& parsed, Flags& flags,
                                              std::span<const std::string> words) {
  LaunchReport report = ReadLaunchLine(words, flags);
  parsed.log.notices = std::move(report.notices);
  parsed.places = std::move(report.places);
  // The command will not run, so this is the only chance to name the bad values too.
  if (!report.faults.empty())
    std::ranges::move(FindBadValues(parsed), std::back_inserter(report.faults));
  return std::move(report.faults);
}

void AddLaunchFlags(Flags& flags, CoordinatorFlags& parsed) {
  flags.ReadWith(std::bind_front(ReadCoordinatorFlags, std::ref(parsed)));
  flags.Section("Launch");
  flags.Add("--config", &parsed.config_file,
            "A YAML file of flags, which may name the model too; the command line overrides it");
  flags.Add(
      "--hf-token", &parsed.hf_token,
      "The token for the hub; by default $HF_TOKEN, which other users of the host cannot see");
}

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
  std::vector<std::string> arguments;
  for (const auto& [name, path, help] : kTrustFiles) {
    if (!(options.*path).empty()) arguments.insert(arguments.end(), {name, options.*path});
  }
  if (options.allow_insecure) arguments.emplace_back(kAllowInsecure);
  return arguments;
}

void AddCoordinatorFlags(Flags& flags, CoordinatorFlags& parsed) {
  constexpr int kMaxPort = 65535;
  CoordinatorOptions& options = parsed.options;
  AddLaunchFlags(flags, parsed);
  AddModelFlags(flags, options);
  AddAnswerFlags(flags, options);
  AddAdapterFlags(flags, options);
  AddPoolingFlags(flags, options);
  AddClusterFlags(flags, options);

  flags.Section("Batching");
  flags.Add("--max-num-seqs", &options.max_num_seqs, 1, kMaxBatchSequences,
            "The most sequences that run at once; 128 on a CPU and 256 on a GPU by default");
  flags.AddTokenCount(
      "--max-num-batched-tokens", &options.max_num_batched_tokens, 1, kMaxBatchTokens,
      /*allows_auto=*/false,
      "The most tokens in one step; longer prompts are computed in chunks. 512 on a CPU and "
      "8192 on a GPU by default");
  flags.Add("--speculative-config", &options.speculative_config,
            R"(JSON: {"method":"ngram"} or {"method":"mtp"}, and optionally )"
            "num_speculative_tokens (4) and adaptive (true). ngram takes prompt_lookup_min (2) and "
            "prompt_lookup_max (5); mtp takes model, the folder of a separate MTP module");

  AddCacheFlags(flags, options);

  flags.Section("GPU");
  flags.Add("--gpu-memory-utilization", &options.gpu_memory_utilization,
            "The share of its GPU's memory that a rank may use, of which the KV pool gets what the "
            "model leaves; 0.9 by default");
  flags.AddWithWord("--deterministic", &options.deterministic, "any-size",
                    &options.deterministic_at_any_size,
                    "Give a request the same tokens in any batch, and with =any-size at every "
                    "tensor-parallel size too, as a CPU always does");
  flags.Add("--enforce-eager", &options.enforce_eager,
            "Use no CUDA graphs, and overlap no launches");
  flags.Add("--disable-gpu-features", &options.disable_gpu_features,
            absl::StrCat("A comma-separated list of fast paths to switch off: ",
                         absl::StrJoin(kGpuFeatureNames, ", "), ", or all"));

  flags.Section("Network (port 0 takes any free port)");
  flags.Add("--host", &options.host, "The address to listen on");
  flags.Add("--port", &options.port, 0, kMaxPort, "The port for HTTP clients");
  flags.Add("--grpc-port", &options.grpc_port, 0, kMaxPort, "The port for gRPC clients");
  flags.Add("--cluster-port", &options.cluster_port, 0, kMaxPort, "The port for workers");
  flags.AddBytes("--max-request-memory", &options.max_request_memory,
                 "The memory that open requests may take in the coordinator, beyond which new ones "
                 "get 429; by default a quarter of what the process may use, and under `serve` at "
                 "most an eighth of the host's");
  flags.AddTimeout("--sse-keep-alive-interval", &options.sse_keep_alive_interval,
                   absl::ZeroDuration(),
                   "An HTTP stream that is silent for this long gets a keep-alive; 0 sends none");
  AddAccessFlags(flags, options.access);
  AddTrustFlags(flags, options.trust);
  AddLogFlags(flags, parsed.log);
  flags.Add("--disable-log-requests", &options.disable_log_requests,
            "Do not log a line for each request");
  flags.Add("--otlp-traces-endpoint", &options.otlp_traces_endpoint,
            "Send a trace of each request to this OpenTelemetry receiver, such as "
            "grpc://HOST:4317");
}

absl::Status ApplyCoordinatorFlags(const CoordinatorFlags& parsed) {
  const absl::Status log = OpenLog(parsed.log);
  std::vector<std::string> faults = FindBadValues(parsed);
  if (!log.ok()) faults.emplace_back(log.message());
  if (!faults.empty()) {
    for (const std::string& fault : std::span(faults).first(faults.size() - 1)) {
      LogLastWords("shardwell: " + fault);
    }
    return Invalid(faults.back());
  }
  // The workers of `serve` inherit the variable, so the token is not on their command lines.
  if (!parsed.hf_token.empty()) {
    setenv("HF_TOKEN", parsed.hf_token.c_str(), /*replace=*/1);
    unsetenv("HF_HUB_DISABLE_IMPLICIT_TOKEN");  // This token is explicit.
  }
  return absl::OkStatus();
}

void AddDeviceFlags(Flags& flags, DeviceOptions& options) {
  flags.Section("Device");
  flags.Add("--device", &options.device,
            "auto, cpu-fast (what auto takes without a GPU), cpu (float32 products), cpu-bf16, "
            "cuda, cuda:N "
            "to start at that GPU, or reference (slow code for checking the kernels)");
  flags.Add("--threads", &options.threads, 1, 1024,
            "Threads for each rank; by default all physical cores, divided among the ranks that "
            "one command starts");
}

}  // namespace shardwell
