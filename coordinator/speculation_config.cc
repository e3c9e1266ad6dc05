#include "coordinator/speculation_config.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/limits.h"
#include "base/status.h"
#include "checkpoint/model_files.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

absl::Status ReadLookup(const Json& json, rank::Speculation& speculation) {
  int longest = 0;
  int shortest = 0;
  RETURN_IF_ERROR(ReadField(json, "prompt_lookup_max", &longest));
  RETURN_IF_ERROR(ReadField(json, "prompt_lookup_min", &shortest));
  if (Find(json, "prompt_lookup_max") == nullptr) longest = std::max(shortest, 5);
  if (Find(json, "prompt_lookup_min") == nullptr) shortest = std::min(longest, 2);
  if (shortest < 1 || longest < shortest || longest > kMaxDraftMatch) {
    return Invalid("it needs 1 <= `prompt_lookup_min` <= `prompt_lookup_max` <= ", kMaxDraftMatch);
  }
  speculation.set_min_match(shortest);
  speculation.set_max_match(longest);
  return absl::OkStatus();
}

absl::Status ReadHead(const Json& json, rank::MtpHead& head) {
  head.set_revision("main");
  RETURN_IF_ERROR(ReadField(json, "model", head.mutable_model()));
  if (Find(json, "model") != nullptr && head.model().empty()) return Invalid("`model` is empty");
  return ReadField(json, "revision", head.mutable_revision());
}

}  // namespace

absl::StatusOr<rank::Speculation> ParseSpeculation(const std::string& text) {
  rank::Speculation speculation;
  if (text.empty()) return speculation;
  ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  std::string method;
  RETURN_IF_ERROR(RequireField(json, "method", &method));
  std::set<std::string_view> keys = {"method", "num_speculative_tokens", "adaptive"};
  if (method == "ngram") {
    keys.insert({"prompt_lookup_min", "prompt_lookup_max"});
    RETURN_IF_ERROR(ReadLookup(json, speculation));
  } else if (method == "mtp") {
    keys.insert({"model", "revision"});
    RETURN_IF_ERROR(ReadHead(json, *speculation.mutable_head()));
  } else {
    return Invalid("method `", method, "` is not supported; use ngram or mtp");
  }
  for (const auto& [key, value] : SortedMembers(json)) {
    if (!keys.contains(key)) return Invalid("`", key, "` is not supported with method ", method);
  }
  int drafts = 4;
  bool adaptive = true;
  RETURN_IF_ERROR(ReadField(json, "num_speculative_tokens", &drafts));
  RETURN_IF_ERROR(ReadField(json, "adaptive", &adaptive));
  if (drafts < 1 || drafts > kMaxDrafts)
    return Invalid("`num_speculative_tokens` must be 1 to ", kMaxDrafts);
  speculation.set_max_drafts(drafts);
  speculation.set_adaptive(adaptive);
  return speculation;
}

absl::Status LocateHead(ModelConfig config, rank::Assign& assign) {
  if (!assign.speculation().has_head()) return absl::OkStatus();
  rank::MtpHead& head = *assign.mutable_speculation()->mutable_head();
  head.set_config_json(assign.config_json());
  if (!head.model().empty()) {
    ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Open({head.model(), head.revision(),
                                                               assign.download_directory()}));
    ASSIGN_OR_RETURN(*head.mutable_config_json(), files.Read("config.json", kMaxConfigBytes));
    head.set_model(files.pinned().model);
    head.set_revision(files.pinned().revision);
  }
  return AddMtpModule(head.config_json(), config);
}

}  // namespace shardwell
