// Tests of page leases, the allocator and the radix tree.
#include "coordinator/scheduler/page_group.h"

#include <numeric>
#include <type_traits>

#include "absl/container/flat_hash_set.h"
#include "base/testing/testing.h"
#include "coordinator/scheduler/radix_cache.h"

namespace shardwell {
namespace {

TEST(PageGroupTest, IsAPlainOrderedHashableHandle) {
  static_assert(std::is_trivially_copyable_v<PageGroup> && sizeof(PageGroup) == sizeof(uint32_t));
  EXPECT_LT(PageGroup(1), PageGroup(2));
  EXPECT_EQ((absl::flat_hash_set<PageGroup>{PageGroup(1), PageGroup(2), PageGroup(1)}).size(), 2);
}

TEST(PageGroupTest, LeasesOwnTheReferenceCount) {
  static_assert(!std::is_copy_constructible_v<PageLease>);
  PageAllocator allocator(1);
  std::optional<PageLease> first = allocator.AcquireFree();
  std::optional<PageLease> second = first.value().Share();
  EXPECT_EQ(allocator.leases(PageGroup(0)), 2);
  first.reset();
  EXPECT_FALSE(allocator.AcquireFree().has_value());
  second.reset();
  EXPECT_EQ(allocator.counts().free, 1);
}

TEST(PageGroupTest, TheEndOfThePoolIsUsedFirstAndEveryPageOnce) {
  PageAllocator allocator(5000);
  std::vector<PageLease> leases;
  absl::flat_hash_set<PageGroup> groups;
  while (std::optional<PageLease> lease = allocator.AcquireFree()) {
    groups.insert(lease->group());
    leases.push_back(*std::move(lease));
  }
  EXPECT_EQ(groups.size(), 5000);
  EXPECT_GE(leases.front().group(), PageGroup(4000));
}

class RadixCacheTest : public testing::Test {
 protected:
  // Returns enough consecutive token ids, from `first` on, to fill `pages` pages.
  static SequenceTokens Tokens(TokenId first, size_t pages) {
    std::vector<TokenId> tokens(pages * kPageTokens);
    std::iota(tokens.begin(), tokens.end(), first);
    return SequenceTokens(tokens);
  }

  // Publishes pages for `tokens`, and releases them.
  void Cache(const SequenceTokens& tokens) {
    PageTable pages;
    ASSERT_TRUE(cache_.Grow(pages, tokens.size() / kPageTokens));
    for (size_t p = 0; p < pages.end(); ++p) ASSERT_FALSE(cache_.Publish(tokens, pages, p));
  }

  PageAllocator allocator_{6};
  RadixCache cache_{allocator_, [](PageGroup /*evicted*/) {}};
};

TEST_F(RadixCacheTest, MatchesWholePagesOfTheSameSalt) {
  const SequenceTokens cached = Tokens(0, 3);
  Cache(cached);
  std::vector<TokenId> tokens(cached.prompt().begin(), cached.prompt().end());
  EXPECT_EQ(cache_.Match(SequenceTokens(tokens)).end(), 3);
  EXPECT_EQ(cache_.Match(SequenceTokens(std::span(tokens).first(47))).end(), 2);
  EXPECT_EQ(cache_.Match(SequenceTokens(tokens, {.salt = "other"})).end(), 0);
  tokens[31] = 0;
  EXPECT_EQ(cache_.Match(SequenceTokens(tokens)).end(), 1);
}

TEST_F(RadixCacheTest, EvictsTheTailOfTheLeastRecentlyUsed) {
  Cache(Tokens(0, 3));
  Cache(Tokens(100, 3));
  cache_.Match(Tokens(0, 3));
  Cache(Tokens(200, 2));
  EXPECT_EQ(cache_.Match(Tokens(0, 3)).end(), 3);
  EXPECT_EQ(cache_.Match(Tokens(100, 3)).end(), 1);
}

TEST_F(RadixCacheTest, GrowsWhollyOrNotAtAll) {
  Cache(Tokens(0, 2));
  Cache(Tokens(100, 2));
  const PageTable held = cache_.Match(Tokens(0, 2));
  PageTable pages;
  EXPECT_FALSE(cache_.Grow(pages, 5));
  EXPECT_TRUE(pages.leases().empty());
  EXPECT_EQ(allocator_.counts().cached, 2);
  EXPECT_TRUE(cache_.Grow(pages, 4));
}

}  // namespace
}  // namespace shardwell
