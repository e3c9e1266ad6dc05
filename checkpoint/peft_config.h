// Reads the adapter_config.json that PEFT saves beside an adapter's tensors.
#ifndef SHARDWELL_CHECKPOINT_PEFT_CONFIG_H_
#define SHARDWELL_CHECKPOINT_PEFT_CONFIG_H_

#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "checkpoint/module_patterns.h"

namespace shardwell {

// The settings that decide what a LoRA adapter computes. Which modules it changes follows from its
// tensors, so `target_modules` and `layers_to_transform` are not read.
class PeftConfig {
 public:
  // Refuses, by name, any method other than LoRA, and any variant that computes something else.
  static absl::StatusOr<PeftConfig> Parse(std::string_view text);

  // These take a module's name as PEFT has it, such as "model.layers.0.self_attn.q_proj".
  int RankOf(std::string_view module) const { return ranks_.Of(module); }
  double ScaleOf(std::string_view module) const;

 private:
  // A setting, and the patterns of the modules that have another value. The first match counts.
  template <typename T>
  struct ByModule {
    absl::Status Read(const Json& json, std::string_view key, std::string_view patterns_key);

    T Of(std::string_view module) const {
      for (const auto& [pattern, value] : patterns) {
        if (pattern.Matches(module)) return value;
      }
      return usual;
    }

    T usual = 8;  // This is PEFT's default for both settings.
    std::vector<std::pair<NameRegex, T>> patterns;
  };

  ByModule<int> ranks_;
  ByModule<double> alphas_;
  bool is_rank_stabilized_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_PEFT_CONFIG_H_
