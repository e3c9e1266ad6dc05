// A slow token mask, on the real engine and two real ranks that draft with an MTP module.
#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "base/mix.h"
#include "base/testing/testing.h"
#include "base/testing/wait.h"
#include "tests/cluster/in_process.h"

namespace shardwell {
namespace {

// A grammar whose mask is a hash of the output's length.
std::vector<std::string> MasksAt(size_t length, size_t drafts) {
  std::vector<std::string> masks(drafts + 1, std::string(MaskBytes(kTinyVocab), 0));
  for (size_t i = 0; i < masks.size(); ++i) {
    for (size_t byte = 0; byte < kTinyVocab / 8; ++byte) {
      masks[i][byte] = static_cast<char>(Mix(length + i, byte));
    }
  }
  return masks;
}

// The tokens and logprobs that one sequence gets, as text.
struct Answer {
  std::string text;
  std::atomic<bool> ended = false;
};

void Submit(Engine& engine, MaskSource masks, Answer& answer) {
  SequenceSpec spec{.id = SequenceId{engine.NewSequenceIds(1)},
                    .tokens = SequenceTokens(std::vector<TokenId>(120, 5)),
                    .max_length = 170,
                    .masks = std::move(masks)};
  spec.sampling.set_temperature(1);
  spec.sampling.set_top_p(1);
  spec.sampling.set_repetition_penalty(1.2F);
  spec.sampling.set_logprobs(2);
  spec.sampling.set_constrained(spec.masks != nullptr);
  engine.Submit({spec}, [&answer](const absl::StatusOr<SequenceOutput>& output) {
    CHECK_OK(output);
    for (size_t i = 0; i < output->tokens.size(); ++i) {
      answer.text += std::to_string(output->tokens[i]) + output->logprobs[i].SerializeAsString();
    }
    answer.ended = output->finish != Finish::kNone;
  });
}

std::string Generate(Engine& engine, MaskSource masks) {
  Answer answer;
  Submit(engine, std::move(masks), answer);
  WaitUntil([&] { return answer.ended.load(); });
  return answer.text;
}

class SlowMasksTest : public testing::TestWithParam<TinyLayer> {};
INSTANTIATE_TEST_SUITE_P(Models, SlowMasksTest,
                         testing::Values(TinyLayer::kSliding, TinyLayer::kRecurrent));

TEST_P(SlowMasksTest, AWholeRequestRunsDuringEachSlowMaskAndNoTokenOrLogprobChanges) {
  // The mask for the first token, and for the first at or after each further mark, is held up.
  constexpr int kMarks = 4;
  constexpr size_t kTokensBetweenMarks = 12;
  std::atomic<int> held = 0;
  std::atomic<int> released = 0;
  const auto fast = [](int first, std::span<const TokenId> output,
                       std::span<const TokenId> drafts) {
    return MasksAt(first + output.size(), drafts.size());
  };
  const auto slow = [&](int first, std::span<const TokenId> output,
                        std::span<const TokenId> drafts) {
    if (held < kMarks && first + output.size() >= held * kTokensBetweenMarks) {
      ++held;
      WaitUntil([&] { return released == held; });
    }
    return fast(first, output, drafts);
  };
  Engine engine(TinyCluster(2, 1, MakeTempDirectory(), GetParam()), IgnoredEvents());
  InProcessWorker first(engine);
  InProcessWorker second(engine);
  WaitUntil([&] { return engine.ready(); });
  const std::string plain = Generate(engine, nullptr);

  Answer answer;
  Submit(engine, slow, answer);
  for (int mark = 1; mark <= kMarks; ++mark) {
    WaitUntil([&] { return held == mark; });
    if (mark == kMarks) second.BreakStream();
    EXPECT_EQ(Generate(engine, nullptr), plain);
    released = mark;
  }
  WaitUntil([&] { return answer.ended.load(); });
  EXPECT_EQ(answer.text, Generate(engine, fast));
  EXPECT_NE(answer.text, plain);
  EXPECT_GT(engine.Describe().drafted_tokens(), 0);
  engine.Stop();
}

}  // namespace
}  // namespace shardwell
