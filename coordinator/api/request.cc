#include "coordinator/api/request.h"

#include <algorithm>
#include <limits>

#include "absl/random/random.h"
#include "base/status.h"
#include "coordinator/api/limits.h"
#include "text/utf8.h"

namespace shardwell {
namespace {

// Written so that NaN fails.
template <typename T>
absl::Status CheckRange(std::string_view field, T value, std::type_identity_t<T> low,
                        std::type_identity_t<T> high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return Invalid("`", field, "` must be ", low, " to ", high, ", not ", value);
}

absl::Status CheckSize(std::string_view field, size_t size, size_t limit, std::string_view unit) {
  if (size <= limit) return absl::OkStatus();
  return Invalid("`", field, "` has ", size, " ", unit, "; the limit is ", limit);
}

absl::Status CheckId(std::string_view field, int64_t id, const ServedModel& model) {
  if (id >= 0 && id < model.info.vocab_size() &&
      !std::ranges::binary_search(model.unused_ids, id)) {
    return absl::OkStatus();
  }
  return Invalid("`", field, "` has token id ", id, ", which is not in the vocabulary (0 to ",
                 model.info.vocab_size() - 1, ")");
}

template <typename Ids>
absl::Status AppendIds(std::string_view field, const Ids& ids, const ServedModel& model,
                       std::vector<TokenId>& out) {
  for (const int64_t id : ids) {
    RETURN_IF_ERROR(CheckId(field, id, model));
    out.push_back(static_cast<TokenId>(id));
  }
  return absl::OkStatus();
}

absl::Status ReadFilters(const v1::GenerateRequest& request, const GenerationConfig& defaults,
                         rank::Sampling& out) {
  out.set_temperature(request.has_temperature() ? request.temperature() : defaults.temperature);
  out.set_top_p(request.has_top_p() ? request.top_p() : defaults.top_p);
  out.set_min_p(request.has_min_p() ? request.min_p() : defaults.min_p);
  out.set_repetition_penalty(request.has_repetition_penalty() ? request.repetition_penalty()
                                                              : defaults.repetition_penalty);
  out.set_presence_penalty(request.presence_penalty());
  out.set_frequency_penalty(request.frequency_penalty());
  const int top_k = request.has_top_k() ? request.top_k() : defaults.top_k;
  out.set_top_k(std::max(top_k, 0));
  RETURN_IF_ERROR(CheckRange("temperature", out.temperature(), 0, 100));
  RETURN_IF_ERROR(CheckRange("top_k", top_k, -1, std::numeric_limits<int>::max()));
  RETURN_IF_ERROR(CheckRange("top_p", out.top_p(), 0, 1));
  RETURN_IF_ERROR(CheckRange("min_p", out.min_p(), 0, 1));
  RETURN_IF_ERROR(CheckRange("repetition_penalty", out.repetition_penalty(), 0.01F, 100));
  RETURN_IF_ERROR(CheckRange("presence_penalty", out.presence_penalty(), -2, 2));
  RETURN_IF_ERROR(CheckRange("frequency_penalty", out.frequency_penalty(), -2, 2));
  // The likeliest token always stays.
  out.set_top_p(std::max(out.top_p(), std::numeric_limits<float>::min()));
  return absl::OkStatus();
}

absl::Status ReadTokenRules(const v1::GenerateRequest& request, const ServedModel& model,
                            rank::Sampling& out) {
  RETURN_IF_ERROR(CheckSize("logit_bias", request.logit_bias().size(), kMaxLogitBiases, "entries"));
  for (const auto& [id, bias] : request.logit_bias()) {
    RETURN_IF_ERROR(CheckId("logit_bias", id, model));
    RETURN_IF_ERROR(CheckRange("logit_bias", bias, -100, 100));
    if (model.unsampled_ids.contains(static_cast<TokenId>(id))) continue;
    out.add_bias_tokens(static_cast<TokenId>(id));
    out.add_bias_values(bias);
  }
  for (TokenId id : model.unsampled_ids) {
    out.add_bias_tokens(id);
    out.add_bias_values(-std::numeric_limits<float>::infinity());
  }
  RETURN_IF_ERROR(
      CheckSize("stop_token_ids", request.stop_token_ids_size(), kMaxStopTokens, "ids"));
  std::vector<TokenId> stops;
  RETURN_IF_ERROR(AppendIds("stop_token_ids", request.stop_token_ids(), model, stops));
  out.mutable_stop_tokens()->Assign(stops.begin(), stops.end());
  if (!request.ignore_eos()) out.mutable_stop_tokens()->MergeFrom(model.info.eos_token_ids());
  return absl::OkStatus();
}

absl::Status ReadSampling(const v1::GenerateRequest& request, const ServedModel& model,
                          rank::Sampling& out) {
  RETURN_IF_ERROR(ReadFilters(request, model.defaults, out));
  RETURN_IF_ERROR(ReadTokenRules(request, model, out));
  RETURN_IF_ERROR(CheckRange("logprobs", request.logprobs(), 0, kMaxLogprobs));
  RETURN_IF_ERROR(CheckRange("prompt_logprobs", request.prompt_logprobs(), 0, kMaxLogprobs));
  if (request.has_logprobs()) out.set_logprobs(request.logprobs());
  if (request.has_prompt_logprobs()) out.set_prompt_logprobs(request.prompt_logprobs());
  // A seed of our own survives a client whose JSON numbers are doubles.
  thread_local absl::BitGen random;
  out.set_seed(request.has_seed() ? request.seed()
                                  : absl::Uniform<int64_t>(random, 0, int64_t{1} << 53));
  return absl::OkStatus();
}

absl::Status ReadPrompt(const v1::GenerateRequest& request, const ServedModel& model,
                        SequenceSpec& out) {
  if (!request.prompt_token_ids().empty()) {
    if (!request.prompt().empty()) return Invalid("give `prompt` or `prompt_token_ids`, not both");
    RETURN_IF_ERROR(AppendIds("prompt_token_ids", request.prompt_token_ids(), model, out.tokens));
  } else {
    ASSIGN_OR_RETURN(const auto ids, Tokenize(model, request.prompt(), AddsSpecialTokens(request)));
    RETURN_IF_ERROR(AppendIds("prompt", ids, model, out.tokens));
  }
  if (out.tokens.empty()) return Invalid("the prompt is empty; it needs at least one token");
  out.prompt_length = static_cast<int>(out.tokens.size());
  return AppendIds("resume_output_ids", request.resume_output_ids(), model, out.tokens);
}

absl::Status ReadLengths(const v1::GenerateRequest& request, const ServedModel& model,
                         PreparedRequest& out) {
  SequenceSpec& sequence = out.sequence;
  const int context = model.info.max_model_len();
  out.prompt_only = request.has_max_tokens() && request.max_tokens() == 0;
  // Scoring a prompt generates a token too, but that one needs no room.
  const int room = context - sequence.prompt_length;
  if (request.max_tokens() < 0) return Invalid("`max_tokens` must not be negative");
  if ((request.has_max_tokens() ? request.max_tokens() : 1) > room) {
    return Invalid("the prompt (", sequence.prompt_length, " tokens) and `max_tokens` (",
                   request.has_max_tokens() ? request.max_tokens() : 1,
                   ") exceed the model's context of ", context, " tokens; shorten them");
  }
  const int max_tokens = request.has_max_tokens() ? request.max_tokens() : room;
  if (request.has_max_tokens())
    sequence.max_length = sequence.prompt_length + std::max(max_tokens, 1);
  RETURN_IF_ERROR(CheckRange("min_tokens", request.min_tokens(), 0, max_tokens));
  sequence.sampling.set_min_tokens(request.min_tokens());
  if (request.resume_output_ids().empty()) return absl::OkStatus();

  if (out.choices != 1) return Invalid("`resume_output_ids` needs `n` to be 1");
  if (!request.has_seed() && sequence.sampling.temperature() > 0) {
    return Invalid("`resume_output_ids` needs the `seed` of the first try");
  }
  if (request.resume_output_ids_size() >= max_tokens ||
      std::ranges::count(sequence.sampling.stop_tokens(), sequence.tokens.back()) > 0) {
    return Invalid("`resume_output_ids` is a finished output; there is nothing to resume");
  }
  return absl::OkStatus();
}

absl::Status CheckLogprobEntries(const PreparedRequest& request, const ServedModel& model) {
  const SequenceSpec& sequence = request.sequence;
  const rank::Sampling& sampling = sequence.sampling;
  const int64_t prompt = sequence.prompt_length;
  const int64_t output = sequence.max_length.value_or(model.info.max_model_len()) - prompt;
  const int64_t entries =
      request.choices *
      ((sampling.has_prompt_logprobs() ? prompt * (sampling.prompt_logprobs() + 1) : 0) +
       (sampling.has_logprobs() ? output * (sampling.logprobs() + 1) : 0));
  if (entries <= kMaxLogprobEntries) return absl::OkStatus();
  return Invalid("`logprobs` could give ", entries, " entries, and the limit is ",
                 kMaxLogprobEntries, "; lower it, `n` or `max_tokens`");
}

absl::Status ReadStops(const v1::GenerateRequest& request, const ServedModel& model,
                       PreparedRequest& out) {
  RETURN_IF_ERROR(CheckSize("stop", request.stop_size(), kMaxStops, "strings"));
  for (const std::string& stop : request.stop()) {
    RETURN_IF_ERROR(CheckSize("stop", stop.size(), kMaxStopBytes, "bytes in one string"));
    if (stop.empty() || !IsValidUtf8(stop))
      return Invalid("each `stop` must be text, and not empty");
    if (!model.tokenizer) return Invalid("`stop` needs a tokenizer, and the model has none");
    out.stops.push_back(stop);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PreparedRequest> PrepareRequest(const v1::GenerateRequest& request,
                                               const ServedModel& model) {
  PreparedRequest out{.sequence = {.salt = request.cache_salt(), .priority = request.priority()},
                      .choices = request.has_n() ? request.n() : 1,
                      .skip_special_tokens = SkipsSpecialTokens(request)};
  RETURN_IF_ERROR(CheckRange("n", out.choices, 1, kMaxChoices));
  RETURN_IF_ERROR(CheckSize("cache_salt", request.cache_salt().size(), kMaxSaltBytes, "bytes"));
  RETURN_IF_ERROR(ReadSampling(request, model, out.sequence.sampling));
  RETURN_IF_ERROR(ReadStops(request, model, out));
  RETURN_IF_ERROR(ReadPrompt(request, model, out.sequence));
  RETURN_IF_ERROR(ReadLengths(request, model, out));
  RETURN_IF_ERROR(CheckLogprobEntries(out, model));
  return out;
}

absl::StatusOr<std::vector<TokenId>> Tokenize(const ServedModel& model, std::string_view text,
                                              bool add_special_tokens) {
  if (!model.tokenizer) return Invalid("the model has no tokenizer.json; send token ids");
  return model.tokenizer->Encode(text, add_special_tokens);
}

}  // namespace shardwell
