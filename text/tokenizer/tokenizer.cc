// Assembles the stages of tokenizer.json.
#include "text/tokenizer/tokenizer.h"

#include <utility>

#include "base/utf8.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/encoder.h"
#include "text/tokenizer/merge_tokens.h"
#include "text/tokenizer/token_decoder.h"
#include "text/tokenizer/tokenizer_config.h"

namespace shardwell {

// Holds a tokenizer's parts while its file is read. Build may be called only once.
class Tokenizer::Builder {
 public:
  explicit Builder(const TokenizerConfig& config) : config_(config) {}

  absl::StatusOr<Tokenizer> Build(std::string_view text) {
    ASSIGN_OR_RETURN(const Json json, ParseJson(text));
    const Json* model = Find(json, "model");
    if (model == nullptr) return Invalid("`model` is missing");
    ASSIGN_OR_RETURN(encoder_.bpe, Bpe::FromJson(*model));
    RETURN_IF_ERROR(ReadTextStages(json));
    for (const auto& [token, id] : encoder_.bpe.vocabulary()) {
      RETURN_IF_ERROR(DefineToken(id, token, /*special=*/false));
    }
    RETURN_IF_ERROR(AddTokens(MemberOrNull(json, "added_tokens")));
    std::vector<Component> processors;
    RETURN_IF_ERROR(FlattenComponents(Find(json, "post_processor"), "processors", processors));
    for (const Component& processor : processors) {
      if (processor.type == "ByteLevel") continue;  // It changes only offsets.
      if (processor.type != "TemplateProcessing") return Unsupported("post-processor", processor);
      RETURN_IF_ERROR(AddTemplateProcessor(processor.json));
    }
    tokenizer_.encoder_ = std::make_shared<const TextEncoder>(std::move(encoder_));
    return std::move(tokenizer_);
  }

 private:
  static absl::Status CheckId(TokenId id) {
    // This bounds the memory that a file can make `entries_` take.
    constexpr TokenId kMaxId = (1 << 21) - 1;
    if (id < 0 || id > kMaxId) return Invalid("token id ", id, " is outside 0 to ", kMaxId);
    return absl::OkStatus();
  }

  // Reads the normalizer, the pre-tokenizer and the decoder.
  absl::Status ReadTextStages(const Json& json) {
    ASSIGN_OR_RETURN(decoder_, TokenDecoder::FromJson(Find(json, "decoder")));
    // Some byte-level tokenizers name SentencePiece's class by mistake. They keep their stages.
    const bool is_sentence_piece =
        !config_.prepend_scheme.empty() &&
        MemberOrNull(MemberOrNull(json, "model"), "byte_fallback") == true;
    if (!is_sentence_piece) {
      tokenizer_.strips_first_space_ = decoder_.strips_first_space();
      ASSIGN_OR_RETURN(encoder_.normalizer, Normalizer::FromJson(Find(json, "normalizer")));
      ASSIGN_OR_RETURN(encoder_.pre_tokenizer, PreTokenizer::FromJson(Find(json, "pre_tokenizer")));
      return absl::OkStatus();
    }
    tokenizer_.strips_first_space_ = config_.prepend_scheme != "never";
    const Json metaspace = JsonObject{{"type", "Metaspace"},
                                      {"replacement", "\u2581"},
                                      {"prepend_scheme", config_.prepend_scheme},
                                      {"split", false}};
    ASSIGN_OR_RETURN(encoder_.normalizer, Normalizer::FromJson(nullptr));
    ASSIGN_OR_RETURN(encoder_.pre_tokenizer, PreTokenizer::FromJson(&metaspace));
    return absl::OkStatus();
  }

  // Records the decoded bytes of the token `id`.
  absl::Status DefineToken(TokenId id, const std::string& token, bool special) {
    RETURN_IF_ERROR(CheckId(id));
    if (id >= tokenizer_.size()) tokenizer_.entries_.resize(id + 1);
    tokenizer_.entries_[id] = {
        .bytes = decoder_.BytesOf(token), .present = true, .special = special};
    return absl::OkStatus();
  }

