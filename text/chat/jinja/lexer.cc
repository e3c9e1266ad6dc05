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
constexpr size_t kNowhere = std::string_view::npos;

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

  int Line() {
    line_ +=
        static_cast<int>(std::ranges::count(source_.substr(counted_, position() - counted_), '\n'));
    counted_ = position();
    return line_;
  }

  void Emit(Kind kind, std::string_view text = {}) {
    tokens_.push_back({kind, std::string(text), Line()});
  }

  std::string_view Take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void ReadDataAndTag() {
    size_t at = rest_.find('{');
    while (at != kNowhere &&
           (at + 1 == rest_.size() || std::string_view("{%#").find(rest_[at + 1]) == kNowhere)) {
      at = rest_.find('{', at + 1);
    }
    if (at == kNowhere) return Emit(Kind::kData, Take(at));
    const char type = rest_[at + 1];
    OpenTag(at);
    if (type == '#') return SkipComment();
    if (type == '%' && AcceptWholeTag("raw", /*trims=*/false)) return ReadRaw();
    Emit(type == '%' ? Kind::kStatement : Kind::kOutput);
    ReadWords(type == '%');
    Emit(Kind::kClose);
  }

  // Emits the data before the tag at `at`, less the white space that the tag takes.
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

  bool AcceptClose(std::string_view close, bool trims) {
    if (Accept(absl::StrCat("-", close))) {
      rest_ = StripLeft(rest_);
      return true;
    }
    if (close != "}}" && Accept(absl::StrCat("+", close))) return true;
    if (!Accept(close)) return false;
    if (trims) Accept("\n");
    return true;
  }

  // Takes the rest of a tag, if that is `word` alone.
  bool AcceptWholeTag(std::string_view word, bool trims) {
    const std::string_view before = std::exchange(rest_, StripLeft(rest_));
    if (Accept(word)) {
      rest_ = StripLeft(rest_);
      if (AcceptClose("%}", trims)) return true;
    }
    rest_ = before;
    return false;
  }

  void SkipComment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) Fail("a comment is not closed");
    Take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    AcceptClose("#}", /*trims=*/true);
  }

  void ReadRaw() {
    const std::string_view start = rest_;
    for (size_t at = start.find("{%"); at != kNowhere; at = start.find("{%", at + 2)) {
      rest_ = start.substr(at + 2);
      Accept("-") || Accept("+");
      const bool ends = AcceptWholeTag("endraw", /*trims=*/true);
      const std::string_view after = std::exchange(rest_, start);
      if (!ends) continue;
      OpenTag(at);
      rest_ = after;
      return;
    }
    Fail("`raw` is not closed");
  }

  // A tag does not end inside brackets, so a dict may end in `}}`.
  void ReadWords(bool is_block) {
    for (int open = 0;
         rest_ = StripLeft(rest_), open > 0 || !AcceptClose(is_block ? "%}" : "}}", is_block);) {
      if (rest_.empty()) Fail("a tag is not closed");
      const char c = rest_[0];
      if (c == '"' || c == '\'') {
        ReadString();
      } else if (absl::ascii_isdigit(c)) {
        ReadNumber();
      } else if (absl::ascii_isalpha(c) || c == '_' || !absl::ascii_isascii(c)) {
        const auto is_part = [](char p) {
          return absl::ascii_isalnum(p) || p == '_' || !absl::ascii_isascii(p);
        };
        Emit(Kind::kName, Take(std::ranges::find_if_not(rest_, is_part) - rest_.begin()));
      } else {
        open += c == '(' || c == '[' || c == '{' ? 1 : c == ')' || c == ']' || c == '}' ? -1 : 0;
        constexpr std::string_view kPairs[] = {"==", "!=", "<=", ">=", "//", "**"};
        Emit(Kind::kOperator, Take(1 + std::ranges::count(kPairs, rest_.substr(0, 2))));
      }
    }
  }

  void ReadNumber() {
    const auto digits_from = [this](size_t at) {
      return std::min(rest_.find_first_not_of("0123456789_", at), rest_.size());
    };
    const auto digit_at = [this](size_t at) {
      return at < rest_.size() && absl::ascii_isdigit(rest_[at]);
    };
    size_t end = digits_from(0);
    // In `pair.0.1` each is an index.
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
      Accept("\\") ? ReadEscape(text) : void(text += Take(1));
    }
    Emit(Kind::kString, text);
  }

  void ReadEscape(std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (Accept("\n")) return;
    if (const size_t letter = kLetters.find(rest_[0]); letter != kNowhere) {
      Take(1);
      return void(text += kMeanings[letter]);
    }
    const size_t hex = Accept("x") ? 2 : Accept("u") ? 4 : Accept("U") ? 8 : 0;
    const std::string_view digits = rest_.substr(0, hex > 0 ? hex : 3);
    uint32_t code = 0;
    const size_t used =
        std::from_chars(digits.begin(), digits.end(), code, hex > 0 ? 16 : 8).ptr - digits.begin();
    if (used < hex || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
      Fail("a string has a bad escape");
    Take(used);
    used > 0 ? AppendUtf8(code, text) : void(text += '\\');
  }

  const std::string_view source_;
  std::string_view rest_;
  size_t counted_ = 0;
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
