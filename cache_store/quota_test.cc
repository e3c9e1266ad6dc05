// Tests what a writer does when the disk is full before the store's limit is.
#include "cache_store/quota.h"

#include <cerrno>

#include "base/testing/testing.h"

namespace shardwell {
namespace {

TEST(QuotaTest, AFullDiskIsFollowedByOneCollectionAndNotByOneForEachWrite) {
  int collections = 0;
  Quota quota(/*max_bytes=*/8000, [&](uint64_t /*max_bytes*/) {
    ++collections;
    return Collected{};
  });
  const auto succeed = [] { return absl::OkStatus(); };
  const auto fail = [] { return absl::ErrnoToStatus(ENOSPC, "shard"); };
  for (int i = 0; i < 10; ++i) ASSERT_OK(quota.Spend(1, 1, succeed));
  EXPECT_EQ(collections, 1);
  for (int i = 0; i < 10; ++i) EXPECT_FALSE(quota.Spend(1, 1, fail).ok());
  EXPECT_EQ(collections, 2);
}

}  // namespace
}  // namespace shardwell
