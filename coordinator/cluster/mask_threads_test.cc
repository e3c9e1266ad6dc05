// A slow mask here lasts until the test ends it, so no test depends on how fast anything runs.
#include "coordinator/cluster/mask_threads.h"

#include <sched.h>

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/synchronization/notification.h"
#include "base/testing/testing.h"
#include "base/testing/wait.h"

namespace shardwell {
namespace {

class MaskThreadsTest : public testing::Test {
 protected:
  // What has become of a request's jobs.
  struct Request {
    SequenceId id{};
    std::shared_ptr<const void> lifetime = std::make_shared<bool>();
    std::atomic<int> begun = 0;
    std::atomic<int> overdue = 0;
    std::atomic<int> done = 0;
  };

  ~MaskThreadsTest() override { EndSlowMasks(); }

  void EndSlowMasks() {
    if (!slow_masks_end_.HasBeenNotified()) slow_masks_end_.Notify();
  }

  Request& Post(int count, bool slow, std::optional<MaskCost> last_cost = std::nullopt) {
    Request& request = requests_.emplace_back(SequenceId{requests_.size()});
    const auto source = [this, &request, slow](int /*first*/, std::span<const TokenId> /*output*/,
                                               std::span<const TokenId> /*drafts*/) {
      ++request.begun;
      // This spins, since it is CPU time that makes a job overdue.
      while (slow && !slow_masks_end_.HasBeenNotified()) sched_yield();
      return std::vector<std::string>{"mask"};
    };
    const MaskJob job{.query = {.request = request.id,
                                .source = source,
                                .wanted = request.lifetime,
                                .last_cost = last_cost},
                      .patience = slow ? absl::ZeroDuration() : absl::Seconds(10),
                      .overdue = [&request] { ++request.overdue; },
                      .done = [&request](const std::vector<std::string>& /*masks*/,
                                         MaskCost /*cost*/) { ++request.done; }};
    threads_.Post(std::vector(count, job));
    return request;
  }

  static void AwaitCount(const std::atomic<int>& counter, int count) {
    WaitUntil([&] { return counter >= count; });
  }

  std::deque<Request> requests_;
  absl::Notification slow_masks_end_;
  MaskThreads threads_{[](absl::FunctionRef<void()> callback) { callback(); }};
};

TEST_F(MaskThreadsTest, SlowRequestsAreOverdueAndLeaveTheFastThreadsFree) {
  const Request& choices = Post(128, /*slow=*/true);
  for (int i = 0; i < 2 * MaskThreads::kFastThreads; ++i) Post(1, /*slow=*/true);
  const Request& fast = Post(128, /*slow=*/false);
  AwaitCount(fast.done, 128);
  EXPECT_EQ(fast.overdue, 0);
  AwaitCount(choices.overdue, 128);
  EXPECT_LE(choices.begun, MaskThreads::kFastThreads + 1);
  EndSlowMasks();
  AwaitCount(choices.done, 128);
  EXPECT_EQ(choices.overdue, 128);
}

TEST_F(MaskThreadsTest, WithMoreSlowRequestsThanThreadsEveryJobIsStillOverdue) {
  for (int i = 0; i < 2 * MaskThreads::kMaxThreads; ++i) Post(1, /*slow=*/true);
  int begun = 0;
  for (const Request& request : requests_) AwaitCount(request.overdue, 1);
  for (const Request& request : requests_) begun += request.begun;
  EXPECT_LE(begun, MaskThreads::kMaxThreads + 1);
  EndSlowMasks();
  for (const Request& request : requests_) AwaitCount(request.done, 1);
  AwaitCount(Post(1, /*slow=*/false).done, 1);
}

TEST_F(MaskThreadsTest, JobsThatAreExpectedToBeSlowShareOneThreadAndAreSkippedIfUnwanted) {
  const Request& first = Post(1, /*slow=*/true, MaskCost::kSlow);
  Request& cancelled = Post(8, /*slow=*/true, MaskCost::kSlow);
  AwaitCount(first.begun, 1);
  AwaitCount(cancelled.overdue, 8);
  cancelled.lifetime.reset();
  EndSlowMasks();
  AwaitCount(cancelled.done, 8);
  EXPECT_EQ(cancelled.begun, 0);
}

TEST_F(MaskThreadsTest, AnOrdinaryGrammarThatWasLateOnceDoesNotWaitForASlowOne) {
  const Request& slow = Post(1, /*slow=*/true, MaskCost::kSlow);
  AwaitCount(slow.begun, 1);
  AwaitCount(Post(8, /*slow=*/false, MaskCost::kModerate).done, 8);
  EXPECT_EQ(slow.done, 0);
}

}  // namespace
}  // namespace shardwell
