#include <algorithm>
#include <cstddef>
#include <numeric>

#include "kernels/conformance.h"

namespace shardwell {
namespace {

constexpr int kPages = 40;
constexpr Range kRaggedGroups[] = {{0, 1}, {1, 8}, {8, 11}};
constexpr int kQueryHeads = 11;

struct Case {
  int length = 0;
  int head_dim = 0;
  DType dtype = DType::kF32;
  CacheLayout layout = CacheLayout::kKV;
  int window = 0;

  // The layer under test is the second.
  KvShape shape() const { return {3, head_dim, dtype, {CacheLayout::kKV, layout}}; }
};

// One sequence on scattered pages of a pool that is full of NaN.
class Sequence {
 public:
  Sequence(Backend& backend, const Case& c)
      : backend_(backend),
        case_(c),
        pool_(Unwrap(backend.CreateKvPool(c.shape(), kPages))),
        pages_(kPages),
        qkv_(Dense::Random(c.length, (kQueryHeads + 3 * TensorCount(c.layout)) * c.head_dim, 1)),
        norms_(Dense::Random(2, c.head_dim, 2)),
        out_(c.length, kQueryHeads * c.head_dim) {
    std::iota(pages_.begin(), pages_.end(), 0);
    // NOLINTNEXTLINE(bugprone-random-generator-seed): every run gets the same pages.
    std::ranges::shuffle(pages_, std::mt19937(3));
    const std::vector<std::byte> nan(c.shape().Bytes(size_t{kPages} * kPageTokens),
                                     std::byte{0xFF});
    pool_->Import(pages_, 0, nan.data());
  }

  const Dense& RunInChunks(int chunk) {
    for (int first = 0; first < case_.length; first += chunk) {
      Run({first, std::min(first + chunk, case_.length)});
    }
    return out_;
  }

  const Dense& Run(Range span) {
    std::vector<int32_t> positions(span.size());
    std::iota(positions.begin(), positions.end(), span.begin);
    const std::vector<int32_t> sequences(span.size());
    const int32_t starts[] = {0, span.size()};
    const BatchView batch{1,      span.size(),   nullptr, positions.data(), sequences.data(),
                          starts, pages_.data(), kPages};
    const AttentionLayer layer{.index = 1,
                               .query_heads = kQueryHeads,
                               .groups = kRaggedGroups,
                               .scale = 0.2F,
                               .window = case_.window,
                               .query_norm = norms_.view().Row(0),
                               .key_norm = norms_.view().Row(1),
                               .norm_epsilon = 1e-3F};
    Dense angles(span.size(), case_.head_dim);
    backend_.RopeAngles(batch, Dense::Random(1, case_.head_dim, 4).values.data(), 1.1F,
                        angles.view());
    backend_.RotateAndStore(layer, batch, angles.view(), qkv_.view().Rows(span), *pool_);
    backend_.Attend(layer, batch, qkv_.view().Rows(span), *pool_, out_.view().Rows(span));
    return out_;
  }

  KvPool& pool() { return *pool_; }
  Dense& qkv() { return qkv_; }
  std::span<const uint32_t> pages(size_t first, size_t count) const {
    return std::span(pages_).subspan(first, count);
  }

 private:
  Backend& backend_;
  const Case case_;
  std::unique_ptr<KvPool> pool_;
  std::vector<uint32_t> pages_;
  Dense qkv_;
  Dense norms_;
  Dense out_;
};

TEST_P(Conformance, AttentionMatchesAndARowKeepsItsBitsInAnyChunk) {
  const Case cases[] = {
      {15, 8},
      {16, 24, DType::kF16},
      {17, 80, DType::kBF16},
      {40, 128, DType::kF32, CacheLayout::kKV, 1},
      {300, 16, DType::kF16, CacheLayout::kK},
      {530, 20, DType::kF32, CacheLayout::kKV, 3},
      {530, 64, DType::kBF16},
      {600, 16, DType::kF32, CacheLayout::kK, 270},
  };
  for (const Case& c : cases) {
    SCOPED_TRACE(testing::Message() << "length " << c.length << ", head " << c.head_dim);
    const Dense whole = Sequence(*single_threaded_, c).RunInChunks(c.length);
    // A key that falls the other way when it is rounded to 16 bits moves a score.
    const float tolerance = c.dtype == DType::kF32 ? 1e-4F : 2e-2F;
    EXPECT_TRUE(Near(whole, Sequence(*reference_, c).RunInChunks(c.length), tolerance));
    for (int chunk : {1, 2, 5, 16, 97, c.length}) {
      EXPECT_TRUE(Near(Sequence(*backend_, c).RunInChunks(chunk), whole, 0)) << "chunk " << chunk;
    }
  }
}

TEST_P(Conformance, ALaterNaNDoesNotReachEarlierRows) {
  const Case c{20, 16};
  const Dense clean = Sequence(*backend_, c).Run({0, 19});
  Sequence poisoned(*backend_, c);
  std::fill_n(poisoned.qkv().view().Row(19), poisoned.qkv().cols, NAN);
  Dense out = poisoned.Run({0, 20});
  std::fill_n(out.view().Row(19), out.cols, 0.0F);
  EXPECT_TRUE(Near(out, clean, 0));
}

TEST_P(Conformance, PagesMoveBetweenBackendsInTheCanonicalOrder) {
  for (CacheLayout layout : {CacheLayout::kKV, CacheLayout::kK}) {
    const Case c{49, 24, DType::kF32, layout};
    Sequence writer(*reference_, c);
    writer.Run({0, 48});
    std::vector<std::byte> exported(c.shape().Bytes(48));
    writer.pool().Export(writer.pages(0, 3), exported.data());

    // The first page is computed, and the other two imported, one of them by way of a copy.
    Sequence reader(*backend_, c);
    reader.Run({0, 16});
    const uint32_t spare = reader.pages(9, 1)[0];
    reader.pool().Import({{reader.pages(1, 1)[0], spare}}, 1, exported.data());
    reader.pool().CopyPage(spare, reader.pages(2, 1)[0]);
    Dense actual = reader.Run({48, 49});
    Dense expected = writer.Run({48, 49});
    std::fill(expected.view().Row(16), expected.view().Row(48), 0.0F);
    EXPECT_TRUE(Near(actual, expected, 1e-4F));

    std::vector<std::byte> again(exported.size());
    reader.pool().Import(reader.pages(20, 3), 0, exported.data());
    reader.pool().Export(reader.pages(20, 3), again.data());
    EXPECT_TRUE(again == exported);
  }
}

TEST_P(Conformance, AKeyOnlyLayerTakesHalfThePool) {
  for (const Backend* backend : {backend_.get(), reference_.get()}) {
    EXPECT_EQ(2 * backend->PageBytes({3, 64, DType::kF16, {CacheLayout::kK}}),
              backend->PageBytes({3, 64, DType::kF16, {CacheLayout::kKV}}));
  }
}

}  // namespace
}  // namespace shardwell
