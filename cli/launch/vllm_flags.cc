// The tables of vLLM's flags and aliases. docs/vllm.md has the same lists.
#include "cli/launch/vllm_flags.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

// Flags that share a reason.
struct FlagGroup {
  // The flags, separated by spaces. "--a" takes no value, "--a=" takes one, and "--a..." a list.
  // "--a=x|y" also gives the harmless values of a flag that is otherwise refused.
  std::string_view flags;
  std::string_view reason;
  std::string_view alternative;
};

constexpr FlagGroup kIgnored[] = {
    {"--enable-auto-tool-choice --enable-reasoning",
     "tool calls and reasoning are always parsed, unless their parser is none"},
    {"--enable-prompt-tokens-details --enable-request-id-headers", "responses always have that"},
    {"--enable-chunked-prefill --long-prefill-token-threshold= "
     "--long-prefill-token-threshold-adaptive --max-num-partial-prefills= "
     "--max-long-partial-prefills=",
     "a prompt longer than --max-num-batched-tokens is always computed in chunks"},
    {"--async-scheduling --async-scheduling-depth= --num-scheduler-steps= "
     "--max-num-scheduled-tokens= --max-num-active-seqs= --scheduler-reserve-full-isl "
     "--watermark= --preemption-mode= --prefill-schedule-interval= --enable-prefill-hold "
     "--prefill-hold-ttft-weight= --prefill-hold-max-wait= --cache-aware-admission-window= "
     "--cache-aware-admission-threshold= --stream-interval= --performance-mode=",
     "the scheduler has no such setting"},
    {"--scheduling-policy=", "requests run by priority, and then by arrival"},
    {"--optimization-level= --compilation-config= --cudagraph-capture-sizes... "
     "--cuda-graph-sizes... --max-cudagraph-capture-size= --max-seq-len-to-capture= "
     "--jit-monitor-mode= --jit-monitor-verbose",
     "nothing is compiled at start-up, and CUDA graphs need no settings"},
    {"--attention-backend= --attention-config= --kernel-config= --moe-backend= "
     "--linear-backend= --ir-op-priority= --enable-flashinfer-autotune --monokernel "
     "--disable-cascade-attn --disable-custom-all-reduce --enable-batch-sharded-sampling "
     "--use-fp64-gumbel --enable-cumem-allocator --model-impl= --additional-config= "
     "--sparse-indexer-topk-backend= --enable-hc-sp",
     "shardwell has its own kernels"},
    {"--enable-ep-weight-filter --all2all-backend= "
     "--all2all-timeout-seconds= --enable-eplb --eplb-config= --expert-placement-strategy= "
     "--enable-dbo --ubatch-size= --dbo-decode-token-threshold= --dbo-prefill-token-threshold= "
     "--dbo-schedule= --dp-sync-interval= --disable-nccl-for-dp-synchronization",
     "each group holds the whole model, and splits the experts among its own ranks"},
    {"--distributed-executor-backend= --data-parallel-backend= --api-server-count= "
     "--renderer-num-workers= --disable-frontend-multiprocessing --master-addr= --master-port= "
     "--data-parallel-address= --data-parallel-rpc-port= --numa-bind --numa-bind-nodes... "
     "--numa-bind-cpus... --fail-on-environ-validation",
     "one coordinator serves all clients, and starts or finds its workers itself"},
    {"--enable-fault-tolerance --fault-tolerance-config= --watchdog-config= "
     "--distributed-timeout-seconds= --cpu-distributed-timeout-seconds= "
     "--data-parallel-coordinator-startup-timeout-seconds=",
     "failed ranks are always replaced; see --heartbeat-timeout and --step-timeout"},
    {"--block-size= --prefix-match-unit= --prefix-caching-hash-algo= "
     "--prefix-cache-retention-interval= --disable-hybrid-kv-cache-manager "
     "--enable-extensible-kv-cache --use-v2-block-manager",
     "the KV cache has one layout, with pages of 16 tokens"},
    {"--swap-space= --kv-offloading-size= --kv-offloading-backend=",
     "KV outside the pool is set by --cache-host-size and --cache-store"},
    {"--safetensors-load-strategy= --safetensors-prefetch-num-threads= "
     "--safetensors-prefetch-block-size= --shuffle-safetensors-files "
     "--model-loader-extra-config= --ignore-patterns... --use-tqdm-on-load "
     "--release-weight-page-cache --pt-load-map-location= --max-parallel-loading-workers=",
     "only the safetensors files that are needed are loaded, in one way"},
    {"--trust-remote-code --code-revision=", "no code of a checkpoint's is ever run"},
    {"--seed=", "each request has its own seed"},
    {"--guided-decoding-backend=", "structured output has one backend"},
    {"--language-model-only --limit-mm-per-prompt= --allowed-local-media-path= "
     "--allowed-media-domains... --media-io-kwargs= --mm-processor-kwargs= "
     "--trust-request-mm-kwargs --mm-processor-device= --mm-processor-cache-gb= "
     "--mm-processor-cache-type= --disable-mm-preprocessor-cache --mm-hasher-algorithm= "
     "--mm-shm-cache-max-object-size-mb= --mm-shm-cache-buffer-name= --mm-encoder-tp-mode= "
     "--mm-encoder-attn-backend= --mm-encoder-attn-dtype= --mm-encoder-fp8-scale-path= "
     "--mm-encoder-fp8-scale-save-path= --mm-encoder-fp8-scale-save-margin= "
     "--mm-encoder-fp8-scale-save-every-wrap --mm-tensor-ipc= --mm-ipc-gpu-memory-gb= "
     "--mm-device-do-normalize --interleave-mm-strings --skip-mm-profiling "
     "--video-pruning-rate= --video-pruning-method= --disable-chunked-mm-input "
     "--encoder-cache-size= --enable-shm-tensor-arena",
     "only text is served"},
    {"--mamba-backend= --mamba-prefill-backend= --mamba-ssu-algorithm= --mamba-block-size= "
     "--mamba-cache-dtype= --mamba-ssm-cache-dtype= --mamba-cache-mode= "
     "--mamba-cache-philox-rounds= --enable-mamba-cache-stochastic-rounding "
     "--enable-mamba-shared-prefix-checkpoint --use-replayssm --replayssm-buffer-len= "
     "--gdn-prefill-backend= --kda-prefill-backend= --kda-decode-backend=",
     "recurrent states are always float32, have one set of kernels, and are always cached; see "
     "--state-memory-fraction and --snapshot-interval"},
    {"--kv-sharing-fast-prefill --swa-bounded-replay "
     "--engram-config= --cohere-format= --cohere-is-reasoning-model",
     "no supported model has the layers or the format that it is for"},
    {"--elastic-ep-max-dp-size=", "`shardwell resize` forms as many groups as the workers allow"},
    {"--max-cpu-loras= --lora-dtype= --lora-split-k-reduction= --fully-sharded-loras "
     "--specialize-active-lora",
     "every loaded adapter stays in the coordinator's memory, and all are computed in one way"},
    {"--enable-sleep-mode --sleep-mode-backend= --sleep-mode-offload-cudagraph "
     "--sleep-preserve-parameter-names... --enable-nccl-comm-suspend",
     "a server with --enable-admin-api can always sleep, and then frees its weights and pools"},
    {"--max-expert-lora-rank= --max-lora-cls-labels= --enable-tower-connector-lora "
     "--enable-lora-embedding-modules --enable-mixed-moe-lora-format --enable-moe-shared-loras "
     "--allow-deprecated-quantization "
     "--offload-backend= --offload-num-in-group= --offload-prefetch-step= --offload-params... "
     "--cpu-offload-params... "
     "--pp-microbatch-min-tokens= --dcp-comm-backend= --dcp-q-replicate "
     "--dcp-kv-cache-interleave-size= --cp-kv-cache-interleave-size= "
     "--data-parallel-supervisor-port= --dp-supervisor-probe-interval-s= "
     "--dp-supervisor-probe-timeout-s= --dp-supervisor-probe-failure-threshold= "
     "--max-num-inflight-kv-loads= --max-async-kv-loads-per-step= "
     "--enable-log-deltas --enable-flash-late-interaction --endpoint-plugin-stop-timeout=",
     "it only tunes a feature that is not supported"},
    {"--disable-log-stats --disable-uvicorn-access-log --disable-access-log-for-endpoints= "
     "--uvicorn-log-level= --log-level= --logging-config= --max-log-len= --log-error-stack "
     "--aggregate-engine-logging --enable-logging-iteration-details",
     "the log has one level, and holds no prompts or statistics"},
    {"--collect-detailed-traces...", "traces always have the same spans"},
    {"--show-hidden-metrics-for-version= --kv-cache-metrics --kv-cache-metrics-sample= "
     "--cudagraph-metrics --enable-mfu-metrics --custom-histogram-buckets=",
     "the metrics are always the same"},
    {"--max-tokenize-tokens= --h11-max-incomplete-event-size= "
     "--h11-max-header-count=",
     "the API's limits are fixed"},
    {"--enable-ssl-refresh", "certificates are always reloaded every minute"},
    {"--disable-fastapi-docs --enable-offline-docs --fingerprint-mode= --fingerprint-value=",
     "there is no such page or response field"},
};

