// ReadExperts: which layers are routed, and how.
#include <algorithm>

#include "base/json.h"
#include "base/status.h"
#include "model/families/family.h"

namespace shardwell {
namespace {

constexpr int kMaxSharedExperts = 64;

absl::Status ReadQwen(const Json& json, ModelConfig& config) {
  int step = 1;
  RETURN_IF_ERROR(ReadSize(json, "decoder_sparse_step", kMaxLayers, &step));
  const Json* dense = Find(json, "mlp_only_layers");
  const auto is_integer = [](const Json& value) { return value.is_int64() || value.is_uint64(); };
  if (dense != nullptr && !(dense->is_array() && std::ranges::all_of(AsList(*dense), is_integer))) {
    return Invalid("`mlp_only_layers` must be a list of numbers of layers");
  }
  for (int i = 0; i < config.layers.size(); ++i) {
    config.layers[i].routed =
        (i + 1) % step == 0 &&
        (dense == nullptr || std::ranges::count(AsList(*dense), Json(i)) == 0);
  }
  return absl::OkStatus();
}

absl::Status ReadGlm(const Json& json, ModelConfig& config) {
  Routing& routing = config.routing;
  routing.sigmoid = routing.normalize = true;
  RETURN_IF_ERROR(ReadField(json, "routed_scaling_factor", &routing.scale));
  RETURN_IF_ERROR(ReadSize(json, "n_group", kMaxExpertGroups, &routing.groups));
  RETURN_IF_ERROR(ReadSize(json, "topk_group", routing.groups, &routing.top_groups));
  const int size = routing.experts / routing.groups;
  if (routing.experts % routing.groups != 0 || size < 2 ||
      routing.top_groups * size < routing.per_token) {
    return Invalid("`n_group` (", routing.groups, ") must divide the ", routing.experts,
                   " experts into groups of 2 or more, and `topk_group` of them must hold "
                   "`num_experts_per_tok`");
  }
  int shared = 1;
  RETURN_IF_ERROR(ReadSize(json, "n_shared_experts", kMaxSharedExperts, &shared));
  config.shared_expert_size = shared * config.expert_size;
  int first = 1;
  RETURN_IF_ERROR(ReadField(json, "first_k_dense_replace", &first));
  for (int i = 0; i < config.layers.size(); ++i) config.layers[i].routed = i >= first;
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadExperts(const Json& json, const Family& family, ModelConfig& config) {
  if (family.experts == ExpertKind::kNone) return absl::OkStatus();
  const bool glm = family.experts == ExpertKind::kGlm;
  Routing& routing = config.routing = {.experts = 128, .per_token = 8};
  for (const char* key : {glm ? "n_routed_experts" : "num_experts", "num_local_experts"}) {
    RETURN_IF_ERROR(ReadSize(json, key, kMaxExperts, &routing.experts));
  }
  RETURN_IF_ERROR(ReadSize(json, "num_experts_per_tok",
                           std::min(routing.experts, kMaxExpertsPerToken), &routing.per_token));
  config.expert_size = glm ? 1408 : 768;
  RETURN_IF_ERROR(ReadSize(json, "moe_intermediate_size", kMaxWidth, &config.expert_size));
  RETURN_IF_ERROR(glm ? ReadGlm(json, config) : ReadQwen(json, config));
  return ReadField(json, "norm_topk_prob", &routing.normalize);
}

}  // namespace shardwell
