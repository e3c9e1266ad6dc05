// Reads the adapter_config.json that PEFT saves beside an adapter's tensors.
#ifndef SHARDWELL_CHECKPOINT_PEFT_CONFIG_H_
#define SHARDWELL_CHECKPOINT_PEFT_CONFIG_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/json_fwd.h"
#include "checkpoint/module_patterns.h"

namespace shardwell {

// The settings that decide what a LoRA adapter computes. Which modules it changes follows from its
// tensors, so `target_modules` and `layers_to_transform` are not read.
class PeftConfig {
 public:
  // Refuses, by name, any method other than LoRA, and any variant that computes something else.
  static absl::StatusOr<PeftConfig> Parse(std::string_view text);

  struct Settings {
    int rank;
    double scale;
  };
  // Takes a module's name as PEFT has it, such as "model.layers.0.self_attn.q_proj". It fails if a
  // pattern is too slow to match, or if all calls together have taken too long.
  absl::StatusOr<Settings> SettingsOf(std::string_view module);

 private:
  // A setting, and the patterns of the modules that have another value. The first match counts.
  template <typename T>
  struct ByModule {
    struct Pattern {
      std::string text;
      NameRegex regex;
      T value;
    };

    absl::Status Read(const Json& json, std::string_view key, std::string_view patterns_key);
    absl::StatusOr<T> Of(std::string_view module, absl::Time deadline) const;

    T usual = 8;  // This is PEFT's default for both settings.
    std::vector<Pattern> patterns;
  };

  ByModule<int> ranks_;
  ByModule<double> alphas_;
  bool is_rank_stabilized_ = false;
  absl::Duration time_spent_matching_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_PEFT_CONFIG_H_
