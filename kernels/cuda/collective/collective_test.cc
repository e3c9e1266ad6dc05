// Tests of NCCL collectives, with a thread and a GPU for each rank.
//
// Allocating or freeing memory may wait for every GPU of the process. It would deadlock with a
// collective that waits for the calling thread. So the tests allocate before their ranks start, and
// free after they have ended.
#include <barrier>
#include <cstdlib>
#include <functional>
#include <thread>

#include "absl/time/clock.h"
#include "kernels/accelerator.h"
#include "kernels/cuda/collective/nccl_settings.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/runtime/library.h"
#include "kernels/testing.h"

namespace shardwell {
namespace {

class CollectiveTest : public testing::Test {
 protected:
  // Opens a backend for each of `size` ranks. Returns false if there are too few GPUs.
  bool OpenBackends(int size, bool deterministic) {
    cuda::Runtime& runtime = *Unwrap(cuda::LoadDefaultRuntime());
    cuda::ConfineNcclToThisHost();
    if (Unwrap(runtime.ListGpus()).size() < size) return false;
    for (int rank = 0; rank < size; ++rank) {
      backends_.push_back(
          Unwrap(OpenCudaBackend(runtime, {.ordinal = rank, .deterministic = deterministic})));
    }
    return true;
  }

  // Joins the ranks in a new collective, and calls `body` on a thread for each. No rank leaves the
  // collective before all are done.
  void RunEpochOnEachRank(const std::function<void(int, Backend&, Collective&)>& body) {
    const std::string id = Unwrap(backends_[0]->accelerator().NewUniqueId());
    const auto size = static_cast<int>(backends_.size());
    std::barrier barrier(size);
    std::vector<std::jthread> ranks(size);
    for (int rank = 0; rank < size; ++rank) {
      ranks[rank] = std::jthread([&, rank] {
        Backend& backend = *backends_[rank];
        const auto collective = Unwrap(backend.accelerator().Join({id, rank, size}));
        barrier.arrive_and_wait();  // The first Join allocates.
        body(rank, backend, *collective);
        barrier.arrive_and_wait();
      });
    }
  }

  // Uploads `values(rank)` to each rank's GPU, and returns the views in rank order.
  std::vector<OwnedView> UploadToEachGpu(const std::function<Dense(int rank)>& values,
                                         DType dtype) {
    std::vector<OwnedView> views(backends_.size());
    for (int rank = 0; rank < views.size(); ++rank) {
      views[rank] = values(rank).On(*backends_[rank], dtype);
    }
    return views;
  }

  // Fills `sum` with `rank + 1`, all-reduces it, and expects `total` in every element.
  static void ExpectSumOfRanks(int rank, Backend& backend, Collective& collective, View sum,
                               float total) {
    UploadMatrix(backend, Dense(sum.rows, sum.cols, static_cast<float>(rank + 1)), sum);
    ASSERT_OK(collective.AllReduce(sum));
    EXPECT_TRUE(Near(Dense::From(backend, sum), Dense(sum.rows, sum.cols, total), 0));
  }