  // Adds the tokens that tokenizer.json lists, and those of the config.
  absl::Status AddTokens(const Json& list) {
    TokensById own;
    for (const Json& entry : AsList(list)) {
      TokenId id = 0;
      RETURN_IF_ERROR(RequireField(entry, "id", &id));
      ASSIGN_OR_RETURN(TokenDefinition token, TokenDefinition::FromJson(entry, /*special=*/false));
      token.normalized = token.normalized.value_or(false);
      id = encoder_.bpe.IdOf(token.content).value_or(id);
      RETURN_IF_ERROR(CheckId(id));
      own[id] = std::move(token);
    }
    const auto eos = config_.named_tokens.find("eos_token");
    const bool has_eos = eos != config_.named_tokens.end();
    if (has_eos) tokenizer_.eos_id_ = encoder_.bpe.IdOf(eos->second);
    for (const auto& [id, token] : MergeAddedTokens(std::move(own), config_, encoder_.bpe)) {
      if (has_eos && token.content == eos->second) tokenizer_.eos_id_ = id;
      RETURN_IF_ERROR(AddToken(id, token));
    }
    return absl::OkStatus();
  }

  absl::Status AddToken(TokenId id, const TokenDefinition& definition) {
    AddedToken token{.id = id,
                     .content = definition.content,
                     .single_word = definition.single_word,
                     .lstrip = definition.lstrip,
                     .rstrip = definition.rstrip};
    const bool normalized = definition.normalized.value_or(!definition.special);
    if (normalized) {
      ASSIGN_OR_RETURN(token.content, encoder_.Normalize(token.content));
    }
    RETURN_IF_ERROR(DefineToken(id, token.content, definition.special));
    if (definition.special && config_.split_special_tokens) return absl::OkStatus();
    return encoder_.AddToken(std::move(token), normalized);
  }

  // Reads a TemplateProcessing post-processor. The special tokens of its `single` template go
  // outside those of earlier post-processors.
  absl::Status AddTemplateProcessor(const Json& json) {
    const Json* single = Find(json, "single");
    const Json* specials = Find(json, "special_tokens");
    if (single == nullptr || specials == nullptr) return Invalid("the template is incomplete");
    std::vector<TokenId> prefix;
    // Tokens go to the prefix until the template's placeholder for the text, and then to the
    // suffix.
    std::vector<TokenId>* side = &prefix;
    for (const Json& item : AsList(*single)) {
      const Json* reference = Find(item, "SpecialToken");
      if (reference == nullptr) {
        if (side != &prefix) return Invalid("a template that repeats the text is not supported");
        side = &encoder_.suffix;
        continue;
      }
      std::string name;
      RETURN_IF_ERROR(RequireField(*reference, "id", &name));
      const Json* special = Find(*specials, name);
      const Json* ids = special != nullptr ? Find(*special, "ids") : nullptr;
      if (ids == nullptr) return Invalid("the template's token `", name, "` has no ids");
      for (const Json& id : AsList(*ids))
        RETURN_IF_ERROR(ReadValue(id, "ids", &side->emplace_back()));
    }
    encoder_.prefix.insert(encoder_.prefix.begin(), prefix.begin(), prefix.end());
    return absl::OkStatus();
  }

  const TokenizerConfig& config_;
  Tokenizer tokenizer_;
  TextEncoder encoder_;
  TokenDecoder decoder_;
};

absl::StatusOr<Tokenizer> Tokenizer::FromJson(std::string_view json) {
  return FromJson(json, TokenizerConfig());
}

absl::StatusOr<Tokenizer> Tokenizer::FromJson(std::string_view json,
                                              const TokenizerConfig& config) {
  absl::StatusOr<Tokenizer> tokenizer = Builder(config).Build(json);
  if (!tokenizer.ok()) return Annotate(tokenizer.status(), "tokenizer.json");
  return tokenizer;
}

size_t Tokenizer::prefix_size() const { return encoder_->prefix.size(); }

absl::StatusOr<std::vector<TokenId>> Tokenizer::Encode(std::string_view text,
                                                       bool add_special_tokens) const {
  return Encode(text, {.add_special_tokens = add_special_tokens});
}

absl::StatusOr<std::vector<TokenId>> Tokenizer::Encode(std::string_view text,
                                                       const EncodeOptions& options) const {
  if (!IsValidUtf8(text)) return Invalid("the text is not valid UTF-8");
  ScratchMeter meter(options.reserve_memory);
  TokenSink out(options.max_tokens, options.keep_first, options.keep_last, meter);
  return out.Finish(encoder_->Encode(text, options.add_special_tokens, meter, out));
}

}  // namespace shardwell
