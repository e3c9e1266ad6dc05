#include "worker/model/sharding.h"

#include "base/testing/testing.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

TEST(ShardingTest, NineQueryAndThreeKvHeadsSplitRaggedly) {
  const ModelConfig config{.num_heads = 9};
  const Sharding second_of_two(config, 1, 2);
  EXPECT_EQ(second_of_two.query_heads, (Range{5, 9}));
  const KvShare share = second_of_two.KvShareOf(3);
  EXPECT_EQ(share.heads, (Range{1, 3}));
  EXPECT_THAT(share.groups, ElementsAre(Range{0, 1}, Range{1, 4}));
  EXPECT_EQ(share.written_heads, 4);

  const KvShare fifth_of_nine = Sharding(config, 4, 9).KvShareOf(3);
  EXPECT_EQ(fifth_of_nine.writer, 3);
  EXPECT_EQ(fifth_of_nine.written_heads, 3);
}

}  // namespace
}  // namespace shardwell
