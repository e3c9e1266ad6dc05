// Tests EncodeOptions by comparing with plain encoding, which tests/api/test_tokenizer.py compares
// with `tokenizers`.
#include <algorithm>
#include <iterator>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "base/testing/testing.h"
#include "base/utf8.h"
#include "text/tokenizer/tokenizer.h"

namespace shardwell {
namespace {

using Ids = std::vector<TokenId>;

// Returns a tokenizer with the JSON members in `stages`, and the members of `model`. It has a token
// for each character of the byte-level alphabet, and for runs of up to 16 of a few characters.
Tokenizer Make(std::string_view stages, std::string_view model = "") {
  JsonObject vocabulary = {{"<unk>", 0}, {"▁", 1}, {" ", 2}};
  const auto add = [&](const std::string& token) { vocabulary.emplace(token, vocabulary.size()); };
  for (char32_t c = '!'; c < 256 + 68; ++c) {
    std::string token;
    AppendUtf8(c, token);
    add(token);
  }
  JsonArray merges;
  for (std::string run : {"a", "Ġ", "▁", "é"}) {
    for (int i = 0; i < 4; ++i, run += run) {
      merges.push_back(JsonArray{run, run});
      add(run + run);
    }
  }
  add("<0xCC>");
  add("<0xA3>");
  add("<0x81>");
  return Unwrap(Tokenizer::FromJson(absl::StrCat(
      R"({"decoder": {"type": "Fuse"}, "model": {)", model, R"("vocab": )", DumpJson(vocabulary),
      R"(, "merges": )", DumpJson(merges), R"(}, "post_processor": {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {}}, {"SpecialToken": {"id": "s"}}],
      "special_tokens": {"s": {"ids": [0]}}}, )",
      stages, "}")));
}

// These tokenizers discard no text.
std::vector<Tokenizer> CommonTokenizers() {
  constexpr std::string_view kFallback = R"("byte_fallback": true, "unk_token": "<unk>", )";
  return {Make(R"("pre_tokenizer": {"type": "ByteLevel"})", R"("ignore_merges": true, )"),
          Make(R"("normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "ByteLevel"},
                  "added_tokens": [{"id": 900, "content": "<r>", "rstrip": true},
                                   {"id": 901, "content": "<l>", "lstrip": true}])"),
          Make(R"("normalizer": {"type": "Sequence", "normalizers": [
                    {"type": "Prepend", "prepend": "▁"},
                    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})",
               kFallback),
          Make(R"("pre_tokenizer": {"type": "Metaspace", "replacement": "▁"})", kFallback)};
}

// Each of these can turn some long text into very few tokens.
std::vector<Tokenizer> ShrinkingTokenizers() {
  return {
      Make(R"("normalizer": {"type": "NFKC"})"),
      Make(R"("normalizer": {"type": "NFD"})", R"("unk_token": "<unk>", "fuse_unk": true, )"),
      Make(R"("normalizer": {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "})"),
      Make(R"("normalizer": {"type": "Replace", "pattern": {"String": "a"}, "content": ""})"),
      Make(R"("pre_tokenizer": {"type": "Split", "pattern": {"String": " "},
                                "behavior": "Removed"})"),
      Make(
          R"("added_tokens": [{"id": 900, "content": "<r>", "rstrip": true, "normalized": true}])"),
      Make(R"("added_tokens": [{"id": 900, "content": "bcdbcdbcdbcd", "normalized": true}])")};
}

std::string Repeated(std::string_view unit, size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += unit;
  return text;
}

void ExpectExactLimits(const Tokenizer& tokenizer, const std::string& text) {
  SCOPED_TRACE(text.substr(0, 40));
  const Ids all = Unwrap(tokenizer.Encode(text, /*add_special_tokens=*/true));
  const auto encode = [&](size_t max_tokens, size_t keep_last) {
    return Unwrap(tokenizer.Encode(
        text, {.add_special_tokens = true, .max_tokens = max_tokens, .keep_last = keep_last}));
  };
  EXPECT_EQ(encode(all.size(), SIZE_MAX), all);
  EXPECT_GE(encode(all.size() - 1, SIZE_MAX).size(), all.size());
  const size_t kept = std::min<size_t>(all.size(), 7);
  EXPECT_EQ(encode(7, 7), Ids(all.end() - kept, all.end()));
  const EncodeOptions first{.add_special_tokens = true, .max_tokens = 7, .keep_first = 7};
  EXPECT_EQ(Unwrap(tokenizer.Encode(text, first)), Ids(all.begin(), all.begin() + kept));
}

