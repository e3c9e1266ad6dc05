// Makes the prompts of inputs and of pairs, and chooses what becomes of their pooled vectors.
#include "coordinator/api/pooling_request.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"
#include "coordinator/api/chat.h"
#include "coordinator/api/checks.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/pooled_vectors.h"
#include "coordinator/api/prepared_request.h"
#include "coordinator/api/request_memory.h"
#include "coordinator/api/served_model.h"
#include "coordinator/api/tokenize.h"
#include "coordinator/api/truncation.h"
#include "text/tokenizer/detokenizer.h"

namespace shardwell {
namespace {

// Collects the sequences of one request.
class Inputs {
 public:
  // `options` and `context` must outlive the result.
  static absl::StatusOr<Inputs> Begin(const v1::PoolingOptions& options,
                                      const RequestContext& context) {
    if (!context.model.pooler) {
      return Invalid(
          "this server generates text, and gives no embeddings or scores; start one with --runner "
          "pooling");
    }
    Inputs inputs(options, context);
    ASSIGN_OR_RETURN(inputs.request_, BeginRequest(options.request_id(), options.cache_salt()));
    inputs.request_.batch = inputs.request_.prompt_only = true;
    RETURN_IF_ERROR(inputs.ReadTruncation());
    return inputs;
  }

  // Returns the ids of `text` that the request keeps. `add_special_tokens` is the default.
  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text,
                                              bool add_special_tokens) const {
    if (options_.has_add_special_tokens()) add_special_tokens = options_.add_special_tokens();
    EncodeOptions encoding{.add_special_tokens = add_special_tokens,
                           .max_tokens = static_cast<size_t>(max_length())};
    return EncodeTruncated(text, std::move(encoding), truncation_, context_.model, context_.memory);
  }

  // Adds the next input, which is entry `index` of the request's `field`.
  template <typename Ids>
  absl::Status Add(std::string_view field, int index, const Ids& ids) {
    const size_t length = std::min<size_t>(ids.size(), truncation_.kept);
    if (length == 0) return InvalidField(field, "has no token at index ", index, "; it needs one");
    // Clients recognise this error by the same phrases as that of a prompt to generate from.
    if (length > max_length()) {
      return InvalidField(field, "at index ", index,
                          ": the prompt is too long, since this model's maximum context length is ",
                          max_length(), " tokens; shorten it, or set `truncate_prompt_tokens`");
    }
    std::vector<TokenId> prompt;
    RETURN_IF_ERROR(AppendTokenIds(field, ids, context_.model, prompt));
    SequenceSpec& sequence = request_.prompts.emplace_back();
    SetPrompt(truncation_.Apply(prompt), options_.cache_salt(), context_, sequence);
    sequence.priority = options_.priority();
    sequence.max_length = sequence.prompt_length() + 1;
    sequence.sampling.set_pooling(context_.model.pooler->pooling);
    sequence.sampling.set_top_p(1);
    sequence.sampling.set_repetition_penalty(1);
    return absl::OkStatus();
  }

  absl::Status AddText(std::string_view field, int index, std::string_view text,
                       bool add_special_tokens) {
    ASSIGN_OR_RETURN(const std::vector<TokenId> ids, Encode(text, add_special_tokens));
    return Add(field, index, ids);
  }

  PreparedRequest Finish(std::function<PooledVectors(PooledVectors)> finish_pooled) && {
    request_.pooled_width = context_.model.pooler->width;
    request_.finish_pooled = std::move(finish_pooled);
    return std::move(request_);
  }

 private:
  Inputs(const v1::PoolingOptions& options, const RequestContext& context)
      : options_(options), context_(context) {}

  int max_length() const { return context_.model.info.max_model_len(); }

  absl::Status ReadTruncation() {
    std::optional<int> kept;
    if (options_.has_truncate_prompt_tokens()) kept = options_.truncate_prompt_tokens();
    const v1::TruncationSide side =
        options_.has_truncation_side() ? options_.truncation_side() : v1::TRUNCATION_SIDE_RIGHT;
    ASSIGN_OR_RETURN(truncation_,
                     Truncation::Read(kept, side, LongestPrompt(context_, /*output_tokens=*/0)));
    return absl::OkStatus();
  }

