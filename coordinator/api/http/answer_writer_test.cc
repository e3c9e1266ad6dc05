// Tests the parts of the writers whose cases a server's answers reach only by chance.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/testing/testing.h"
#include "coordinator/api/http/answer_blocks.h"
#include "coordinator/api/http/lazy_json.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

TEST(LazyJsonTest, ALongStringIsCutOnlyBetweenCharacters) {
  for (int shift = 0; shift < 11; ++shift) {
    std::string text(shift, 'a');
    for (int i = 0; i < 3000; ++i) text += "é\"€\n😀";
    LazyJson json = LazyJson::String(text);
    std::string written;
    while (!json.empty()) written += json.Read(1000);
    EXPECT_EQ(Unwrap(ParseJson(written)), Json(text));
  }
}

TEST(LazyJsonTest, AStringHasOnlyWhatItsTextHadAtFirst) {
  std::string text = "first";
  LazyJson json = LazyJson::String(text);
  text.append(100'000, 'x');
  EXPECT_EQ(json.Read(100), R"("first")");
}

// Returns the pieces' texts, with a bar before each that begins a block.
std::vector<std::string> Split(BlockSplitter& splitter, const v1::Choice& choice) {
  std::vector<std::string> texts;
  for (const BlockPiece& piece : splitter.Split(choice))
    texts.push_back(absl::StrCat(piece.begins_block ? "|" : "", piece.text));
  return texts;
}

TEST(BlockSplitterTest, TextNeverComesInTheMiddleOfACall) {
  BlockSplitter splitter(/*include_reasoning=*/true);
  v1::Choice choice;
  choice.set_reasoning("why");
  choice.set_text("before");
  v1::ToolCall& first = *choice.add_tool_calls();
  first.set_id("1");
  first.set_arguments("{");
  EXPECT_THAT(Split(splitter, choice), ElementsAre("|why", "|before", "|{"));

  choice.Clear();
  choice.set_text("between");
  choice.add_tool_calls()->set_arguments("}");
  choice.add_tool_calls()->set_id("2");
  EXPECT_THAT(Split(splitter, choice), ElementsAre("}", "|between", "|"));

  choice.Clear();
  choice.set_text("after");
  EXPECT_THAT(Split(splitter, choice), ElementsAre("|after"));
  EXPECT_THAT(Split(splitter, choice), ElementsAre("after"));
}

}  // namespace
}  // namespace shardwell
