// Turns a GenerateRequest into sequences. Each Read function checks some of the request's fields,
// and copies them or their defaults to its last argument.
#include "coordinator/api/request.h"

#include <algorithm>
#include <limits>
#include <memory>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "base/host.h"
#include "base/utf8.h"
#include "checkpoint/adapter.h"
#include "coordinator/api/chat.h"
#include "coordinator/api/checks.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/prepared_request.h"
#include "coordinator/api/served_model.h"
#include "coordinator/api/token_rules.h"
#include "coordinator/api/truncation.h"

namespace shardwell {
namespace {

// A seed that the server draws is below this, so that it survives a client whose JSON numbers are
// doubles.
constexpr int64_t kRandomSeedLimit = int64_t{1} << 53;
// A text is tokenized only until it is this far beyond the context, so that the error for a prompt
// that nearly fits can say how long it is.
constexpr size_t kCountedExcessTokens = 16384;

// Reads the temperature, top-k, top-p, min-p and the penalties.
absl::Status ReadSamplingScalars(const v1::GenerateRequest& request,
                                 const GenerationConfig& defaults, rank::Sampling& out) {
  out.set_temperature(request.has_temperature() ? request.temperature() : defaults.temperature);
  out.set_top_p(request.has_top_p() ? request.top_p() : defaults.top_p);
  out.set_min_p(request.has_min_p() ? request.min_p() : defaults.min_p);
  out.set_repetition_penalty(request.has_repetition_penalty() ? request.repetition_penalty()
                                                              : defaults.repetition_penalty);
  out.set_presence_penalty(request.has_presence_penalty() ? request.presence_penalty()
                                                          : defaults.presence_penalty);
  out.set_frequency_penalty(request.has_frequency_penalty() ? request.frequency_penalty()
                                                            : defaults.frequency_penalty);
  const int top_k = request.has_top_k() ? request.top_k() : defaults.top_k;
  out.set_top_k(std::max(top_k, 0));
  RETURN_IF_ERROR(CheckRange("temperature", out.temperature(), 0, 100));
  RETURN_IF_ERROR(CheckRange("top_k", top_k, -1, std::numeric_limits<int>::max()));
  RETURN_IF_ERROR(CheckRange("top_p", out.top_p(), 0, 1));
  RETURN_IF_ERROR(CheckRange("min_p", out.min_p(), 0, 1));
  RETURN_IF_ERROR(CheckRange("repetition_penalty", out.repetition_penalty(), 0.01F, 100));
  RETURN_IF_ERROR(CheckRange("presence_penalty", out.presence_penalty(), -2, 2));
  RETURN_IF_ERROR(CheckRange("frequency_penalty", out.frequency_penalty(), -2, 2));
  // A `top_p` of 0 becomes slightly positive, so that the likeliest token always stays.
  out.set_top_p(std::max(out.top_p(), std::numeric_limits<float>::min()));
  return absl::OkStatus();
}

// Reads `logit_bias` and the stop tokens. Ids that must never be sampled get a bias of -infinity,
// whatever the request says.
absl::Status ReadBiasesAndStopTokens(const v1::GenerateRequest& request, const ServedModel& model,
                                     rank::Sampling& out) {
  RETURN_IF_ERROR(CheckSize("logit_bias", request.logit_bias().size(), kMaxLogitBiases, "entries"));
  for (const auto& [id, bias] : request.logit_bias()) {
    RETURN_IF_ERROR(CheckTokenId("logit_bias", id, model));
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
  RETURN_IF_ERROR(AppendTokenIds("stop_token_ids", request.stop_token_ids(), model, stops));
  out.mutable_stop_tokens()->Assign(stops.begin(), stops.end());
  if (!request.ignore_eos()) out.mutable_stop_tokens()->MergeFrom(model.info.eos_token_ids());
  return absl::OkStatus();
}

absl::Status CheckTopLogprobs(std::string_view field, int count, const ServedModel& model) {
  const int most = model.info.max_logprobs();
  if (count >= 0 && count <= most) return absl::OkStatus();
  return InvalidField(field, "must be 0 to ", most, ", not ", count,
                      count > most ? "; the server's --max-logprobs sets that limit" : "");
}

absl::Status ReadSampling(const v1::GenerateRequest& request, const ServedModel& model,
                          SequenceSpec& sequence) {
  rank::Sampling& out = sequence.sampling;
  RETURN_IF_ERROR(ReadSamplingScalars(request, model.defaults, out));
  const auto lists = std::make_shared<rank::Sampling>();
  RETURN_IF_ERROR(ReadBiasesAndStopTokens(request, model, *lists));
  sequence.sampling_lists = lists;
  RETURN_IF_ERROR(CheckTopLogprobs("logprobs", request.logprobs(), model));
  RETURN_IF_ERROR(CheckTopLogprobs("prompt_logprobs", request.prompt_logprobs(), model));
  if (request.has_logprobs()) out.set_logprobs(request.logprobs());
  if (request.has_prompt_logprobs()) out.set_prompt_logprobs(request.prompt_logprobs());
  return absl::OkStatus();
}

// Returns the room that the output needs in the context. With `max_tokens` 0, one token is
// generated too, but it needs none.
int RoomForOutput(const v1::GenerateRequest& request) {
  return request.has_max_tokens() ? request.max_tokens() : 1;
}

// LiteLLM, LangChain and Claude Code recognise this error by the phrases "prompt is too long" and
// "this model's maximum context length is". The scheduler's error for a small pool has them too.
absl::Status ContextError(std::string_view prompt_length, const v1::GenerateRequest& request,
                          const ServedModel& model) {
  return Invalid("the prompt is too long for the model's context: it has ", prompt_length,
                 " tokens and the output may take ", RoomForOutput(request),
                 ", but this model's maximum context length is ", model.info.max_model_len(),
                 " tokens; shorten the prompt, or lower `max_tokens`");
}

absl::StatusOr<Truncation> ReadTruncation(const v1::GenerateRequest& request,
                                          const RequestContext& context) {
  std::optional<int> kept;
  if (request.has_truncate_prompt_tokens()) kept = request.truncate_prompt_tokens();
  return Truncation::Read(kept, request.truncation_side(),
                          LongestPrompt(context, RoomForOutput(request)));
}

// Fills in the tokens of one sequence: its prompt, from `ids` or else from `text` and truncated if
// the request says so, and then any resumed output.
absl::Status ReadPrompt(const v1::GenerateRequest& request, std::string_view text,
                        const google::protobuf::RepeatedField<int64_t>& ids,
                        const Truncation& truncation, const RequestContext& context,
                        SequenceSpec& out) {
  const ServedModel& model = context.model;
  std::vector<TokenId> prompt;
  if (!ids.empty()) {
    if (!text.empty()) return Invalid("give `prompt` or `prompt_token_ids`, not both");
    RETURN_IF_ERROR(AppendTokenIds("prompt_token_ids", ids, model, prompt));
  } else {
    const size_t most_counted = model.info.max_model_len() + kCountedExcessTokens;
    EncodeOptions options{.add_special_tokens = AddsSpecialTokens(request),
                          .max_tokens = most_counted};
    ASSIGN_OR_RETURN(const auto encoded,
                     EncodeTruncated(text, std::move(options), truncation, model, context.memory));
    if (encoded.size() > most_counted) {
      return ContextError(absl::StrCat("more than ", most_counted), request, model);
    }
    RETURN_IF_ERROR(AppendTokenIds("prompt", encoded, model, prompt));
  }
  if (prompt.empty()) return Invalid("the prompt is empty; it needs at least one token");
  SetPrompt(truncation.Apply(prompt), request.cache_salt(), context, out);
  std::vector<TokenId> resumed;
  RETURN_IF_ERROR(AppendTokenIds("resume_output_ids", request.resume_output_ids(), model, resumed));
  for (const TokenId token : resumed) out.tokens.Append(token);
  return absl::OkStatus();
}

// Reads `max_tokens` and `min_tokens`, and checks that the sequence fits the context and that any
// resumed output can go on. The sequence must have its tokens and sampling settings.
absl::Status ReadLengths(const v1::GenerateRequest& request, const RequestContext& context,
                         SequenceSpec& sequence) {
  const ServedModel& model = context.model;
  const int context_length = model.info.max_model_len();
  const int room = context_length - sequence.prompt_length();
  if (request.max_tokens() < 0) return InvalidField("max_tokens", "must not be negative");
  // A client's `max_tokens` stays as it is if the prompt is truncated to leave room for it.
  const bool is_lowered = !request.has_max_tokens() ||
                          (context.lowers_max_tokens && !request.has_truncate_prompt_tokens());
  const int fitted_room = is_lowered ? std::max(context.served_length - sequence.prompt_length(), 1)
                                     : std::numeric_limits<int>::max();
  if (std::min(RoomForOutput(request), fitted_room) > room)
    return ContextError(absl::StrCat(sequence.prompt_length()), request, model);
  // Without `max_tokens` the output may fill the context. A chat also stops at the model's
  // `max_new_tokens`, and before it would exceed the limit on logprobs.
  int default_max_tokens = request.has_chat() && model.defaults.max_new_tokens > 0
                               ? std::min(model.defaults.max_new_tokens, room)
                               : room;
  if (request.has_chat() && request.has_logprobs()) {
    default_max_tokens =
        std::min(default_max_tokens,
                 kMaxLogprobEntries / (request.logprobs() + 1) / std::max(request.n(), 1));
  }
  const int wanted_tokens =
      std::min(request.has_max_tokens() ? request.max_tokens() : default_max_tokens,
               model.defaults.max_tokens_cap);
  // A sequence without a limit runs as far as its own group's pool allows.
  const bool has_limit = request.has_max_tokens() || wanted_tokens < room;
  const int max_tokens = has_limit ? std::min(wanted_tokens, fitted_room) : wanted_tokens;
  if (has_limit) sequence.max_length = sequence.prompt_length() + std::max(max_tokens, 1);
  RETURN_IF_ERROR(CheckRange("min_tokens", request.min_tokens(), 0, max_tokens));
  sequence.sampling.set_min_tokens(request.min_tokens());
  if (request.resume_output_ids().empty()) return absl::OkStatus();

  if (request.n() > 1 || !request.prompts().empty())
    return InvalidField("resume_output_ids", "needs `n` to be 1, and one prompt");
  if (!request.has_seed() && sequence.sampling.temperature() > 0) {
    return InvalidField("resume_output_ids", "needs the `seed` of the first try");
  }
  if (request.resume_output_ids_size() >= max_tokens ||
      sequence.StopsAt(sequence.tokens.output().back())) {
    return InvalidField("resume_output_ids", "is a finished output; there is nothing to resume");
  }
  return absl::OkStatus();
}

// Checks that the largest response that `request` could get is within the limit on logprobs.
absl::Status CheckLogprobEntries(const PreparedRequest& request, const ServedModel& model) {
  int64_t entries = 0;
  for (const SequenceSpec& sequence : request.prompts) {
    const rank::Sampling& sampling = sequence.sampling;
    const int64_t prompt = sequence.prompt_length();
    const int64_t output = sequence.max_length.value_or(model.info.max_model_len()) - prompt;
    entries += request.choices *
               ((sampling.has_prompt_logprobs() ? prompt * (sampling.prompt_logprobs() + 1) : 0) +
                (sampling.has_logprobs() ? output * (sampling.logprobs() + 1) : 0));
  }
  if (entries <= kMaxLogprobEntries) return absl::OkStatus();
  const bool scores_output = request.prompts[0].sampling.has_logprobs();
  return InvalidField(scores_output ? "logprobs" : "prompt_logprobs", "could give ", entries,
                      " entries, and the limit is ", kMaxLogprobEntries, "; lower it, `n` or ",
                      scores_output ? "`max_tokens`" : "the prompt's length");
}

absl::Status ReadStopStrings(const v1::GenerateRequest& request, const ServedModel& model,
                             PreparedRequest& out) {
  RETURN_IF_ERROR(CheckSize("stop", request.stop_size(), kMaxStops, "strings"));
  for (const std::string& stop : request.stop()) {
    RETURN_IF_ERROR(CheckSize("stop", stop.size(), kMaxStopBytes, "bytes in one string"));
    if (stop.empty() || !IsValidUtf8(stop))
      return Invalid("each `stop` must be text, and not empty");
    if (!model.tokenizer) return InvalidField("stop", "needs a tokenizer, and the model has none");
    out.stop_strings.push_back(stop);
  }
  return absl::OkStatus();
}

absl::StatusOr<OutputFormat> OutputFormatOf(const v1::OutputFormat& given) {
  OutputFormat format{.choices = {given.choices().begin(), given.choices().end()}};
  if (given.json_object()) format.json_schema = R"({"type":"object"})";
  if (given.has_json_schema()) format.json_schema = given.json_schema();
  if (given.has_regex()) format.regex = given.regex();
  if (given.has_grammar()) format.grammar = given.grammar();
  const bool kinds[] = {given.json_object(), given.has_json_schema(), given.has_regex(),
                        given.has_grammar(), !given.choices().empty()};
  if (std::ranges::count(kinds, true) > 1) return Invalid("give only one kind of output format");
  return format;
}

// Decides whether the output needs a grammar, for structured output or tool calls, and whether it
// needs a parser, for reasoning or tool calls.
absl::Status ReadAnswerRules(const v1::GenerateRequest& request, AnswerRules rules,
                             const ServedModel& model, PreparedRequest& out) {
  ASSIGN_OR_RETURN(const OutputFormat format, OutputFormatOf(request.output_format()));
  rules.has_output_format = !format.empty();
  if (rules.constrained()) {
    if (!model.tokenizer || model.info.eos_token_ids().empty()) {
      return Invalid(
          "structured output needs a model that has a tokenizer and an end-of-sequence token");
    }
    if (request.ignore_eos() || request.min_tokens() > 0) {
      return InvalidField(request.ignore_eos() ? "ignore_eos" : "min_tokens",
                          "cannot go with structured output or a constrained tool call, which "
                          "ends where its format does");
    }
    ASSIGN_OR_RETURN(out.grammar, DescribeAnswer(format, rules));
  }
  if (rules.format.tools != nullptr || rules.format.reasoning != nullptr ||
      rules.unprompted_reasoning != nullptr || rules.format.is_harmony)
    out.rules = std::make_shared<const AnswerRules>(std::move(rules));
  return absl::OkStatus();
}

// Makes a sequence for each prompt, whether the request has one prompt, a list or a chat.
absl::Status ReadPrompts(const v1::GenerateRequest& request, const RequestContext& context,
                         PreparedRequest& out) {
  const ServedModel& model = context.model;
  const bool has_single_prompt = !request.prompt().empty() || !request.prompt_token_ids().empty();
  const bool kinds[] = {has_single_prompt, out.batch, request.has_chat()};
  if (std::ranges::count(kinds, true) > 1) {
    return Invalid("give only one of `prompt`, `prompts` and `chat`");
  }
  RETURN_IF_ERROR(CheckSize("prompt", size_t{1} * request.prompts_size() * out.choices,
                            kMaxBatchChoices, "choices in all"));
  std::string rendered;
  AnswerRules rules;
  if (request.has_chat()) {
    ASSIGN_OR_RETURN(rendered, RenderChat(request.chat(), model, context.memory));
    ASSIGN_OR_RETURN(rules, MakeAnswerRules(request.chat(), rendered, model));
  }
  RETURN_IF_ERROR(ReadAnswerRules(request, std::move(rules), model, out));

  ASSIGN_OR_RETURN(const Truncation truncation, ReadTruncation(request, context));
  SequenceSpec common{.priority = request.priority()};
  RETURN_IF_ERROR(ReadSampling(request, model, common));
  out.prompts.assign(std::max(request.prompts_size(), 1), common);
  for (int i = 0; i < out.prompts.size(); ++i) {
    SequenceSpec& sequence = out.prompts[i];
    const std::string& single = request.has_chat() ? rendered : request.prompt();
    const std::string& text = out.batch ? request.prompts(i).text() : single;
    const auto& ids = out.batch ? request.prompts(i).token_ids() : request.prompt_token_ids();
    RETURN_IF_ERROR(ReadPrompt(request, text, ids, truncation, context, sequence));
    RETURN_IF_ERROR(ReadLengths(request, context, sequence));
    thread_local absl::BitGen random;
    sequence.sampling.set_seed(
        request.has_seed() ? request.seed() : absl::Uniform<int64_t>(random, 0, kRandomSeedLimit));
  }
  return absl::OkStatus();
}

}  // namespace

bool IsRequestId(std::string_view id) {
  return id.size() <= kMaxRequestIdBytes && std::ranges::all_of(id, absl::ascii_isprint);
}

absl::StatusOr<PreparedRequest> BeginRequest(const std::string& request_id,
                                             std::string_view cache_salt) {
  if (!IsRequestId(request_id)) {
    return InvalidField("request_id", "must be at most ", kMaxRequestIdBytes,
                        " printable ASCII characters");
  }
  RETURN_IF_ERROR(CheckSize("cache_salt", cache_salt.size(), kMaxSaltBytes, "bytes"));
  return PreparedRequest{.id = request_id.empty() ? RandomId() : request_id};
}

void SetPrompt(std::span<const TokenId> prompt, const std::string& cache_salt,
               const RequestContext& context, SequenceSpec& sequence) {
  sequence.adapter = context.adapter;
  sequence.tokens = SequenceTokens(
      prompt, {.salt = context.model.shares_prefixes ? cache_salt : RandomId(),
               .adapter = context.adapter != nullptr ? context.adapter->digest : ""});
}

int LongestPrompt(const RequestContext& context, int output_tokens) {
  // A length that the pool sets counts one token that is never computed, and so is no prompt's.
  const int least_room = context.served_length < context.model.info.max_model_len() ? 1 : 0;
  return std::max(1, context.served_length - std::max(output_tokens, least_room));
}

absl::StatusOr<PreparedRequest> PrepareRequest(const v1::GenerateRequest& request,
                                               const RequestContext& context) {
  const ServedModel& model = context.model;
  if (model.pooler) {
    return Invalid(
        "this server gives embeddings or scores, and generates no text; start one with --runner "
        "generate");
  }
  ASSIGN_OR_RETURN(PreparedRequest out, BeginRequest(request.request_id(), request.cache_salt()));
  out.batch = !request.prompts().empty();
  out.choices = request.has_n() ? request.n() : 1;
  out.stop_tokens.assign(request.stop_token_ids().begin(), request.stop_token_ids().end());
  out.include_stop_in_output = request.include_stop_str_in_output();
  out.skip_special_tokens = SkipsSpecialTokens(request);
  out.has_max_tokens = request.has_max_tokens();
  out.prompt_only = request.has_max_tokens() && request.max_tokens() == 0;
  out.return_prompt = request.return_prompt_token_ids() || request.has_prompt_logprobs();
  out.has_named_tool_choice = !request.chat().tool_name().empty();
  RETURN_IF_ERROR(CheckRange("n", out.choices, 1, kMaxChoices));
  RETURN_IF_ERROR(ReadStopStrings(request, model, out));
  RETURN_IF_ERROR(ReadPrompts(request, context, out));
  RETURN_IF_ERROR(CheckLogprobEntries(out, model));
  ASSIGN_OR_RETURN(out.token_rules, TokenRules::Read(request, out, model, context.memory));
  return out;
}

}  // namespace shardwell
