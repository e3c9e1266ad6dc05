// That stock tools read a shard is checked in tests/test_store.py.
#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_replace.h"
#include "base/testing.h"
#include "cache_store/block_key.h"
#include "cache_store/directory_store.h"
#include "cache_store/manifest.h"

namespace shardwell {
namespace {

constexpr std::string_view kEntryJson =
    R"({"global_layer":3,"representation":"key_value","start":128,"end":256,)"
    R"("rank":{"tp_rank":1,"tp_size":4,"kv_head_start":1,"kv_head_end":2},"shard":"a/b.safetensors",)"
    R"("first_array":"k","second_array":"v","first_shape":[128,1,64],"second_shape":[128,1,32],)"
    R"("first_dtype":"F16","second_dtype":"BF16","logical_bytes":24576,"payload_sha256":"ab"})";

PromptCacheBlock Entry() {
  return {.global_layer = 3,
          .representation = CacheRepresentation::kKeyValue,
          .start = 128,
          .end = 256,
          .rank = CacheRankIdentity{1, 4, {1, 2}},
          .shard = "a/b.safetensors",
          .first_array = "k",
          .second_array = "v",
          .first_shape = {128, 1, 64},
          .second_shape = {128, 1, 32},
          .first_dtype = "F16",
          .second_dtype = "BF16",
          .logical_bytes = 24576,
          .payload_sha256 = "ab"};
}

TEST(PromptCacheBlockTest, RoundTripsThroughJsonWithExactlyItsFields) {
  EXPECT_EQ(Entry().ToJson(), kEntryJson);
  EXPECT_EQ(Unwrap(PromptCacheBlock::FromJson(kEntryJson)), Entry());
}

TEST(PromptCacheBlockTest, KeyOnlyAndRanklessEntriesRoundTrip) {
  PromptCacheBlock entry = Entry();
  entry.rank.reset();
  entry.representation = CacheRepresentation::kKeyOnly;
  EXPECT_THAT(PromptCacheBlock::FromJson(entry.ToJson()), FailsWith("second array"));
  entry.second_array = entry.second_dtype = "";
  entry.second_shape = {};
  EXPECT_THAT(entry.ToJson(), testing::HasSubstr(R"("key_only","start":128,"end":256,"shard")"));
  EXPECT_EQ(Unwrap(PromptCacheBlock::FromJson(entry.ToJson())), entry);
}

TEST(PromptCacheBlockTest, IsComparableAndHashable) {
  PromptCacheBlock later = Entry();
  later.rank->kv_heads.end = 3;
  EXPECT_LT(Entry(), later);
  EXPECT_EQ((absl::flat_hash_set<PromptCacheBlock>{Entry(), later, Entry()}).size(), 2);
}

TEST(PromptCacheBlockTest, RefusesAnUnsafePath) {
  for (const char* path : {"", "/etc/x", "../x", "a/../../x", "a//b", "a\\b"}) {
    PromptCacheBlock entry = Entry();
    entry.shard = path;
    EXPECT_THAT(PromptCacheBlock::FromJson(entry.ToJson()), FailsWith("safe relative path"))
        << path;
  }
}

TEST(BlockKeyTest, DependsOnEachFieldApart) {
  const std::vector<TokenId> tokens = {1, 2};
  const absl::flat_hash_set<std::string> keys = {
      BlockKey("c", "ab", tokens), BlockKey("bc", "a", tokens), BlockKey("ca", "b", tokens),
      BlockKey("c", "ab", std::vector<TokenId>{2, 1})};
  EXPECT_EQ(keys.size(), 4);
}

class DirectoryStoreTest : public testing::Test {
 protected:
  static BlockIdentity Block(TokenId first) {
    BlockIdentity block{.tokens = std::vector<TokenId>(kBlockTokens)};
    std::iota(block.tokens.begin(), block.tokens.end(), first);
    block.key = BlockKey("", "", block.tokens);
    return block;
  }

  std::string PathOf(const BlockIdentity& block) const {
    return directory_ + "/" + ShardPath(kind_, block);
  }
  std::string BytesOf(const BlockIdentity& block) const {
    return Unwrap(ReadFile(PathOf(block), 1 << 20));
  }

