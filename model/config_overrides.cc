// transformers 4 saves RoPE as `rope_theta` and `rope_scaling`. transformers 5 saves both in
// `rope_parameters`, which for Gemma has an object for each type of layer.
#include "model/config_overrides.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/log/log.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr const char* kRopeObjects[] = {"rope_parameters", "rope_scaling"};
// These may be in the config itself, or in one of kRopeObjects, which then has precedence.
constexpr const char* kRopeNumbers[] = {"rope_theta", "partial_rotary_factor"};
constexpr const char* kFull = "full_attention";
constexpr const char* kSliding = "sliding_attention";

// Returns the member `key` if it is an object, and otherwise null.
JsonObject* FindObject(JsonObject& object, std::string_view key) {
  Json* member = object.if_contains(key);
  return member != nullptr ? member->if_object() : nullptr;
}

void MergeDeeply(JsonObject& target, const JsonObject& changes) {
  // RoPE's type has two names, and the old value must not live on under the other one.
  if (changes.contains("type")) target.erase("rope_type");
  for (const auto& [key, value] : changes) {
    JsonObject* nested = FindObject(target, key);
    if (nested != nullptr && value.is_object()) {
      MergeDeeply(*nested, value.get_object());
    } else {
      target[key] = value;
    }
  }
}

// Rewrites the RoPE of `config`, with the same meaning, in the spelling that `changes` uses.
// Otherwise an old field could hide a new one, or a new object could drop the model's theta.
void AlignRope(JsonObject& config, const JsonObject& changes) {
  JsonObject rope;
  for (const char* key : kRopeObjects) {
    if (const JsonObject* found = FindObject(config, key); found != nullptr && !found->empty()) {
      rope = *found;
    }
    config.erase(key);
  }
  for (const char* key : kRopeNumbers) {
    if (rope.contains(key)) config[key] = rope.at(key);
    rope.erase(key);
  }
  config[changes.contains("rope_parameters") ? "rope_parameters" : "rope_scaling"] = rope;
}

bool IsRopeField(const JsonObject::value_type& member) {
  return member.key().starts_with("rope_") || member.key() == "partial_rotary_factor";
}

// Moves the fields of RoPE out of `changes`.
JsonObject TakeRopeFields(JsonObject& changes) {
  JsonObject rope;
  for (const auto& member : changes) {
    if (IsRopeField(member)) rope[member.key()] = member.value();
  }
  for (const auto& member : rope) changes.erase(member.key());
  return rope;
}

// Leaves a layer's RoPE with only what belongs to the architecture: its theta, and which of a
// head's dimensions turn.
void RemoveScaling(JsonObject& layer) {
  JsonObject kept;
  for (const auto& [key, value] : layer) {
    if (std::ranges::count(kRopeNumbers, key) > 0 || JsonEquals(value, "proportional")) {
      kept[key] = value;
    }
  }
  layer = std::move(kept);
}

// Gemma's RoPE, for each type of layer.
struct LayerRopes {
  // Applies one of kRopeObjects. What names no type of layer is merged into the RoPE of the
  // full-attention layers, as transformers does with Gemma 3's `rope_scaling`.
  absl::Status Apply(JsonObject changes, bool merges) {
    for (const auto& [type, layer] : {std::pair(kFull, &full), {kSliding, &sliding}}) {
      const Json* change = changes.if_contains(type);
      if (change == nullptr) continue;
      if (!change->is_object()) return Invalid("`", type, "` must be a JSON object");
      if (!merges) RemoveScaling(*layer);
      MergeDeeply(*layer, change->get_object());
      changes.erase(type);
    }
    MergeDeeply(full, changes);
    return absl::OkStatus();
  }

  JsonObject full;
  JsonObject sliding;
};

