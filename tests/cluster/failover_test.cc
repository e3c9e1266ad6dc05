// Tests failover with all the real threads of the coordinator and the workers in one process, so
// that the sanitizers can watch them.
#include <atomic>
#include <future>
#include <list>
#include <thread>

#include "absl/strings/str_format.h"
#include "base/mix.h"
#include "base/testing/testing.h"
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
  const auto report_end = Unwrap(service.Generate(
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

TEST(FailoverTest, StreamsBreakAndRanksLeaveUnderLoad) {
  MemoryBudget budget(size_t{1} << 30);
  Engine engine(TinyCluster(/*size=*/2, /*groups=*/2, MakeTempDirectory()), IgnoredEvents());
  ServedModel model;
  model.info.set_vocab_size(kTinyVocab);
  model.info.set_max_model_len(400);
  InferenceService service(model, engine, budget, /*log_requests=*/false);
  std::list<InProcessWorker> workers;
  for (int i = 0; i < 5; ++i) workers.emplace_back(engine);
  WaitUntil([&] { return engine.ready(); });

  std::atomic<bool> injecting_faults = true;
  std::vector<std::string> expected(kRequests);
  std::array<std::atomic<int>, kRequests> rounds{};
  std::vector<std::jthread> clients(kRequests);
  for (int i = 0; i < kRequests; ++i) expected[i] = Generate(service, i, "plain");
  for (int i = 0; i < kRequests; ++i) {
    clients[i] = std::jthread([&, i] {
      for (; injecting_faults; ++rounds[i]) {
        Generate(service, i, "abandoned", /*abandon=*/true);
        EXPECT_EQ(Generate(service, i, absl::StrCat(rounds[i] / 3)), expected[i]);
      }
    });
  }
  for (int fault = 0; fault < 12 || service.GetStatus().recoveries() < 4; ++fault) {
    InProcessWorker& victim =
        *std::next(workers.begin(), static_cast<int>(Mix(0, fault) % workers.size()));
    if (fault % 4 == 3) {
      victim.Leave();
    } else {
      victim.BreakStream();
    }
    // Every client must progress before the next fault. The coordinator blames a request that meets
    // repeated faults with no token in between.
    for (std::atomic<int>& round : rounds)
      WaitUntil([&round, before = round.load()] { return round > before; });
  }
  injecting_faults = false;
  clients.clear();
  const v1::ServerStatus status = service.GetStatus();
  EXPECT_GT(status.resumed_tokens(), status.recomputed_tokens());
  EXPECT_GT(status.drafted_tokens(), 0);
  engine.Stop();
}

}  // namespace
}  // namespace shardwell
