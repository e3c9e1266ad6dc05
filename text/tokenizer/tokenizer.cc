// Assembles the stages of tokenizer.json.
#include "text/tokenizer/tokenizer.h"

#include <utility>

#include "base/utf8.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/encoder.h"
#include "text/tokenizer/token_decoder.h"

namespace shardwell {

// Holds a tokenizer's parts while its file is read. Build may be called only once.
class Tokenizer::Builder {
 public:
  absl::StatusOr<Tokenizer> Build(std::string_view text) {
    ASSIGN_OR_RETURN(const Json json, ParseJson(text));
    const Json* model = Find(json, "model");
    if (model == nullptr) return Invalid("`model` is missing");
    ASSIGN_OR_RETURN(encoder_.bpe, Bpe::FromJson(*model));
    ASSIGN_OR_RETURN(encoder_.normalizer, Normalizer::FromJson(Find(json, "normalizer")));
    ASSIGN_OR_RETURN(encoder_.pre_tokenizer, PreTokenizer::FromJson(Find(json, "pre_tokenizer")));
    ASSIGN_OR_RETURN(decoder_, TokenDecoder::FromJson(Find(json, "decoder")));
    for (const auto& [token, id] : encoder_.bpe.vocabulary()) {
      RETURN_IF_ERROR(DefineToken(id, token, /*special=*/false));
    }
    if (const Json* added = Find(json, "added_tokens")) {
      for (const Json& token : AsList(*added)) RETURN_IF_ERROR(AddToken(token));
    }
    std::vector<Component> processors;
    RETURN_IF_ERROR(FlattenComponents(Find(json, "post_processor"), "processors", processors));
    for (const Component& processor : processors) {
      if (processor.type == "ByteLevel") continue;  // It changes only offsets.
      if (processor.type != "TemplateProcessing") return Unsupported("post-processor", processor);
      RETURN_IF_ERROR(AddTemplateProcessor(processor.json));
    }
    tokenizer_.strips_first_space_ = decoder_.strips_first_space();
    tokenizer_.encoder_ = std::make_shared<const TextEncoder>(std::move(encoder_));
    return std::move(tokenizer_);
  }

 private:
  // Records the decoded bytes of the token `id`.
  absl::Status DefineToken(TokenId id, const std::string& token, bool special) {
    // This bounds the memory that a file can make `entries_` take.
    constexpr TokenId kMaxId = (1 << 21) - 1;
    if (id < 0 || id > kMaxId) return Invalid("token id ", id, " is outside 0 to ", kMaxId);
    if (id >= tokenizer_.size()) tokenizer_.entries_.resize(id + 1);
    tokenizer_.entries_[id] = {
        .bytes = decoder_.BytesOf(token), .present = true, .special = special};
    return absl::OkStatus();
  }

  // Reads one entry of `added_tokens`.
  absl::Status AddToken(const Json& json) {
    AddedToken token;
    bool special = false;
    bool normalized = false;
    RETURN_IF_ERROR(RequireField(json, "id", &token.id));
    RETURN_IF_ERROR(RequireField(json, "content", &token.content));
    RETURN_IF_ERROR(ReadField(json, "single_word", &token.single_word));
    RETURN_IF_ERROR(ReadField(json, "lstrip", &token.lstrip));
    RETURN_IF_ERROR(ReadField(json, "rstrip", &token.rstrip));
    RETURN_IF_ERROR(ReadField(json, "special", &special));
    RETURN_IF_ERROR(ReadField(json, "normalized", &normalized));
    token.id = encoder_.bpe.IdOf(token.content).value_or(token.id);
    if (normalized) {
      ASSIGN_OR_RETURN(token.content, encoder_.Normalize(token.content));
    }
    RETURN_IF_ERROR(DefineToken(token.id, token.content, special));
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

  Tokenizer tokenizer_;
  TextEncoder encoder_;
  TokenDecoder decoder_;
};

absl::StatusOr<Tokenizer> Tokenizer::FromJson(std::string_view json) {
  absl::StatusOr<Tokenizer> tokenizer = Builder().Build(json);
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