  const std::string directory_ = MakeTempDirectory();
  const ShardKind kind_{.namespace_id = NamespaceId({}),
                        .numerics_id = "n",
                        .writer = {1, 2, {1, 2}},
                        .head_dim = 2,
                        .layers = {0, 5},
                        .group_kv_heads = 2};
  const std::vector<std::byte> payload_ = std::vector(kind_.PayloadBytes(), std::byte{7});
  std::vector<std::byte> loaded_ = std::vector<std::byte>(payload_.size());
  DirectoryStore store_{{directory_, 1 << 20}};
};

TEST_F(DirectoryStoreTest, LoadsWhatItSavedOnce) {
  EXPECT_EQ(payload_.size(), 4 * 128 * 2 * 2);
  EXPECT_TRUE(absl::IsNotFound(store_.Load(kind_, Block(0), loaded_)));
  EXPECT_TRUE(Unwrap(store_.Save(kind_, Block(0), payload_)));
  EXPECT_FALSE(Unwrap(store_.Save(kind_, Block(0), payload_)));
  ASSERT_OK(store_.Load(kind_, Block(0), loaded_));
  EXPECT_EQ(loaded_, payload_);
  EXPECT_EQ(std::filesystem::status(PathOf(Block(0))).permissions(), std::filesystem::perms{0600});
}

TEST_F(DirectoryStoreTest, AnyFlippedByteIsNoticedAndTheShardReplaced) {
  ASSERT_OK(store_.Save(kind_, Block(0), payload_));
  const std::string good = BytesOf(Block(0));
  for (size_t i = 0; i < good.size(); ++i) {
    std::string bad = good;
    bad[i] ^= 1;
    ASSERT_OK(WriteFileAtomically(PathOf(Block(0)), bad));
    ASSERT_FALSE(store_.Load(kind_, Block(0), loaded_).ok()) << "byte " << i;
  }
  EXPECT_TRUE(Unwrap(store_.Save(kind_, Block(0), payload_)));
  EXPECT_EQ(BytesOf(Block(0)), good);
}

TEST_F(DirectoryStoreTest, AnotherBlocksShardIsRefused) {
  BlockIdentity salted = Block(0);
  salted.key = BlockKey("", "salt", salted.tokens);
  for (const BlockIdentity& block : {Block(0), Block(1), salted}) {
    ASSERT_OK(store_.Save(kind_, block, payload_));
  }
  for (const BlockIdentity& block : {Block(1), salted}) {
    ASSERT_OK(WriteFileAtomically(PathOf(block), BytesOf(Block(0))));
    EXPECT_TRUE(absl::IsDataLoss(store_.Load(kind_, block, loaded_)));
  }
}

TEST_F(DirectoryStoreTest, ANewerFormatIsAMissAndIsLeftAlone) {
  ASSERT_OK(store_.Save(kind_, Block(0), payload_));
  const std::string newer = absl::StrReplaceAll(
      BytesOf(Block(0)), {{R"(format_version\":1)", R"(format_version\":2)"}, {"start", "begin"}});
  ASSERT_OK(WriteFileAtomically(PathOf(Block(0)), newer));
  EXPECT_THAT(store_.Load(kind_, Block(0), loaded_), FailsWith("version 2 is newer"));
  EXPECT_FALSE(Unwrap(store_.Save(kind_, Block(0), payload_)));
  EXPECT_EQ(BytesOf(Block(0)), newer);
}

TEST_F(DirectoryStoreTest, TheCapCountsWhatWasThereBefore) {
  for (TokenId i = 0; i < 10; ++i) ASSERT_OK(store_.Save(kind_, Block(i), payload_));
  // Room for five more shards: two blocks of this rank's and its neighbour's.
  DirectoryStore capped({directory_, 15 * BytesOf(Block(0)).size()});
  EXPECT_OK(capped.Save(kind_, Block(10), payload_));
  EXPECT_OK(capped.Save(kind_, Block(11), payload_));
  EXPECT_THAT(capped.Save(kind_, Block(12), payload_), FailsWith("--cache-store-size"));
}

}  // namespace
}  // namespace shardwell
