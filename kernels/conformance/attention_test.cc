// Conformance tests of attention and of the KV pool.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <random>
#include <set>

#include "kernels/conformance/conformance.h"

namespace shardwell {
namespace {

// Each of these lists gives, for each KV head, the query heads that read it.
constexpr Range kUnevenGroups[] = {{0, 1}, {1, 8}, {8, 11}};
constexpr Range kSmallGroups[] = {{0, 1}, {1, 4}};
constexpr Range kOneLargeGroup[] = {{0, 71}};

// One attention layer to test, and the number and length of the sequences that run through it.
struct AttentionCase {
  int length = 0;
  int head_dim = 0;
  // The type of the KV, unless the backend requires that of its activations.
  DType dtype = DType::kF32;
  CacheLayout layout = CacheLayout::kKV;
  int window = 0;
  std::span<const Range> groups = kUnevenGroups;
  int sequences = 1;
  Rotation rotation{head_dim / 2, head_dim / 2};
  bool norms_values = layout == CacheLayout::kK;
  int first_key = 0;
  DType activation_dtype = DType::kF32;

  // The pool has two layers, and the second is the one under test.
  KvShape shape() const {
    return {static_cast<int>(groups.size()), head_dim, dtype, {CacheLayout::kKV, layout}};
  }
  int query_heads() const { return groups.back().end; }
  size_t pages_per_sequence() const { return CeilDiv(length, kPageTokens) + 1; }

  // Returns this case with the types that `backend` requires.
  AttentionCase ForBackend(const Backend& backend) const {
    AttentionCase c = *this;
    c.activation_dtype = backend.traits().activation_dtype;
    if (c.activation_dtype != DType::kF32) c.dtype = c.activation_dtype;
    return c;
  }
};

// The positions that one step computes for one sequence.
struct SequenceChunk {
  int sequence;
  Range positions;
};

// Runs a case on one backend. The sequences have scattered pages in a pool that starts full of NaN.
// `inputs` and `outputs` have a row for each position of each sequence.
class AttentionRunner {
 public:
  AttentionRunner(Backend& backend, const AttentionCase& c)
      : inputs(
            Dense::Random(c.sequences * c.length,
                          (c.query_heads() + c.shape().heads * TensorCount(c.layout)) * c.head_dim,
                          1, 1, c.activation_dtype)),
        outputs(inputs.rows, c.query_heads() * c.head_dim),
        pages(c.sequences * c.pages_per_sequence() + 8),
        pool(Unwrap(backend.CreateKvPool(c.shape(), static_cast<int>(pages.size())))),
        backend_(backend),
        case_(c),
        norms_(ArrayOn(backend, Dense::Random(2, c.head_dim, 2).values)),
        frequencies_(ArrayOn(backend, Dense::Random(1, c.head_dim, 4).values)),
        key_angles_(Unwrap(AllocateView(backend, c.length, 2 * c.rotation.pairs, DType::kF32))),
        layer_{.index = 1,
               .query_heads = c.query_heads(),
               .groups = c.groups,
               .scale = 1.5F / std::sqrt(static_cast<float>(c.head_dim)),
               .window = c.window,
               .query_norm = norms_.get(),
               .key_norm = norms_.get() + c.head_dim,
               .norms_values = c.norms_values,
               .norm_epsilon = 1e-3F,
               .rotation = c.rotation,
               .key_angles = key_angles_.view,
               .first_key = c.first_key} {
    std::vector<int32_t> all(c.length);
    std::iota(all.begin(), all.end(), 0);
    backend.RopeAngles({.tokens = c.length, .positions = ArrayOn(backend, all).get()},
                       frequencies_.get(), 1.1F, key_angles_.view);
    std::iota(pages.begin(), pages.end(), 0);
    // NOLINTNEXTLINE(bugprone-random-generator-seed): every run gets the same pages.
    std::ranges::shuffle(pages, std::mt19937(3));
    const std::vector<std::byte> nan(c.shape().Bytes(pages.size() * kPageTokens), std::byte{0xFF});
    EXPECT_OK(pool->Import(pages, 0, nan.data()));
    kernels_ =
        Unwrap(backend.CreateAttention(layer_, c.shape(), {c.sequences, inputs.rows, c.length}));
  }

