#include "worker/graph_cache.h"

#include "kernels/testing.h"
#include "worker/device.h"

namespace shardwell {
namespace {

// Its pass embeds the batch's tokens, in a table whose row i holds i.
class GraphCacheTest : public testing::Test {
 protected:
  GraphCacheTest() {
    Dense table(100, 1);
    for (int i = 0; i < table.rows; ++i) table.values[i] = static_cast<float>(i);
    table_ = LoadDense(*backend_, table, DType::kBF16);
    for (GpuKvBinding* binding : {&set_.causal, &set_.decode_mtp}) {
      EXPECT_OK(binding->Allocate(*backend_, {.sequences = 1, .tokens = 8, .length = 16}));
    }
  }

  std::vector<float> Run(GpuKvBinding& binding, const std::vector<TokenId>& tokens) {
    const uint32_t page = 0;
    binding.Bind({{{{&page, 1}, 0, tokens}}});
    EXPECT_OK(graphs_.Run(binding, [&](const BatchView& batch) {
      ++passes_;
      backend_->Embed(*table_, {0, 100}, batch, out_.view);
      return allocates_ ? backend_->Allocate(1).status() : absl::OkStatus();
    }));
    return Dense::From(*backend_, out_.view.Rows({0, static_cast<int>(tokens.size())})).values;
  }

  const std::unique_ptr<Backend> backend_ = Unwrap(OpenDevice({"cuda"}, {}));
  std::unique_ptr<Matrix> table_;
  const OwnedView out_ = Dense(8, 1).On(*backend_);
  GpuKvCacheSet set_;
  GraphCache graphs_{backend_->accelerator()};
  int passes_ = 0;
  bool allocates_ = false;
};

using ::testing::ElementsAre;

TEST_F(GraphCacheTest, AGraphReadsItsOwnBindingAndOutlivesAReset) {
  EXPECT_THAT(Run(set_.causal, {1, 2, 3}), ElementsAre(1, 2, 3));
  EXPECT_THAT(Run(set_.causal, {4, 5, 6}), ElementsAre(4, 5, 6));
  set_.ResetDecodeAfterMtp();
  EXPECT_THAT(Run(set_.causal, {7, 8, 9, 10}), ElementsAre(7, 8, 9, 10));
  EXPECT_EQ(passes_, 2);
  EXPECT_THAT(Run(set_.decode_mtp, {11, 12, 13}), ElementsAre(11, 12, 13));
  EXPECT_EQ(graphs_.replays(), 2);
}

TEST_F(GraphCacheTest, APassThatCannotBeCapturedRunsEagerlyFromThenOn) {
  allocates_ = true;
  for (TokenId token : {1, 2, 3}) EXPECT_THAT(Run(set_.causal, {token}), ElementsAre(token));
  EXPECT_EQ(passes_, 4);
  EXPECT_EQ(graphs_.replays(), 0);
  allocates_ = false;
  graphs_.Clear();
  for (TokenId token : {4, 5}) EXPECT_THAT(Run(set_.causal, {token}), ElementsAre(token));
  EXPECT_EQ(graphs_.replays(), 0);
}

TEST_F(GraphCacheTest, APeerThatIsLostDuringACaptureDoesNotEndGraphs) {
  Run(set_.causal, {1});
  const auto lose_peer = [](const BatchView& /*batch*/) { return absl::UnavailableError("gone"); };
  EXPECT_THAT(graphs_.Run(set_.causal, lose_peer), FailsWith("gone"));
  graphs_.Clear();
  for (TokenId token : {4, 5}) EXPECT_THAT(Run(set_.causal, {token}), ElementsAre(token));
  EXPECT_EQ(graphs_.replays(), 1);
}

}  // namespace
}  // namespace shardwell