  std::vector<std::unique_ptr<Backend>> backends_;
};

TEST_F(CollectiveTest, ADeterministicSumIsInRankOrderAtAnySizeAndOnEitherPath) {
  if (!OpenBackends(3, /*deterministic=*/true))
    GTEST_SKIP() << "an order shows only with three GPUs";
  // The even columns sum these terms. In fp32, (2^24 + 1) - 2^24 is 0, and the other orders keep
  // the 1. The odd columns have values that vary by position, which show any misplaced data.
  const float terms[] = {0x1p24F, 1, -0x1p24F};
  const auto alternating = [](int rows, float term, int multiple) {
    Dense values(rows, 1024);
    for (size_t i = 0; i < values.values.size(); ++i) {
      values.values[i] = i % 2 == 0 ? term : static_cast<float>(i % 41 * multiple);
    }
    return values;
  };
  // The last case is more than the plain path can gather at once.
  for (const auto& [rows, dtype, features] : {std::tuple(1, DType::kBF16, GpuFeatures::All()),
                                              {350, DType::kBF16, GpuFeatures::All()},
                                              {200, DType::kF32, GpuFeatures::All()},
                                              {5500, DType::kF32, GpuFeatures()}}) {
    const auto sums =
        UploadToEachGpu([&](int rank) { return alternating(rows, terms[rank], rank + 1); }, dtype);
    RunEpochOnEachRank([&](int rank, Backend& backend, Collective& collective) {
      backend.accelerator().UseFeatures(features);
      ASSERT_OK(collective.AllReduce(sums[rank].view));
      EXPECT_TRUE(Near(Dense::From(backend, sums[rank].view), alternating(rows, 0, 6), 0))
          << rows << " rows";
    });
  }
}

TEST_F(CollectiveTest, NcclsOwnAllReduceSumsOverThreeRanks) {
  if (!OpenBackends(3, /*deterministic=*/false)) GTEST_SKIP() << "it needs three GPUs";
  const auto sums = UploadToEachGpu([](int /*rank*/) { return Dense(350, 1024); }, DType::kBF16);
  RunEpochOnEachRank([&](int rank, Backend& backend, Collective& collective) {
    for (const int rows : {1, 350}) {
      ExpectSumOfRanks(rank, backend, collective, sums[rank].view.Rows({0, rows}), 6);
    }
  });
}

TEST_F(CollectiveTest, GathersUnevenColumns) {
  if (!OpenBackends(2, /*deterministic=*/false)) GTEST_SKIP() << "it needs two GPUs";
  const Shares columns{129, 2};
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const Dense expected = Dense::Random(3, columns.total(), 1, 1, dtype);
    const auto shares = UploadToEachGpu(
        [&](int rank) {
          Dense share(3, columns.widest());
          for (int row = 0; row < 3; ++row) {
            std::copy_n(expected.Row(row) + columns.Start(rank), columns.Of(rank).size(),
                        share.Row(row));
          }
          return share;
        },
        dtype);
    const auto gathered =
        UploadToEachGpu([&](int /*rank*/) { return Dense(3, columns.total()); }, dtype);
    RunEpochOnEachRank([&](int rank, Backend& backend, Collective& collective) {
      const View own = shares[rank].view.Columns({0, columns.Of(rank).size()});
      ASSERT_OK(collective.AllGather(own, gathered[rank].view, columns));
      EXPECT_TRUE(Near(Dense::From(backend, gathered[rank].view), expected, 0));
    });
  }
}

TEST_F(CollectiveTest, AFrozenPeerInsideAGraphEndsInAnErrorAndTheRanksCanJoinAgain) {
  if (!OpenBackends(2, /*deterministic=*/false)) GTEST_SKIP() << "it needs two GPUs";
  const auto views = UploadToEachGpu([](int /*rank*/) { return Dense(1, 64); }, DType::kBF16);
  const auto sum_ranks = [&](int rank, Backend& backend, Collective& collective) {
    ExpectSumOfRanks(rank, backend, collective, views[rank].view, 3);
  };
  RunEpochOnEachRank([&](int rank, Backend& backend, Collective& collective) {
    sum_ranks(rank, backend, collective);
    const auto graph = Unwrap(
        backend.accelerator().Capture([&] { return collective.AllReduce(views[rank].view); }));
    graph->Replay();
    ASSERT_OK(backend.Await());
    if (rank == 1) return;
    graph->Replay();
    const std::jthread aborter([&] { collective.Abort(); });
    EXPECT_THAT(backend.Await(), FailsWith("aborted"));
  });
  RunEpochOnEachRank(sum_ranks);
}

// Rank 1 stops answering in each way in turn: before it registers, and inside a graph.
TEST_F(CollectiveTest, SymmetricMemorySumsAndStillAbortsWhenARankIsLost) {
  if (!OpenBackends(2, /*deterministic=*/false)) GTEST_SKIP() << "it needs two GPUs";
  if (!backends_[0]->accelerator().AvailableFeatures().Has(GpuFeature::kNcclSymmetric)) {
    GTEST_SKIP() << "it needs NCCL 2.30.7 or later";
  }
  std::vector<OwnedView> views;
  views.reserve(backends_.size());
  for (const auto& backend : backends_) {
    views.push_back(Unwrap(AllocateSummedView(*backend, 40, 1024, DType::kBF16)));
  }
  const auto sum_ranks = [&](int rank, Backend& backend, Collective& collective) {
    ASSERT_OK(collective.RegisterSymmetricMemory());
    for (const GpuFeatures features : {GpuFeatures(), GpuFeatures::All()}) {
      backend.accelerator().UseFeatures(features);
      ExpectSumOfRanks(rank, backend, collective, views[rank].view.Rows({0, 1}), 3);
      ExpectSumOfRanks(rank, backend, collective, views[rank].view, 3);
    }
  };
  const auto abort_soon = [](Collective& collective) {
    return std::jthread([&collective] {
      absl::SleepFor(absl::Milliseconds(100));
      collective.Abort();
    });
  };
  RunEpochOnEachRank([&](int rank, Backend& backend, Collective& collective) {
    ExpectSumOfRanks(rank, backend, collective, views[rank].view, 3);
    if (rank == 1) return;
    const std::jthread aborter = abort_soon(collective);
    EXPECT_THAT(collective.RegisterSymmetricMemory(), FailsWith("aborted"));
  });
  RunEpochOnEachRank([&](int rank, Backend& backend, Collective& collective) {
    sum_ranks(rank, backend, collective);
    const auto graph = Unwrap(backend.accelerator().Capture(
        [&] { return collective.AllReduce(views[rank].view.Rows({0, 1})); }));
    if (rank == 1) return;
    graph->Replay();
    const std::jthread aborter = abort_soon(collective);
    EXPECT_THAT(backend.Await(), FailsWith("aborted"));
  });
  RunEpochOnEachRank(sum_ranks);
}

TEST_F(CollectiveTest, APeerThatNeverComesEndsAtTheDeadlineWithARemedy) {
  // If NCCL heeded this, Join would never return.
  setenv("NCCL_COMM_BLOCKING", "1", /*overwrite=*/1);
  ASSERT_TRUE(OpenBackends(1, /*deterministic=*/false));
  Backend& backend = *backends_[0];
  const OwnedView values = Dense(1, 64).On(backend);
  const std::string id = Unwrap(backend.accelerator().NewUniqueId());
  EXPECT_THAT(Unwrap(backend.accelerator().Join({id, 0, 2, absl::Milliseconds(100)}))
                  ->AllReduce(values.view),
              testing::AllOf(FailsWith("did not answer within 100ms"),
                             FailsWith("shardwell doctor"), FailsWith("NCCL_P2P_DISABLE=1")));
  EXPECT_OK(backend.Await());
}

}  // namespace
}  // namespace shardwell