  // Runs each sequence alone, in steps that end at the positions in `cuts`. Returns `outputs`.
  const Dense& RunInChunks(const std::set<int>& cuts) {
    for (int sequence = 0; sequence < case_.sequences; ++sequence) {
      for (int first = case_.first_key; first < case_.length;) {
        const auto cut = cuts.upper_bound(first);
        const int end = cut != cuts.end() ? std::min(*cut, case_.length) : case_.length;
        Step({{sequence, {first, end}}});
        first = end;
      }
    }
    return outputs;
  }

  // Runs one step and returns `outputs`. Positions before `first_written` attend but write no KV.
  const Dense& Step(const std::vector<SequenceChunk>& runs, int first_written = 0) {
    std::vector<int32_t> positions;
    std::vector<int32_t> sequences;
    std::vector<int32_t> starts = {0};
    std::vector<uint32_t> tables;
    std::vector<Range> ranges;
    std::vector<int> rows;
    for (const auto& [sequence, range] : runs) {
      for (int position = range.begin; position < range.end; ++position) {
        positions.push_back(position);
        sequences.push_back(position < first_written ? kNoSequence
                                                     : static_cast<int>(ranges.size()));
        rows.push_back(sequence * case_.length + position);
      }
      starts.push_back(static_cast<int>(rows.size()));
      ranges.push_back(range);
      std::copy_n(&pages[sequence * case_.pages_per_sequence()], case_.pages_per_sequence(),
                  std::back_inserter(tables));
    }
    const std::array arrays{ArrayOn(backend_, positions), ArrayOn(backend_, sequences),
                            ArrayOn(backend_, starts)};
    const auto table = ArrayOn(backend_, tables);
    kernels_->Plan(ranges);
    Attend({.sequences = static_cast<int>(runs.size()),
            .tokens = starts.back(),
            .positions = arrays[0].get(),
            .token_sequences = arrays[1].get(),
            .sequence_starts = arrays[2].get(),
            .page_tables = table.get(),
            .table_stride = case_.pages_per_sequence(),
            .one_token_per_sequence = rows.size() == runs.size()},
           rows);
    return outputs;
  }

  Dense inputs;
  Dense outputs;
  // Each sequence's page table, and then some unused pages.
  std::vector<uint32_t> pages;
  const std::unique_ptr<KvPool> pool;

 private:
  // Runs the kernels on these `rows` of `inputs`, and writes the same rows of `outputs`.
  void Attend(const BatchView& batch, std::span<const int> rows) {
    Dense in(batch.tokens, inputs.cols);
    for (int i = 0; i < batch.tokens; ++i) std::copy_n(inputs.Row(rows[i]), in.cols, in.Row(i));
    const OwnedView qkv = in.On(backend_, backend_.traits().activation_dtype);
    const OwnedView out =
        Unwrap(AllocateView(backend_, batch.tokens, outputs.cols, qkv.view.dtype));
    const OwnedView angles =
        Unwrap(AllocateView(backend_, batch.tokens, 2 * case_.rotation.pairs, DType::kF32));
    backend_.RopeAngles(batch, frequencies_.get(), 1.1F, angles.view);
    kernels_->RotateAndStore(layer_, batch, angles.view, qkv.view, *pool);
    // A decode step attends twice, as two layers that share a plan would. Only the second result is
    // checked.
    if (batch.one_token_per_sequence) {
      kernels_->Attend(layer_, batch, qkv.view, *pool,
                       Dense(batch.tokens, outputs.cols).On(backend_, qkv.view.dtype).view);
    }
    kernels_->Attend(layer_, batch, qkv.view, *pool, out.view);
    Dense result = Dense::From(backend_, out.view);
    for (int i = 0; i < batch.tokens; ++i)
      std::copy_n(result.Row(i), result.cols, outputs.Row(rows[i]));
  }

