// Tests the behaviour that every kind of store must have. The tests run in a directory, or under
// the location in CONTRACT_STORE if that is set. tests/cache/test_s3.py runs them on MinIO.
#include <atomic>
#include <chrono>
#include <filesystem>
#include <map>
#include <thread>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "base/status.h"
#include "base/task_queue.h"
#include "base/testing/testing.h"
#include "base/testing/wait.h"
#include "cache_store/format/test_blocks.h"
#include "cache_store/objects/open_store.h"
#include "cache_store/shard_store.h"
#include "cache_store/upkeep/verifier.h"

namespace shardwell {
namespace {

using Reuse = ShardStore::Reuse;
using Loaded = ShardStore::Loaded;
using ::testing::FieldsAre;
constexpr uint64_t kAmpleBytes = uint64_t{1} << 30;

// Wraps a store, and fails the call that finds `countdown` at zero. If `fail_after_call` is true,
// that call takes effect before it fails.
class FailingStore final : public ObjectStore {
 public:
  FailingStore(std::unique_ptr<ObjectStore> inner, std::atomic<int>& countdown,
               bool fail_after_call)
      : inner_(std::move(inner)), countdown_(countdown), fail_after_call_(fail_after_call) {}

  absl::StatusOr<std::unique_ptr<StoredObject>> Get(const std::string& path,
                                                    uint64_t max_bytes) override {
    RETURN_IF_ERROR(Call([] { return absl::OkStatus(); }));
    return inner_->Get(path, max_bytes);
  }
  absl::Status Put(const std::string& path, std::span<const std::string_view> parts) override {
    return Call([&] { return inner_->Put(path, parts); });
  }
  absl::Status Delete(const std::string& path) override {
    return Call([&] { return inner_->Delete(path); });
  }
  absl::Status List(const std::string& folder, absl::FunctionRef<void(ObjectInfo)> visit) override {
    return Call([&] { return inner_->List(folder, visit); });
  }
  void Touch(const std::string& path) override { inner_->Touch(path); }
  int parallelism() const override { return 2; }

 private:
  absl::Status Call(absl::FunctionRef<absl::Status()> call) {
    if (countdown_-- != 0) return call();
    if (fail_after_call_) call().IgnoreError();
    return absl::UnavailableError("injected");
  }

  const std::unique_ptr<ObjectStore> inner_;
  std::atomic<int>& countdown_;
  const bool fail_after_call_;
};

class ContractTest : public testing::Test {
 protected:
  static std::string NewLocation() {
    const std::string base = Environment("CONTRACT_STORE");
    if (base.empty()) return MakeTempDirectory() + "/store";
    return absl::StrCat(base, "/", absl::ToUnixNanos(absl::Now()));
  }

  ShardStore Open(uint64_t max_bytes = kAmpleBytes) const {
    return {Unwrap(OpenStore(location_)), {max_bytes}};
  }

  void Put(const std::string& path, std::string_view bytes) const {
    ASSERT_OK(objects_->Put(path, {&bytes, 1}));
  }
  static std::string Contents(const StoredObject& file) {
    std::string bytes(file.info().size, '\0');
    EXPECT_OK(file.ReadAt(0, bytes.data(), bytes.size()));
    return bytes;
  }
  std::string Get(const std::string& path) const {
    return Contents(*Unwrap(objects_->Get(path, kAmpleBytes)));
  }
  std::map<std::string, uint64_t> List(const std::string& folder = "") const {
    std::map<std::string, uint64_t> sizes;
    EXPECT_OK(objects_->List(folder, [&](const ObjectInfo& f) { sizes[f.path] = f.size; }));
    return sizes;
  }
  uint64_t StoredBytes() const { return Unwrap(TakeInventory(*objects_)).shard_bytes; }

  std::string PathOf(const BlockIdentity& block) const { return AddressOf(kind_, block).Path(); }
  std::string PathOf(const ShardKind& kind) const { return AddressOf(kind, block_).Path(); }
  // Returns a shard of format version 4, with a field that earlier versions do not know.
  std::string NewerShard(const BlockIdentity& block) const {
    return absl::StrReplaceAll(
        TestShard(kind_, block),
        {{R"(format_version\":1)", R"(format_version\":4)"}, {"start", "begin"}});
  }

