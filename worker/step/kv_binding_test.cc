#include "worker/step/kv_binding.h"

#include <algorithm>
#include <vector>

#include "base/testing/testing.h"
#include "kernels/cpu/cpu_backend.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

class GpuKvCacheSetTest : public testing::Test {
 protected:
  void BindAll() {
    for (GpuKvBinding* binding : {&set_.causal, &set_.decode_mtp, &set_.mtp}) {
      ASSERT_OK(
          binding->Allocate(*backend_, {.sequences = 8, .tokens = 16, .length = 100}, /*pools=*/1));
      EXPECT_FALSE(binding->bound());
      Bind(*binding, 20);
    }
  }
  void Bind(GpuKvBinding& binding, int past) {
    const BoundSequence sequence{pages_, past, tokens_};
    binding.Bind({{sequence, sequence, sequence}});
  }
  // Binds as Bind does, and adds the page-table entries that were uploaded to uploaded_pages_. It
  // finds them by marking the tables first: the CPU backend's memory is the host's.
  void BindAndCountUploads(GpuKvBinding& binding, int past) {
    constexpr uint32_t kMark = 0xFFFFFFFF;
    const std::span tables(const_cast<uint32_t*>(binding.page_tables()[0]),
                           size_t{8} * CeilDiv(100, kPageTokens));
    const std::vector<uint32_t> before(tables.begin(), tables.end());
    std::ranges::fill(tables, kMark);
    Bind(binding, past);
    for (size_t i = 0; i < tables.size(); ++i) {
      if (tables[i] == kMark) {
        tables[i] = before[i];
      } else {
        ++uploaded_pages_;
      }
    }
  }
  std::vector<bool> Bound() const {
    return {set_.causal.bound(), set_.decode_mtp.bound(), set_.mtp.bound()};
  }

  const std::unique_ptr<Backend> backend_ = MakeCpuBackend(1);
  GpuKvCacheSet set_;
  std::vector<std::vector<uint32_t>> pages_ = {{7, 3}};
  int uploaded_pages_ = 0;
  const std::vector<TokenId> tokens_ = {11, 12};
};

TEST_F(GpuKvCacheSetTest, IsUnboundByDefaultAndAfterReset) {
  EXPECT_THAT(Bound(), ElementsAre(false, false, false));
  BindAll();
  EXPECT_THAT(Bound(), ElementsAre(true, true, true));
  set_.Reset();
  EXPECT_THAT(Bound(), ElementsAre(false, false, false));
  EXPECT_DEATH(set_.causal.view(), "unbound");
}

TEST_F(GpuKvCacheSetTest, ResetDecodeAfterMtpDropsTheDecodeBindingsAndFreesNothing) {
  BindAll();
  const BatchView before = set_.decode_mtp.view();
  set_.ResetDecodeAfterMtp();
  EXPECT_THAT(Bound(), ElementsAre(false, false, true));
  Bind(set_.decode_mtp, 23);
  EXPECT_EQ(set_.decode_mtp.view().positions, before.positions);
  EXPECT_EQ(set_.decode_mtp.view().page_tables, before.page_tables);
  EXPECT_EQ(before.positions[0], 23);
}

TEST_F(GpuKvCacheSetTest, ABindingIsUpdatedByDeltas) {
  GpuKvBinding& binding = set_.causal;
  ASSERT_OK(
      binding.Allocate(*backend_, {.sequences = 8, .tokens = 16, .length = 100}, /*pools=*/1));
  BindAndCountUploads(binding, 20);
  EXPECT_EQ(uploaded_pages_, 6);
  EXPECT_EQ(binding.bucket(), 8);
  EXPECT_THAT(std::span(binding.view().token_sequences, 8),
              ElementsAre(0, 0, 1, 1, 2, 2, kNoSequence, kNoSequence));
  BindAndCountUploads(binding, 22);
  EXPECT_EQ(uploaded_pages_, 6);
  pages_[0].push_back(5);
  BindAndCountUploads(binding, 31);
  EXPECT_EQ(uploaded_pages_, 9);
  const BatchView& view = binding.view();
  EXPECT_THAT(std::span(view.PagesOf(2), 3), ElementsAre(7, 3, 5));
  EXPECT_THAT(std::span(view.positions, view.tokens), ElementsAre(31, 32, 31, 32, 31, 32));
  EXPECT_THAT(std::span(view.sequence_starts, 4), ElementsAre(0, 2, 4, 6));
}

TEST_F(GpuKvCacheSetTest, ADecodeBindingWithStaleLengthsFailsUnlessItIsReset) {
  BindAll();
  const auto decode_at = [this](int past) {
    set_.causal.Bind(
        {{{.pages = pages_, .past_length = past, .tokens = std::span(tokens_).first(1), .id = 7}}});
    return set_.causal.view().positions[0];
  };
  EXPECT_EQ(decode_at(20), 20);
  EXPECT_EQ(decode_at(21), 21);
  EXPECT_DEATH(decode_at(24), "stale");
  set_.ResetDecodeAfterMtp();
  EXPECT_EQ(decode_at(24), 24);
}

}  // namespace
}  // namespace shardwell
