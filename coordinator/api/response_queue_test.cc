// Tests what a client that has fallen behind is sent.
#include "coordinator/api/response_queue.h"

#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/testing/testing.h"

namespace shardwell {
namespace {

constexpr int kChoices = 3;

// Returns a stream's message number `n`. The choices take turns, and token t has the id t, the text
// "t," and the logprob -t.
CompactResponse Message(int n, int messages) {
  const int token = n / kChoices;
  CompactResponse response;
  v1::Choice& choice = *response.message.add_choices();
  choice.set_index(n % kChoices);
  choice.set_first_token_index(token);
  choice.add_token_ids(token);
  choice.set_text(absl::StrCat(token, ","));
  rank::Logprobs logprobs;
  logprobs.set_chosen(static_cast<float>(-token));
  logprobs.add_top_tokens(token + 1);
  logprobs.add_top_values(-1);
  response.choice_logprobs.emplace_back().Append(logprobs);
  response.message.mutable_usage_so_far()->set_completion_tokens(n + 1);
  if (n + 1 == messages) *response.message.mutable_usage() = response.message.usage_so_far();
  return response;
}

// Pushes a whole stream, with a Pop after every `pop_period` messages, and returns all that is
// popped.
std::vector<CompactResponse> PassThrough(bool stream, int messages, int pop_period) {
  ResponseQueue queue(stream);
  std::vector<CompactResponse> sent;
  for (int n = 0; n < messages; ++n) {
    queue.Push(Message(n, messages));
    if ((n + 1) % pop_period == 0 && queue.has_next()) sent.push_back(queue.Pop());
  }
  while (queue.has_next()) sent.push_back(queue.Pop());
  EXPECT_EQ(queue.bytes(), 0);
  return sent;
}

// Expects `part` to continue its choice at token `next`, and advances `next` over it.
void ExpectContinues(const v1::Choice& part, const ScoredTokens& scored, int& next) {
  EXPECT_EQ(part.first_token_index(), next);
  ASSERT_EQ(scored.size(), part.token_ids_size());
  std::string text;
  for (size_t i = 0; i < scored.size(); ++i, ++next) {
    ASSERT_EQ(scored[i].chosen.token, next);
    ASSERT_EQ(scored[i].chosen.logprob, -next);
    ASSERT_EQ(scored[i].top.size(), 1);
    ASSERT_EQ(scored[i].top[0].token, next + 1);
    absl::StrAppend(&text, next, ",");
  }
  EXPECT_EQ(part.text(), text);
}

TEST(ResponseQueueTest, AClientThatKeepsUpGetsEveryMessageAsItIs) {
  EXPECT_EQ(PassThrough(/*stream=*/true, /*messages=*/3000, /*pop_period=*/1).size(), 3000);
}

TEST(ResponseQueueTest, AClientThatLagsGetsTheSameTokensInFewerMessagesOfBoundedSize) {
  for (const int pop_period : {7, 100, 10000}) {
    const std::vector<CompactResponse> sent = PassThrough(/*stream=*/true, 9000, pop_period);
    EXPECT_LT(sent.size(), 9000 / pop_period + 150);
    std::vector<int> next(kChoices);
    for (const CompactResponse& response : sent) {
      const v1::Choice& part = response.message.choices(0);
      EXPECT_LE(part.token_ids_size(), 128);
      ExpectContinues(part, response.scored_choice(0), next[part.index()]);
      EXPECT_EQ(response.message.usage_so_far().completion_tokens(),
                std::reduce(next.begin(), next.end()));
      EXPECT_EQ(response.message.has_usage(), &response == &sent.back());
    }
    EXPECT_THAT(next, testing::Each(3000));
  }
}

TEST(ResponseQueueTest, AnUnstreamedAnswerIsOneMessageAtTheEnd) {
  const std::vector<CompactResponse> sent = PassThrough(/*stream=*/false, 900, /*pop_period=*/1);
  ASSERT_EQ(sent.size(), 1);
  for (int i = 0; i < kChoices; ++i) {
    int next = 0;
    ExpectContinues(sent[0].message.choices(i), sent[0].scored_choice(i), next);
    EXPECT_EQ(next, 300);
  }
}

}  // namespace
}  // namespace shardwell