  const v1::PoolingOptions& options_;
  const RequestContext& context_;
  Truncation truncation_;
  PreparedRequest request_;
};

absl::Status AddChat(v1::Chat chat, const RequestContext& context, Inputs& inputs) {
  // No answer follows, so by default the prompt does not open one.
  chat.set_add_generation_prompt(chat.add_generation_prompt());
  ASSIGN_OR_RETURN(const std::string text, RenderChat(chat, context.model, context.memory));
  return inputs.AddText("messages", 0, text, /*add_special_tokens=*/false);
}

absl::Status CheckPairs(const v1::ScoreRequest& request, const PoolerConfig& pooler) {
  const int documents = request.documents_size();
  if (documents == 0) return InvalidField("documents", "is empty");
  RETURN_IF_ERROR(CheckSize("documents", documents, kMaxPoolingInputs, "texts"));
  if (request.queries_size() != 1 && request.queries_size() != documents) {
    return InvalidField("queries", "has ", request.queries_size(),
                        " texts; give one, or one for each of the ", documents, " documents");
  }
  const bool has_template = pooler.pair_format == PoolerConfig::PairFormat::kTemplate;
  if (request.has_instruction() && !has_template) {
    return InvalidField("instruction",
                        "needs a reranker that has a template (--chat-template); write it into "
                        "the query instead");
  }
  if (!pooler.is_reranker) return absl::OkStatus();
  const size_t repeated =
      request.instruction().size() + (request.queries_size() == 1 ? request.queries(0).size() : 0);
  return CheckSize("queries", repeated * documents, kMaxRepeatedQueryBytes,
                   "bytes, when the query and the instruction are counted once for each document");
}

// Returns the text of the first `most` tokens of `text`, or all of it if `most` is 0.
absl::StatusOr<std::string> FirstTokensOf(const std::string& text, int most,
                                          const RequestContext& context) {
  if (most == 0) return text;
  ASSIGN_OR_RETURN(const std::vector<TokenId> ids,
                   EncodeText(text, {.keep_first = static_cast<size_t>(most) + 1}, context.model,
                              context.memory));
  if (ids.size() <= most) return text;
  Detokenizer detokenizer(*context.model.tokenizer, {}, /*skip_special_tokens=*/false);
  std::string kept;
  for (int i = 0; i < most; ++i) kept += detokenizer.Add(ids[i]);
  return kept;
}

// Returns a reranker's prompt for one pair, as its template writes it.
absl::StatusOr<std::string> RenderPair(const v1::ScoreRequest& request, const std::string& query,
                                       const std::string& document, const ServedModel& model) {
  Conversation conversation{.repairs_history = false};
  std::string variables;
  // Some templates look for the instruction in a system message, and some in a variable.
  if (request.has_instruction()) {
    conversation.messages.push_back({.role = "system", .content = request.instruction()});
    variables = DumpJson({{"instruction", request.instruction()}});
    conversation.variables = variables;
  }
  conversation.messages.push_back({.role = "query", .content = query});
  conversation.messages.push_back({.role = "document", .content = document});
  return model.chat_template->Render(std::move(conversation));
}

absl::StatusOr<std::vector<TokenId>> EncodePair(const v1::ScoreRequest& request,
                                                const std::string& query,
                                                const std::string& document,
                                                const ServedModel& model, const Inputs& inputs) {
  if (model.pooler->pair_format == PoolerConfig::PairFormat::kTemplate) {
    ASSIGN_OR_RETURN(const std::string text, RenderPair(request, query, document, model));
    return inputs.Encode(text, /*add_special_tokens=*/false);
  }
  if (model.pooler->pair_format == PoolerConfig::PairFormat::kJoinedTexts)
    return inputs.Encode(query + document, /*add_special_tokens=*/true);
  ASSIGN_OR_RETURN(std::vector<TokenId> ids, inputs.Encode(query, /*add_special_tokens=*/true));
  ASSIGN_OR_RETURN(const auto more, inputs.Encode(document, /*add_special_tokens=*/true));
  ids.insert(ids.end(), more.begin(), more.end());
  return ids;
}

// Adds a reranker's input for each document. An embedding model gets one for each query too, first.
absl::Status AddPairs(const v1::ScoreRequest& request, const RequestContext& context,
                      Inputs& inputs) {
  const bool is_reranker = context.model.pooler->is_reranker;
  RETURN_IF_ERROR(context.memory.TryGrow(MemoryToRender(request)));
  std::vector<std::string> queries(request.queries_size());
  for (int i = 0; i < queries.size(); ++i) {
    ASSIGN_OR_RETURN(queries[i],
                     FirstTokensOf(request.queries(i), request.max_tokens_per_query(), context));
    if (is_reranker) continue;
    RETURN_IF_ERROR(inputs.AddText("queries", i, queries[i], /*add_special_tokens=*/true));
  }
  for (int i = 0; i < request.documents_size(); ++i) {
    ASSIGN_OR_RETURN(const std::string document,
                     FirstTokensOf(request.documents(i), request.max_tokens_per_doc(), context));
    const std::string& query = queries[queries.size() == 1 ? 0 : i];
    ASSIGN_OR_RETURN(const std::vector<TokenId> ids,
                     is_reranker ? EncodePair(request, query, document, context.model, inputs)
                                 : inputs.Encode(document, /*add_special_tokens=*/true));
    RETURN_IF_ERROR(inputs.Add("documents", i, ids));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PreparedRequest> PrepareRequest(const v1::EmbedRequest& request,
                                               const RequestContext& context) {
  ASSIGN_OR_RETURN(Inputs inputs, Inputs::Begin(request.options(), context));
  const PoolerConfig& pooler = *context.model.pooler;
  if (pooler.is_reranker) {
    return Invalid(
        "this model is a reranker, and gives no embeddings; ask it for scores, or start the server "
        "with --convert embed");
  }
  const int dimensions = request.has_dimensions() ? request.dimensions() : pooler.dimensions;
  RETURN_IF_ERROR(CheckRange("dimensions", dimensions, 1, pooler.width));
  RETURN_IF_ERROR(CheckSize("input", request.inputs_size(), kMaxPoolingInputs, "inputs"));
  if (request.has_chat()) {
    if (!request.inputs().empty()) return Invalid("give `input` or `messages`, not both");
    RETURN_IF_ERROR(AddChat(request.chat(), context, inputs));
  } else if (request.inputs().empty()) {
    return InvalidField("input", "is empty");
  }
  for (int i = 0; i < request.inputs_size(); ++i) {
    const v1::Prompt& input = request.inputs(i);
    if (input.token_ids().empty()) {
      RETURN_IF_ERROR(inputs.AddText("input", i, input.text(), /*add_special_tokens=*/true));
    } else {
      if (!input.text().empty())
        return InvalidField("input", "has an entry with both a text and token ids");
      RETURN_IF_ERROR(inputs.Add("input", i, input.token_ids()));
    }
  }
  const bool normalize = request.has_normalize() ? request.normalize() : pooler.use_activation;
  return std::move(inputs).Finish(std::bind_front(ToEmbeddings, dimensions, normalize));
}

absl::StatusOr<PreparedRequest> PrepareRequest(const v1::ScoreRequest& request,
                                               const RequestContext& context) {
  ASSIGN_OR_RETURN(Inputs inputs, Inputs::Begin(request.options(), context));
  const PoolerConfig& pooler = *context.model.pooler;
  RETURN_IF_ERROR(CheckPairs(request, pooler));
  RETURN_IF_ERROR(
      CheckRange("max_tokens_per_query", request.max_tokens_per_query(), 0, kMaxContextTokens));
  RETURN_IF_ERROR(
      CheckRange("max_tokens_per_doc", request.max_tokens_per_doc(), 0, kMaxContextTokens));
  RETURN_IF_ERROR(AddPairs(request, context, inputs));
  if (!pooler.is_reranker) {
    return std::move(inputs).Finish(
        std::bind_front(ToCosines, pooler.dimensions, request.queries_size()));
  }
  const bool activates =
      request.has_use_activation() ? request.use_activation() : pooler.use_activation;
  return std::move(inputs).Finish(std::bind_front(ToRelevance, activates));
}

}  // namespace shardwell
