// Parses the two methods of --speculative-config, `ngram` and `mtp`.
#include "coordinator/speculation_config.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/limits.h"
#include "base/status.h"
#include "checkpoint/model_files.h"
#include "coordinator/quantization_flag.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

constexpr int kDefaultDrafts = 4;
constexpr int kDefaultShortestMatch = 2;
constexpr int kDefaultLongestMatch = 5;

// Reads the lengths of the n-grams to look up. A bound that is left out gets its default, moved as
// far as is needed to agree with the other bound.
absl::Status ReadNgramFields(const Json& json, rank::Speculation& speculation) {
  int longest = 0;
  int shortest = 0;
  RETURN_IF_ERROR(ReadField(json, "prompt_lookup_max", &longest));
  RETURN_IF_ERROR(ReadField(json, "prompt_lookup_min", &shortest));
  if (Find(json, "prompt_lookup_max") == nullptr)
    longest = std::max(shortest, kDefaultLongestMatch);
  if (Find(json, "prompt_lookup_min") == nullptr)
    shortest = std::min(longest, kDefaultShortestMatch);
  if (shortest < 1 || longest < shortest || longest > kMaxNgramMatch) {
    return Invalid("it needs 1 <= `prompt_lookup_min` <= `prompt_lookup_max` <= ", kMaxNgramMatch);
  }
  speculation.set_min_match(shortest);
  speculation.set_max_match(longest);
  return absl::OkStatus();
}

// Reads where the MTP module is. Without `model`, it is in the served model's own checkpoint.
absl::Status ReadMtpFields(const Json& json, rank::MtpModule& mtp) {
  mtp.set_revision("main");
  RETURN_IF_ERROR(ReadField(json, "model", mtp.mutable_model()));
  if (Find(json, "model") != nullptr && mtp.model().empty()) return Invalid("`model` is empty");
  return ReadField(json, "revision", mtp.mutable_revision());
}

}  // namespace

absl::StatusOr<rank::Speculation> ParseSpeculativeConfig(const std::string& text) {
  rank::Speculation speculation;
  if (text.empty()) return speculation;
  ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  std::string method;
  if (Find(json, "method") == nullptr && Find(json, "model") != nullptr) {
    return Invalid("a draft `model` without a `method` is not supported; use ngram or mtp");
  }
  RETURN_IF_ERROR(RequireField(json, "method", &method));
  // These are vLLM's other names for the two methods.
  for (const char* alias : {"deepseek_mtp", "glm4_moe_mtp", "qwen3_5_mtp", "qwen3_next_mtp"}) {
    if (method == alias) method = "mtp";
  }
  if (method == "ngram_gpu") method = "ngram";
  std::set<std::string_view> known_keys = {"method", "num_speculative_tokens", "adaptive"};
  if (method == "ngram") {
    known_keys.insert({"prompt_lookup_min", "prompt_lookup_max"});
    RETURN_IF_ERROR(ReadNgramFields(json, speculation));
  } else if (method == "mtp") {
    known_keys.insert({"model", "revision"});
    RETURN_IF_ERROR(ReadMtpFields(json, *speculation.mutable_mtp()));
  } else {
    return Invalid("method `", method, "` is not supported; use ngram or mtp");
  }
  for (const auto& [key, value] : SortedMembers(json)) {
    if (!known_keys.contains(key))
      return Invalid("`", key, "` is not supported with method ", method);
  }
  int drafts = kDefaultDrafts;
  bool adaptive = true;
  RETURN_IF_ERROR(ReadField(json, "num_speculative_tokens", &drafts));
  RETURN_IF_ERROR(ReadField(json, "adaptive", &adaptive));
  if (drafts < 1 || drafts > kMaxDrafts)
    return Invalid("`num_speculative_tokens` must be 1 to ", kMaxDrafts);
  speculation.set_max_drafts(drafts);
  speculation.set_adaptive(adaptive);
  return speculation;
}

absl::Status LocateMtpModule(ModelConfig config, rank::Assign& assign) {
  if (!assign.speculation().has_mtp()) return absl::OkStatus();
  rank::MtpModule& mtp = *assign.mutable_speculation()->mutable_mtp();
  mtp.set_config_json(assign.config_json());
  if (!mtp.model().empty()) {
    ASSIGN_OR_RETURN(const ModelFiles files,
                     ModelFiles::Open({mtp.model(), mtp.revision(), assign.download_directory()}));
    ASSIGN_OR_RETURN(std::string saved, files.Read("config.json", kMaxConfigBytes));
    ASSIGN_OR_RETURN(*mtp.mutable_config_json(),
                     WithSeparateQuantization(std::move(saved), files, /*flag=*/"none"));
    mtp.set_model(files.pinned().model);
    mtp.set_revision(files.pinned().revision);
  }
  return AddMtpModule(mtp.config_json(), config);
}

}  // namespace shardwell