constexpr FlagGroup kRefused[] = {
    {"--tokenizer-mode=auto|hf|slow|mistral|deepseek_v32|glm5_next --config-format=auto|hf|mistral "
     "--skip-tokenizer-init --hf-config-path=",
     "the tokenizer, the template and the config are read from Hugging Face's files",
     "use a checkpoint that has those files"},
    {"--lora-target-modules...", "all of an adapter's matrices are always applied",
     "save the adapter without the others"},
    {"--default-mm-loras= --diffusion-config= --mm-encoder-only",
     "only decoders of text are served", "use another server for images, audio and diffusion"},
    {"--enable-prompt-embeds --enable-mm-embeds --mm-tensor-refs-config= "
     "--enable-prompt-token-ids",
     "a prompt can only be text, a chat or token ids", "send one of those"},
    {"--pipeline-parallel-size=1 --decode-context-parallel-size=1 "
     "--prefill-context-parallel-size=1",
     "there is no pipeline or context parallelism", "use --tensor-parallel-size"},
    {"--nnodes=1 --node-rank=0 --headless --headless-client-handshake-address= "
     "--data-parallel-size-local= --data-parallel-rank= --data-parallel-start-rank=0 "
     "--data-parallel-hybrid-lb --data-parallel-external-lb "
     "--data-parallel-multi-port-external-lb",
     "one `serve` command runs on one host",
     "run `shardwell coordinator` on one host and `shardwell worker` on each"},
    {"--enable-elastic-ep", "groups are added and removed by an administrative call",
     "give --enable-admin-api, and run `shardwell resize`"},
    {"--device-ids=", "GPUs are not chosen by a list", "set CUDA_VISIBLE_DEVICES"},
    {"--cpu-offload-gb=0 --offload-group-size=0", "weights are never offloaded",
     "use --quantization or more ranks"},
    {"--quantization-config=", "quantisation has no settings", "use --quantization alone"},
    {"--num-gpu-blocks-override=", "the KV pool is sized in bytes", "use --kv-cache-memory-bytes"},
    {"--calculate-kv-scales --kv-cache-dtype-skip-layers...",
     "an FP8 KV cache is used for every layer, with the checkpoint's scales or with 1",
     "use a checkpoint that has KV scales, or --kv-cache-dtype auto"},
    {"--disable-sliding-window", "sliding windows cannot be switched off",
     "set --max-model-len to the window's length"},
    {"--kv-transfer-config= --kv-events-config= --ec-transfer-config= --ec-events-config= "
     "--ec-manager-config=",
     "there are no KV connectors or cache events",
     "separate prefill with --prefill-groups, and share KV through --cache-store"},
    {"--checkpoint-prepare-on-startup --weight-transfer-config= --model-share-config=",
     "a server takes no snapshot of itself, and reads weights only from files",
     "save new weights to a folder, and call /update_weights_from_disk"},
    {"--middleware= --logits-processors... --tool-parser-plugin= --reasoning-parser-plugin= "
     "--io-processor-plugin= --worker-cls=auto --worker-extension-cls= --scheduler-cls= "
     "--model-class-overrides=",
     "no Python plug-in can be loaded", "use the built-in features, or a proxy"},
    {"--tool-server=", "the server runs no tools", "run them in the client"},
    {"--trust-request-chat-template", "a request cannot bring a chat template",
     "use --chat-template"},
    {"--return-tokens-as-token-ids --enable-force-include-usage "
     "--exclude-tools-when-tool-choice-none --tool-strict-level=auto --reasoning-effort-map= "
     "--anthropic-disabled-thinking-effort=auto",
     "the server has no such default for requests", "set it in each request"},
    {"--reasoning-config=", "the markers of reasoning come from its parser",
     "use --reasoning-parser"},
    {"--structured-outputs-config=", "structured output has one backend, with no settings",
     "give only `backend`, and use --reasoning-parser"},
    {"--masked-token-ids...", "tokens are not masked by a flag of their own",
     "give `suppress_tokens` in --override-generation-config"},
    {"--watermark-config= --response-role=assistant --enable-trace-replay "
     "--enable-return-routed-experts --return-sampling-mask --aux-output-config= "
     "--enable-per-request-metrics --per-request-spec-decode-metrics=none",
     "answers have no watermark, other role, replay or extra outputs", "leave the flag out"},
    {"--max-num-queued-reqs= --max-num-queued-tokens=",
     "waiting requests are limited by their memory", "use --max-request-memory"},
    {"--profiler-config= --ray-workers-use-nsight "
     "--enable-layerwise-nvtx-tracing --enable-log-outputs",
     "there is no profiler, and answers are never logged",
     "use /metrics, --otlp-traces-endpoint and the log's line for each request"},
    {"--enable-server-load-tracking --enable-tokenizer-info-endpoint --enable-scale-out "
     "--tokens-only",
     "the routes that it adds do not exist", "use /v1/completions, /tokenize or /metrics"},
    {"--grpc", "vLLM's gRPC service does not exist", "use shardwell's, on --grpc-port"},
    {R"(--uds= --root-path= --ssl-ciphers= --allow-credentials --allowed-methods=["*"] )"
     R"(--allowed-headers=["*"])",
     "there are no Unix sockets, path prefixes, lists of ciphers or finer CORS rules",
     "put a proxy before the server"},
};

constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"-tp", "--tensor-parallel-size"},
    {"-dp", "--data-parallel-size"},
    {"-pp", "--pipeline-parallel-size"},
    {"-q", "--quantization"},
    {"-sc", "--speculative-config"},
    {"-cc", "--compilation-config"},
    {"-O", "--optimization-level"},
    {"-ac", "--attention-config"},
    {"-dc", "--diffusion-config"},
    {"-ep", "--enable-expert-parallel"},
    {"-asc", "--api-server-count"},
    {"-n", "--nnodes"},
    {"-r", "--node-rank"},
    {"-dcp", "--decode-context-parallel-size"},
    {"-pcp", "--prefill-context-parallel-size"},
    {"-dpn", "--data-parallel-rank"},
    {"-dpr", "--data-parallel-start-rank"},
    {"-dpl", "--data-parallel-size-local"},
    {"-dpa", "--data-parallel-address"},
    {"-dpp", "--data-parallel-rpc-port"},
    {"-dpb", "--data-parallel-backend"},
    {"-dph", "--data-parallel-hybrid-lb"},
    {"-dpe", "--data-parallel-external-lb"},
    {"-dpm", "--data-parallel-multi-port-external-lb"},
    {"-i", "--input-file"},
    {"-o", "--output-file"},
    {"--device-memory-utilization", "--gpu-memory-utilization"},
    {"--task", "--convert"},
    {"--override-pooler-config", "--pooler-config"},
    {"--spec-method", "--speculative-config.method"},
    {"--spec-model", "--speculative-config.model"},
    {"--spec-tokens", "--speculative-config.num_speculative_tokens"},
    {"--rope-scaling", "--hf-overrides.rope_scaling"},
    {"--rope-theta", "--hf-overrides.rope_theta"},
};

