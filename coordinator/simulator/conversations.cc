#include "coordinator/simulator/conversations.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "absl/log/check.h"
#include "coordinator/simulator/simulator.h"

namespace shardwell {
namespace {

constexpr int kGroups = 4;
constexpr int kTurns = 8;
constexpr int kConversationsEach = 3;

struct User {
  std::vector<TokenId> history;
  SimulatedStream* stream = nullptr;
  int turns = 0;
  absl::Time next_turn;
};

class Traffic {
 public:
  Traffic(const Conversations& options, uint64_t seed)
      : options_(options),
        // A pool holds twice its share of the conversations that are going on.
        sim_({.size = 1,
              .groups = kGroups,
              .pages = options.at_once * (options.system_tokens + 2048) / kPageTokens / 2,
              .max_sequences = 128,
              .max_batched_tokens = 2048,
              .use_store = false,
              .null_model = true},
             seed),
        users_(options.at_once) {}

  RoutingOutcome Run() {
    for (int i = 0; i < kGroups; ++i) sim_.Start();
    sim_.RunFor(absl::Seconds(2));
    AppendRandomTokens(options_.system_tokens, system_);
    CHECK(sim_.RunUntil([this] {
      return std::ranges::count_if(users_, std::bind_front(&Traffic::AdvanceUser, this)) == 0;
    }));
    const v1::ServerStatus status = sim_.Status();
    int64_t busiest = 0;
    for (const v1::GroupStatus& group : status.groups()) {
      busiest = std::max(busiest, group.prompt_tokens());
    }
    return {static_cast<double>(status.radix_hit_tokens()) / static_cast<double>(best_hit_tokens_),
            static_cast<double>(busiest * kGroups) / static_cast<double>(status.prompt_tokens())};
  }

 private:
  void AppendRandomTokens(int tokens, std::vector<TokenId>& text) {
    while (tokens-- > 0) text.push_back(sim_.world().Below(kFakeVocab));
  }

  // Collects the user's answer if it is complete, and sends the next turn when that is due. Returns
  // false once the user has had all their turns.
  bool AdvanceUser(User& user) {
    FakeWorld& world = sim_.world();
    if (user.stream != nullptr) {
      if (!user.stream->end) return true;
      user.history.insert(user.history.end(), user.stream->tokens.begin(),
                          user.stream->tokens.end());
      user.stream = nullptr;
      user.next_turn = world.clock.now + absl::Milliseconds(world.Below(2000));
    }
    if (user.turns == kTurns * kConversationsEach) return false;
    if (world.clock.now < user.next_turn) return true;
    const bool begins_conversation = user.turns++ % kTurns == 0;
    if (begins_conversation) user.history = system_;
    // The last token of an answer is never computed.
    const size_t known = begins_conversation ? system_.size() : user.history.size() - 1;
    if (!sim_.streams().empty()) {
      best_hit_tokens_ += static_cast<int64_t>(known / kPageTokens * kPageTokens);
    }
    AppendRandomTokens(20 + world.Below(160), user.history);
    const auto length = static_cast<int>(user.history.size());
    user.stream = sim_.Submit(
        {.tokens = SequenceTokens(user.history), .max_length = length + 20 + world.Below(200)})[0];
    return true;
  }

  const Conversations options_;
  Simulator sim_;
  std::vector<User> users_;
  std::vector<TokenId> system_;
  // The tokens that would have been hits in one pool without a limit.
  int64_t best_hit_tokens_ = 0;
};

}  // namespace

RoutingOutcome SimulateConversations(const Conversations& traffic, uint64_t seed) {
  return Traffic(traffic, seed).Run();
}

}  // namespace shardwell
