#include "worker/step/graph_cache.h"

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
      EXPECT_OK(
          binding->Allocate(*backend_, {.sequences = 1, .tokens = 8, .length = 16}, /*pools=*/1));
    }
  }

  static void Bind(GpuKvBinding& binding, const std::vector<TokenId>& tokens) {
    const std::vector<std::vector<uint32_t>> pages = {{0}};
    binding.Bind({{{pages, 0, tokens}}});
  }

  absl::Status Pass(const BatchView& batch) {
    ++passes_;
    backend_->Embed(*table_, {0, 100}, batch, out_.view);
    return allocates_ ? backend_->Allocate(1).status() : absl::OkStatus();
  }

  // For batches of two tokens and more.
  absl::Status Capture(GpuKvBinding& binding, int tokens) {
    Bind(binding, {1, 2});
    const auto pass = [&](const BatchView& batch) { return Pass(batch); };
    return graphs_.Capture(binding, tokens, pass, out_.view.Rows({0, 2}));
  }

  std::vector<float> Run(GpuKvBinding& binding, const std::vector<TokenId>& tokens) {
    Bind(binding, tokens);
    const int eager_passes = passes_;
    EXPECT_OK(graphs_.Run(binding, [&](const BatchView& batch) { return Pass(batch); }));
    if (passes_ == eager_passes) ++replays_;
    return Dense::From(*backend_, out_.view.Rows({0, static_cast<int>(tokens.size())})).values;
  }

  const std::unique_ptr<Backend> backend_ = Unwrap(OpenDevice({"cuda"}, {}));
  std::unique_ptr<Matrix> table_;
  const OwnedView out_ = Dense(8, 1).On(*backend_);
  GpuKvCacheSet set_;
  GraphCache graphs_{*backend_};
  int passes_ = 0;
  int replays_ = 0;
  bool allocates_ = false;
};

using ::testing::ElementsAre;

TEST_F(GraphCacheTest, AGraphReadsItsOwnBindingAndOutlivesAReset) {
  ASSERT_OK(Capture(set_.causal, 4));
  passes_ = 0;
  EXPECT_THAT(Run(set_.causal, {1, 2, 3}), ElementsAre(1, 2, 3));
  EXPECT_THAT(Run(set_.causal, {4, 5}), ElementsAre(4, 5));
  set_.ResetDecodeAfterMtp();
  EXPECT_THAT(Run(set_.causal, {7, 8, 9, 10}), ElementsAre(7, 8, 9, 10));
  EXPECT_EQ(passes_, 0);
  EXPECT_THAT(Run(set_.decode_mtp, {11, 12, 13}), ElementsAre(11, 12, 13));
  EXPECT_EQ(replays_, 3);
}

TEST_F(GraphCacheTest, NothingIsCapturedUnderTraffic) {
  ASSERT_OK(Capture(set_.causal, 3));
  EXPECT_EQ(graphs_.size(), 2);
  for (TokenId token : {1, 2, 3}) {
    EXPECT_THAT(Run(set_.causal, {token, 0, 0, 0, 9}), ElementsAre(token, 0, 0, 0, 9));
  }
  EXPECT_EQ(graphs_.size(), 2);
  EXPECT_EQ(replays_, 0);
}

TEST_F(GraphCacheTest, AGraphThatDiffersFromItsEagerPassIsAnError) {
  Bind(set_.causal, {1});
  const auto only_once = [&](const BatchView& batch) {
    return passes_ == 0 ? Pass(batch) : absl::OkStatus();
  };
  EXPECT_THAT(graphs_.Capture(set_.causal, 1, only_once, out_.view.Rows({0, 1})),
              FailsWith("other results than its eager pass"));
}

TEST_F(GraphCacheTest, APassThatCannotBeCapturedIsAnErrorAndStillRunsEagerly) {
  allocates_ = true;
  EXPECT_THAT(Capture(set_.causal, 4), FailsWith("during a capture"));
  EXPECT_THAT(Run(set_.causal, {1, 2}), ElementsAre(1, 2));
  EXPECT_EQ(replays_, 0);
}

}  // namespace
}  // namespace shardwell