void AppendFlags(const FlagGroup& group, std::vector<VllmFlag>& flags) {
  for (std::string_view word : absl::StrSplit(group.flags, ' ')) {
    VllmFlag flag{.reason = group.reason, .alternative = group.alternative};
    if (absl::ConsumeSuffix(&word, "...")) flag.arity = Arity::kList;
    const size_t equals = word.find('=');
    flag.name = word.substr(0, equals);
    if (equals != std::string_view::npos) {
      flag.arity = Arity::kOne;
      flag.harmless_values = absl::StrSplit(word.substr(equals + 1), '|', absl::SkipEmpty());
    }
    flags.push_back(std::move(flag));
  }
}

// Returns whether a --structured-outputs-config sets nothing but the backend.
bool SetsOnlyBackend(const std::string& text) {
  const absl::StatusOr<Json> config = ParseJson(text);
  return config.ok() && config->is_object() &&
         std::ranges::all_of(config->get_object(), [](const auto& member) {
           return member.key() == "backend" || member.value() == false;
         });
}

}  // namespace

absl::Status VllmFlag::Check(std::string_view spelling, const std::string& value) const {
  const bool asks_for_nothing =
      arity == Arity::kNone ? value == "false" : value.empty() || value == "None";
  if (alternative.empty() || asks_for_nothing || std::ranges::count(harmless_values, value) > 0 ||
      (name == "--structured-outputs-config" && SetsOnlyBackend(value))) {
    return absl::OkStatus();
  }
  // The value is not quoted, since some hold credentials.
  const std::string exception =
      harmless_values.empty() ? "" : ", except as " + absl::StrJoin(harmless_values, " or ");
  return Invalid(spelling, " is not supported", exception, ": ", reason, "; ", alternative);
}

std::span<const VllmFlag> VllmFlags() {
  static const auto* const flags = [] {
    auto* const all = new std::vector<VllmFlag>;
    for (const FlagGroup& group : kIgnored) AppendFlags(group, *all);
    for (const FlagGroup& group : kRefused) AppendFlags(group, *all);
    return all;
  }();
  return *flags;
}

std::span<const std::pair<std::string_view, std::string_view>> VllmAliases() { return kAliases; }

}  // namespace shardwell
