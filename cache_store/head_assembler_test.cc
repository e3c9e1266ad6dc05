// Tests the joining of KV heads against every small set of shards, with a fake in place of a store.
#include "cache_store/head_assembler.h"

#include <algorithm>
#include <map>

#include "base/testing/testing.h"
#include "cache_store/format/test_blocks.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

ShardKind KindOf(Range heads, CacheLayout layout = CacheLayout::kKV) {
  ShardKind kind = TestKind({0, 1, heads});
  kind.layout = layout;
  return kind;
}

// Returns a mask with a bit for each KV head of `kind`.
unsigned HeadMask(const ShardKind& kind) {
  return (1U << kind.writer.kv_heads.end) - (1U << kind.writer.kv_heads.begin);
}

class HeadAssemblerTest : public testing::Test {
 protected:
  // Returns an assembler whose reads of the ranges in `errors_` spoil their output and fail.
  HeadAssembler NewAssembler() {
    reads_.clear();
    return HeadAssembler([this](const ShardKind& shard, std::span<std::byte> payload) {
      reads_.push_back(shard.writer.kv_heads);
      const absl::Status& error = errors_[shard.writer.kv_heads];
      if (error.ok()) {
        std::ranges::copy(PayloadOf(shard), payload.begin());
      } else {
        std::ranges::fill(payload, std::byte{0xff});
      }
      return error;
    });
  }

  // Assembles the heads of `kind`, and checks that a success has the right bytes.
  bool Assemble(HeadAssembler& assembler, const ShardKind& kind,
                const std::vector<ShardKind>& shards) {
    std::vector<std::byte> payload(kind.PayloadBytes());
    const bool assembled = assembler.Assemble(kind, shards, payload);
    EXPECT_TRUE(!assembled || payload == PayloadOf(kind));
    return assembled;
  }

  const std::vector<std::byte>& PayloadOf(const ShardKind& kind) {
    std::vector<std::byte>& payload = payloads_[{kind.layout, kind.writer.kv_heads}];
    if (payload.empty()) payload = TestPayload(kind, TestChain(0)[0]);
    return payload;
  }

  std::map<Range, absl::Status> errors_;
  std::vector<Range> reads_;
  std::map<std::pair<CacheLayout, Range>, std::vector<std::byte>> payloads_;
};

class HeadAssemblerLayoutTest : public HeadAssemblerTest,
                                public testing::WithParamInterface<CacheLayout> {};

// Four heads have ten ranges. The store has a shard for each, and any subset of them is intact.
TEST_P(HeadAssemblerLayoutTest, SucceedsExactlyIfTheIntactShardsHoldEveryHead) {
  std::vector<ShardKind> shards;
  for (int end = 1; end <= 4; ++end) {
    for (int begin = 0; begin < end; ++begin) shards.push_back(KindOf({begin, end}, GetParam()));
  }
  for (unsigned intact = 0; intact < 1U << shards.size(); ++intact) {
    unsigned held = 0;
    errors_.clear();
    for (size_t i = 0; i < shards.size(); ++i) {
      if ((intact >> i & 1) != 0) {
        held |= HeadMask(shards[i]);
      } else {
        errors_[shards[i].writer.kv_heads] = absl::DataLossError("damaged");
      }
    }
    for (const ShardKind& wanted : shards) {
      HeadAssembler assembler = NewAssembler();
      ASSERT_EQ(Assemble(assembler, wanted, shards), (HeadMask(wanted) & ~held) == 0) << intact;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, HeadAssemblerLayoutTest,
                         testing::Values(CacheLayout::kKV, CacheLayout::kK));

TEST_F(HeadAssemblerTest, ReadsTheFewestAndSmallestShardsAndNoneIfAHeadIsInNone) {
  HeadAssembler assembler = NewAssembler();
  EXPECT_FALSE(Assemble(assembler, KindOf({0, 4}), {KindOf({0, 2}), KindOf({3, 4})}));
  EXPECT_TRUE(absl::IsNotFound(assembler.failure()));
  EXPECT_TRUE(Assemble(assembler, KindOf({1, 3}),
                       {KindOf({1, 2}), KindOf({2, 3}), KindOf({0, 4}), KindOf({0, 3})}));
  EXPECT_THAT(reads_, ElementsAre(Range{0, 3}));
}

TEST_F(HeadAssemblerTest, TriesAShardOnceAndReportsTheFirstThatExistsAndFails) {
  errors_ = {{{1, 2}, absl::NotFoundError("gone")},
             {{0, 2}, absl::DataLossError("damaged")},
             {{0, 4}, absl::UnimplementedError("newer")}};
  HeadAssembler assembler = NewAssembler();
  for (int i = 0; i < 2; ++i) {
    EXPECT_FALSE(
        Assemble(assembler, KindOf({1, 2}), {KindOf({0, 4}), KindOf({0, 2}), KindOf({1, 2})}));
  }
  EXPECT_THAT(reads_, ElementsAre(Range{1, 2}, Range{0, 2}, Range{0, 4}));
  EXPECT_THAT(assembler.failure(), FailsWith("damaged"));
  ASSERT_EQ(assembler.damaged().size(), 1);
  EXPECT_EQ(assembler.damaged()[0].writer.kv_heads, (Range{0, 2}));
}

}  // namespace
}  // namespace shardwell
