// The Jinja lexer, which also applies the rules for white space around tags.
#include "text/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/utf8.h"
#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/strings.h"

namespace shardwell::jinja {
namespace {

using Kind = Token::Kind;
constexpr size_t kNotFound = std::string_view::npos;

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> Run() {
    try {
      while (!rest_.empty()) ReadDataAndTag();
    } catch (Error& error) {
      error.line = Line();
      throw;
    }
    Emit(Kind::kEnd);
    return std::move(tokens_);
  }

 private:
  size_t position() const { return source_.size() - rest_.size(); }
  bool Accept(std::string_view text) { return absl::ConsumePrefix(&rest_, text); }

  // Returns the line of the current position.
  int Line() {
    line_ += static_cast<int>(std::ranges::count(
        source_.substr(lines_counted_to_, position() - lines_counted_to_), '\n'));
    lines_counted_to_ = position();
    return line_;
  }

  void Emit(Kind kind, std::string_view text = {}) {
    tokens_.push_back({kind, std::string(text), Line()});
  }

  // Consumes and returns up to `bytes` bytes.
  std::string_view Take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // Reads the literal text up to the next tag or comment, and then that tag or comment.
  void ReadDataAndTag() {
    size_t at = rest_.find('{');
    while (at != kNotFound &&
           (at + 1 == rest_.size() || std::string_view("{%#").find(rest_[at + 1]) == kNotFound)) {
      at = rest_.find('{', at + 1);
    }
    if (at == kNotFound) return Emit(Kind::kData, Take(at));
    const char type = rest_[at + 1];
    OpenTag(at);
    if (type == '#') return SkipComment();
    if (type == '%' && AcceptWholeTag("raw", /*trim_newline=*/false)) return ReadRaw();
    Emit(type == '%' ? Kind::kStatement : Kind::kOutput);
    ReadTagContents(type == '%');
    Emit(Kind::kClose);
  }

  // Emits the text before the tag at offset `at`, and consumes the tag's opening. A `-` strips all
  // white space before the tag. Without a `+`, a statement or comment strips its own indentation.
  void OpenTag(size_t at) {
    const bool starts_line = position() == 0 || source_[position() - 1] == '\n';
    std::string_view data = Take(at);
    const bool is_block = Take(2) != "{{";
    if (Accept("-")) {
      data = StripRight(data);
    } else if (!Accept("+") && is_block) {
      const size_t line = data.rfind('\n') + 1;
      if ((line > 0 || starts_line) && StripRight(data.substr(line)).empty())
        data = data.substr(0, line);
    }
    if (!data.empty()) Emit(Kind::kData, data);
  }

  // Consumes the tag's end `close` if it is next. A `-` before it strips all white space after the
  // tag. Without a `+`, `trim_newline` strips one line break.
  bool AcceptClose(std::string_view close, bool trim_newline) {
    if (Accept(absl::StrCat("-", close))) {
      rest_ = StripLeft(rest_);
      return true;
    }
    if (close != "}}" && Accept(absl::StrCat("+", close))) return true;
    if (!Accept(close)) return false;
    if (trim_newline) Accept("\n");
    return true;
  }

  // Consumes the rest of a statement tag if it holds only `word`.
  bool AcceptWholeTag(std::string_view word, bool trim_newline) {
    const std::string_view before = std::exchange(rest_, StripLeft(rest_));
    if (Accept(word)) {
      rest_ = StripLeft(rest_);
      if (AcceptClose("%}", trim_newline)) return true;
    }
    rest_ = before;
    return false;
  }

  void SkipComment() {
    const size_t end = rest_.find("#}");
    if (end == kNotFound) Fail("a comment is not closed");
    Take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    AcceptClose("#}", /*trim_newline=*/true);
  }

  // Emits everything up to {% endraw %} as literal text.
  void ReadRaw() {
    const std::string_view start = rest_;
    for (size_t at = start.find("{%"); at != kNotFound; at = start.find("{%", at + 2)) {
      rest_ = start.substr(at + 2);
      if (!Accept("-")) Accept("+");
      const bool ends = AcceptWholeTag("endraw", /*trim_newline=*/true);
      const std::string_view after = std::exchange(rest_, start);
      if (!ends) continue;
      OpenTag(at);
      rest_ = after;
      return;
    }
    Fail("`raw` is not closed");
  }

