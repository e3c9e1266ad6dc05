// Implements the UTF-8 helpers, mostly with utf8proc.
#include "base/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace shardwell {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

// Returns whether `byte` may follow `prefix`, the valid start of a character. The special cases
// exclude overlong forms, surrogates and values above U+10FFFF (Unicode, table 3-7).
bool Continues(std::string_view prefix, char byte) {
  if (!IsContinuationByte(byte)) return false;
  if (prefix.size() > 1) return true;
  const auto value = static_cast<uint8_t>(byte);
  switch (static_cast<uint8_t>(prefix[0])) {
    case 0xE0:
      return value >= 0xA0;
    case 0xED:
      return value <= 0x9F;
    case 0xF0:
      return value >= 0x90;
    case 0xF4:
      return value <= 0x8F;
    default:
      return true;
  }
}

// Decodes the first character, and returns its length in bytes, or a negative error.
utf8proc_ssize_t Decode(std::string_view text, utf8proc_int32_t& code_point) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                          &code_point);
}

}  // namespace

bool IsValidUtf8(std::string_view text) {
  while (!text.empty()) {
    if (static_cast<uint8_t>(text[0]) < 0x80) {
      text.remove_prefix(1);
      continue;
    }
    utf8proc_int32_t code_point = 0;
    const utf8proc_ssize_t size = Decode(text, code_point);
    if (size < 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

size_t CountCharacters(std::string_view valid_text) {
  return valid_text.size() - std::ranges::count_if(valid_text, IsContinuationByte);
}

void AppendUtf8(char32_t code_point, std::string& out) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  out.append(bytes.begin(), bytes.begin() + size);
}

char32_t FirstCodePoint(std::string_view text) {
  utf8proc_int32_t code_point = 0;
  Decode(text, code_point);
  return code_point;
}

char32_t LastCodePoint(std::string_view text) {
  size_t start = text.size() - 1;
  while (IsContinuationByte(text[start])) --start;
  return FirstCodePoint(text.substr(start));
}

std::string Utf8Stream::Append(std::string_view bytes) {
  std::string text;
  for (char byte : bytes) {
    if (!pending_.empty() && !Continues(pending_, byte)) text += Finish();
    const auto value = static_cast<uint8_t>(byte);
    // No character starts with such a byte.
    if (pending_.empty() && value >= 0x80 && (value < 0xC2 || value > 0xF4)) {
      text += kReplacement;
      continue;
    }
    pending_ += byte;
    if (pending_.size() == CharacterBytes(pending_[0])) {
      text += pending_;
      pending_.clear();
    }
  }
  return text;
}

std::string Utf8Stream::Finish() {
  if (pending_.empty()) return "";
  pending_.clear();
  return std::string(kReplacement);
}

std::string ToValidUtf8(std::string_view bytes) {
  Utf8Stream stream;
  std::string text = stream.Append(bytes);
  text += stream.Finish();
  return text;
}

}  // namespace shardwell
