// Tests the host tier, the restorer and the saver, with fakes in place of the pool and the store.
#include <string>
#include <vector>

#include "absl/synchronization/notification.h"
#include "base/testing/testing.h"
#include "worker/tiers/block_restorer.h"
#include "worker/tiers/block_saver.h"
#include "worker/tiers/host_tier.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

// Returns a block whose key and start are both `index`, so that a fake can tell which block it has.
rank::Block Block(int index, bool reused = false) {
  rank::Block block;
  block.set_key(std::to_string(index));
  block.set_start(index);
  block.set_reused(reused);
  return block;
}

rank::Restore RestoreOf(int first, int end) {
  rank::Restore restore;
  restore.set_id(first);
  for (int i = first; i < end; ++i) *restore.add_blocks() = Block(i);
  return restore;
}

HostBlockPtr Bytes(bool exact = true) { return std::make_shared<HostBlock>(HostBlock{{}, exact}); }

class HostTierTest : public testing::Test {
 protected:
  void Keep(const std::string& key, const std::string& parent = "") {
    tier_.Keep(key, parent, tier_.Allocate());
  }
  // Returns the one-letter keys that the tier has, in alphabetical order.
  std::string CachedKeys() {
    std::string kept = "abcdxyz";
    std::erase_if(kept, [this](char key) { return tier_.Peek({key}) == nullptr; });
    return kept;
  }

  std::byte memory_[6] = {};
  HostTier tier_{{.memory = memory_, .block_bytes = 1, .slots = 6, .max_cached_blocks = 4}};
};

TEST_F(HostTierTest, EvictsTheLeastRecentlyUsedAndAChildBeforeItsParent) {
  Keep("x");
  Keep("a");
  Keep("b", "a");
  Keep("c", "b");
  EXPECT_NE(tier_.Use("x").block, nullptr);
  Keep("y");
  EXPECT_EQ(CachedKeys(), "abxy");
  Keep("z");
  EXPECT_EQ(CachedKeys(), "axyz");
}

TEST_F(HostTierTest, AHeldBlockKeepsItsMemory) {
  Keep("a");
  std::vector<HostBlockPtr> held = {tier_.Use("a").block};
  Keep("b");
  while (HostBlockPtr block = tier_.Allocate()) {
    EXPECT_NE(block->bytes.data(), held[0]->bytes.data());
    held.push_back(std::move(block));
  }
  EXPECT_EQ(held.size(), 6);
  EXPECT_EQ(CachedKeys(), "a");
}

TEST_F(HostTierTest, PrefetchedBlocksAwaitTheirUseInHalfTheSlots) {
  for (const char* key : {"a", "b", "c"}) {
    EXPECT_TRUE(tier_.HasRoomToPrefetch());
    tier_.KeepUntilUsed(key, "", tier_.Allocate());
  }
  EXPECT_FALSE(tier_.HasRoomToPrefetch());
  for (const char* key : {"d", "x", "y", "z"}) Keep(key);
  EXPECT_EQ(CachedKeys(), "abcxyz");
  EXPECT_TRUE(tier_.Use("a").prefetched);
  EXPECT_FALSE(tier_.Use("a").prefetched);
}

// The fake host tier has the blocks from 10 on. In the fake store, block 1 is inexact, block 3 is
// corrupt, and a read of block 5 hangs.
class BlockRestorerTest : public testing::Test {
 protected:
  BlockRestorer::Options Options(absl::Duration wait) {
    return {
        .readers = 1,
        .wait = wait,
        .find = [](const auto& b) { return HostTier::Found{b.start() < 10 ? nullptr : Bytes()}; },
        .read = [this](const rank::Restore& /*restore*/,
                       const rank::Block& block) -> absl::StatusOr<HostBlockPtr> {
          if (block.start() == 3) return absl::DataLossError("bad");
          if (block.start() == 5) {
            hanging_.Notify();
            store_wakes_.WaitForNotification();
          }
          return Bytes(block.start() != 1);
        },
        .import =
            [this](const rank::Block& block, const HostBlock& /*bytes*/) {
              const absl::MutexLock lock(mutex_);
              imported_.push_back(block.start());
              return absl::OkStatus();
            },
        .answer =
            [this](const BlockRestorer::Answer& answer) {
              if (answered_.HasBeenNotified()) return;
              answer_ = answer;
              answered_.Notify();
            }};
  }

  absl::Notification hanging_;
  absl::Notification store_wakes_;
  absl::Notification answered_;
  BlockRestorer::Answer answer_;
  absl::Mutex mutex_;
  std::vector<int> imported_;
};

TEST_F(BlockRestorerTest, ItEndsAtTheFirstMissAndSaysHowMuchIsExact) {
  BlockRestorer restorer(Options(absl::Hours(1)));
  restorer.Start(RestoreOf(0, 5), absl::ZeroDuration());
  answered_.WaitForNotification();
  EXPECT_EQ(answer_.restored.blocks(), 3);
  EXPECT_EQ(answer_.restored.exact_blocks(), 1);
  EXPECT_EQ(answer_.missed, 2);
  EXPECT_TRUE(absl::IsDataLoss(answer_.cause));
}

TEST_F(BlockRestorerTest, OfCandidatesItLoadsOnlyTheLastThatIsIntact) {
  BlockRestorer restorer(Options(absl::Hours(1)));
  rank::Restore candidates = RestoreOf(0, 4);
  candidates.set_takes_last(true);
  restorer.Start(candidates, absl::ZeroDuration());
  answered_.WaitForNotification();
  EXPECT_THAT(imported_, testing::ElementsAre(2));
  EXPECT_EQ(answer_.restored.blocks(), 3);
  EXPECT_EQ(answer_.restored.exact_blocks(), 3);
  EXPECT_EQ(answer_.missed, 0);
}

