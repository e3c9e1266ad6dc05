#include "model/parse_config.h"

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "base/json.h"
#include "base/status.h"
#include "model/families/family.h"
#include "model/read_quantization.h"

namespace shardwell {
namespace {

absl::Status RefuseUnknownComponents(const Json& json) {
  if (Find(json, "dual_chunk_attention_config") != nullptr) {
    return Invalid(
        "`dual_chunk_attention_config` is not supported; remove it to use plain attention");
  }
  bool is_causal = true;
  RETURN_IF_ERROR(ReadField(json, "is_causal", &is_causal));
  // Gemma 4 has a string here, which its family reads.
  if (!is_causal || MemberOrNull(json, "use_bidirectional_attention") == Json(true)) {
    return Invalid(is_causal ? "`use_bidirectional_attention`" : "`is_causal`",
                   " makes this an encoder model, which is not supported; only causal models are");
  }
  return absl::OkStatus();
}

// Reads how the weights are stored, which a multimodal config may say outside its `text_config`.
absl::Status ReadStorage(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadField(json, "tie_word_embeddings", &config.tied_embeddings));
  std::string dtype_name(DTypeName(config.dtype));
  RETURN_IF_ERROR(ReadField(json, "torch_dtype", &dtype_name));
  RETURN_IF_ERROR(ReadField(json, "dtype", &dtype_name));
  const std::optional<DType> dtype = ParseFloatDType(dtype_name);
  if (!dtype) {
    return Invalid("dtype `", dtype_name, "` is not supported; use bfloat16, float16 or float32");
  }
  config.dtype = *dtype;
  ASSIGN_OR_RETURN(QuantizationConfig quantization, ReadQuantization(json));
  if (quantization.method != QuantizationConfig::Method::kNone) {
    config.quantization = std::move(quantization);
  }
  return absl::OkStatus();
}

// transformers 5 saves a number that is not finite as an object such as {"__float__": "Infinity"}.
// This turns each of those within `json` back into its number.
void DecodeTaggedFloats(Json& json) {
  double number = 0;
  if (const Json* tag = Find(json, "__float__");
      tag != nullptr && tag->is_string() && absl::SimpleAtod(tag->get_string(), &number)) {
    json = number;
  } else if (json.is_object()) {
    for (auto& member : json.get_object()) DecodeTaggedFloats(member.value());
  } else if (json.is_array()) {
    for (Json& element : json.get_array()) DecodeTaggedFloats(element);
  }
}

absl::StatusOr<ModelConfig> Parse(std::string_view text) {
  ASSIGN_OR_RETURN(Json json, ParseJson(text));
  DecodeTaggedFloats(json);
  ASSIGN_OR_RETURN(const Family* family, FindFamily(json));
  const Json* text_config = family->multimodal ? Find(json, "text_config") : &json;
  if (text_config == nullptr || !text_config->is_object())
    return Invalid("`text_config` is missing");
  RETURN_IF_ERROR(RefuseUnknownComponents(json));
  RETURN_IF_ERROR(RefuseUnknownComponents(*text_config));
  ModelConfig config{.model_type = std::string(family->model_type)};
  RETURN_IF_ERROR(family->read(*text_config, config));
  RETURN_IF_ERROR(ReadStorage(*text_config, config));
  RETURN_IF_ERROR(ReadStorage(json, config));
  return config;
}

absl::Status CheckMtpFitsModel(const ModelConfig& mtp, const ModelConfig& model) {
  const std::tuple<const char*, size_t, size_t> sizes[] = {
      {"vocab_size", mtp.vocab_size, model.vocab_size},
      {"hidden_size", mtp.hidden_size, model.hidden_size},
      {"num_hidden_layers", mtp.layers.size(), model.layers.size()}};
  for (const auto& [name, own, wanted] : sizes) {
    if (own != wanted) {
      return Invalid("the MTP module was made for a model whose `", name, "` is ", own, ", not ",
                     wanted);
    }
  }
  return absl::OkStatus();
}

// Returns the distinct ids of `draft_token_ids` in rising order, or none if the field is absent.
absl::StatusOr<std::vector<TokenId>> ReadDraftTokens(const Json& json, int vocab) {
  std::vector<TokenId> tokens;
  const Json* list = Find(json, "draft_token_ids");
  if (list == nullptr) return tokens;
  const auto is_id = [vocab](const Json& id) {
    return id.is_int64() && id.get_int64() >= 0 && id.get_int64() < vocab;
  };
  if (!list->is_array() || IsEmpty(*list) || !std::ranges::all_of(AsList(*list), is_id)) {
    return Invalid("`draft_token_ids` must be a list of ids from 0 to ", vocab - 1);
  }
  for (const Json& id : AsList(*list)) tokens.push_back(id.to_number<TokenId>());
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  return tokens;
}

}  // namespace

absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view json) {
  absl::StatusOr<ModelConfig> config = Parse(json);
  if (!config.ok()) return Annotate(config.status(), "config.json");
  return config;
}

absl::StatusOr<DeclaredTask> ParseDeclaredTask(std::string_view json) {
  ASSIGN_OR_RETURN(const Json config, ParseJson(json));
  ASSIGN_OR_RETURN(const Family* family, FindFamily(config));
  DeclaredTask declared{.architecture = std::string(family->architecture)};
  if (const auto names = AsList(MemberOrNull(config, "architectures")); !names.empty()) {
    RETURN_IF_ERROR(ReadValue(names[0], "architectures", &declared.architecture));
  }
  if (family->IsBareModel(declared.architecture)) declared.task = ModelTask::kEmbed;
  if (!family->IsClassifier(declared.architecture)) return declared;
  declared.task = ModelTask::kClassify;
  declared.labels = 2;  // This is transformers' default.
  if (const size_t named = SortedMembers(MemberOrNull(config, "id2label")).size(); named > 0) {
    declared.labels = static_cast<int>(named);
  } else {
    RETURN_IF_ERROR(ReadField(config, "num_labels", &declared.labels));
  }
  if (declared.labels >= 1 && declared.labels <= kMaxLabels) return declared;
  return Invalid("config.json gives the classifier ", declared.labels,
                 " labels, and it must have from 1 to ", kMaxLabels);
}

bool UsesTokenizerClass(const ModelConfig& config) {
  return FamilyOfType(config.model_type)->uses_tokenizer_class;
}

absl::Status AddMtpModule(std::string_view json, ModelConfig& config) {
  ASSIGN_OR_RETURN(const ModelConfig own, ParseModelConfig(json));
  if (own.mtp_layers == 0) {
    return Invalid(
        "config.json declares no MTP module (`num_nextn_predict_layers` or "
        "`mtp_num_hidden_layers`); give a module's folder as `model`, or use method ngram");
  }
  RETURN_IF_ERROR(CheckMtpFitsModel(own, config));
  ASSIGN_OR_RETURN(const Json parsed, ParseJson(json));
  MtpConfig mtp{.layer = {.cache_class = static_cast<int>(config.attention.size()),
                          .has_experts = config.routing.experts > 0},
                .quantization = own.quantization};
  ASSIGN_OR_RETURN(mtp.draft_tokens, ReadDraftTokens(parsed, config.vocab_size));
  // The module's layer attends like the model's last layer, or with full attention if that is
  // recurrent. It is numbered after the last layer.
  AttentionConfig attention = config.attention[config.layers.back().cache_class];
  mtp.layer.has_indexer = attention.latent && attention.latent->indexer;
  attention.layers = {static_cast<int>(config.layers.size())};
  config.attention.push_back(std::move(attention));
  config.mtp = std::move(mtp);
  return absl::OkStatus();
}

}  // namespace shardwell
