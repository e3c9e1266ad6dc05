// Tests failover and changes of size with all the real threads of the coordinator and the workers
// in one process, so that the sanitizers can watch them.
#include <array>
#include <atomic>
#include <future>
#include <list>
#include <optional>
#include <thread>

#include "absl/strings/str_format.h"
#include "base/mix.h"
#include "base/testing/testing.h"
#include "base/testing/wait.h"
#include "coordinator/api/inference_service.h"
#include "tests/cluster/in_process.h"

namespace shardwell {
namespace {

constexpr int kRequests = 8;

// Receives an unstreamed answer.
struct PromisedAnswer final : Responder {
  bool Send(CompactResponse response, std::function<void()> /*resume*/) override {
    answer.set_value(std::move(response));
    return true;
  }
  void SendError(const absl::Status& error) override { answer.set_value(error); }

  std::promise<absl::StatusOr<CompactResponse>> answer;
};

// Sends request `number`, and returns its choices and logprobs as text. With `abandon`, it cancels
// the request at once and returns an empty string.
std::string Generate(InferenceService& service, int number, const std::string& salt,
                     bool abandon = false) {
  v1::GenerateRequest request;
  for (int i = 0; i < 100 + 20 * number; ++i)
    request.add_prompt_token_ids((i * i + number / 2) % kTinyVocab);
  request.set_max_tokens(40);
  request.set_seed(number);
  request.set_n(1 + number % 2);
  request.set_logprobs(1);
  request.set_cache_salt(salt);
  const auto responder = std::make_shared<PromisedAnswer>();
  const auto report_end = Unwrap(service.Start(
      request,
      {.memory = std::make_shared<MemoryReservation>(service.budget()), .responder = responder}));
  if (abandon) {
    report_end(/*sent_whole=*/false);
    return "";
  }
  const CompactResponse answer = Unwrap(responder->answer.get_future().get());
  report_end(/*sent_whole=*/true);
  std::string text;
  for (int i = 0; i < answer.message.choices_size(); ++i) {
    text += answer.message.choices(i).SerializeAsString();
    const ScoredTokens scored = answer.scored_choice(i);
    for (size_t at = 0; at < scored.size(); ++at) {
      absl::StrAppendFormat(&text, " %a %d %a", scored[at].chosen.logprob, scored[at].top[0].token,
                            scored[at].top[0].logprob);
    }
  }
  return text;
}

// Runs a cluster under clients that repeat their requests, and expect the same answer every time.
class FailoverTest : public testing::Test {
 protected:
  void Start(const ClusterOptions& options, int workers) {
    engine_.emplace(options, IgnoredEvents());
    model_.info.set_vocab_size(kTinyVocab);
    model_.info.set_max_model_len(400);
    model_.info.set_max_logprobs(1);
    service_.emplace(model_, adapters_, *engine_, budget_, /*log_requests=*/false,
                     /*tracer=*/nullptr);
    for (int i = 0; i < workers; ++i) workers_.emplace_back(*engine_);
    WaitUntil([&] { return engine_->ready(); });
    for (int i = 0; i < kRequests; ++i) expected_[i] = Generate(*service_, i, "plain");
    for (int i = 0; i < kRequests; ++i) {
      clients_.emplace_back([this, i](const std::stop_token& stop) {
        for (; !stop.stop_requested(); ++rounds_[i]) {
          Generate(*service_, i, "abandoned", /*abandon=*/true);
          EXPECT_EQ(Generate(*service_, i, absl::StrCat(rounds_[i] / 3)), expected_[i]);
        }
      });
    }
  }

  // Every client must progress between faults. The coordinator blames a request that meets repeated
  // faults with no token in between.
  void AwaitProgress() {
    for (std::atomic<int>& round : rounds_)
      WaitUntil([&round, before = round.load()] { return round > before; });
  }

  void TearDown() override {
    for (std::jthread& client : clients_) client.request_stop();
    clients_.clear();
    engine_->Stop();
  }

  MemoryBudget budget_{size_t{1} << 30};
  ServedModel model_;
  AdapterRegistry adapters_{AdapterRegistry::Options{}};
  std::optional<Engine> engine_;
  std::optional<InferenceService> service_;
  std::list<InProcessWorker> workers_;
  std::array<std::string, kRequests> expected_;
  std::array<std::atomic<int>, kRequests> rounds_{};
  std::vector<std::jthread> clients_;
};

TEST_F(FailoverTest, StreamsBreakAndRanksLeaveUnderLoad) {
  Start(TinyCluster(/*size=*/2, /*groups=*/2, MakeTempDirectory()), /*workers=*/5);
  for (int fault = 0; fault < 12 || engine_->Describe().recoveries() < 4; ++fault) {
    InProcessWorker& victim =
        *std::next(workers_.begin(), static_cast<int>(Mix(0, fault) % workers_.size()));
    if (fault % 4 == 3) {
      victim.Leave();
    } else {
      victim.BreakStream();
    }
    AwaitProgress();
  }
  const v1::ServerStatus status = engine_->Describe();
  EXPECT_GT(status.resumed_tokens(), status.recomputed_tokens());
  EXPECT_GT(status.drafted_tokens(), 0);
}

TEST_F(FailoverTest, GroupsShrinkGrowAndResizeUnderLoad) {
  ClusterOptions options = TinyCluster(/*size=*/3, /*groups=*/1, MakeTempDirectory());
  options.min_size = 1;
  options.timeouts.grow_delay = absl::ZeroDuration();
  Start(options, /*workers=*/3);
  // The group shrinks before the worker has attached again, and then grows with it.
  workers_.front().BreakStream();
  WaitUntil([&] {
    const v1::GroupStatus group = engine_->Describe().groups(0);
    return group.epoch() == 3 && group.state() == "ready" && group.size() == 3;
  });
  for (const auto [ranks, groups] : {Sizes{1, 3}, {2, 1}, {3, 1}}) {
    AwaitProgress();
    ASSERT_OK(engine_->Resize(ranks, groups));
    WaitUntil([&] { return !engine_->Describe().resizing(); });
    const v1::ServerStatus status = engine_->Describe();
    ASSERT_EQ(status.groups_size(), groups);
    EXPECT_EQ(status.groups(0).ranks_size(), ranks);
  }
  AwaitProgress();
  EXPECT_EQ(engine_->Describe().recoveries(), 1);
}

}  // namespace
}  // namespace shardwell
