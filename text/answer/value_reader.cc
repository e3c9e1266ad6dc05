// ValueReader's state machine, and the conversion of text whose type only the schema tells.
#include "text/answer/value_reader.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "text/answer/literals.h"

namespace shardwell {

struct ValueReader::Quote {
  std::string_view open;
  std::string_view close;
  bool has_escapes;
};

Progress ValueReader::Read(Cursor& in, std::string& json) {
  while (state_ != State::kDone && state_ != State::kFailed && !in.starved()) {
    if (state_ != State::kString && state_ != State::kWord) in.SkipSpace();
    bool ok = false;
    if (state_ == State::kString) {
      ok = ReadString(in, json);
    } else if (state_ == State::kWord) {
      ok = ReadWord(in, json);
    } else if (state_ == State::kValue) {
      ok = ReadValue(in, json);
    } else if (state_ == State::kElement) {
      ok = ReadElement(in, json);
    } else if (state_ == State::kColon) {
      ok = ReadColon(in, json);
    } else {
      ok = ReadAfterValue(in, json);
    }
    if (!ok && !in.starved()) Fail(json);
  }
  if (state_ == State::kFailed) return Progress::kFailed;
  return state_ == State::kDone ? Progress::kDone : Progress::kNeedMore;
}

void ValueReader::Fail(std::string& json) {
  if (!text_.empty() && state_ != State::kWord) {
    if (state_ == State::kColon || is_key_) BeginElement(json);
    json += '"';
  }
  AppendToJsonString(text_, json);
  state_ = State::kFailed;
}

bool ValueReader::AcceptQuote(Cursor& in, bool is_key) {
  static constexpr Quote kQuotes[] = {{R"(<|"|>)", R"(<|"|>)", false},
                                      {R"(""")", R"(""")", true},
                                      {"\"", "\"", true},
                                      {"'''", "'''", true},
                                      {"'", "'", true},
                                      {"r\"", "\"", false},
                                      {"r'", "'", false}};
  for (const Quote& quote : kQuotes) {
    if (!in.AcceptText(quote.open)) continue;
    state_ = State::kString;
    quote_ = &quote;
    is_key_ = is_key;
    holds_string_ = is_key || (!options_.constrained && !schema_.Allows(kJsonString));
    return true;
  }
  return false;
}

bool ValueReader::AcceptClose(Cursor& in, std::string& json) {
  const bool may_be_missing =
      options_.is_arguments && open_.size() == 1 && state_ == State::kAfterValue;
  if (!in.AcceptText({&open_.back().close, 1}) && !(may_be_missing && in.Sees(options_.call_end))) {
    return false;
  }
  json += open_.back().is_object ? '}' : ']';
  open_.pop_back();
  follows_bare_string_ = false;
  EndValue();
  return true;
}

void ValueReader::BeginElement(std::string& json) {
  if (!open_.back().empty) json += ", ";
  open_.back().empty = false;
}

bool ValueReader::ReadValue(Cursor& in, std::string& json) {
  constexpr std::string_view kOpening = "{[(";
  constexpr std::string_view kClosing = "}])";
  if (const size_t at = kOpening.find(in.Peek().value_or('.')); at != std::string_view::npos) {
    if (open_.size() >= options_.max_depth) return false;
    const char bracket = *in.Take();
    const bool is_object =
        bracket == '{' || (bracket == '(' && options_.is_arguments && open_.empty());
    open_.push_back({kClosing[at], is_object, is_object ? schema_ : schema_.Item()});
    json += is_object ? '{' : '[';
    state_ = State::kElement;
  } else if (AcceptQuote(in, /*is_key=*/false)) {
    if (!holds_string_) json += '"';
    has_expected_string_ |= in_expected_member_;
  } else if (!in.starved()) {
    state_ = State::kWord;
  }
  return true;
}

bool ValueReader::ReadElement(Cursor& in, std::string& json) {
  if (AcceptClose(in, json) || in.starved()) return true;
  const Container& container = open_.back();
  if (!container.is_object) {
    BeginElement(json);
    schema_ = container.schema;
    state_ = State::kValue;
    return true;
  }
  if (AcceptQuote(in, /*is_key=*/true)) return true;
  if (!in.AcceptUntil(container.close == ')' ? "=:,\"<\n()" : ":,\"<\n{}")) return false;
  text_ = absl::StripTrailingAsciiWhitespace(in.captured());
  state_ = State::kColon;
  return true;
}

bool ValueReader::ReadColon(Cursor& in, std::string& json) {
  const bool is_expected = open_.back().schema.Expects(text_);
  // In `text:Dear Bob, note: call me`, the comma is likelier a part of the string than its end.
  if (follows_bare_string_ && !is_expected) return false;
  if (!in.AcceptText(":") && !in.AcceptText("=")) return false;
  follows_bare_string_ = false;
  if (open_.size() == 1) in_expected_member_ = is_expected;
  BeginElement(json);
  absl::StrAppend(&json, QuoteJson(text_), ": ");
  schema_ = open_.back().schema.Member(text_);
  text_.clear();
  has_key_ = true;
  state_ = State::kValue;
  return true;
}

bool ValueReader::ReadAfterValue(Cursor& in, std::string& json) {
  if (!in.AcceptText(",")) return AcceptClose(in, json);
  state_ = State::kElement;
  return true;
}

bool ValueReader::ReadString(Cursor& in, std::string& json) {
  if (in.AcceptText(quote_->close)) {
    if (is_key_) {
      state_ = State::kColon;
      return true;
    }
    ValueOptions inner = options_;
    inner.max_depth -= open_.size();
    json += holds_string_ ? ConvertText(std::exchange(text_, {}), schema_, inner) : "\"";
    EndValue();
    return true;
  }
  const size_t start = in.position();
  const std::optional<char> byte = in.Take();
  if (!byte) return false;
  std::string text(1, *byte);
  if (byte == '\\' && quote_->has_escapes)
    text = ReadEscape(in, options_.python_escapes || quote_->close[0] == '\'');
  if (in.starved()) {
    in.Rewind(start);
  } else if (holds_string_) {
    text_ += text;
  } else {
    AppendToJsonString(text, json);
  }
  return true;
}

bool ValueReader::IsBareString(std::string_view word) const {
  if (!options_.bare_strings || options_.constrained || !schema_.Allows(kJsonString)) return false;
  // A word such as `1 b=2` lacks a comma, and would swallow the next member.
  const bool has_member = word.find_first_of(":=", word.find_first_of(" \t;")) != word.npos;
  return !has_member && !word.empty() && word != "..." && word != "undefined";
}

bool ValueReader::ReadWord(Cursor& in, std::string& json) {
  const char byte = in.Peek().value_or('\n');
  if (in.starved()) return true;
  if (!absl::StrContains(",}])\n{[(<\"'", byte)) {
    text_ += *in.Take();
    return true;
  }
  const std::string_view word = absl::StripTrailingAsciiWhitespace(text_);
  if (const std::optional<Literal> literal = ParseLiteral(word)) {
    // JSON Schema takes 1.0 for an integer.
    const int types = literal->type | (literal->type == kJsonFraction ? kJsonInteger : 0);
    const bool is_string = !options_.constrained && literal->type != kJsonNull &&
                           schema_.RulesOut(types) && schema_.Allows(kJsonString);
    json += is_string ? QuoteJson(word) : literal->json;
  } else if (IsBareString(word)) {
    json += QuoteJson(word);
    follows_bare_string_ = true;
  } else {
    return false;
  }
  text_.clear();
  EndValue();
  return true;
}

std::optional<std::string> ReadWholeValue(std::string_view text, const ValueSchema& schema,
                                          const ValueOptions& options) {
  Cursor in(text, /*position=*/0, /*complete=*/true);
  std::string json;
  if (ValueReader(schema, options).Read(in, json) != Progress::kDone) return std::nullopt;
  in.SkipSpace();
  return in.Peek() ? std::nullopt : std::optional(std::move(json));
}

std::string ConvertText(std::string_view text, const ValueSchema& schema, ValueOptions options) {
  const std::string_view word = absl::StripAsciiWhitespace(text);
  if (schema.Lists(text)) return QuoteJson(text);
  if (!options.constrained && schema.Lists(word)) return QuoteJson(word);
  const bool may_be_string = schema.Allows(kJsonString);
  std::optional<Literal> value = ParseLiteral(word);
  if (word.starts_with('{') || word.starts_with('[') || (word.starts_with('(') && !may_be_string)) {
    options.is_arguments = false;
    options.bare_strings = false;
    if (std::optional<std::string> json = ReadWholeValue(word, schema, options))
      value = Literal{word[0] == '{' ? kJsonObject : kJsonArray, *std::move(json)};
  }
  if (!value) return QuoteJson(text);
  if (!may_be_string) {
    const bool is_flag =
        (word == "0" || word == "1") && schema.Allows(kJsonBoolean) && !schema.Allows(kJsonInteger);
    if (is_flag) return word == "1" ? "true" : "false";
    return std::move(value->json);
  }
  // Text such as 007 or +49123 is likelier a string than a number. Chat templates write constants
  // as Python does, but a grammar allows only JSON.
  const bool is_plain = options.constrained
                            ? ParseJson(word, {.strict = true}).ok()
                            : value->json == word || value->type >= kJsonArray || word == "True" ||
                                  word == "False" || word == "None";
  return is_plain && schema.Allows(value->type) ? std::move(value->json) : QuoteJson(text);
}

}  // namespace shardwell
