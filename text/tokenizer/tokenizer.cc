// Assembles the stages of tokenizer.json, and runs a text through them.
#include "text/tokenizer/tokenizer.h"

#include <utility>

#include "base/utf8.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/token_decoder.h"

namespace shardwell {

// The stages of encoding, in the order in which they apply. `raw_tokens` are the added tokens that
// are matched before normalization, and `prefix` and `suffix` are the post-processor's special
// tokens.
struct Tokenizer::Encoder {
  AddedTokens raw_tokens;
  Normalizer normalizer;
  AddedTokens normalized_tokens;
  PreTokenizer pre_tokenizer;
  Bpe bpe;
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;

  // Appends to `ids` the tokens of `text`, which contains none of `raw_tokens`.
  absl::Status EncodePlainText(std::string text, bool starts_text,
                               std::vector<TokenId>& ids) const {
    RETURN_IF_ERROR(normalizer.Apply(text));
    for (const AddedTokens::Piece& piece : normalized_tokens.Split(text)) {
      if (piece.token) {
        ids.push_back(*piece.token);
        continue;
      }
      const bool first = starts_text && piece.text.data() == text.data();
      ASSIGN_OR_RETURN(const auto words, pre_tokenizer.Split(piece.text, first));
      for (const std::string& word : words) bpe.Encode(word, ids);
    }
    return absl::OkStatus();
  }
};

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
    tokenizer_.encoder_ = std::make_shared<const Encoder>(std::move(encoder_));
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
    if (normalized) RETURN_IF_ERROR(encoder_.normalizer.Apply(token.content));
    RETURN_IF_ERROR(DefineToken(token.id, token.content, special));
    (normalized ? encoder_.normalized_tokens : encoder_.raw_tokens).Add(std::move(token));
    return absl::OkStatus();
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
  Encoder encoder_;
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
  if (!IsValidUtf8(text)) return Invalid("the text is not valid UTF-8");
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = encoder_->prefix;
  for (const AddedTokens::Piece& piece : encoder_->raw_tokens.Split(text)) {
    if (piece.token) {
      ids.push_back(*piece.token);
    } else {
      const bool first = piece.text.data() == text.data();
      RETURN_IF_ERROR(encoder_->EncodePlainText(std::string(piece.text), first, ids));
    }
  }
  if (add_special_tokens) ids.insert(ids.end(), encoder_->suffix.begin(), encoder_->suffix.end());
  return ids;
}

absl::StatusOr<std::vector<TokenId>> Tokenizer::Encode(std::string_view text,
                                                       const EncodeOptions& options) const {
  ASSIGN_OR_RETURN(std::vector<TokenId> ids, Encode(text, options.add_special_tokens));
  if (ids.size() > options.keep_last) ids.erase(ids.begin(), ids.end() - options.keep_last);
  return ids;
}

}  // namespace shardwell
