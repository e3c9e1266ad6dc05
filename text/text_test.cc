// Ids and decoded text are checked against `tokenizers` in tests/test_tokenizer.py.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/testing.h"
#include "text/stop_matcher.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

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

TEST(StopMatcherTest, ReleasesWhatWasNoStop) {
  StopMatcher matcher(std::vector<std::string>{"éa", "xyz"});
  EXPECT_THAT(Stream(matcher, {"é", "è", "xy"}), ElementsAre("", "éè", ""));
  EXPECT_EQ(matcher.Finish(), "xy");
  EXPECT_EQ(matcher.matched(), "");
}

TEST(StopMatcherTest, PassesOverStopsUntilArmed) {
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

// A field in `more` replaces one of the same name.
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
  EXPECT_THAT(Unwrap(TokenizerWith(R"("version": "1.0")")).Encode("\xFF", true),
              FailsWith("not valid UTF-8"));
}

}  // namespace
}  // namespace shardwell
