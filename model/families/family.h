// A family is a `model_type` of config.json. Each file in this folder registers one or a few
// related families, and holds all that is particular to them: how their config is read, and what
// their tensors are called.
#ifndef SHARDWELL_MODEL_FAMILIES_FAMILY_H_
#define SHARDWELL_MODEL_FAMILIES_FAMILY_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "model/model_config.h"

namespace shardwell {

struct Family {
  // These say whether a class of transformers is the family's model without an output projection,
  // or with a classifier of sequences in its place.
  bool IsBareModel(std::string_view name) const;
  bool IsClassifier(std::string_view name) const;

  std::string_view model_type;
  std::string_view architecture;  // The class in transformers that generates text.
  // Fills in `config` from the language model's own part of config.json.
  absl::Status (*read)(const Json& json, ModelConfig& config);
  // Whether that part is under `text_config`, beside vision or audio, which are not served.
  bool multimodal = false;
  // Whether transformers builds the family's tokenizer by the class that tokenizer_config.json
  // names. Otherwise it takes tokenizer.json as it is.
  bool uses_tokenizer_class = true;
};

// A family's file defines a constant of this type, which registers it before main starts.
class FamilyRegistration {
 public:
  explicit FamilyRegistration(const Family& family) noexcept;
};

// Returns the family of a `model_type`, or null if there is none.
const Family* FamilyOfType(std::string_view model_type);

// Returns the family of a config.json. Its `architectures` need not be the family's own, since
// training tools save the names of their wrappers, but must generate text, embed or classify.
absl::StatusOr<const Family*> FindFamily(const Json& json);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_FAMILIES_FAMILY_H_