TEST_F(BlockRestorerTest, ASearchAmongCandidatesTimesOutToo) {
  {
    BlockRestorer restorer(Options(absl::Milliseconds(200)));
    rank::Restore candidates = RestoreOf(4, 6);
    candidates.set_takes_last(true);
    restorer.Start(candidates, absl::ZeroDuration());
    answered_.WaitForNotification();
    store_wakes_.Notify();
  }
  EXPECT_THAT(imported_, testing::IsEmpty());
  EXPECT_EQ(answer_.restored.blocks(), 0);
  EXPECT_EQ(answer_.missed, 1);
  EXPECT_TRUE(absl::IsDeadlineExceeded(answer_.cause));
}

TEST_F(BlockRestorerTest, TimesOutOnAHangingStoreAndWritesNoPageAfterwards) {
  {
    BlockRestorer restorer(Options(absl::Milliseconds(200)));
    restorer.Start(RestoreOf(4, 6), absl::ZeroDuration());
    answered_.WaitForNotification();
    store_wakes_.Notify();
  }
  // On a busy machine even the first block may be late; the answer must match the pages.
  ASSERT_LE(answer_.restored.blocks(), 1);
  EXPECT_EQ(imported_, std::vector(answer_.restored.blocks(), 4));
  EXPECT_TRUE(absl::IsDeadlineExceeded(answer_.cause));
}

TEST_F(BlockRestorerTest, TheHostTierServesWhileTheStoreHangs) {
  BlockRestorer restorer(Options(absl::Hours(1)));
  restorer.Start(RestoreOf(5, 6), absl::ZeroDuration());
  hanging_.WaitForNotification();
  restorer.Start(RestoreOf(10, 14), absl::ZeroDuration());
  answered_.WaitForNotification();
  store_wakes_.Notify();
  EXPECT_EQ(answer_.restored.host_blocks(), 4);
}

TEST_F(BlockRestorerTest, HostHitsEarnNoTimeForARestoreThatTheStoreHoldsUp) {
  BlockRestorer::Options options = Options(absl::Milliseconds(200));
  options.answer = [&](const BlockRestorer::Answer& answer) {
    if (answer.restored.id() == 6) answered_.Notify();
  };
  BlockRestorer restorer(options);
  restorer.Start(RestoreOf(5, 6), absl::Hours(1));
  restorer.Start(RestoreOf(10, 1000), absl::Hours(1));
  restorer.Start(RestoreOf(6, 7), absl::ZeroDuration());
  EXPECT_TRUE(answered_.WaitForNotificationWithTimeout(absl::Minutes(2)));
  store_wakes_.Notify();
}

TEST(BlockSaverTest, AFullQueueKeepsReusedBlocksAndThenTheEarliest) {
  absl::Notification hanging;
  absl::Notification store_wakes;
  std::vector<int> written;
  std::vector<int> dropped;
  BlockSaver saver(
      {.capacity = 3,
       .write =
           [&](const rank::Block& block, const HostBlock& /*bytes*/) {
             if (written.empty()) hanging.Notify();
             store_wakes.WaitForNotification();
             written.push_back(block.start());
             return true;
           },
       .recheck = absl::Hours(1),
       .refresh = [](const rank::Block& /*block*/) { return true; },
       .dropped = [&](const rank::Block& block) { dropped.push_back(block.start()); }});
  const auto offer = [&](const rank::Block& block) {
    if (saver.Wants(block)) saver.Add(block, Bytes());
  };
  offer(Block(0));
  hanging.WaitForNotification();
  for (const int index : {2, 3, 4, 1}) offer(Block(index));
  for (const int index : {4, 9}) offer(Block(index, /*reused=*/true));
  EXPECT_FALSE(saver.Flush(absl::InfinitePast()));
  store_wakes.Notify();
  EXPECT_TRUE(saver.Flush(absl::InfiniteFuture()));
  EXPECT_THAT(written, ElementsAre(0, 4, 1));
  EXPECT_THAT(dropped, ElementsAre(4, 3, 2));
}

TEST(BlockSaverTest, AFullQueueOfSnapshotsKeepsTheLatest) {
  std::vector<int> dropped;
  BlockSaver saver(
      {.capacity = 2, .writers = 0, .latest_first = true, .dropped = [&](const rank::Block& block) {
         dropped.push_back(block.start());
       }});
  for (const int index : {2, 3, 4, 1}) {
    if (saver.Wants(Block(index))) saver.Add(Block(index), Bytes());
  }
  EXPECT_THAT(dropped, ElementsAre(2, 1));
}

TEST(BlockSaverTest, RepairsLeaveRoomForABlockThatIsWanted) {
  absl::Notification store_wakes;
  std::vector<int> written;
  BlockSaver saver(
      {.capacity = 3, .write = [&](const rank::Block& block, const HostBlock& /*bytes*/) {
         store_wakes.WaitForNotification();
         written.push_back(block.start());
         return true;
       }});
  EXPECT_TRUE(saver.Wants(Block(9)));
  for (const int index : {0, 1, 2}) saver.Repair(Block(index), Bytes());
  saver.Add(Block(9), Bytes());
  store_wakes.Notify();
  EXPECT_TRUE(saver.Flush(absl::InfiniteFuture()));
  EXPECT_THAT(written, ElementsAre(0, 1, 9));
}

}  // namespace
}  // namespace shardwell
