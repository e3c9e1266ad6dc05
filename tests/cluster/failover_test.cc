// Tests failover with all the real threads of the coordinator and the workers in one process, so
// that the sanitizers can watch them.
#include <atomic>
#include <future>
#include <list>
#include <thread>

#include "base/mix.h"
#include "base/testing/testing.h"
#include "coordinator/api/inference_service.h"
#include "tests/cluster/in_process.h"

namespace shardwell {
namespace {

constexpr int kRequests = 8;

// Sends request `number`, and returns its serialized choices. With `abandon`, it cancels the
// request at once and returns an empty string.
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
  const auto answer = std::make_shared<std::promise<absl::StatusOr<v1::GenerateResponse>>>();
  const auto cancel = Unwrap(service.Generate(
      request, {.reply = [answer](auto reply) { answer->set_value(std::move(reply)); }}));
  if (abandon) {
    cancel();
    return "";
  }
  std::string bytes;
  for (const v1::GenerateResponse reply = Unwrap(answer->get_future().get());
       const v1::Choice& choice : reply.choices()) {
    bytes += choice.SerializeAsString();
  }
  return bytes;
}

TEST(FailoverTest, StreamsBreakAndRanksLeaveUnderLoad) {
  Engine engine(TinyCluster(/*size=*/2, /*groups=*/2, MakeTempDirectory()), IgnoredEvents());
  ServedModel model;
  model.info.set_vocab_size(kTinyVocab);
  model.info.set_max_model_len(400);
  InferenceService service(model, engine, /*log_requests=*/false);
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
