#include <algorithm>
#include <vector>

#include "absl/synchronization/notification.h"
#include "base/testing.h"
#include "kernels/cpu/cpu_backend.h"
#include "worker/block_restorer.h"
#include "worker/block_saver.h"

namespace shardwell {
namespace {

class BlockTransferTest : public testing::Test {
 protected:
  static rank::Block Block(int index) {
    rank::Block block;
    block.set_start(index * kBlockTokens);
    for (int p = 0; p < kPagesPerBlock; ++p) block.add_pages(index * kPagesPerBlock + p);
    return block;
  }

  std::vector<std::byte> Contents(int index) const {
    std::vector<std::byte> bytes(block_bytes_);
    EXPECT_OK(pool_->Export(Block(index).pages(), bytes.data()));
    return bytes;
  }

  const KvShape shape_{1, 2, DType::kF16, {CacheLayout::kKV}};
  const size_t block_bytes_ = shape_.Bytes(kBlockTokens);
  const std::unique_ptr<Backend> backend_ = MakeCpuBackend(1);
  const std::unique_ptr<KvPool> pool_ = Unwrap(backend_->CreateKvPool(shape_, 2 * kPagesPerBlock));
  std::vector<std::byte> buffers_ = std::vector<std::byte>(3 * block_bytes_);
  absl::Notification store_wakes_;
};

TEST_F(BlockTransferTest, ARestoreFromAHangingStoreIsAnsweredAndWritesNothingLater) {
  absl::Notification answered;
  int loaded = -1;
  {
    BlockRestorer restorer({.block_bytes = block_bytes_,
                            .buffers = buffers_.data(),
                            .wait = absl::Milliseconds(200),
                            .read =
                                [&](const rank::Block& block, std::span<std::byte> payload) {
                                  if (block.start() > 0) store_wakes_.WaitForNotification();
                                  std::ranges::fill(payload, std::byte{1});
                                  return true;
                                },
                            .import =
                                [&](const rank::Block& block, const std::byte* payload) {
                                  return pool_->Import(block.pages(), 0, payload);
                                },
                            .answer =
                                [&](const rank::Restore& /*restore*/, int blocks) {
                                  loaded = blocks;
                                  answered.Notify();
                                }});
    rank::Restore restore;
    *restore.add_blocks() = Block(0);
    *restore.add_blocks() = Block(1);
    restorer.Start(restore, absl::ZeroDuration());
    answered.WaitForNotification();
    store_wakes_.Notify();
  }
  // On a busy machine even the first block may be late; the answer must match the pages.
  ASSERT_LE(loaded, 1);
  EXPECT_THAT(Contents(0), testing::Each(static_cast<std::byte>(loaded)));
  EXPECT_THAT(Contents(1), testing::Each(std::byte{0}));
}

TEST_F(BlockTransferTest, SavesToAHangingStoreAreBoundedAndKeepTheirBytes) {
  std::vector<std::byte> first_bytes;
  BlockSaver saver(*pool_, block_bytes_, buffers_.data(), 3,
                   [&](const rank::Block& /*block*/, const BlockSaver::Payload& payload) {
                     store_wakes_.WaitForNotification();
                     first_bytes.push_back(payload->front());
                   });
  std::vector<bool> queued;
  for (int i = 0; i < 4; ++i) {
    ASSERT_OK(pool_->Import(Block(0).pages(), 0,
                            std::vector(block_bytes_, static_cast<std::byte>(i)).data()));
    queued.push_back(saver.Save(Block(0)));
    saver.AwaitExports();
  }
  EXPECT_THAT(queued, testing::ElementsAre(true, true, true, false));
  EXPECT_FALSE(saver.Flush(absl::InfinitePast()));
  store_wakes_.Notify();
  EXPECT_TRUE(saver.Flush(absl::InfiniteFuture()));
  EXPECT_THAT(first_bytes, testing::ElementsAre(std::byte{0}, std::byte{1}, std::byte{2}));
}

}  // namespace
}  // namespace shardwell
