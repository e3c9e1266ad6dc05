// transformers 4 saves RoPE as `rope_theta` and `rope_scaling`. transformers 5 saves both in
// `rope_parameters`, which for Gemma has an object for each type of layer.
#include "model/config_overrides.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr const char* kRopeObjects[] = {"rope_parameters", "rope_scaling"};
// These may be in the config itself, or in one of kRopeObjects, which then has precedence.
constexpr const char* kRopeNumbers[] = {"rope_theta", "partial_rotary_factor"};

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

bool IsByLayerType(const Json& parameters) {
  return HasMember(parameters, "full_attention") || HasMember(parameters, "sliding_attention");
}

// Copies the overridden thetas into parameters that differ by the type of layer.
void AlignLayerRopes(JsonObject& parameters, const JsonObject& changes) {
  for (const auto& [layer_type, theta_key] :
       {std::pair("full_attention", "rope_theta"), {"sliding_attention", "rope_local_base_freq"}}) {
    JsonObject* layer = FindObject(parameters, layer_type);
    if (layer != nullptr && changes.contains(theta_key)) {
      (*layer)["rope_theta"] = changes.at(theta_key);
    }
  }
}

// Rewrites the RoPE of `config`, with the same meaning, in the spelling that `changes` uses.
// Otherwise an old field could hide a new one, or a new object could drop the model's theta.
void AlignRope(JsonObject& config, const JsonObject& changes) {
  if (Json* saved = config.if_contains("rope_parameters");
      saved != nullptr && IsByLayerType(*saved)) {
    AlignLayerRopes(saved->get_object(), changes);
    return;
  }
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
  const Json* parameters = changes.if_contains("rope_parameters");
  if (parameters != nullptr && IsByLayerType(*parameters)) {
    config["rope_parameters"] = JsonObject{{"full_attention", rope}};
  } else {
    config[parameters != nullptr ? "rope_parameters" : "rope_scaling"] = rope;
  }
}

bool ChangesRope(const JsonObject& changes) {
  return std::ranges::any_of(changes, [](const auto& member) {
    return member.key().starts_with("rope_") || member.key() == "partial_rotary_factor";
  });
}

// Applies the overrides to the top level of the config.
void Override(JsonObject& config, const JsonObject& changes) {
  const JsonObject* text_config = FindObject(config, "text_config");
  for (const auto& [key, value] : changes) {
    LOG_IF(WARNING, text_config != nullptr && !config.contains(key) &&
                        (text_config->contains(key) || key.starts_with("rope_")))
        << "--hf-overrides: this model has " << QuoteJson(key)
        << " under \"text_config\", so that is where to override it";
  }
  if (ChangesRope(changes)) AlignRope(config, changes);
  for (const auto& [key, value] : changes) {
    JsonObject* nested = key.ends_with("_config") ? FindObject(config, key) : nullptr;
    if (nested == nullptr || !value.is_object()) {
      config[key] = value;
      continue;
    }
    if (ChangesRope(value.get_object())) AlignRope(*nested, value.get_object());
    MergeDeeply(*nested, value.get_object());
  }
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
  Override(config->get_object(), changes->get_object());
  return DumpJsonAsParsed(*config);
}

}  // namespace shardwell
