#include "model/mtp_config.h"

#include <algorithm>
#include <tuple>

#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

absl::Status CheckFits(const ModelConfig& head, const ModelConfig& model) {
  const std::tuple<const char*, size_t, size_t> sizes[] = {
      {"vocab_size", head.vocab_size, model.vocab_size},
      {"hidden_size", head.hidden_size, model.hidden_size},
      {"num_hidden_layers", head.layers.size(), model.layers.size()}};
  for (const auto& [name, own, wanted] : sizes) {
    if (own != wanted) {
      return Invalid("the head was made for a model whose `", name, "` is ", own, ", not ", wanted);
    }
  }
  return absl::OkStatus();
}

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

absl::Status AddMtpHead(std::string_view json, ModelConfig& config) {
  ASSIGN_OR_RETURN(const ModelConfig head, ParseModelConfig(json));
  if (head.mtp_layers == 0) {
    return Invalid(
        "config.json declares no MTP head (`num_nextn_predict_layers`); give a head's folder as "
        "`model`, or use method ngram");
  }
  RETURN_IF_ERROR(CheckFits(head, config));
  ASSIGN_OR_RETURN(const Json parsed, ParseJson(json));
  ASSIGN_OR_RETURN(config.draft_tokens, ReadDraftTokens(parsed, config.vocab_size));
  AttentionConfig& attention = config.attention[LayerClass::kDraft];
  attention = config.attention[config.layers.back().layer_class];
  attention.layers = {static_cast<int>(config.layers.size())};
  config.mtp_layer = {.layer_class = LayerClass::kDraft, .routed = config.routing.experts > 0};
  return absl::OkStatus();
}

}  // namespace shardwell