TEST(TokenizerLimitsTest, ATextThatJustFitsIsNeverRefused) {
  const std::vector<std::string> units = {"a",   " ",   "e\u0301", "é",  "日",
                                          "bcd", "<r>", "<l>",     "\n", "\u0323\u0301"};
  std::vector<Tokenizer> tokenizers = CommonTokenizers();
  std::ranges::move(ShrinkingTokenizers(), std::back_inserter(tokenizers));
  for (const Tokenizer& tokenizer : tokenizers) {
    for (int i = 0; i < 6; ++i) {
      ExpectExactLimits(tokenizer, "<r>" + Repeated(units[i], 70'000) + "<l>");
    }
    for (int i = 0; i < 100; ++i) {
      std::mt19937 random(i);
      std::string text;
      for (int part = 0; part < i % 10; ++part)
        text += Repeated(units[random() % units.size()], random() % 40);
      ExpectExactLimits(tokenizer, text);
    }
  }
}

absl::Status RefuseMemory(size_t /*bytes*/) { return absl::ResourceExhaustedError("no memory"); }

TEST(TokenizerLimitsTest, AnOversizedTextIsRefusedWithoutReservingMemory) {
  const std::vector<Tokenizer> tokenizers = CommonTokenizers();
  for (const char* unit : {"a", " ", "some words. ", "\u0323\u0301", "<r>"}) {
    const std::string text = Repeated(unit, 2 << 20);
    for (const Tokenizer& tokenizer : tokenizers) {
      const auto ids = tokenizer.Encode(text, {.max_tokens = 4096, .reserve_memory = RefuseMemory});
      ASSERT_OK(ids) << unit;
      EXPECT_GT(ids->size(), 4096);
    }
  }
}

TEST(TokenizerLimitsTest, OnlyTheIdsThatAreKeptTakeMemory) {
  const std::string text = Repeated("some words. ", 1 << 19);
  const Tokenizer tokenizer = Make(R"("pre_tokenizer": null)");
  EXPECT_OK(tokenizer.Encode(text, {.keep_first = 100, .reserve_memory = RefuseMemory}));
  EXPECT_OK(tokenizer.Encode(text, {.keep_last = 100, .reserve_memory = RefuseMemory}));
  EXPECT_THAT(tokenizer.Encode(text, {.reserve_memory = RefuseMemory}), FailsWith("no memory"));

  std::vector<size_t> totals;
  const auto record = [&totals](size_t bytes) {
    totals.push_back(bytes);
    return absl::OkStatus();
  };
  const Ids ids = Unwrap(tokenizer.Encode(text, {.reserve_memory = record}));
  EXPECT_GE(totals.back(), ids.capacity() * sizeof(TokenId));
  EXPECT_LT(totals.size(), 10);
}

TEST(TokenizerLimitsTest, APatternGetsALargeStackOnlyForATextThatNeedsIt) {
  const Tokenizer tokenizer = Make(R"("pre_tokenizer": {"type": "Split", "behavior": "Removed",
                                                        "pattern": {"Regex": "(a|bc)+d"}})");
  const auto text = [](size_t bytes) { return Repeated("abc", bytes) + "d<"; };
  EXPECT_EQ(Unwrap(tokenizer.Encode(text(300'000), /*add_special_tokens=*/false)).size(), 1);
  EXPECT_THAT(tokenizer.Encode(text(300'000), {.reserve_memory = RefuseMemory}),
              FailsWith("no memory"));
  EXPECT_OK(tokenizer.Encode(text(300), {.reserve_memory = RefuseMemory}));
}

}  // namespace
}  // namespace shardwell
