// Replays a real coordinator's messages to a worker, with one field changed at random, and checks
// that the worker never crashes.
#include <deque>
#include <random>

#include "absl/synchronization/notification.h"
#include "base/testing/mutate.h"
#include "base/testing/testing.h"
#include "base/testing/wait.h"
#include "tests/cluster/in_process.h"

namespace shardwell {
namespace {

using Script = std::vector<rank::CoordinatorMessage>;

// Returns the messages that a coordinator sends a worker over two epochs. The second epoch restores
// what the first has saved.
Script Record(const std::string& store, TinyLayer first_layer) {
  Script script;
  Engine engine(TinyCluster(1, 1, store, first_layer), IgnoredEvents());
  {
    InProcessWorker worker(engine, [&](const rank::CoordinatorMessage& message) {
      if (!message.has_heartbeat() && !message.has_dismiss() && !message.has_masks())
        script.push_back(message);
    });
    for (uint64_t id = 0; id < 4; id += 2) {
      WaitUntil([&] { return engine.Describe().groups(0).epoch() > id / 2 && engine.ready(); });
      SequenceSpec spec{.id = SequenceId{id},
                        .tokens = SequenceTokens(std::vector<TokenId>(133, 5)),
                        .max_length = 139};
      spec.sampling.set_temperature(1);
      spec.sampling.set_top_p(0.9F);
      spec.sampling.set_repetition_penalty(1.2F);
      spec.sampling.set_logprobs(2);
      SequenceSpec fork = spec;
      fork.id = SequenceId{id + 1};
      fork.fork_of = spec.id;
      fork.sampling.set_constrained(true);
      absl::Notification ended;
      int open = 2;
      engine.Submit({spec, fork}, [&](absl::StatusOr<SequenceOutput> output) {
        if (Unwrap(std::move(output)).finish != Finish::kNone && --open == 0) ended.Notify();
      });
      ended.WaitForNotification();
      if (id == 0) worker.BreakStream();
    }
    engine.Stop();
  }
  return script;
}

// Answers a request for token masks. If `random` is not null, it sometimes corrupts the answer.
rank::CoordinatorMessage MasksFor(const rank::MaskRequest& request, std::mt19937_64* random) {
  rank::CoordinatorMessage message;
  rank::Masks& masks = *message.mutable_masks();
  masks.set_step(request.step());
  masks.add_masks(std::string(MaskBytes(kTinyVocab), 0x55));
  for (const auto& row : request.rows())
    masks.mutable_mask_indexes()->Resize(masks.mask_indexes_size() + row.drafts_size() + 1, 0);
  if (random != nullptr && (*random)() % 64 == 0) Mutate(masks, *random);
  masks.set_epoch(request.epoch());
  return message;
}

// Plays scripts to one worker, in the role of its coordinator.
class Player {
 public:
  // Returns the serialized results of the steps, or nullopt if the worker reported a failure. With
  // `random`, some masks are faulty.
  std::optional<std::string> Play(const Script& script, std::mt19937_64* random = nullptr) {
    std::optional<std::string> results = "";
    worker_.Connect([this](rank::WorkerMessage message) {
      const absl::MutexLock lock(mutex_);
      if (!message.has_registration() && !message.has_store_status() &&
          !message.has_fingerprint() && !message.has_exported()) {
        answers_.push_back(std::move(message));
      }
    });
    for (size_t i = 0; i < script.size() && results; ++i) {
      const rank::CoordinatorMessage& message = script[i];
      EXPECT_OK(worker_.Handle(message));
      if (message.has_prefetch()) continue;
      rank::WorkerMessage answer = NextAnswer();
      if (answer.has_mask_request()) {
        EXPECT_OK(worker_.Handle(MasksFor(answer.mask_request(), random)));
        answer = NextAnswer();
      }
      *results += answer.result().SerializeAsString();
      if (answer.has_failure()) results.reset();
    }
    rank::CoordinatorMessage abort;
    // The answer to this Abort marks the end of the worker's answers to the script.
    constexpr uint64_t kMarkerEpoch = 1234;
    abort.mutable_abort()->set_epoch(kMarkerEpoch);
    EXPECT_OK(worker_.Handle(abort));
    while (NextAnswer().left().epoch() != kMarkerEpoch) {
    }
    return results;
  }

 private:
  rank::WorkerMessage NextAnswer() {
    const auto has_one = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !answers_.empty(); };
    const absl::MutexLock lock(mutex_);
    CHECK(mutex_.AwaitWithTimeout(absl::Condition(&has_one), absl::Minutes(2)));
    rank::WorkerMessage answer = std::move(answers_.front());
    answers_.pop_front();
    return answer;
  }

  absl::Mutex mutex_;
  std::deque<rank::WorkerMessage> answers_ ABSL_GUARDED_BY(mutex_);
  Worker worker_{{.device = {"cpu", 1}}};
};

// Undoes any mutation that would make the worker wait for another rank, or reach outside the test's
// directory.
void Confine(rank::CoordinatorMessage& message, const std::string& store) {
  if (message.has_seat()) message.mutable_seat()->set_size(std::min(message.seat().size(), 1));
  if (!message.has_welcome()) return;
  rank::Welcome& welcome = *message.mutable_welcome();
  welcome.clear_address();
  rank::Assign& assign = *welcome.mutable_assign();
  assign.set_dummy_weights(true);
  assign.mutable_cache()->set_store(store);
}

class FaultyCoordinatorTest : public testing::TestWithParam<TinyLayer> {};
INSTANTIATE_TEST_SUITE_P(Models, FaultyCoordinatorTest,
                         testing::Values(TinyLayer::kSliding, TinyLayer::kRecurrent));

TEST_P(FaultyCoordinatorTest, NoMutatedMessageCrashesAWorker) {
  const std::string store = MakeTempDirectory();
  const Script script = Record(store, GetParam());
  ASSERT_TRUE(std::ranges::any_of(script, &rank::CoordinatorMessage::has_restore));
  Player player;
  ASSERT_NE(player.Play(script).value_or(""), "");
  const auto [first, end] = SimulationSeeds(1500);
  int refused = 0;
  for (uint64_t seed = first; seed < end; ++seed) {
    std::mt19937_64 random(seed);
    Script changed = script;
    rank::CoordinatorMessage& message = changed[random() % changed.size()];
    Mutate(message, random);
    if (message.kind_case() == rank::CoordinatorMessage::KIND_NOT_SET) continue;
    Confine(message, store);
    refused += player.Play(changed, &random) ? 0 : 1;
  }
  EXPECT_GE(refused, (end - first) / 10);
  EXPECT_NE(player.Play(script).value_or(""), "");
}

}  // namespace
}  // namespace shardwell
