// Matches added tokens by the same rules as Hugging Face's `tokenizers`.
#include "text/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include <cstdint>

#include "base/status.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

utf8proc_category_t CategoryOf(char32_t c) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(c));
}

bool IsSpace(char32_t c) {
  const utf8proc_category_t category = CategoryOf(c);
  return (c >= '\t' && c <= '\r') || c == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// Word characters are letters, marks, digits, connectors such as _, and the zero-width joiner and
// non-joiner.
bool IsWordCharacter(char32_t c) {
  const utf8proc_category_t category = CategoryOf(c);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || c == 0x200C || c == 0x200D;
}

std::string_view TrimEnd(std::string_view text) {
  while (!text.empty() && IsSpace(LastCodePoint(text))) {
    while (IsContinuationByte(text.back())) text.remove_suffix(1);
    text.remove_suffix(1);
  }
  return text;
}

std::string_view TrimStart(std::string_view text) {
  while (!text.empty() && IsSpace(FirstCodePoint(text)))
    text.remove_prefix(CharacterBytes(text[0]));
  return text;
}

}  // namespace

void AddedTokens::Add(AddedToken token) {
  size_t node = 0;
  for (char byte : token.content) {
    node = children_.try_emplace({node, byte}, children_.size() + 1).first->second;
  }
  if (!token.content.empty()) first_bytes_.set(static_cast<uint8_t>(token.content[0]));
  token_at_node_[node] = std::move(token);
}

const AddedToken* AddedTokens::LongestAtStartOf(std::string_view text) const {
  const AddedToken* longest = nullptr;
  size_t node = 0;
  for (char byte : text) {
    const auto child = children_.find(std::pair(node, byte));
    if (child == children_.end()) break;
    node = child->second;
    if (const auto end = token_at_node_.find(node); end != token_at_node_.end())
      longest = &end->second;
  }
  return longest;
}

absl::Status AddedTokens::Split(std::string_view text,
                                absl::FunctionRef<absl::Status(const Piece&)> visit) const {
  // The text from this offset on is not yet in any piece.
  size_t plain_begin = 0;
  for (size_t at = first_bytes_.any() ? 0 : text.size(); at < text.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<uint8_t>(text[at])] ? LongestAtStartOf(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    const size_t begin = at;
    at += token->content.size();
    const std::string_view after = text.substr(at);
    if (token->single_word &&
        ((begin > 0 && IsWordCharacter(LastCodePoint(text.substr(0, begin)))) ||
         (!after.empty() && IsWordCharacter(FirstCodePoint(after))))) {
      continue;
    }
    std::string_view before = text.substr(plain_begin, begin - plain_begin);
    if (token->lstrip) before = TrimEnd(before);
    if (!before.empty()) RETURN_IF_ERROR(visit({before, std::nullopt}));
    RETURN_IF_ERROR(visit({{}, token->id}));
    if (token->rstrip) at = text.size() - TrimStart(after).size();
    plain_begin = at;
  }
  if (plain_begin == text.size()) return absl::OkStatus();
  return visit({text.substr(plain_begin), std::nullopt});
}

}  // namespace shardwell
