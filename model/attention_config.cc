// ReadAttention: which layers slide, and each class's heads.
#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "base/json.h"
#include "base/status.h"
#include "model/families/family.h"
#include "model/rope.h"

namespace shardwell {
namespace {

constexpr int kMaxHeadDim = 512;

// 0 if no layer slides.
absl::StatusOr<int> ReadWindow(const Json& json, const Family& family) {
  bool sliding = family.window == Window::kEveryLayer || family.window == Window::kFiveOfSix;
  if (family.window == Window::kPerLayer || family.window == Window::kEveryLayerIfUsed) {
    RETURN_IF_ERROR(ReadField(json, "use_sliding_window", &sliding));
  }
  if (!sliding || (HasMember(json, "sliding_window") && Find(json, "sliding_window") == nullptr))
    return 0;
  int window = family.default_window;
  RETURN_IF_ERROR(ReadSize(json, "sliding_window", kMaxPositions, &window));
  return window;
}

absl::StatusOr<std::vector<bool>> ReadSlidingLayers(const Json& json, const Family& family,
                                                    int count) {
  std::vector<bool> slides(count);
  if (family.window == Window::kNever) return slides;
  int first_sliding = 0;
  if (family.window == Window::kPerLayer) {
    first_sliding = 28;
    RETURN_IF_ERROR(ReadField(json, "max_window_layers", &first_sliding));
  }
  const Json* types = Find(json, "layer_types");
  if (types != nullptr && (!types->is_array() || types->get_array().size() != count)) {
    return Invalid("`layer_types` must list all ", count, " layers");
  }
  for (int i = 0; i < count; ++i) {
    slides[i] = family.window == Window::kFiveOfSix ? (i + 1) % 6 != 0 : i >= first_sliding;
    if (types == nullptr) continue;
    const Json& type = types->at(i);
    slides[i] = type == "sliding_attention";
    if (!slides[i] && type != "full_attention") {
      return Invalid("layer type ", DumpJson(type), " is not supported");
    }
  }
  // transformers overrules the config on this.
  if (family.window == Window::kFiveOfSix) slides.back() = false;
  return slides;
}

absl::Status ReadHeads(const Json& json, int query_heads, AttentionConfig& attention) {
  RETURN_IF_ERROR(ReadSize(json, "num_key_value_heads", kMaxHeads, &attention.kv_heads));
  if (query_heads % attention.kv_heads != 0) {
    return Invalid("`num_attention_heads` (", query_heads,
                   ") must be a multiple of `num_key_value_heads` (", attention.kv_heads, ")");
  }
  RETURN_IF_ERROR(ReadSize(json, "head_dim", kMaxHeadDim, &attention.head_dim));
  if (attention.head_dim % 2 != 0)
    return Invalid("`head_dim` must be even, not ", attention.head_dim);
  return absl::OkStatus();
}

// What each layer's own entry changes: as transformers saves it, or else as Gemma 4 is published.
absl::StatusOr<std::vector<Json>> ReadOverrides(const Json& json, const std::vector<bool>& slides,
                                                bool shared_kv) {
  std::vector<Json> overrides(slides.size(), JsonObject());
  if (!HasMember(json, "per_layer_config")) {
    int dim = kMaxHeadDim;
    RETURN_IF_ERROR(ReadSize(json, "global_head_dim", kMaxHeadDim, &dim));
    const Json* heads = shared_kv ? Find(json, "num_global_key_value_heads") : nullptr;
    for (size_t i = 0; i < slides.size(); ++i) {
      if (!slides[i])
        overrides[i] = {{"head_dim", dim},
                        {"num_key_value_heads", heads != nullptr ? *heads : Json()}};
    }
    return overrides;
  }
  Json entries = json.at("per_layer_config");
  if (!entries.is_object()) {
    // A list has the entry for layer i at index i.
    JsonObject numbered;
    for (const Json& entry : AsList(entries)) {
      numbered.emplace(entries.is_array() ? absl::StrCat(numbered.size()) : "", entry);
    }
    entries = std::move(numbered);
  }
  for (const auto& [key, entry] : SortedMembers(entries)) {
    size_t layer = 0;
    if (!absl::SimpleAtoi(key, &layer) || layer >= slides.size() || !entry->is_object()) {
      return Invalid("it must map numbers of layers to objects, and has ", QuoteJson(key));
    }
    for (const auto& [field, value] : SortedMembers(*entry)) {
      if (field != "head_dim" && field != "num_key_value_heads")
        return Invalid("`", field, "` is not supported");
    }
    overrides[layer] = *entry;
  }
  return overrides;
}

// Gemma's full layers differ from its sliding ones in more than the window.
absl::Status ReadGemmaHeads(const Json& json, const std::vector<bool>& slides, int query_heads,
                            std::map<bool, AttentionConfig>& kinds) {
  bool shared_kv = false;
  RETURN_IF_ERROR(ReadField(json, "attention_k_eq_v", &shared_kv));
  const auto overrides = ReadOverrides(json, slides, shared_kv);
  RETURN_IF_ERROR(Annotate(overrides.status(), "the shapes by layer (`per_layer_config`)"));
  const AttentionConfig common = kinds[false];
  std::map<bool, AttentionConfig> seen;
  for (size_t i = 0; i < slides.size(); ++i) {
    AttentionConfig own = common;
    RETURN_IF_ERROR(
        Annotate(ReadHeads((*overrides)[i], query_heads, own), absl::StrCat("layer ", i)));
    const AttentionConfig& first = seen.try_emplace(slides[i], own).first->second;
    if (own.kv_heads != first.kv_heads || own.head_dim != first.head_dim) {
      return Invalid(
          "layer ", i,
          " has other heads than the layers of its type before it, which is not supported");
    }
  }
  kinds = std::move(seen);
  if (shared_kv) kinds[false].projection = AttentionProjection::kSharedKV;
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadAttention(const Json& json, const Family& family, ModelConfig& config) {
  // An explicit null means the query heads' count, whatever the family's default is.
  const bool kv_default = family.default_kv_heads != 0 && !HasMember(json, "num_key_value_heads");
  AttentionConfig common{.kv_heads = kv_default ? family.default_kv_heads : config.num_heads,
                         .head_dim = family.default_head_dim != 0
                                         ? family.default_head_dim
                                         : config.hidden_size / config.num_heads};
  RETURN_IF_ERROR(ReadHeads(json, config.num_heads, common));
  ASSIGN_OR_RETURN(const int window, ReadWindow(json, family));
  ASSIGN_OR_RETURN(std::vector<bool> slides,
                   ReadSlidingLayers(json, family, static_cast<int>(config.layers.size())));

  // By whether the layers slide.
  std::map<bool, AttentionConfig> kinds = {{false, common}, {true, common}};
  if (family.gemma) RETURN_IF_ERROR(ReadGemmaHeads(json, slides, config.num_heads, kinds));
  const int declared_positions = config.max_positions;
  for (auto& [sliding, kind] : kinds) {
    kind.window = sliding ? window : 0;
    const RopeRequest request{.head_dim = kind.head_dim,
                              .max_positions = declared_positions,
                              .default_share = family.default_rotated_share};
    ASSIGN_OR_RETURN(
        kind.rope, family.gemma ? ReadGemmaRope(json, sliding, request) : ReadRope(json, request));
    config.max_positions = std::clamp(kind.rope.max_positions, config.max_positions, kMaxPositions);
  }
  if (window == 0 && family.gemma) return Invalid("`sliding_window` must not be null");
  if (window == 0) slides.assign(slides.size(), false);

  const bool all_slide = std::ranges::find(slides, false) == slides.end();
  for (size_t i = 0; i < slides.size(); ++i) {
    const LayerClass layer_class =
        slides[i] && !all_slide ? LayerClass::kWindow : LayerClass::kFull;
    AttentionConfig& attention = config.attention[layer_class];
    if (attention.layers.empty()) attention = kinds[slides[i]];
    config.layers[i].layer_class = layer_class;
    config.layers[i].index = static_cast<int>(attention.layers.size());
    attention.layers.push_back(static_cast<int>(i));
  }
  return absl::OkStatus();
}

}  // namespace shardwell
