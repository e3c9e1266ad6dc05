// Tests the CPU code in which threads wait for each other: the thread pool, and the collective over
// shared memory.
#include <unistd.h>

#include <atomic>
#include <functional>
#include <numeric>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/testing/testing.h"
#include "kernels/cpu/host_collective.h"
#include "kernels/cpu/shared_memory_exchange.h"
#include "kernels/cpu/thread_pool.h"

namespace shardwell {
namespace {

using ::testing::Each;

TEST(ThreadPoolTest, RunsEveryTaskOnce) {
  cpu::ThreadPool pool(3);
  for (int round = 0; round < 3000; ++round) {
    std::vector<int> runs(round % 23);
    pool.Run(static_cast<int>(runs.size()), [&](int task, int /*thread*/) { ++runs[task]; });
    ASSERT_THAT(runs, Each(1));
  }
}

std::string NewGroupId() {
  static int count = 0;
  return absl::StrCat("test-", getpid(), "-", ++count);
}

std::unique_ptr<Collective> Join(const ExchangeOptions& options) {
  return MakeHostCollective(Unwrap(OpenSharedMemoryExchange(options)));
}

// Runs `body` on a thread for each of `size` ranks, and checks that no file is left in /dev/shm.
void OnEachRank(int size, const std::function<void(int, Collective&)>& body) {
  const std::string id = NewGroupId();
  std::vector<std::jthread> ranks;
  ranks.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks.emplace_back([&, rank] {
      const auto collective = Join({id, rank, size});
      body(rank, *collective);
      EXPECT_FALSE(Exists("/dev/shm/shardwell-" + id));
    });
  }
}

TEST(HostCollectiveTest, SumsInRankOrderAtAnySize) {
  // Only ((1 + 2^24) - 2^24) + 0.5 is 0.5; other orders keep the 1 or lose the 0.5.
  const float terms[] = {1, 0x1p24F, -0x1p24F, 0.5F};
  OnEachRank(4, [&](int rank, Collective& collective) {
    for (int count : {1, 37, 2 * Exchange::kMaxFloats + 5}) {
      std::vector<float> values(count, terms[rank]);
      ASSERT_OK(collective.AllReduce({values.data(), 1, count, values.size()}));
      EXPECT_EQ(values, std::vector<float>(count, 0.5F));
    }
  });
}

TEST(HostCollectiveTest, GathersUnevenColumns) {
  OnEachRank(3, [](int rank, Collective& collective) {
    for (const Shares columns : {Shares{4, 3, 5}, {90'001, 3}, {4, 3, Exchange::kMaxFloats - 9}}) {
      const int cols = columns.total();
      std::vector<float> values(size_t{3} * cols, -1);
      std::vector<float> expected(values.size());
      std::iota(expected.begin(), expected.end(), 0.0F);
      const auto view = [cols](auto& all) {
        return View{all.data(), 3, cols, static_cast<size_t>(cols)};
      };
      ASSERT_OK(
          collective.AllGather(view(expected).Columns(columns.Of(rank)), view(values), columns));
      EXPECT_EQ(values, expected);
    }
  });
}

TEST(HostCollectiveTest, GathersTheRowsOfExpertsThoughARankHasNone) {
  OnEachRank(3, [](int rank, Collective& collective) {
    constexpr int kCols = 1000;
    // Rank 0 has two experts and more rows than one message holds, and rank 1's expert has no rows.
    int32_t starts[] = {0, 1, 150, 150, 153};
    const Shares experts{4, 3};
    const Routes routes{.experts = 4, .held = experts.Of(rank), .starts = starts};
    std::vector<float> expected(size_t{153} * kCols);
    std::iota(expected.begin(), expected.end(), 0.0F);
    std::vector<float> values(expected.size(), -1);
    for (int i = starts[routes.held.begin] * kCols; i < starts[routes.held.end] * kCols; ++i) {
      values[i] = expected[i];
    }
    ASSERT_OK(collective.AllGatherExperts({values.data(), 153, kCols, kCols}, routes, experts));
    EXPECT_EQ(values, expected);
  });
}

TEST(HostCollectiveTest, AWaitEndsAtItsDeadlineOrOnAbort) {
  float value = 1;
  const View view{&value, 1, 1, 1};
  EXPECT_THAT(Join({NewGroupId(), 0, 2, std::chrono::milliseconds(20)})->AllReduce(view),
              FailsWith("rank 1 did not answer"));
  const auto collective = Join({NewGroupId(), 0, 2});
  const std::jthread aborter([&] { collective->Abort(); });
  EXPECT_THAT(collective->AllReduce(view), FailsWith("aborted"));
}

}  // namespace
}  // namespace shardwell
