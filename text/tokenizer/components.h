// What the stages of tokenizer.json have in common.
#ifndef SHARDWELL_TEXT_TOKENIZER_COMPONENTS_H_
#define SHARDWELL_TEXT_TOKENIZER_COMPONENTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/status.h"

namespace shardwell {

struct Component {
  std::string type;
  const Json& json;
};

// The components of a stage in order, with each Sequence (whose list is `list_key`) opened.
inline absl::Status Flatten(const Json* stage, std::string_view list_key,
                            std::vector<Component>& out) {
  if (stage == nullptr) return absl::OkStatus();
  std::string type;
  RETURN_IF_ERROR(RequireField(*stage, "type", &type));
  if (type != "Sequence") {
    out.push_back({type, *stage});
  } else if (const Json* list = Find(*stage, list_key)) {
    for (const Json& child : AsList(*list)) RETURN_IF_ERROR(Flatten(&child, list_key, out));
  }
  return absl::OkStatus();
}

inline absl::Status Unsupported(std::string_view stage, const Component& component) {
  return Invalid(stage, " `", component.type, "` is not supported");
}

// Metaspace, which is both a pre-tokenizer and a decoder, writes spaces as a visible mark.
struct MetaspaceOptions {
  std::string mark;
  std::string prepend_scheme = "always";  // Or "first", or "never".
  bool split = true;

  absl::Status Read(const Json& json) {
    bool add_prefix_space = true;
    RETURN_IF_ERROR(RequireField(json, "replacement", &mark));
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
