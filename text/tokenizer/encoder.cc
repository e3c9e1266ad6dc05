#include "text/tokenizer/encoder.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

// Ordinary text has 3 to 5 bytes for each token. Only a text with more than this for each token
// that it may have is first checked by RefuseIfFarTooLong.
constexpr size_t kMaxOrdinaryBytesPerToken = 8;
// The size of the excerpts in which such a text is checked.
constexpr size_t kExcerptBytes = size_t{32} << 10;
// Cutting a text can keep a few characters from being composed. They take fewer tokens than this.
constexpr double kMaxTokensPerCut = 64;

}  // namespace

absl::Status TextEncoder::AddToken(AddedToken token, bool normalized) {
  if (normalized) {
    ScratchMeter meter;
    ASSIGN_OR_RETURN(const double least, LeastTokens(token.content, meter));
    most_for_one_token_ = std::max(most_for_one_token_, least);
    strips_normalized_text_ |= token.lstrip || token.rstrip;
  }
  (normalized ? normalized_tokens_ : raw_tokens_).Add(std::move(token));
  return absl::OkStatus();
}

absl::StatusOr<std::string> TextEncoder::Normalize(std::string_view text) const {
  ScratchMeter meter;
  std::string result;
  RETURN_IF_ERROR(normalizer.Apply(text, /*is_excerpt=*/false, meter, [&](std::string_view normal) {
    result = normal;
    return absl::OkStatus();
  }));
  return result;
}

absl::Status TextEncoder::Encode(std::string_view text, bool add_special_tokens,
                                 ScratchMeter& meter, TokenSink& out) const {
  Call call{meter, out};
  if (add_special_tokens) RETURN_IF_ERROR(out.Add(prefix));
  RETURN_IF_ERROR(raw_tokens_.Split(text, [&](const AddedTokens::Piece& piece) {
    if (piece.token) return out.Add({&*piece.token, 1});
    RETURN_IF_ERROR(RefuseIfFarTooLong(piece.text, call));
    return normalizer.Apply(piece.text, /*is_excerpt=*/false, meter, [&](std::string_view normal) {
      return EncodeNormalized(normal, /*starts_text=*/piece.text.data() == text.data(), call);
    });
  }));
  return add_special_tokens ? out.Add(suffix) : absl::OkStatus();
}

absl::Status TextEncoder::EncodeNormalized(std::string_view text, bool starts_text,
                                           Call& call) const {
  return normalized_tokens_.Split(text, [&](const AddedTokens::Piece& piece) {
    if (piece.token) return call.out.Add({&*piece.token, 1});
    return pre_tokenizer.Split(
        {piece.text, starts_text && piece.text.data() == text.data()}, call.meter,
        [&](PreTokenizer::Word word) { return bpe.Encode(word.text, call.work, call.out); });
  });
}

// The normalizer copies all of `text`, which contains none of `raw_tokens_`, and the pre-tokenizer
// copies a whole word. To spare that for a text that cannot fit, this adds up a lower bound on its
// tokens, an excerpt at a time. There is no such bound if a stage can discard any amount of text.
absl::Status TextEncoder::RefuseIfFarTooLong(std::string_view text, Call& call) const {
  if (text.size() <= kExcerptBytes || text.size() / kMaxOrdinaryBytesPerToken <= call.out.room() ||
      !normalizer.is_local() || strips_normalized_text_ || pre_tokenizer.removes_text()) {
    return absl::OkStatus();
  }
  double least = 0;
  const auto add_excerpt = [&](std::string_view normalized) -> absl::Status {
    ASSIGN_OR_RETURN(const double tokens, LeastTokens(normalized, call.meter));
    least += std::max(0.0, tokens - kMaxTokensPerCut) / most_for_one_token_;
    return call.out.Expect(static_cast<size_t>(least));
  };
  while (!text.empty()) {
    size_t size = std::min(kExcerptBytes, text.size());
    while (size < text.size() && IsContinuationByte(text[size])) --size;
    RETURN_IF_ERROR(
        normalizer.Apply(text.substr(0, size), /*is_excerpt=*/true, call.meter, add_excerpt));
    text.remove_prefix(size);
  }
  return absl::OkStatus();
}

// Returns Bpe::LeastTokens for normalized text.
absl::StatusOr<double> TextEncoder::LeastTokens(std::string_view normalized,
                                                ScratchMeter& meter) const {
  double least = 0;
  RETURN_IF_ERROR(pre_tokenizer.Spell(normalized, meter, [&](PreTokenizer::Word spelled) {
    least = bpe.LeastTokens(spelled.text);
    return absl::OkStatus();
  }));
  return least;
}

}  // namespace shardwell