  static absl::StatusOr<bool> Save(ShardStore& store, const BlockIdentity& block,
                                   const ShardKind& kind = TestKind()) {
    return store.Save(kind, block, TestPayload(kind, block));
  }
  // Loads a block, and checks that a hit has the right bytes.
  static absl::StatusOr<Loaded> Load(ShardStore& store, const BlockIdentity& block,
                                     const ShardKind& kind = TestKind(),
                                     Reuse reuse = Reuse::kExact) {
    std::vector<std::byte> payload(kind.PayloadBytes());
    absl::StatusOr<Loaded> loaded = store.Load(kind, block, reuse, payload);
    EXPECT_TRUE(!loaded.ok() || payload == TestPayload(kind, block));
    return loaded;
  }

  const std::string location_ = NewLocation();
  const std::unique_ptr<ObjectStore> objects_ = Unwrap(OpenStore(location_));
  const ShardKind kind_ = TestKind();
  const BlockIdentity block_ = TestChain(0)[0];
  const std::string path_ = PathOf(block_);
  const uint64_t shard_bytes_ = TestShard(kind_, block_).size();
  // The ranks of two sizes that have the numerics id of `kind_`. The thirds overlap.
  const ShardKind halves_[2] = {AnySizeKind({0, 2, {0, 2}}), AnySizeKind({1, 2, {2, 4}})};
  const ShardKind thirds_[3] = {AnySizeKind({0, 3, {0, 2}}), AnySizeKind({1, 3, {1, 3}}),
                                AnySizeKind({2, 3, {2, 4}})};
};

// .bazelrc sets this for every test, and so does the harness that runs this suite on MinIO.
TEST_F(ContractTest, TheInstanceMetadataServiceIsOffLimits) {
  EXPECT_EQ(Environment("AWS_EC2_METADATA_DISABLED"), "true");
}

TEST_F(ContractTest, FilesArePutReplacedAndDeleted) {
  EXPECT_THAT(List(), testing::IsEmpty());
  EXPECT_TRUE(absl::IsNotFound(objects_->Get(path_, 9).status()));
  const std::string_view parts[] = {"ab", "", "cde"};
  ASSERT_OK(objects_->Put(path_, parts));
  const auto first = Unwrap(objects_->Get(path_, 9));
  EXPECT_EQ(Unwrap(objects_->Get(path_, 2))->info().size, 5);
  char past = 0;
  EXPECT_TRUE(absl::IsDataLoss(first->ReadAt(5, &past, 1)));
  Put(path_, "");
  EXPECT_EQ(Get(path_), "");
  for (int i = 0; i < 2; ++i) EXPECT_OK(objects_->Delete(path_));
  EXPECT_EQ(Contents(*first), "abcde");
  EXPECT_THAT(List(), testing::IsEmpty());
}

TEST_F(ContractTest, AListingHasEveryPageAndOnlyItsFolder) {
  const std::string folder = kind_.namespace_id + "/a";
  std::map<std::string, uint64_t> expected;
  for (int i = 0; i < 1100; ++i) expected[absl::StrCat(folder, "/", i % 3, "/", i)] = 1;
  TaskQueue threads(4);
  for (const auto& [path, size] : expected) threads.Post([&] { Put(path, "x"); });
  threads.Drain();
  Put(folder + "b/other", "x");
  EXPECT_EQ(List(folder), expected);
  EXPECT_EQ(List().size(), 1101);
}

TEST_F(ContractTest, AShardIsWrittenOnceAndABadOneIsReplaced) {
  ShardStore store = Open();
  EXPECT_TRUE(absl::IsNotFound(Load(store, block_).status()));
  EXPECT_TRUE(Unwrap(Save(store, block_)));
  EXPECT_FALSE(Unwrap(Save(store, block_)));
  EXPECT_TRUE(Unwrap(Load(store, block_)).exact);
  for (const size_t size : {size_t{0}, size_t{5}, shard_bytes_ - 1}) {
    Put(path_, Get(path_).substr(0, size));
    EXPECT_TRUE(absl::IsDataLoss(Load(store, block_).status()));
    EXPECT_TRUE(Unwrap(Save(store, block_)));
    EXPECT_OK(Load(store, block_));
  }
}

TEST_F(ContractTest, ANewerFormatIsAMissAndIsLeftAlone) {
  Put(path_, NewerShard(block_));
  ShardStore store = Open();
  EXPECT_THAT(Load(store, block_), FailsWith("version 4 is newer"));
  EXPECT_FALSE(Unwrap(Save(store, block_)));
  EXPECT_EQ(Unwrap(Collect(*objects_, {.max_bytes = 0})).left_alone, 1);
  EXPECT_EQ(Unwrap(VerifyStore(*objects_, /*remove=*/true, nullptr)).newer, 1);
  EXPECT_EQ(Get(path_), NewerShard(block_));
}

TEST_F(ContractTest, HeadsComeFromWhicheverGoodShardsCoverThem) {
  ShardStore store = Open();
  const ShardKind overlapping = TestKind({1, 3, {1, 3}});
  const ShardKind wanted = TestKind({1, 2, {2, 4}});
  ASSERT_OK(Save(store, block_, overlapping));
  EXPECT_TRUE(absl::IsNotFound(Load(store, block_, wanted, Reuse::kAny).status()));
  ASSERT_OK(Save(store, block_, TestKind({3, 4, {3, 4}})));
  Put(path_, "the shard that has every head is damaged");
  EXPECT_FALSE(Unwrap(Load(store, block_, wanted, Reuse::kAny)).exact);
  EXPECT_TRUE(Unwrap(Load(store, block_, overlapping, Reuse::kAny)).exact);
  EXPECT_TRUE(absl::IsNotFound(Load(store, block_, wanted).status()));
}

TEST_F(ContractTest, OtherSizesOfTheSameNumericsIdAreExactAndArePreferred) {
  ShardStore store = Open();
  ASSERT_OK(Save(store, block_, TestKind(thirds_[1].writer)));
  ASSERT_OK(Save(store, block_, halves_[0]));
  EXPECT_TRUE(absl::IsNotFound(Load(store, block_, thirds_[1]).status()));
  EXPECT_FALSE(Unwrap(Load(store, block_, thirds_[1], Reuse::kAny)).exact);
  ASSERT_OK(Save(store, block_, halves_[1]));
  for (const Reuse reuse : {Reuse::kExact, Reuse::kAny}) {
    EXPECT_THAT(Unwrap(Load(store, block_, thirds_[1], reuse)), FieldsAre(true, false));
  }
  ShardKind window = thirds_[1];
  window.shard_class = ShardClass::kWindow;
  EXPECT_TRUE(absl::IsNotFound(Load(store, block_, window, Reuse::kAny).status()));
}

TEST_F(ContractTest, ARankSkipsItsWriteOnlyIfOtherSizesHaveItsHeads) {
  ShardStore store = Open();
  // The middle rank writes, although its neighbours have all of its heads.
  for (const int rank : {0, 2, 1}) EXPECT_TRUE(Unwrap(Save(store, block_, thirds_[rank])));
  EXPECT_FALSE(Unwrap(Save(store, block_)));
  EXPECT_TRUE(Unwrap(Save(store, block_, TestKind(halves_[0].writer))));
  ASSERT_OK(objects_->Delete(PathOf(thirds_[2])));
  EXPECT_FALSE(Unwrap(Save(store, block_, halves_[0])));
  EXPECT_TRUE(Unwrap(Save(store, block_, halves_[1])));
  EXPECT_TRUE(Unwrap(Load(store, block_)).exact);
}

TEST_F(ContractTest, SizesThatSaveOneBlockAtOnceLeaveNoHeadOut) {
  ShardStore store = Open();
  for (const BlockIdentity& block : TestChain(0, 10)) {
    std::vector<std::jthread> ranks;
    const auto save = [&](const ShardKind& kind) { EXPECT_OK(Save(store, block, kind)); };
    for (const ShardKind& kind : halves_) ranks.emplace_back(save, kind);
    for (const ShardKind& kind : thirds_) ranks.emplace_back(save, kind);
    ranks.clear();
    EXPECT_OK(Load(store, block));
  }
}

TEST_F(ContractTest, ADamagedShardIsCountedPassedOverAndReplacedByAnySize) {
  int corrupt = 0;
  ShardStore store(Unwrap(OpenStore(location_)),
                   {.max_bytes = kAmpleBytes, .report = [&](const ShardStore::Traffic& traffic) {
                      corrupt += traffic.corrupt.ok() ? 0 : 1;
                    }});
  Put(path_, "damaged");
  EXPECT_TRUE(absl::IsDataLoss(Load(store, block_, halves_[0], Reuse::kAny).status()));
  EXPECT_TRUE(Unwrap(Save(store, block_, halves_[0])));
  EXPECT_EQ(Get(path_), "damaged");
  EXPECT_TRUE(Unwrap(Save(store, block_, halves_[1])));
  EXPECT_EQ(Get(path_), TestShard(kind_, block_));

  // It is the reader's own shard, and then the best shard of another size.
  for (const ShardKind& reader : {kind_, thirds_[1]}) {
    Put(path_, "damaged");
    EXPECT_THAT(Unwrap(Load(store, block_, reader)), FieldsAre(true, true));
    EXPECT_TRUE(Unwrap(Save(store, block_, reader)));
    EXPECT_EQ(Get(path_), TestShard(kind_, block_));
  }
  EXPECT_EQ(List().size(), 3);
  EXPECT_EQ(corrupt, 3);
}

TEST_F(ContractTest, ANewerShardOfAnotherSizeCoversNothingAndIsLeftAlone) {
  Put(path_, NewerShard(block_));
  ShardStore store = Open();
  EXPECT_THAT(Load(store, block_, halves_[0]), FailsWith("version 4 is newer"));
  for (const ShardKind& kind : halves_) EXPECT_TRUE(Unwrap(Save(store, block_, kind)));
  EXPECT_THAT(Unwrap(Load(store, block_)), FieldsAre(true, false));
  EXPECT_EQ(Get(path_), NewerShard(block_));
}

TEST_F(ContractTest, ShardsOfMixedSizesAreRefreshedAndCollectedTogether) {
  ShardStore store = Open();
  ASSERT_OK(Save(store, block_, halves_[0]));
  ASSERT_OK(Save(store, block_, TestKind(halves_[1].writer)));
  ShardKind inexact = kind_;
  inexact.numerics_id = kInexactNumerics;
  EXPECT_FALSE(Unwrap(store.Refresh(kind_, block_)));
  EXPECT_TRUE(Unwrap(store.Refresh(inexact, block_)));
  ASSERT_OK(objects_->Delete(PathOf(TestKind(halves_[1].writer))));
  EXPECT_FALSE(Unwrap(store.Refresh(inexact, block_)));
  ASSERT_OK(Save(store, block_, thirds_[2]));
  EXPECT_TRUE(Unwrap(store.Refresh(kind_, block_)));
  EXPECT_EQ(Unwrap(Collect(*objects_, {.max_bytes = StoredBytes() - 1})).removed_shards, 2);
}

TEST(DirectoryStoreTest, ALoadAndARefreshRenewTheShardsOfOtherSizes) {
  const std::string folder = MakeTempDirectory();
  ShardStore store(Unwrap(OpenStore(folder)), {kAmpleBytes});
  const BlockIdentity block = TestChain(0)[0];
  const ShardKind reader = AnySizeKind({0, 2, {0, 2}});
  ASSERT_OK(store.Save(TestKind(), block, TestPayload(TestKind(), block)));
  const std::filesystem::path path = folder + "/" + AddressOf(TestKind(), block).Path();
  const auto long_ago = std::filesystem::last_write_time(path) - std::chrono::hours(1);

  std::filesystem::last_write_time(path, long_ago);
  std::vector<std::byte> payload(reader.PayloadBytes());
  ASSERT_OK(store.Load(reader, block, Reuse::kExact, payload));
  EXPECT_TRUE(std::filesystem::last_write_time(path) > long_ago);

  std::filesystem::last_write_time(path, long_ago);
  EXPECT_TRUE(Unwrap(store.Refresh(reader, block)));
  EXPECT_TRUE(std::filesystem::last_write_time(path) > long_ago);
}

TEST_F(ContractTest, InARunOfMissesOrOfOwnShardsEachBlockTakesOneRequest) {
  // The countdown never reaches zero, so it only counts.
  std::atomic<int> countdown = -1;
  ShardStore store(std::make_unique<FailingStore>(Unwrap(OpenStore(location_)), countdown, false),
                   {kAmpleBytes});
  const std::vector<BlockIdentity> chain = TestChain(0, 5);
  const auto requests_to_load = [&](const ShardKind& kind, bool hits) {
    countdown = -1;
    for (const BlockIdentity& block : chain) EXPECT_EQ(Load(store, block, kind).ok(), hits);
    return -1 - countdown;
  };
  EXPECT_EQ(requests_to_load(kind_, /*hits=*/false), 1 + 5);
  countdown = -1;
  for (const BlockIdentity& block : chain) ASSERT_OK(Save(store, block));
  EXPECT_EQ(-1 - countdown, 1 + 2 * 5);  // The first save lists the whole store.
  EXPECT_EQ(requests_to_load(kind_, /*hits=*/true), 1 + 5);
  EXPECT_EQ(requests_to_load(halves_[0], /*hits=*/true), 1 + 2 * 5);
}

TEST_F(ContractTest, AnyOneFailedOperationCostsAtMostAMiss) {
  // Each call fails in turn, first without and then with its effect, until a run has no failure.
  for (int n = 0;; ++n) {
    const std::string location = NewLocation();
    std::atomic<int> countdown = n / 2;
    ShardStore store(
        std::make_unique<FailingStore>(Unwrap(OpenStore(location)), countdown, n % 2 == 1),
        {4 * shard_bytes_});
    for (TokenId first_token = 0; first_token < 2; ++first_token) {
      for (const BlockIdentity& block : TestChain(first_token, 2)) {
        Save(store, block).IgnoreError();
        Load(store, block, TestKind({0, 2, {0, 2}}), Reuse::kAny).IgnoreError();
      }
    }
    // After a failed collection, the quota refuses writes for longer than that collection took.
    // All the saves above may fall within that time, but a later one must succeed.
    WaitUntil([&] { return Save(store, TestChain(2)[0]).ok(); }, absl::Minutes(2));
    const Verified found =
        Unwrap(VerifyStore(*Unwrap(OpenStore(location)), /*remove=*/false, nullptr));
    EXPECT_THAT(found.bad, testing::IsEmpty());
    EXPECT_GT(found.good, 0);
    EXPECT_LE(found.good_bytes, 4 * shard_bytes_);
    if (countdown < 0) continue;
    EXPECT_GT(n, 2 * 20);
    break;
  }
}

TEST_F(ContractTest, WritersReadersAndCollectorsShareOneKey) {
  std::atomic<int> hits = 0;
  const auto work = [&](bool collects) {
    ShardStore store = Open();
    const auto objects = Unwrap(OpenStore(location_));
    const std::string shard = TestShard(kind_, block_);
    const std::string_view bytes = shard;
    for (int i = 0; i < 25; ++i) {
      EXPECT_OK(objects->Put(path_, {&bytes, 1}));
      const absl::Status status = Load(store, block_).status();
      EXPECT_TRUE(status.ok() || absl::IsNotFound(status)) << status;
      hits += status.ok() ? 1 : 0;
      if (!collects) continue;
      EXPECT_OK(Unwrap(Collect(*objects, {.max_bytes = 0})).first_error);
    }
  };
  std::vector<std::jthread> threads(8);
  for (int i = 0; i < 8; ++i) threads[i] = std::jthread(work, i < 2);
  threads.clear();
  EXPECT_GT(hits, 0);
}

TEST_F(ContractTest, CollectionDeletesLaterBlocksFirstAndOnlyShards) {
  ShardStore store = Open();
  const std::vector<BlockIdentity> chain = TestChain(0, 6);
  for (const BlockIdentity& block : chain) ASSERT_OK(Save(store, block));
  const std::string note = AddressOf(kind_, chain[5]).Folder() + "/notes.txt";
  Put(note, "mine");
  EXPECT_EQ(Unwrap(Collect(*objects_, {.max_bytes = 0, .dry_run = true})).removed_shards, 6);
  EXPECT_EQ(Unwrap(Collect(*objects_, {.max_age = absl::Hours(1)})).removed_shards, 0);
  EXPECT_EQ(Unwrap(Collect(*objects_, {.max_bytes = 5 * shard_bytes_ / 2})).removed_shards, 4);
  for (int i = 0; i < 6; ++i) EXPECT_EQ(Load(store, chain[i]).ok(), i < 2) << i;

  const std::string impostor = PathOf(TestChain(9)[0]);
  Put(impostor, "only the name of a shard");
  ASSERT_OK(Collect(*objects_, {.max_bytes = 0}));
  EXPECT_THAT(List(), testing::UnorderedElementsAre(testing::Key(note), testing::Key(impostor)));
}

TEST_F(ContractTest, AWriterStaysUnderTheCapAndRefusesAChainThatCannotFit) {
  ShardStore store = Open(10 * shard_bytes_);
  for (TokenId first_token = 0; first_token < 30; ++first_token) {
    ASSERT_OK(Save(store, TestChain(first_token)[0]));
    ASSERT_LE(StoredBytes(), 10 * shard_bytes_);
  }
  EXPECT_GE(StoredBytes(), 8 * shard_bytes_);
  EXPECT_OK(Load(store, TestChain(29)[0]));
  EXPECT_THAT(Save(store, TestChain(0, 11)[10]), FailsWith("--cache-store-size"));
}

TEST_F(ContractTest, VerificationReportsAndRemovesOnlyBadShards) {
  const std::string renamed = PathOf(TestChain(1)[0]);
  Put(path_, TestShard(kind_, block_));
  Put(renamed, TestShard(kind_, block_));
  for (const bool remove : {false, true}) {
    const Verified found = Unwrap(VerifyStore(*objects_, remove, nullptr));
    EXPECT_EQ(found.good, 1);
    EXPECT_THAT(found.bad, testing::ElementsAre(FieldsAre(renamed, testing::_, remove)));
  }
  EXPECT_THAT(List(), testing::ElementsAre(testing::Key(path_)));
}

}  // namespace
}  // namespace shardwell
