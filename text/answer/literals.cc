// The tables of constants and escapes, and the syntax of numbers.
#include "text/answer/literals.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

// Removes the digits at the start of `text`, and returns them.
std::string_view ConsumeDigits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

// Removes any sign at the start of `text`, and returns it as JSON writes it.
std::string_view ConsumeSign(std::string_view& text) {
  return !absl::ConsumePrefix(&text, "+") && absl::ConsumePrefix(&text, "-") ? "-" : "";
}

std::optional<Literal> ParseNumber(std::string_view text) {
  const std::string_view sign = ConsumeSign(text);
  std::string_view whole = ConsumeDigits(text);
  const bool has_point = absl::ConsumePrefix(&text, ".");
  const std::string_view fraction = ConsumeDigits(text);
  if (whole.empty() && fraction.empty()) return std::nullopt;
  const std::string_view exponent = text;
  if (absl::ConsumePrefix(&text, "e") || absl::ConsumePrefix(&text, "E")) {
    ConsumeSign(text);
    if (ConsumeDigits(text).empty()) return std::nullopt;
  }
  if (!text.empty()) return std::nullopt;
  whole.remove_prefix(std::min(whole.find_first_not_of('0'), whole.size()));
  std::string json = absl::StrCat(sign, whole.empty() ? "0" : whole);
  if (has_point) absl::StrAppend(&json, ".", fraction.empty() ? "0" : fraction);
  json += exponent;
  return Literal{has_point || !exponent.empty() ? kJsonFraction : kJsonInteger, std::move(json)};
}

// Consumes `prefix` and from `least` to `most` digits, and returns their value. It consumes nothing
// if they do not come next.
std::optional<char32_t> AcceptCode(Cursor& in, std::string_view prefix, int base, size_t least,
                                   size_t most) {
  const size_t start = in.position();
  if (!prefix.empty() && !in.AcceptText(prefix)) return std::nullopt;
  const std::string_view alphabet = base == 8 ? "01234567" : "0123456789abcdefABCDEF";
  std::string digits;
  while (digits.size() < most && absl::StrContains(alphabet, in.Peek().value_or('.')))
    digits += *in.Take();
  uint32_t code = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), code, base);
  if (digits.size() >= least) return code;
  in.Rewind(start);
  return std::nullopt;
}

// Reads an escape that gives a character by its number. Half a surrogate pair becomes U+FFFD.
std::optional<char32_t> ReadNumericEscape(Cursor& in, bool python) {
  std::optional<char32_t> code = AcceptCode(in, "u", 16, 4, 4);
  if (!code && python) code = AcceptCode(in, "U", 16, 8, 8);
  if (!code && python) code = AcceptCode(in, "x", 16, 2, 2);
  if (!code && python) code = AcceptCode(in, "", 8, 1, 3);
  if (!code || *code < 0xD800 || (*code > 0xDFFF && *code <= 0x10FFFF)) return code;
  const size_t start = in.position();
  const char32_t low = *code < 0xDC00 ? AcceptCode(in, "\\u", 16, 4, 4).value_or(0) : 0;
  if (low >= 0xDC00 && low <= 0xDFFF) return 0x10000 + ((*code - 0xD800) << 10) + (low - 0xDC00);
  in.Rewind(start);
  return 0xFFFD;
}

}  // namespace

std::optional<Literal> ParseLiteral(std::string_view word) {
  for (const char* constant : {"true", "false"}) {
    if (absl::EqualsIgnoreCase(word, constant)) return Literal{kJsonBoolean, constant};
  }
  if (absl::EqualsIgnoreCase(word, "null") || word == "None") return Literal{kJsonNull, "null"};
  return ParseNumber(word);
}

std::string ReadEscape(Cursor& in, bool python) {
  // Each letter stands for the byte below it. Only JSON has the first, and only Python the last
  // two.
  constexpr std::string_view kLetters = R"(/"'\bfnrtav)";
  constexpr std::string_view kBytes = "/\"'\\\b\f\n\r\t\a\v";
  const size_t at = kLetters.find(in.Peek().value_or('.'));
  std::string text;
  if (at != std::string_view::npos && (python ? at > 0 : at < kLetters.size() - 2)) {
    in.Take();
    text = kBytes[at];
  } else if (const std::optional<char32_t> code = ReadNumericEscape(in, python)) {
    AppendUtf8(*code, text);
  } else if (!python || !in.AcceptText("\n")) {
    text = "\\";
  }
  return text;
}

void AppendToJsonString(std::string_view bytes, std::string& json) {
  for (const char byte : bytes) {
    if (byte != '"' && byte != '\\' && !absl::ascii_iscntrl(byte)) {
      json += byte;
      continue;
    }
    const std::string quoted = QuoteJson({&byte, 1});
    json.append(quoted, 1, quoted.size() - 2);
  }
}

}  // namespace shardwell
