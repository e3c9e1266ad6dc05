// Unit tests of stop strings, UTF-8 streams and bad inputs, and property tests of the parsers. Ids
// and decoded text are checked against `tokenizers` in tests/api/test_tokenizer.py.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/testing/garble.h"
#include "base/testing/testing.h"
#include "base/utf8.h"
#include "text/answer/answer_properties.h"
#include "text/answer/stop_matcher.h"
#include "text/chat/jinja/template.h"
#include "text/properties.h"
#include "text/tokenizer/tokenizer.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> Stream(StopMatcher& matcher, const std::vector<std::string>& pieces) {
  std::vector<std::string> out;
  out.reserve(pieces.size());
  for (const std::string& piece : pieces) out.push_back(matcher.Add(piece));
  return out;
}

TEST(StopMatcherTest, StreamsNoPartOfAStop) {
  StopMatcher matcher(std::vector<std::string>{"DEFGHIJ"});
  EXPECT_THAT(Stream(matcher, {"ABC", "DEF", "G", "HI", "J!"}), ElementsAre("ABC", "", "", "", ""));
  EXPECT_EQ(matcher.matched(), "DEFGHIJ");
}

TEST(StopMatcherTest, FindsAStopThatOverlapsAFalseStart) {
  StopMatcher matcher(std::vector<std::string>{"aab"});
  EXPECT_THAT(Stream(matcher, {"a", "a", "a", "b"}), ElementsAre("", "", "a", ""));
  EXPECT_EQ(matcher.matched(), "aab");
}

TEST(StopMatcherTest, ReleasesHeldTextThatDidNotMatch) {
  StopMatcher matcher(std::vector<std::string>{"éa", "xyz"});
  EXPECT_THAT(Stream(matcher, {"é", "è", "xy"}), ElementsAre("", "éè", ""));
  EXPECT_EQ(matcher.Finish(), "xy");
  EXPECT_EQ(matcher.matched(), "");
}

TEST(StopMatcherTest, IgnoresStopsUntilArmed) {
  StopMatcher matcher(std::vector<std::string>{"b", "ab"});
  EXPECT_EQ(matcher.Add("ab", /*armed=*/false), "ab");
  EXPECT_EQ(matcher.Add("cabd"), "c");
  EXPECT_EQ(matcher.matched(), "ab");
}

