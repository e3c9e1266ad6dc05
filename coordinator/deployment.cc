// Reads the model's files, checks the flags against them, and completes the ranks' assignment.
#include "coordinator/deployment.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/version.h"
#include "checkpoint/model_files.h"
#include "coordinator/adapter_flags.h"
#include "coordinator/assignment_flags.h"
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
  for (const absl::Status& result : AssignFromFlags(options, deployment.assignment))
    RETURN_IF_ERROR(result);
  ASSIGN_OR_RETURN(deployment.disabled_gpu_features, DisabledGpuFeatures(options));
  return deployment;
}

ModelLocation LocationOf(const CoordinatorOptions& options, const rank::Assign& assign) {
  return {options.model, options.revision, assign.download_directory()};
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
  for (absl::Status& result : AssignFromFlags(options, assign))
    results.push_back(std::move(result));
  return results;
}

absl::StatusOr<Deployment> PlanDeploymentFromConfig(const CoordinatorOptions& options) {
  ASSIGN_OR_RETURN(Deployment deployment, DeploymentFromFlags(options));
  ASSIGN_OR_RETURN(const ModelFiles files,
                   ModelFiles::OpenForConfig(LocationOf(options, deployment.assignment)));
  ASSIGN_OR_RETURN(const ModelConfig config, ApplyConfig(files, options, deployment));
  RETURN_IF_ERROR(ChooseRunnerFromConfig(options, config, deployment.assignment));
  return deployment;
}

absl::StatusOr<Deployment> PlanDeployment(const CoordinatorOptions& options) {
  ASSIGN_OR_RETURN(Deployment deployment, DeploymentFromFlags(options));
  rank::Assign& assign = deployment.assignment;
  ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Open(LocationOf(options, assign)));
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
  info.set_max_logprobs(options.most_logprobs());
  info.set_logprobs_mode(options.logprobs_mode);
  return deployment;
}

}  // namespace shardwell
