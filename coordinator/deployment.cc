// Checks the flags, first alone and then against config.json, and fills in the ranks' assignment.
#include "coordinator/deployment.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/version.h"
#include "cache_store/objects/location.h"
#include "checkpoint/model_files.h"
#include "coordinator/adapter_flags.h"
#include "coordinator/cluster/roster.h"
#include "coordinator/generation_flags.h"
#include "coordinator/model_text.h"
#include "coordinator/quantization_flag.h"
#include "coordinator/runner_flags.h"
#include "coordinator/served_config.h"
#include "coordinator/speculation_config.h"
#include "model/config_overrides.h"
#include "model/parse_config.h"
#include "model/sixteen_bit_type.h"

namespace shardwell {
namespace {

constexpr float kDefaultStateMemoryFraction = 0.5F;
constexpr float kDefaultGpuMemoryUtilization = 0.9F;

// Makes `path` absolute, since workers may start in another directory. An empty path stays empty.
std::string AbsolutePath(const std::string& path) {
  std::error_code error;
  return path.empty() ? path : std::filesystem::absolute(path, error).string();
}

// Parses the value of a flag that names a data type. Returns nullopt for "auto".
absl::StatusOr<std::optional<DType>> ParseDTypeFlag(std::string_view flag, std::string_view value) {
  if (value == "auto") return std::nullopt;
  if (value == "half") return DType::kF16;
  if (value == "float") return DType::kF32;
  if (const std::optional<DType> dtype = ParseFloatDType(value)) return dtype;
  return Invalid(flag, " ", value, " is not supported; use auto, bfloat16, float16 or float32");
}

// Parses --kv-cache-dtype, which takes FP8 as well.
absl::StatusOr<std::optional<DType>> ParseKvDTypeFlag(std::string_view value) {
  if (value == "fp8" || value == "fp8_e4m3") return DType::kFp8;
  if (auto dtype = ParseDTypeFlag("--kv-cache-dtype", value); dtype.ok()) return dtype;
  return Invalid("--kv-cache-dtype ", value,
                 " is not supported; use auto, fp8 (which is E4M3), bfloat16, float16 or float32");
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

// Returns the fast paths that --disable-gpu-features and --enforce-eager switch off.
absl::StatusOr<GpuFeatures> DisabledGpuFeatures(const CoordinatorOptions& options) {
  const auto listed = GpuFeatures::Parse(absl::StrJoin(options.disable_gpu_features, ","));
  RETURN_IF_ERROR(Annotate(listed.status(), "--disable-gpu-features"));
  if (!options.enforce_eager) return *listed;
  return listed->With({GpuFeature::kGraphs, GpuFeature::kOverlappedLaunches});
}

absl::StatusOr<bool> JoinsContentParts(const CoordinatorOptions& options) {
  const std::string& format = options.chat_template_content_format;
  if (format == "auto" || format == "string") return format == "string";
  return Invalid(
      "--chat-template-content-format ", format,
      " is not supported; use string, or auto to give lists to a template that takes them");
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

absl::Status CheckGroupCounts(const CoordinatorOptions& options, rank::Assign& /*assign*/) {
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

absl::Status CheckPrefillGroups(const CoordinatorOptions& options, rank::Assign& /*assign*/) {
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

int MaxLogprobs(const CoordinatorOptions& options) {
  return options.max_logprobs < 0 ? kMaxLogprobs : options.max_logprobs;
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
  const int entries = MaxLogprobs(options) + 1;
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

// Each of these fills in some fields of the assignment that can be checked without the model.
constexpr std::array kAssignFromFlags = {AssignLoadFormat,   AssignSizes,         CheckGroupCounts,
                                         CheckPrefillGroups, AssignStateSettings, AssignGpuSettings,
                                         AssignLogprobs,     AssignSpeculation,   AssignCache};

// Fills in the fields of `assign` that depend on the model: the context length and the data types.
absl::Status AssignFromConfig(const CoordinatorOptions& options, const ModelConfig& config,
                              rank::Assign& assign) {
  if (options.max_model_len > config.max_positions) {
    return Invalid("--max-model-len ", options.max_model_len, " exceeds the model's ",
                   config.max_positions, " positions");
  }
  assign.set_max_model_len(options.max_model_len > 0 ? options.max_model_len
                                                     : config.max_positions);
  if (assign.max_model_len() < 2) return Invalid("the context must hold at least 2 tokens");
  ASSIGN_OR_RETURN(const auto dtype, ParseDTypeFlag("--dtype", options.dtype));
  ASSIGN_OR_RETURN(const auto kv_dtype, ParseKvDTypeFlag(options.kv_cache_dtype));
  if (dtype) assign.set_dtype(DTypeName(*dtype));
  // By default the KV cache has the weights' type, except that float32 weights get a 16-bit cache.
  const DType default_kv_dtype = SixteenBitType(config, dtype.value_or(config.dtype));
  assign.set_kv_cache_dtype(DTypeName(kv_dtype.value_or(default_kv_dtype)));
  return absl::OkStatus();
}

// Returns the part of the deployment that needs no model.
absl::StatusOr<Deployment> DeploymentFromFlags(const CoordinatorOptions& options) {
  Deployment deployment;
  for (const auto fill_in : kAssignFromFlags) {
    RETURN_IF_ERROR(fill_in(options, deployment.assignment));
  }
  ASSIGN_OR_RETURN(deployment.disabled_gpu_features, DisabledGpuFeatures(options));
  return deployment;
}

ModelLocation LocationOf(const CoordinatorOptions& options) {
  return {options.model, options.revision, AbsolutePath(options.download_dir)};
}

// Reads the model's config, checks the flags against it, and fills in what follows from the two.
absl::StatusOr<ModelConfig> ApplyConfig(const ModelFiles& files, const CoordinatorOptions& options,
                                        Deployment& deployment) {
  rank::Assign& assign = deployment.assignment;
  ASSIGN_OR_RETURN(*assign.mutable_config_json(), ReadConfigJson(files, options));
  ASSIGN_OR_RETURN(ModelConfig config, ParseModelConfig(assign.config_json()));
  ASSIGN_OR_RETURN(const ChosenQuantization quantization,
                   ChooseQuantization(options.quantization, config.quantization));
  assign.set_rounding(quantization.rounding);
  deployment.model.info.set_quantization(quantization.name);
  deployment.check_size = [config, expert_parallel = options.expert_parallel](int size) {
    return CheckTensorParallelSize(config, size, expert_parallel);
  };
  RETURN_IF_ERROR(deployment.check_size(options.tensor_parallel_size));
  if (const int size = options.prefill_tensor_parallel_size; size > 0) {
    RETURN_IF_ERROR(Annotate(deployment.check_size(size), "--prefill-tensor-parallel-size"));
  }
  RETURN_IF_ERROR(AssignFromConfig(options, config, assign));
  RETURN_IF_ERROR(Annotate(LocateMtpModule(config, assign), "--speculative-config"));
  std::vector<std::string>& names = deployment.model.names = options.served_model_names;
  std::erase(names, "");
  if (names.empty()) names.push_back(options.model);
  ASSIGN_OR_RETURN(deployment.adapters, OpenAdapters(options, config, names, assign));
  return config;
}

}  // namespace

std::vector<absl::Status> CheckDeploymentFlags(const CoordinatorOptions& options) {
  GenerationConfig defaults;
  std::vector<absl::Status> results = {
      ParseDTypeFlag("--dtype", options.dtype).status(),
      ParseKvDTypeFlag(options.kv_cache_dtype).status(),
      CheckQuantizationFlag(options.quantization),
      CheckAdapterFlags(options),
      CheckRunnerFlags(options),
      DisabledGpuFeatures(options).status(),
      JoinsContentParts(options).status(),
      OverrideConfig("{}", options.hf_overrides).status(),
      ChooseAnswerFormat(options.tool_call_parser, "none", "").status(),
      ChooseAnswerFormat("none", options.reasoning_parser, "").status(),
      ApplyGenerationFlags(options, defaults).status()};
  rank::Assign assign;
  for (const auto fill_in : kAssignFromFlags) results.push_back(fill_in(options, assign));
  return results;
}

absl::StatusOr<Deployment> PlanDeploymentFromConfig(const CoordinatorOptions& options) {
  ASSIGN_OR_RETURN(Deployment deployment, DeploymentFromFlags(options));
  ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::OpenForConfig(LocationOf(options)));
  RETURN_IF_ERROR(ApplyConfig(files, options, deployment).status());
  return deployment;
}

absl::StatusOr<Deployment> PlanDeployment(const CoordinatorOptions& options) {
  ASSIGN_OR_RETURN(Deployment deployment, DeploymentFromFlags(options));
  rank::Assign& assign = deployment.assignment;
  ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Open(LocationOf(options)));
  ASSIGN_OR_RETURN(const ModelConfig config, ApplyConfig(files, options, deployment));
  RETURN_IF_ERROR(
      LoadTextProcessing(files, options, assign.config_json(), config, deployment.model));
  RETURN_IF_ERROR(ChooseRunner(files, options, config, deployment.model, assign));

  deployment.model.shares_prefixes = !options.no_prefix_caching;
  ASSIGN_OR_RETURN(deployment.model.joins_content_parts, JoinsContentParts(options));

  v1::ModelInfo& info = deployment.model.info;
  assign.set_model(files.pinned().model);
  assign.set_revision(files.pinned().revision);
  assign.set_sampled_vocab(info.vocab_size());
  info.set_name(deployment.model.names[0]);
  info.set_root(options.model);
  info.set_version(kVersion);
  info.set_model_type(config.model_type);
  if (files.from_hub()) info.set_revision(assign.revision());
  info.set_max_model_len(assign.max_model_len());
  info.set_num_layers(static_cast<int>(config.layers.size()));
  info.set_num_recurrent_layers(
      static_cast<int>(std::ranges::count_if(config.layers, &LayerConfig::is_recurrent)));
  info.set_num_attention_heads(config.num_heads);
  info.set_num_kv_heads(config.attention[config.layers[0].cache_class].kv_heads);
  info.set_kv_cache_dtype(assign.kv_cache_dtype());
  info.set_max_loras(assign.lora().slots());
  info.set_max_logprobs(MaxLogprobs(options));
  info.set_logprobs_mode(options.logprobs_mode);
  return deployment;
}

}  // namespace shardwell
