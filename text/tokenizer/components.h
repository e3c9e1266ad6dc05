// Helpers for reading the stages of tokenizer.json: the normalizer, pre-tokenizer, post-processor
// and decoder. A stage is one component, or a `Sequence` of components.
#ifndef SHARDWELL_TEXT_TOKENIZER_COMPONENTS_H_
#define SHARDWELL_TEXT_TOKENIZER_COMPONENTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/status.h"

namespace shardwell {

// One component of a stage. `json` refers into the parsed file, which must outlive it.
struct Component {
  std::string type;
  const Json& json;
};

// Appends the components of `stage` to `out` in order, replacing each `Sequence` by the list under
// its `list_key`. A null `stage` has no components.
inline absl::Status FlattenComponents(const Json* stage, std::string_view list_key,
                                      std::vector<Component>& out) {
  if (stage == nullptr) return absl::OkStatus();
  std::string type;
  RETURN_IF_ERROR(RequireField(*stage, "type", &type));
  if (type != "Sequence") {
    out.push_back({type, *stage});
  } else if (const Json* list = Find(*stage, list_key)) {
    for (const Json& child : AsList(*list))
      RETURN_IF_ERROR(FlattenComponents(&child, list_key, out));
  }
  return absl::OkStatus();
}

// Returns the error for a component that is not implemented.
inline absl::Status Unsupported(std::string_view stage, const Component& component) {
  return Invalid(stage, " `", component.type, "` is not supported");
}

// The options of Metaspace, which is both a pre-tokenizer and a decoder. It writes each space as
// `replacement`, usually U+2581.
struct MetaspaceOptions {
  std::string replacement;
  // Says which pieces of text get a leading `replacement`: "always", "first" or "never".
  std::string prepend_scheme = "always";
  bool split = true;

  absl::Status Read(const Json& json) {
    bool add_prefix_space = true;
    RETURN_IF_ERROR(RequireField(json, "replacement", &replacement));
    RETURN_IF_ERROR(ReadField(json, "prepend_scheme", &prepend_scheme));
    RETURN_IF_ERROR(ReadField(json, "add_prefix_space", &add_prefix_space));
    if (prepend_scheme != "always" && prepend_scheme != "first" && prepend_scheme != "never") {
      return Invalid("`prepend_scheme` ", prepend_scheme, " is not supported");
    }
    if (!add_prefix_space) prepend_scheme = "never";
    return ReadField(json, "split", &split);
  }
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_COMPONENTS_H_
