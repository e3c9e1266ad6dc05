// Reads a checkpoint's config.json.
#ifndef SHARDWELL_MODEL_PARSE_CONFIG_H_
#define SHARDWELL_MODEL_PARSE_CONFIG_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/model_config.h"

namespace shardwell {

inline constexpr size_t kMaxConfigBytes = size_t{1} << 20;

// Refuses, by name, any architecture, component or quantisation that it does not know.
absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view json);

// What a checkpoint was saved for, by the class of transformers in its `architectures`.
enum class ModelTask : uint8_t {
  kGenerate,
  kEmbed,     // The class is like Qwen3Model, which has no output projection.
  kClassify,  // It is like Qwen3ForSequenceClassification, which has `score` in place of one.
};

struct DeclaredTask {
  ModelTask task = ModelTask::kGenerate;
  int labels = 0;  // A classifier's `score` has so many rows.
  std::string architecture;
};

inline constexpr int kMaxLabels = 4096;

// `json` must have passed ParseModelConfig.
absl::StatusOr<DeclaredTask> ParseDeclaredTask(std::string_view json);

// Returns whether transformers heeds the `tokenizer_class` of tokenizer_config.json for a config
// that ParseModelConfig gave.
bool UsesTokenizerClass(const ModelConfig& config);

// Adds an MTP module to `config`. `json` is the config.json beside the module's weights: the
// model's own, or a copy of it in the module's folder. A module that was made for another shape is
// an error.
absl::Status AddMtpModule(std::string_view json, ModelConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_PARSE_CONFIG_H_
