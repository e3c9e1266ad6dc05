// NCCL collectives, with a thread and a GPU for each rank.
#include <barrier>
#include <functional>
#include <thread>

#include "kernels/accelerator.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/library.h"
#include "kernels/testing.h"

namespace shardwell {
namespace {

class CollectiveTest : public testing::Test {
 protected:
  // Returns false if there are too few GPUs.
  bool Open(int size, bool deterministic) {
    cuda::Runtime& runtime = *Unwrap(cuda::LoadDefaultRuntime());
    if (Unwrap(runtime.ListGpus()).size() < size) return false;
    for (int rank = 0; rank < size; ++rank) {
      backends_.push_back(
          Unwrap(OpenCudaBackend(runtime, {.ordinal = rank, .deterministic = deterministic})));
    }
    return true;
  }

  // One epoch. No rank leaves before all are done.
  void OnEachRank(const std::function<void(int, Backend&, Collective&)>& body) {
    const std::string id = Unwrap(backends_[0]->accelerator()->NewUniqueId());
    const auto size = static_cast<int>(backends_.size());
    std::barrier done(size);
    std::vector<std::jthread> ranks(size);
    for (int rank = 0; rank < size; ++rank) {
      ranks[rank] = std::jthread([&, rank] {
        Backend& backend = *backends_[rank];
        const auto collective = Unwrap(backend.accelerator()->Join({id, rank, size}));
        body(rank, backend, *collective);
        done.arrive_and_wait();
      });
    }
  }

  static void SumRanks(int rank, Backend& backend, Collective& collective) {
    Dense values(1, 64);
    std::ranges::fill(values.values, static_cast<float>(rank + 1));
    const OwnedView sum = values.On(backend, DType::kBF16);
    ASSERT_OK(collective.AllReduce(sum.view));
    EXPECT_THAT(Dense::From(backend, sum.view).values, testing::Each(3));
  }

  std::vector<std::unique_ptr<Backend>> backends_;
};

TEST_F(CollectiveTest, ADeterministicSumIsInRankOrderAtAnySize) {
  if (!Open(3, /*deterministic=*/true)) GTEST_SKIP() << "an order shows only with three GPUs";
  // Only (2^24 + 1) - 2^24 is 0, in fp32; other orders keep the 1. The other columns tell places
  // apart.
  const float terms[] = {0x1p24F, 1, -0x1p24F};
  OnEachRank([&](int rank, Backend& backend, Collective& collective) {
    for (const auto& [rows, dtype] :
         {std::pair(1, DType::kBF16), {350, DType::kBF16}, {200, DType::kF32}}) {
      Dense values(rows, 1024);
      Dense expected(rows, 1024);
      for (size_t i = 0; i < values.values.size(); ++i) {
        values.values[i] = i % 2 == 0 ? terms[rank] : static_cast<float>(i % 41 * (rank + 1));
        expected.values[i] = i % 2 == 0 ? 0 : static_cast<float>(i % 41 * 6);
      }
      const OwnedView sum = values.On(backend, dtype);
      ASSERT_OK(collective.AllReduce(sum.view));
      EXPECT_TRUE(Near(Dense::From(backend, sum.view), expected, 0)) << rows << " rows";
    }
  });
}

TEST_F(CollectiveTest, GathersUnevenColumns) {
  if (!Open(2, /*deterministic=*/false)) GTEST_SKIP() << "it needs two GPUs";
  const Range columns[] = {{0, 65}, {65, 129}};
  OnEachRank([&](int rank, Backend& backend, Collective& collective) {
    Dense expected = Dense::Random(3, 129, 1);
    Dense share(3, 65);
    for (int row = 0; row < 3; ++row) {
      std::copy_n(expected.Row(row) + columns[rank].begin, columns[rank].size(), share.Row(row));
    }
    const OwnedView own = share.On(backend);
    const OwnedView all = Dense(3, 129).On(backend);
    ASSERT_OK(collective.AllGather(own.view.Columns({0, columns[rank].size()}), all.view, columns));
    EXPECT_TRUE(Near(Dense::From(backend, all.view), expected, 0));
  });
}

TEST_F(CollectiveTest, AFrozenPeerInsideAGraphEndsInAnErrorAndTheRanksCanJoinAgain) {
  if (!Open(2, /*deterministic=*/false)) GTEST_SKIP() << "it needs two GPUs";
  const OwnedView views[] = {Dense(1, 64).On(*backends_[0]), Dense(1, 64).On(*backends_[1])};
  OnEachRank([&](int rank, Backend& backend, Collective& collective) {
    SumRanks(rank, backend, collective);
    const auto graph = Unwrap(
        backend.accelerator()->Capture([&] { return collective.AllReduce(views[rank].view); }));
    graph->Replay();
    ASSERT_OK(backend.Await());
    if (rank == 1) return;
    graph->Replay();
    const std::jthread aborter([&] { collective.Abort(); });
    EXPECT_THAT(backend.Await(), FailsWith("aborted"));
  });
  OnEachRank(SumRanks);
}

TEST_F(CollectiveTest, APeerThatNeverComesEndsAtTheDeadlineWithARemedy) {
  ASSERT_TRUE(Open(1, /*deterministic=*/false));
  Backend& backend = *backends_[0];
  const OwnedView values = Dense(1, 64).On(backend);
  const std::string id = Unwrap(backend.accelerator()->NewUniqueId());
  EXPECT_THAT(
      Unwrap(backend.accelerator()->Join({id, 0, 2, absl::Milliseconds(100)}))
          ->AllReduce(values.view),
      testing::AllOf(FailsWith("did not answer within 100ms"), FailsWith("shardwell doctor")));
  EXPECT_OK(backend.Await());
}

}  // namespace
}  // namespace shardwell