  Backend& backend_;
  const AttentionCase case_;
  const std::shared_ptr<const float> norms_;
  const std::shared_ptr<const float> frequencies_;
  const OwnedView key_angles_;
  const AttentionLayer layer_;
  std::unique_ptr<AttentionKernels> kernels_;
};

std::set<int> CutsEvery(int step, Range range) {
  std::set<int> cuts;
  for (int cut = range.begin; cut < range.end; cut += step) cuts.insert(cut);
  return cuts;
}

// Returns cuts that make steps of a single token on each side of the edges of pages, tiles and
// splits, and at the end of the sequence.
std::set<int> CutsAroundEdges(int length) {
  std::set<int> cuts;
  for (int edge : {1, 16, 32, 64, 256, 512, 1024, length})
    cuts.merge(CutsEvery(1, {edge - 2, edge + 2}));
  return cuts;
}

// Returns how far a result may be from the reference's. A key that rounds the other way when it is
// stored in 16 bits moves a score. With 16-bit activations, the queries and the attention weights
// are rounded too.
float Tolerance(const AttentionCase& c) {
  if (c.activation_dtype != DType::kF32) return 24 * RelativeRoundingError(c.activation_dtype);
  return c.dtype == DType::kF32 ? 1e-4F : 2e-2F;
}

// Checks that each case matches the reference, and that a deterministic backend gives the same bits
// however the sequence is cut into steps.
void CheckAttention(const BackendConfig& config, Backend& reference, Backend& backend,
                    Backend& second_backend, std::initializer_list<AttentionCase> cases) {
  for (const AttentionCase& given : cases) {
    const AttentionCase c = given.ForBackend(backend);
    SCOPED_TRACE(testing::Message() << "length " << c.length << ", head " << c.head_dim);
    const Dense expected = AttentionRunner(reference, c).RunInChunks({});
    const Dense unchunked = AttentionRunner(second_backend, c).RunInChunks({});
    EXPECT_TRUE(Near(unchunked, expected, Tolerance(c)));
    // These cuts make long chunks, and then steps of a few tokens, as when drafts are verified.
    std::set<int> speculative_cuts = CutsEvery(97, {0, c.length});
    speculative_cuts.merge(CutsEvery(5, {c.length - 30, c.length}));
    std::vector<std::set<int>> chunkings = {CutsAroundEdges(c.length), speculative_cuts};
    // So many small steps would take the emulator too long.
    for (int step : {1, 2, 16}) {
      if (!backend.traits().has_device_memory) chunkings.push_back(CutsEvery(step, {0, c.length}));
    }
    for (const std::set<int>& cuts : chunkings) {
      const Dense chunked = AttentionRunner(backend, c).RunInChunks(cuts);
      EXPECT_TRUE(config.deterministic ? Near(chunked, unchunked, 0)
                                       : Near(chunked, expected, Tolerance(c)))
          << cuts.size() << " cuts";
    }
  }
}

TEST_P(Conformance, AttentionMatchesAndARowKeepsItsBitsInAnyChunk) {
  CheckAttention(GetParam(), *reference_, *backend_, *second_backend_,
                 {{15, 8},
                  {16, 24, DType::kF16},
                  {150, 20, DType::kF32, CacheLayout::kKV, 3},
                  {200, 64, DType::kF16, CacheLayout::kK},
                  {9, 16, DType::kF32, CacheLayout::kKV, 0, kOneLargeGroup}});
}

TEST_P(Conformance, AttentionTakesEveryHeadSize) {
  CheckAttention(GetParam(), *reference_, *backend_, *second_backend_,
                 {{17, 80, DType::kBF16},
                  {40, 128, DType::kF32, CacheLayout::kKV, 1},
                  {140, 128, DType::kBF16, CacheLayout::kKV, 0, kSmallGroups},
                  {90, 256, DType::kF16, CacheLayout::kKV, 50, kSmallGroups},
                  {60, 512, DType::kBF16, CacheLayout::kK, 0, kSmallGroups}});
}

TEST_P(Conformance, AttentionRotatesPartOfAHeadAndSkipsTheFirstKey) {
  constexpr DType kF32 = DType::kF32;
  CheckAttention(
      GetParam(), *reference_, *backend_, *second_backend_,
      {{40, 128, kF32, CacheLayout::kKV, 0, kSmallGroups, 1, {32, 32}},
       {40, 20, kF32, CacheLayout::kKV, 0, kSmallGroups, 1, {5, 5}, /*norms_values=*/true},
       {70, 512, DType::kBF16, CacheLayout::kK, 0, kSmallGroups, 1, {64, 256}},
       {40, 24, kF32, CacheLayout::kK, 0, kSmallGroups, 1, {3, 12}},
       {70,
        32,
        kF32,
        CacheLayout::kKV,
        0,
        kSmallGroups,
        1,
        {16, 16},
        /*norms_values=*/false,
        /*first_key=*/1}});
}

TEST_P(Conformance, ARepeatedTokenAttendsAndWritesNothing) {
  const AttentionCase c = AttentionCase{20, 16}.ForBackend(*backend_);
  AttentionRunner sequences(*backend_, c);
  const Dense first = sequences.RunInChunks({});
  sequences.inputs.Row(15)[sequences.inputs.cols - 1] = NAN;
  EXPECT_TRUE(Near(sequences.Step({{0, {15, 20}}}, /*first_written=*/16), first,
                   GetParam().deterministic ? 0 : Tolerance(c)));
}

TEST_P(Conformance, AttentionSplitsLongContexts) {
  CheckAttention(GetParam(), *reference_, *backend_, *second_backend_,
                 {{1100, 16, DType::kBF16, CacheLayout::kKV, 0, kSmallGroups},
                  {640, 16, DType::kF32, CacheLayout::kK, 270, kSmallGroups},
                  {530, 128, DType::kF16, CacheLayout::kKV, 40, std::span(kSmallGroups).first(1)}});
}

TEST_P(Conformance, AMixedBatchGivesEachRowTheBitsThatItHasAlone) {
  const AttentionCase c =
      AttentionCase{560, 32, DType::kF16, CacheLayout::kKV, 0, kSmallGroups, 4}.ForBackend(
          *backend_);
  const Dense alone = AttentionRunner(*second_backend_, c).RunInChunks({});
  AttentionRunner mixed(*backend_, c);
  mixed.Step({{0, {0, 557}}, {1, {0, 20}}, {2, {0, 530}}});
  mixed.Step({{3, {0, 1}}, {2, {530, 531}}, {0, {557, 558}}, {1, {20, 21}}});
  mixed.Step({{0, {558, 559}}, {1, {21, 555}}, {2, {531, 536}}, {3, {1, 560}}});
  mixed.Step({{2, {536, 560}}, {1, {555, 560}}, {0, {559, 560}}});
  EXPECT_TRUE(Near(mixed.outputs, alone, GetParam().deterministic ? 0 : Tolerance(c)));
}

TEST_P(Conformance, ANaNReachesOnlyTheRowsThatSeeIt) {
  for (const AttentionCase& given :
       {AttentionCase{30, 16}, AttentionCase{30, 16, DType::kF32, CacheLayout::kK, 4}}) {
    const AttentionCase c = given.ForBackend(*backend_);
    const Dense clean = AttentionRunner(*backend_, c).RunInChunks({});
    AttentionRunner poisoned(*backend_, c);
    // The NaN goes into the value of the last KV head.
    poisoned.inputs.Row(19)[poisoned.inputs.cols - 1] = NAN;
    Dense out = poisoned.RunInChunks({});
    for (int row = 19; row < (c.window > 0 ? 19 + c.window : c.length); ++row) {
      EXPECT_TRUE(std::isnan(out.Row(row)[out.cols - 1])) << row;
      std::copy_n(&clean.values[size_t{1} * row * out.cols], out.cols, out.Row(row));
    }
    EXPECT_TRUE(Near(out, clean, 0));
  }
}

TEST_P(Conformance, PagesMoveBetweenBackendsInTheCanonicalOrder) {
  for (const AttentionCase& given :
       {AttentionCase{49, 24}, AttentionCase{49, 12, DType::kF32, CacheLayout::kK}}) {
    const AttentionCase c = given.ForBackend(*backend_);
    AttentionRunner writer(*reference_, c);
    writer.Step({{0, {0, 48}}});
    std::vector<std::byte> exported(c.shape().Bytes(48));
    ASSERT_OK(writer.pool->Export(std::span(writer.pages).first(3), exported.data()));

    // The first page is computed, and the other two imported, one of them by way of a copy.
    AttentionRunner reader(*backend_, c);
    reader.Step({{0, {0, 16}}});
    ASSERT_OK(reader.pool->Import({{reader.pages[1], reader.pages.back()}}, 1, exported.data()));
    reader.pool->CopyPage(reader.pages.back(), reader.pages[2]);
    const Dense actual = reader.Step({{0, {48, 49}}});
    Dense expected = writer.Step({{0, {48, 49}}});
    std::fill(expected.Row(16), expected.Row(48), 0.0F);
    EXPECT_TRUE(Near(actual, expected, Tolerance(c)));

    // A transfer of more pages than a block has must also come back unchanged.
    std::vector<std::byte> all(c.shape().Bytes(writer.pages.size() * kPageTokens));
    std::vector<std::byte> again(all.size());
    std::ranges::rotate(writer.pages, writer.pages.begin() + 6);
    ASSERT_OK(writer.pool->Export(writer.pages, all.data()));
    ASSERT_OK(reader.pool->Import(reader.pages, 0, all.data()));
    ASSERT_OK(reader.pool->Export(reader.pages, again.data()));
    EXPECT_TRUE(again == all);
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