absl::Status OverrideGemmaRope(JsonObject& config, const JsonObject& changes, bool is_gemma3,
                               bool merges) {
  LayerRopes ropes;
  if (JsonObject* saved = FindObject(config, "rope_parameters")) {
    if (const JsonObject* full = FindObject(*saved, kFull)) ropes.full = *full;
    if (const JsonObject* sliding = FindObject(*saved, kSliding)) ropes.sliding = *sliding;
  } else if (!is_gemma3) {
    const Json* given = changes.if_contains("rope_parameters");
    if (given == nullptr || !HasMember(*given, kFull) || !HasMember(*given, kSliding)) {
      return Invalid("this config has no `rope_parameters` to change; give that whole, with `",
                     kFull, "` and `", kSliding, "`");
    }
  }
  if (const JsonObject* scaling = FindObject(config, "rope_scaling"); scaling && is_gemma3) {
    for (const auto& [key, value] : *scaling) ropes.full[key] = value;
  }
  for (const auto& [key, value] : changes) {
    if (key == "rope_local_base_freq") {
      ropes.sliding["rope_theta"] = value;
    } else if (std::ranges::count(kRopeNumbers, key) > 0) {
      ropes.full[key] = value;
    } else if (std::ranges::count(kRopeObjects, key) == 0) {
      return Invalid(QuoteJson(key), " is not a field of Gemma; put it in `rope_parameters`");
    } else if (value.is_null()) {
      RemoveScaling(ropes.full);
    } else if (!value.is_object()) {
      return Invalid(QuoteJson(key), " must be a JSON object or null");
    }
  }
  for (const char* key : kRopeObjects) {
    if (const Json* object = changes.if_contains(key); object != nullptr && object->is_object()) {
      RETURN_IF_ERROR(ropes.Apply(object->get_object(), merges));
    }
  }
  config.erase("rope_scaling");
  config["rope_parameters"] = JsonObject{{kFull, ropes.full}, {kSliding, ropes.sliding}};
  return absl::OkStatus();
}

// Applies `changes`, which has only fields of RoPE. Unless `merges`, an object replaces the old
// one.
absl::Status OverrideRope(JsonObject& config, const JsonObject& changes,
                          std::string_view model_type, bool merges) {
  if (changes.empty()) return absl::OkStatus();
  if (model_type.starts_with("gemma")) {
    return OverrideGemmaRope(config, changes, model_type.starts_with("gemma3"), merges);
  }
  AlignRope(config, changes);
  if (merges) {
    MergeDeeply(config, changes);
  } else {
    for (const auto& [key, value] : changes) config[key] = value;
  }
  return absl::OkStatus();
}

// Applies the overrides to the top level of the config.
absl::Status Override(JsonObject& config, JsonObject changes) {
  std::string model_type;
  for (const JsonObject* source : {&config, &changes}) {
    const Json* type = source->if_contains("model_type");
    if (type != nullptr && type->is_string()) model_type = type->get_string().c_str();
  }
  const JsonObject rope = TakeRopeFields(changes);
  JsonObject* text_config = FindObject(config, "text_config");
  for (const auto& [key, value] : changes) {
    LOG_IF(WARNING, text_config != nullptr && !config.contains(key) && text_config->contains(key))
        << "--hf-overrides: this model has " << QuoteJson(key)
        << " under \"text_config\", so that is where to override it";
  }
  // RoPE can only mean the text model's, wherever the config keeps that.
  if (text_config != nullptr) {
    RETURN_IF_ERROR(OverrideRope(*text_config, rope, model_type, /*merges=*/false));
  }
  if (text_config == nullptr || std::ranges::any_of(config, IsRopeField)) {
    RETURN_IF_ERROR(OverrideRope(config, rope, model_type, /*merges=*/false));
  }
  for (auto& member : changes) {
    const std::string_view key = member.key();
    JsonObject* nested = key.ends_with("_config") ? FindObject(config, key) : nullptr;
    JsonObject* nested_changes = member.value().if_object();
    if (nested == nullptr || nested_changes == nullptr) {
      config[key] = member.value();
      continue;
    }
    RETURN_IF_ERROR(OverrideRope(*nested, TakeRopeFields(*nested_changes),
                                 key == "text_config" ? model_type : "", /*merges=*/true));
    MergeDeeply(*nested, *nested_changes);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> OverrideConfig(std::string_view config_json,
                                           std::string_view overrides) {
  if (overrides.empty()) return std::string(config_json);
  const absl::StatusOr<Json> changes = ParseJson(overrides);
  RETURN_IF_ERROR(Annotate(changes.status(), "--hf-overrides"));
  if (!changes->is_object()) return Invalid("--hf-overrides must be a JSON object");
  absl::StatusOr<Json> config = ParseJson(config_json);
  RETURN_IF_ERROR(Annotate(config.status(), "config.json"));
  if (!config->is_object()) return Invalid("config.json must be a JSON object");
  RETURN_IF_ERROR(
      Annotate(Override(config->get_object(), changes->get_object()), "--hf-overrides"));
  return DumpJsonAsParsed(*config);
}

}  // namespace shardwell