  // Emits the tokens inside a tag, and consumes its end. A tag does not end inside brackets, so a
  // dict may end in `}}`.
  void ReadTagContents(bool is_block) {
    int open_brackets = 0;
    while (true) {
      rest_ = StripLeft(rest_);
      if (open_brackets <= 0 && AcceptClose(is_block ? "%}" : "}}", /*trim_newline=*/is_block))
        return;
      if (rest_.empty()) Fail("a tag is not closed");
      const char c = rest_[0];
      if (c == '"' || c == '\'') {
        ReadString();
      } else if (absl::ascii_isdigit(c)) {
        ReadNumber();
      } else if (absl::ascii_isalpha(c) || c == '_' || !absl::ascii_isascii(c)) {
        ReadName();
      } else {
        if (c == '(' || c == '[' || c == '{') ++open_brackets;
        if (c == ')' || c == ']' || c == '}') --open_brackets;
        constexpr std::string_view kTwoCharacterOperators[] = {"==", "!=", "<=", ">=", "//", "**"};
        Emit(Kind::kOperator,
             Take(1 + std::ranges::count(kTwoCharacterOperators, rest_.substr(0, 2))));
      }
    }
  }

  // Any character beyond ASCII may be in a name, except white space such as a no-break space.
  void ReadName() {
    std::string_view after = rest_;
    while (!after.empty() && StripLeft(after).size() == after.size() &&
           (absl::ascii_isalnum(after[0]) || after[0] == '_' || !absl::ascii_isascii(after[0]))) {
      after.remove_prefix(std::min<size_t>(CharacterBytes(after[0]), after.size()));
    }
    Emit(Kind::kName, Take(rest_.size() - after.size()));
  }

  void ReadNumber() {
    const auto digits_from = [this](size_t at) {
      return std::min(rest_.find_first_not_of("0123456789_", at), rest_.size());
    };
    const auto digit_at = [this](size_t at) {
      return at < rest_.size() && absl::ascii_isdigit(rest_[at]);
    };
    size_t end = digits_from(0);
    // After a dot only an integer is read, because in `pair.0.1` each number is an index.
    if (source_[position() - 1] != '.') {
      if (digit_at(end + 1) && rest_[end] == '.') end = digits_from(end + 1);
      if (end + 1 < rest_.size() && absl::ascii_tolower(rest_[end]) == 'e') {
        const size_t exponent = end + (rest_[end + 1] == '-' || rest_[end + 1] == '+' ? 2 : 1);
        if (digit_at(exponent)) end = digits_from(exponent);
      }
    }
    Emit(Kind::kNumber, absl::StrReplaceAll(Take(end), {{"_", ""}}));
  }

  void ReadString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!Accept(quote)) {
      if (rest_.size() < 2) Fail("a string is not closed");
      if (Accept("\\")) {
        ReadEscape(text);
      } else {
        text += Take(1);
      }
    }
    Emit(Kind::kString, text);
  }

  // Reads a Python escape after its backslash, and appends its value to `text`. An unknown escape
  // keeps its backslash.
  void ReadEscape(std::string& text) {
    constexpr std::string_view kEscapeLetters = "\\'\"abfnrtv";
    constexpr std::string_view kEscapeValues = "\\'\"\a\b\f\n\r\t\v";
    if (Accept("\n")) return;
    if (const size_t letter = kEscapeLetters.find(rest_[0]); letter != kNotFound) {
      Take(1);
      text += kEscapeValues[letter];
      return;
    }
    // This is the number of hexadecimal digits. If it is 0, up to three octal digits may follow.
    const size_t hex = Accept("x") ? 2 : Accept("u") ? 4 : Accept("U") ? 8 : 0;
    const std::string_view digits = rest_.substr(0, hex > 0 ? hex : 3);
    uint32_t code = 0;
    const size_t used =
        std::from_chars(digits.begin(), digits.end(), code, hex > 0 ? 16 : 8).ptr - digits.begin();
    if (used < hex || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
      Fail("a string has a bad escape");
    Take(used);
    if (used > 0) {
      AppendUtf8(code, text);
    } else {
      text += '\\';
    }
  }

  const std::string_view source_;
  std::string_view rest_;
  // `line_` is the line at this offset of the source.
  size_t lines_counted_to_ = 0;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Lex(std::string_view source) {
  std::string text = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).Run();
}

}  // namespace shardwell::jinja
