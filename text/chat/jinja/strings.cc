// Implements the string methods that chat templates use. kMethods lists them by name.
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
constexpr size_t kNotFound = std::string_view::npos;

// Matches the same characters as Python's str.isspace().
bool IsSpace(std::string_view character) {
  const char32_t c = FirstCodePoint(character);
  const utf8proc_category_t category = utf8proc_category(static_cast<int>(c));
  return (c >= 9 && c <= 13) || (c >= 0x1C && c <= 0x1F) || c == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// Returns whether `character` is one of `characters`, or is white space if none are given.
bool IsAmong(std::string_view character, Characters characters) {
  SpendSteps();
  return characters ? Search(*characters, character) != kNotFound : IsSpace(character);
}

std::string_view FirstCharacter(std::string_view text) {
  return text.substr(0, CharacterBytes(text[0]));
}

std::string_view LastCharacter(std::string_view text) {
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

// Converts each character to upper or lower case. `should_be_upper` is told whether it is the
// text's first character, and whether it follows a letter that has case.
std::string ChangeCase(std::string_view text, bool (*should_be_upper)(bool first, bool in_word)) {
  SpendSteps(text.size() / 4);
  std::string out;
  bool in_word = false;
  for (; !text.empty(); text.remove_prefix(FirstCharacter(text).size())) {
    const auto c = static_cast<int>(FirstCodePoint(text));
    const bool upper = should_be_upper(out.empty(), in_word);
    constexpr int kSharpS = 0xDF;  // Its upper case is two letters.
    if (upper && c == kSharpS) {
      out += "SS";
    } else {
      AppendUtf8(upper ? utf8proc_toupper(c) : utf8proc_tolower(c), out);
    }
    in_word = utf8proc_isupper(c) != 0 || utf8proc_islower(c) != 0;
  }
  return out;
}

// Implements startswith() and endswith().
template <bool kAtEnd>
Value HasAffix(Text self, Args arguments) {
  const Value given = arguments.Get(0);
  return std::ranges::any_of(
      given.list() != nullptr ? *given.list() : List{given}, [&](const Value& affix) {
        SpendOnText(affix.AsText().size());
        return kAtEnd ? self.ends_with(affix.AsText()) : self.starts_with(affix.AsText());
      });
}

// Splits at runs of white space, at most `splits` times unless that is negative.
List SplitAtSpaces(std::string_view rest, Int splits) {
  List parts;
  for (rest = StripLeft(rest); !rest.empty(); rest = StripLeft(rest)) {
    size_t end = splits-- == 0 ? rest.size() : 0;
    while (end < rest.size() && !IsAmong(FirstCharacter(rest.substr(end)), {}))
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
  for (size_t from = 0, end = 0; end != kNotFound; from = end + separator.AsText().size()) {
    end = splits-- == 0 ? kNotFound : Search(self, separator.AsText(), from);
    parts.emplace_back(self.substr(from, end - from));
  }
  return parts;
}

// Returns the code points of `text` in reverse order.
std::string Reversed(std::string_view text) {
  SpendSteps(text.size() / 4);
  std::string out;
  for (; !text.empty(); text.remove_suffix(LastCharacter(text).size())) out += LastCharacter(text);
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
  const bool keeps_ends = arguments.Get(0, "keepends").truthy();
  List lines;
  for (std::string_view rest = self; !rest.empty();) {
    size_t end = 0;
    while (end < rest.size() && !IsAmong(FirstCharacter(rest.substr(end)), kBreaks))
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
  Int remaining = count.none() ? -1 : std::max<Int>(count.AsInt(), -1);
  const Value old = arguments.Get(0, "old");
  const Value replacement = arguments.Get(1, "new");
  std::string out;
  size_t copied = 0;
  for (size_t at = Search(self, old.AsText()); at != kNotFound && remaining-- != 0;) {
    Append(std::string_view(self).substr(copied, at - copied), out);
    Append(replacement.AsText(), out);
    copied = at + old.AsText().size();
    at = Search(self, old.AsText(), old.AsText().empty() ? at + CharacterBytes(self[at]) : copied);
  }
  return out + self.substr(copied);
}

// Implements find() and rfind(), whose result counts code points.
template <bool kFromRight>
Value FindPart(Text self, Args arguments) {
  if (arguments.positional.size() != 1) Fail("`find` takes one argument here");
  const std::string part = arguments.Get(0).AsText();
  size_t at = kFromRight ? Search(Reversed(self), Reversed(part)) : Search(self, part);
  if (at == kNotFound) return Int{-1};
  if (kFromRight) at = self.size() - at - part.size();
  return Int{CountCharacters(std::string_view(self).substr(0, at))};
}

// Implements format() for the fields {}, {0} and {name}, without format specifications.
Value Format(Text self, Args arguments) {
  std::string out;
  size_t next = 0;
  for (std::string_view rest = self; !rest.empty();) {
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      rest.remove_prefix(1);
    } else if (absl::ConsumePrefix(&rest, "{")) {
      const std::string_view field = rest.substr(0, rest.find('}'));
      size_t index = kNotFound;
      if (field.empty()) index = next++;
      if (!field.empty() && !absl::SimpleAtoi(field, &index)) index = kNotFound;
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
     [](Text self, Args args) -> Value {
       return Int{Split(self, {{args.Get(0)}}).list()->size() - 1};
     }},
    {"removeprefix",
     [](Text self, Args args) -> Value {
       return std::string(absl::StripPrefix(self, args.Get(0).AsText()));
     }},
    {"removesuffix",
     [](Text self, Args args) -> Value {
       return std::string(absl::StripSuffix(self, args.Get(0).AsText()));
     }},
    {"isspace", [](Text self, Args) -> Value { return !self.empty() && StripLeft(self).empty(); }},
    {"isdigit",
     [](Text self, Args) -> Value {
       return !self.empty() && StripLeft(self, "0123456789").empty();
     }},
    {"upper",
     [](Text self, Args) -> Value { return ChangeCase(self, [](bool, bool) { return true; }); }},
    {"lower",
     [](Text self, Args) -> Value { return ChangeCase(self, [](bool, bool) { return false; }); }},
    {"capitalize",
     [](Text self, Args) -> Value {
       return ChangeCase(self, [](bool first, bool) { return first; });
     }},
    {"title",
     [](Text self, Args) -> Value {
       return ChangeCase(self, [](bool, bool in_word) { return !in_word; });
     }},
};

}  // namespace

std::string_view StripLeft(std::string_view text, Characters characters) {
  while (!text.empty() && IsAmong(FirstCharacter(text), characters))
    text.remove_prefix(FirstCharacter(text).size());
  return text;
}

std::string_view StripRight(std::string_view text, Characters characters) {
  while (!text.empty() && IsAmong(LastCharacter(text), characters))
    text.remove_suffix(LastCharacter(text).size());
  return text;
}

size_t Search(std::string_view text, std::string_view part, size_t from) {
  if (from > text.size()) return kNotFound;
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  SpendOnText((found != nullptr ? found - text.data() : text.size()) - from);
  SpendOnText(part.size());
  return found != nullptr ? found - text.data() : kNotFound;
}

StringMethod FindStringMethod(std::string_view name) {
  for (const auto& [known_name, method] : kMethods) {
    if (known_name == name) return method;
  }
  return nullptr;
}

std::string PercentFormat(std::string_view format, const List& values) {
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
