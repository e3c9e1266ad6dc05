// Implements Python's str(), repr() and json.dumps() for template values.
#include "text/chat/jinja/print.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/numeric/int128.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/utf8.h"

namespace shardwell::jinja {
namespace {

// Returns the shortest digits that read back as `number`, with an exponent if its magnitude is
// outside 1e-4 to 1e16.
std::string FloatText(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  char digits[48];
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(digits, std::to_chars(digits, std::end(digits), number, format).ptr);
  return fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

bool IsPrintable(char32_t c) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int>(c));
  return c == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// Appends `text` in quotes. For a character that is not printable ASCII, a tab or a line break,
// `escape` returns its escape sequence, or an empty string to keep it.
template <typename Escape>
void AppendQuoted(std::string_view text, char quote, Escape escape, std::string& out) {
  SpendSteps(text.size() / 8);
  out += quote;
  for (size_t i = 0; i < text.size(); i += CharacterBytes(text[i])) {
    const char c = text[i];
    const std::string_view character = text.substr(i, CharacterBytes(c));
    if (c == quote || c == '\\') {
      out += '\\';
      out += c;
    } else if (c >= ' ' && c <= '~') {
      out += c;
    } else if (c == '\n' || c == '\r' || c == '\t') {
      out += c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t";
    } else {
      const std::string escaped = escape(FirstCodePoint(character));
      Append(escaped.empty() ? character : escaped, out);
    }
  }
  Append({&quote, 1}, out);
}

std::string PythonEscape(uint32_t c) {
  if (IsPrintable(c)) return "";
  if (c <= 0xFF) return absl::StrFormat("\\x%02x", c);
  return c <= 0xFFFF ? absl::StrFormat("\\u%04x", c) : absl::StrFormat("\\U%08x", c);
}

void AppendRepr(const Value& value, std::string& out) {
  SpendSteps();
  const char* separator = "";
  if (const std::string* text = value.text()) {
    const bool double_quoted =
        text->find('\'') != std::string::npos && text->find('"') == std::string::npos;
    if (value.safe()) out += "Markup(";
    AppendQuoted(*text, double_quoted ? '"' : '\'', PythonEscape, out);
    if (value.safe()) out += ')';
  } else if (const List* list = value.list()) {
    const bool tuple = value.list_kind() == ListKind::kTuple;
    out += tuple ? '(' : '[';
    for (const Value& item : *list) {
      out += separator;
      separator = ", ";
      AppendRepr(item, out);
    }
    Append(!tuple ? "]" : list->size() == 1 ? ",)" : ")", out);
  } else if (const Pairs* pairs = value.pairs()) {
    out += '{';
    for (const auto& [key, item] : *pairs) {
      out += separator;
      separator = ", ";
      AppendRepr(key, out);
      out += ": ";
      AppendRepr(item, out);
    }
    Append("}", out);
  } else {
    Append(value.undefined() ? "Undefined" : Str(value), out);
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void Write(const Value& value, int depth) {
    SpendSteps();
    if (value.text() != nullptr) {
      AppendQuoted(*value.text(), '"', [this](uint32_t c) { return Escape(c); }, out);
    } else if (value.list() != nullptr) {
      WriteEach(*value.list(), "[]", depth, [&](const Value& item) { Write(item, depth + 1); });
    } else if (value.pairs() != nullptr) {
      WriteDict(*value.pairs(), depth);
    } else {
      Append(Scalar(value), out);
    }
  }

  std::string out;

 private:
  static std::string Scalar(const Value& value) {
    if (value.none()) return "null";
    if (value.is_bool()) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.FailOperation("write as JSON");
    return absl::StrReplaceAll(Str(value), {{"nan", "NaN"}, {"inf", "Infinity"}});
  }

  std::string Escape(uint32_t c) const {
    if (c == '\b' || c == '\f') return c == '\b' ? "\\b" : "\\f";
    if (c >= ' ' && !style_.ensure_ascii) return "";
    if (c <= 0xFFFF) return absl::StrFormat("\\u%04x", c);
    // JSON writes a larger code point as a UTF-16 surrogate pair.
    return absl::StrFormat("\\u%04x\\u%04x", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
  }

  void WriteDict(Pairs pairs, int depth) {
    if (style_.sort_keys) {
      std::ranges::stable_sort(
          pairs, [](const auto& a, const auto& b) { return a.first.Compare(b.first) < 0; });
    }
    WriteEach(pairs, "{}", depth, [&](const auto& pair) {
      Write(pair.first.text() != nullptr ? pair.first : Value(Scalar(pair.first)), depth);
      Append(style_.key_separator, out);
      Write(pair.second, depth + 1);
    });
  }

  // Writes `items` between the two characters of `brackets`, calling `write` for each.
  template <typename Items, typename WriteOne>
  void WriteEach(const Items& items, std::string_view brackets, int depth, WriteOne write) {
    out += brackets[0];
    for (const auto& item : items) {
      if (&item != items.data()) Append(style_.item_separator, out);
      BreakLine(depth + 1);
      write(item);
    }
    if (!items.empty()) BreakLine(depth);
    Append(brackets.substr(1), out);
  }

  void BreakLine(int depth) {
    if (!style_.indent) return;
    out += '\n';
    for (int i = 0; i < depth; ++i) Append(*style_.indent, out);
  }

  const JsonStyle& style_;
};

}  // namespace

std::string Str(const Value& value) {
  if (value.text() != nullptr) {
    SpendOnText(value.text()->size());
    return *value.text();
  }
  if (value.undefined()) return "";
  if (value.none()) return "None";
  if (value.is_bool()) return value.truthy() ? "True" : "False";
  if (value.is_integral()) return absl::StrCat(absl::int128(value.AsInt()));
  if (value.is_float()) return FloatText(value.AsFloat());
  return value.list() != nullptr || value.pairs() != nullptr ? Repr(value) : "<object>";
}

std::string Repr(const Value& value) {
  std::string out;
  AppendRepr(value, out);
  return out;
}

std::string ToJson(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.Write(value, 0);
  return std::move(writer.out);
}

std::string EscapeHtml(std::string_view text) {
  SpendSteps(text.size() / 8);
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}});
}

void Append(std::string_view piece, std::string& out) {
  // SpendOnText throws the error for a text that is too long.
  if (out.size() + piece.size() > kMaxTextBytes) SpendOnText(out.size() + piece.size());
  SpendSteps(1 + piece.size() / kBytesPerStep);
  out += piece;
}

}  // namespace shardwell::jinja
