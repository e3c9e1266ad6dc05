#include "text/chat/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/utf8.h"
#include "text/chat/jinja/print.h"

namespace shardwell::jinja {
namespace {

using Text = const std::string&;
using Args = const Arguments&;
using Characters = std::optional<std::string_view>;
constexpr size_t kNowhere = std::string_view::npos;

bool IsSpace(std::string_view character) {
  const char32_t c = FirstCodePoint(character);
  const utf8proc_category_t category = utf8proc_category(static_cast<int>(c));
  return (c >= 9 && c <= 13) || (c >= 0x1C && c <= 0x1F) || c == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool IsAmong(std::string_view character, Characters characters) {
  Spend();
  return characters ? Search(*characters, character) != kNowhere : IsSpace(character);
}

std::string_view First(std::string_view text) { return text.substr(0, CharacterBytes(text[0])); }

std::string_view Last(std::string_view text) {
  size_t start = text.size() - 1;
  while (IsContinuationByte(text[start])) --start;
  return text.substr(start);
}

template <bool kLeft, bool kRight>
Value Strip(Text self, Args arguments) {
  const Value given = arguments.Get(0, "chars", nullptr);
  const Characters characters = given.none() ? Characters() : given.AsText();
  const std::string_view rest = kLeft ? StripLeft(self, characters) : self;
  return std::string(kRight ? StripRight(rest, characters) : rest);
}

// `capital` is told whether a letter is the text's first character, and whether it follows a
// letter.
std::string Recase(std::string_view text, bool (*capital)(bool first, bool in_word)) {
  Spend(text.size() / 4);
  std::string out;
  bool in_word = false;
  for (; !text.empty(); text.remove_prefix(First(text).size())) {
    const auto c = static_cast<int>(FirstCodePoint(text));
    const bool upper = capital(out.empty(), in_word);
    upper&& c == 0xDF ? void(out += "SS")
                      : AppendUtf8(upper ? utf8proc_toupper(c) : utf8proc_tolower(c), out);
    in_word = utf8proc_isupper(c) != 0 || utf8proc_islower(c) != 0;
  }
  return out;
}

template <bool kAtEnd>
Value HasAffix(Text self, Args arguments) {
  const Value given = arguments.Get(0);
  return std::ranges::any_of(
      given.list() != nullptr ? *given.list() : List{given}, [&](const Value& affix) {
        SpendOnText(affix.AsText().size());
        return kAtEnd ? self.ends_with(affix.AsText()) : self.starts_with(affix.AsText());
      });
}

List SplitAtSpaces(std::string_view rest, Int splits) {
  List parts;
  for (rest = StripLeft(rest); !rest.empty(); rest = StripLeft(rest)) {
    size_t end = splits-- == 0 ? rest.size() : 0;
    while (end < rest.size() && !IsAmong(First(rest.substr(end)), {}))
      end += CharacterBytes(rest[end]);
    parts.emplace_back(std::string(rest.substr(0, end)));
    rest.remove_prefix(end);
  }
  return parts;
}

Value Split(Text self, Args arguments) {
  const Value separator = arguments.Get(0, "sep", nullptr);
  Int splits = arguments.Get(1, "maxsplit", Int{-1}).AsInt();
  splits = std::max<Int>(splits, -1);
  if (separator.none()) return SplitAtSpaces(self, splits);
  if (separator.AsText().empty()) Fail("cannot split at an empty separator");
  List parts;
  for (size_t from = 0, end = 0; end != kNowhere; from = end + separator.AsText().size()) {
    end = splits-- == 0 ? kNowhere : Search(self, separator.AsText(), from);
    parts.emplace_back(self.substr(from, end - from));
  }
  return parts;
}

std::string Reversed(std::string_view text) {
  Spend(text.size() / 4);
  std::string out;
  for (; !text.empty(); text.remove_suffix(Last(text).size())) out += Last(text);
  return out;
}

Value SplitFromRight(Text self, Args arguments) {
  Value separator = arguments.Get(0, "sep", nullptr);
  if (!separator.none()) separator = Reversed(separator.AsText());
  const Value parts = Split(Reversed(self), {{separator, arguments.Get(1, "maxsplit", Int{-1})}});
  List out;
  for (auto it = parts.list()->rbegin(); it != parts.list()->rend(); ++it)
    out.emplace_back(Reversed(it->AsText()));
  return out;
}

Value SplitLines(Text self, Args arguments) {
  constexpr std::string_view kBreaks = "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029";
  const bool keeps_ends = arguments.Get(0, "keepends").truth();
  List lines;
  for (std::string_view rest = self; !rest.empty();) {
    size_t end = 0;
    while (end < rest.size() && !IsAmong(First(rest.substr(end)), kBreaks))
      end += CharacterBytes(rest[end]);
    const size_t next = end == rest.size()
                            ? end
                            : end + (rest.substr(end, 2) == "\r\n" ? 2 : CharacterBytes(rest[end]));
    lines.emplace_back(std::string(rest.substr(0, keeps_ends ? next : end)));
    rest.remove_prefix(next);
  }
  return lines;
}

Value Join(Text self, Args arguments) {
  const Value items = arguments.Get(0).Items();
  std::string out;
  for (const Value& item : *items.list()) {
    if (&item != items.list()->data()) Append(self, out);
    Append(item.AsText(), out);
  }
  return out;
}

Value Replace(Text self, Args arguments) {
  const Value count = arguments.Get(2, "count", nullptr);
  Int left = count.none() ? -1 : std::max<Int>(count.AsInt(), -1);
  const Value old = arguments.Get(0, "old");
  const Value fresh = arguments.Get(1, "new");
  std::string out;
  size_t copied = 0;
  for (size_t at = Search(self, old.AsText()); at != kNowhere && left-- != 0;) {
    Append(std::string_view(self).substr(copied, at - copied), out);
    Append(fresh.AsText(), out);
    copied = at + old.AsText().size();
    at = Search(self, old.AsText(), old.AsText().empty() ? at + CharacterBytes(self[at]) : copied);
  }
  return out + self.substr(copied);
}

template <bool kFromRight>
Value FindPart(Text self, Args arguments) {
  if (arguments.positional.size() != 1) Fail("`find` takes one argument here");
  const std::string part = arguments.Get(0).AsText();
  size_t at = kFromRight ? Search(Reversed(self), Reversed(part)) : Search(self, part);
  if (at == kNowhere) return Int{-1};
  if (kFromRight) at = self.size() - at - part.size();
  return Int{CountCharacters(std::string_view(self).substr(0, at))};
}

Value Format(Text self, Args arguments) {
  std::string out;
  size_t next = 0;
  for (std::string_view rest = self; !rest.empty();) {
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      rest.remove_prefix(1);
    } else if (absl::ConsumePrefix(&rest, "{")) {
      const std::string_view field = rest.substr(0, rest.find('}'));
      size_t index = kNowhere;
      if (field.empty()) index = next++;
      if (!field.empty() && !absl::SimpleAtoi(field, &index)) index = kNowhere;
      if (field.size() == rest.size() ||
          (index >= arguments.positional.size() && arguments.Get(index, field).undefined())) {
        Fail("`format` cannot fill the field {", field, "}");
      }
      Append(Str(arguments.Get(index, field)), out);
      rest.remove_prefix(field.size() + 1);
      continue;
    }
    Append(rest.substr(0, 1), out);
    rest.remove_prefix(1);
  }
  return out;
}

constexpr std::pair<std::string_view, StringMethod> kMethods[] = {
    {"strip", Strip<true, true>},
    {"lstrip", Strip<true, false>},
    {"rstrip", Strip<false, true>},
    {"startswith", HasAffix<false>},
    {"endswith", HasAffix<true>},
    {"split", Split},
    {"rsplit", SplitFromRight},
    {"splitlines", SplitLines},
    {"join", Join},
    {"replace", Replace},
    {"find", FindPart<false>},
    {"rfind", FindPart<true>},
    {"format", Format},
    {"count",
     [](Text s, Args a) -> Value { return Int{Split(s, {{a.Get(0)}}).list()->size() - 1}; }},
    {"removeprefix",
     [](Text s, Args a) -> Value { return std::string(absl::StripPrefix(s, a.Get(0).AsText())); }},
    {"removesuffix",
     [](Text s, Args a) -> Value { return std::string(absl::StripSuffix(s, a.Get(0).AsText())); }},
    {"isspace", [](Text s, Args) -> Value { return !s.empty() && StripLeft(s).empty(); }},
    {"isdigit",
     [](Text s, Args) -> Value { return !s.empty() && StripLeft(s, "0123456789").empty(); }},
    {"upper", [](Text s, Args) -> Value { return Recase(s, [](bool, bool) { return true; }); }},
    {"lower", [](Text s, Args) -> Value { return Recase(s, [](bool, bool) { return false; }); }},
    {"capitalize",
     [](Text s, Args) -> Value { return Recase(s, [](bool first, bool) { return first; }); }},
    {"title",
     [](Text s, Args) -> Value { return Recase(s, [](bool, bool in_word) { return !in_word; }); }},
};

}  // namespace

std::string_view StripLeft(std::string_view text, Characters characters) {
  while (!text.empty() && IsAmong(First(text), characters)) text.remove_prefix(First(text).size());
  return text;
}

std::string_view StripRight(std::string_view text, Characters characters) {
  while (!text.empty() && IsAmong(Last(text), characters)) text.remove_suffix(Last(text).size());
  return text;
}

size_t Search(std::string_view text, std::string_view part, size_t from) {
  if (from > text.size()) return kNowhere;
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  SpendOnText((found != nullptr ? found - text.data() : text.size()) - from);
  SpendOnText(part.size());
  return found != nullptr ? found - text.data() : kNowhere;
}

StringMethod FindStringMethod(std::string_view name) {
  for (const auto& [own, method] : kMethods) {
    if (own == name) return method;
  }
  return nullptr;
}

std::string Interpolate(std::string_view format, const List& values) {
  std::string out;
  auto value = values.begin();
  while (!format.empty()) {
    if (absl::ConsumePrefix(&format, "%%")) {
      Append("%", out);
    } else if (!absl::ConsumePrefix(&format, "%")) {
      Append(format.substr(0, 1), out);
      format.remove_prefix(1);
    } else if (value == values.end()) {
      Fail("`%` has too few values");
    } else if (absl::ConsumePrefix(&format, "s")) {
      Append(Str(*value++), out);
    } else if (absl::ConsumePrefix(&format, "r")) {
      Append(Repr(*value++), out);
    } else if (absl::ConsumePrefix(&format, "d") && value->is_integral()) {
      Append(Str((value++)->AsInt()), out);
    } else {
      Fail("`%` knows only %s, %r, and %d of an integer");
    }
  }
  if (value != values.end()) Fail("`%` has too many values");
  return out;
}

}  // namespace shardwell::jinja