TEST(Utf8StreamTest, WaitsForWholeCharacters) {
  Utf8Stream stream;
  EXPECT_EQ(stream.Append("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.Append("\x98"), "");
  EXPECT_EQ(stream.Append("\x80\x80"), "😀\uFFFD");
  EXPECT_EQ(stream.Append("\xE2\x82"), "");
  EXPECT_EQ(stream.Finish(), "\uFFFD");
}

TEST(Utf8StreamTest, ReplacesAsTheUnicodeStandardsExampleDoes) {
  EXPECT_EQ(ToValidUtf8("\x61\xF1\x80\x80\xE1\x80\xC2\x62\x80\x63\x80\xBF\x64"),
            "a\uFFFD\uFFFD\uFFFDb\uFFFDc\uFFFD\uFFFDd");
  EXPECT_EQ(ToValidUtf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
}

// Loads a minimal tokenizer with the JSON members in `more`, which replace any of the same name.
absl::StatusOr<Tokenizer> TokenizerWith(std::string_view more) {
  return Tokenizer::FromJson(absl::StrCat(
      R"({"model": {"vocab": {"a": 0}, "merges": []}, "decoder": {"type": "Fuse"}, )", more, "}"));
}

TEST(TokenizerTest, RefusesUnknownComponentsByName) {
  EXPECT_THAT(TokenizerWith(R"("model": {"type": "Unigram"})"), FailsWith("`Unigram`"));
  EXPECT_THAT(TokenizerWith(R"("normalizer": {"type": "Precompiled"})"), FailsWith("Precompiled"));
  EXPECT_THAT(TokenizerWith(R"("pre_tokenizer": {"type": "Whitespace"})"), FailsWith("Whitespace"));
  EXPECT_THAT(TokenizerWith(R"("post_processor": {"type": "BertProcessing"})"), FailsWith("Bert"));
  EXPECT_THAT(TokenizerWith(R"("decoder": {"type": "CTC"})"), FailsWith("`CTC`"));
  EXPECT_THAT(TokenizerWith(R"("model": {"vocab": {}, "merges": [], "dropout": 0.1})"),
              FailsWith("dropout"));
}

TEST(TokenizerTest, RefusesBrokenFilesAndText) {
  EXPECT_THAT(TokenizerWith(R"("model": {"vocab": {"a": -1}, "merges": []})"), FailsWith("id -1"));
  EXPECT_THAT(TokenizerWith(R"("model": {"vocab": {"a": 0}, "merges": ["a a"]})"),
              FailsWith("merge \"a a\""));
  EXPECT_THAT(
      Unwrap(TokenizerWith(R"("version": "1.0")")).Encode("\xFF", /*add_special_tokens=*/true),
      FailsWith("not valid UTF-8"));
}

// The expected ids are those of `tokenizers`.
TEST(TokenizerTest, AWordAfterARemovedDelimiterDoesNotStartTheText) {
  const Tokenizer tokenizer = Unwrap(TokenizerWith(R"(
      "model": {"vocab": {"a": 0, "▁": 1}, "merges": []},
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
        {"type": "Split", "pattern": {"String": " "}, "behavior": "Removed"},
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}]})"));
  EXPECT_THAT(Unwrap(tokenizer.Encode("a a", /*add_special_tokens=*/false)), ElementsAre(1, 0, 0));
  EXPECT_THAT(Unwrap(tokenizer.Encode(" a", /*add_special_tokens=*/false)), ElementsAre(0));
}

// Runs `check` on the samples and on random mutations of them. Some mutations must be accepted and
// some refused, or they do not exercise the parser's edge cases.
void CheckMutatedSamples(std::span<const std::string_view> samples,
                         bool (*check)(std::string_view)) {
  constexpr int kTries = 20000;
  for (const std::string_view sample : samples) EXPECT_TRUE(check(sample)) << sample;
  int passed = 0;
  for (int seed = 0; seed < kTries; ++seed) passed += check(Garbled(samples, seed)) ? 1 : 0;
  EXPECT_GT(passed, kTries / 4);
  EXPECT_LT(passed, kTries * 9 / 10);
}

TEST(PropertyTest, Templates) { CheckMutatedSamples(SampleTemplates(), CheckTemplate); }
TEST(PropertyTest, Answers) { CheckMutatedSamples(SampleAnswers(), CheckAnswer); }
TEST(PropertyTest, Tokenizers) {
  CheckMutatedSamples(SampleTokenizerFiles(), [](std::string_view input) {
    CheckRoundTrip(input);
    return CheckTokenizerFile(input);
  });
}

TEST(TemplateTest, NoNestingOverflowsTheStack) {
  const auto repeated = [](const std::string& part) {
    std::string text;
    for (int i = 0; i < 50000; ++i) text += part;
    return text;
  };
  for (const char* part : {"(", "[", "-", "not ", "x if x else ", "x|f("}) {
    EXPECT_THAT(jinja::Template::Parse("{{" + repeated(part) + "x" + repeated(")") + "}}"),
                FailsWith("deeper than"));
  }
  for (const char* part : {".a", "[0]", "()", "|f", " if x"}) {
    EXPECT_THAT(jinja::Template::Parse("{{x" + repeated(part) + "}}"), FailsWith("deeper than"));
  }
  EXPECT_THAT(jinja::Template::Parse(repeated("{%if x%}")), FailsWith("deeper than"));
  EXPECT_EQ(Unwrap(Unwrap(jinja::Template::Parse("{{0" + repeated("+1") + "}}")).Render({})),
            "50000");
}

TEST(TemplateTest, TheParsersMemoryCountsInFromJson) {
  const jinja::Template count =
      Unwrap(jinja::Template::Parse("{{ ('[' ~ '0,' * n ~ '0]') | from_json | length }}"));
  EXPECT_EQ(Unwrap(count.Render({{"n", jinja::Int{999}}})), "1000");
  // The list itself would take 128 MB, which is within the budget.
  EXPECT_THAT(count.Render({{"n", jinja::Int{4'000'000}}}), FailsWith("needs more than"));
}

TEST(TemplateTest, DictsOfAnySizeKeepTheLastValueOfARepeatedKey) {
  for (const int keys : {2, 20}) {
    jinja::Pairs pairs;
    for (int i = 0; i <= keys; ++i) pairs.emplace_back(absl::StrCat("k", i % keys), jinja::Int{i});
    const auto show = jinja::Template::Parse("{{ d | length }} {{ d.k0 }} {{ d.k1 }} {{ d.k }}.");
    EXPECT_EQ(Unwrap(Unwrap(show).Render({{"d", pairs}})), absl::StrCat(keys, " ", keys, " 1 ."));
  }
}

}  // namespace
}  // namespace shardwell
