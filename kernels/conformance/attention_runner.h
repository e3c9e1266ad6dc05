// Runs one attention layer over a few sequences on any backend, for the conformance tests.
#ifndef SHARDWELL_KERNELS_CONFORMANCE_ATTENTION_RUNNER_H_
#define SHARDWELL_KERNELS_CONFORMANCE_ATTENTION_RUNNER_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <random>
#include <set>

#include "kernels/testing.h"

namespace shardwell {

// Each of these lists gives, for each KV head, the query heads that read it.
inline constexpr Range kUnevenGroups[] = {{0, 1}, {1, 8}, {8, 11}};
inline constexpr Range kSmallGroups[] = {{0, 1}, {1, 4}};
inline constexpr Range kOneLargeGroup[] = {{0, 71}};

// The scales of the KV heads, which only a pool of FP8 heeds. The small ones make some keys and
// values saturate, and the large ones make many subnormal.
inline constexpr std::array kKeyScales = {0.011F, 0.7F, 19.0F};
inline constexpr std::array kValueScales = {1.3F, 0.006F, 23.0F};

// One of these sinks overflows an exponential, and one has no effect.
inline constexpr std::array kSinks = {2.0F, 200.0F, -1.0F, 4.5F, -200.0F, 0.0F};

// One attention layer to test, and the number and length of the sequences that run through it.
struct AttentionCase {
  int length = 0;
  int head_dim = 0;
  // The type of the KV, unless the backend requires FP8 or that of its activations.
  DType dtype = DType::kF32;
  CacheLayout layout = CacheLayout::kKV;
  int window = 0;
  std::span<const Range> groups = kUnevenGroups;
  int sequences = 1;
  Rotation rotation{head_dim / 2, head_dim / 2};
  bool norms_values = layout == CacheLayout::kK;
  int first_key = 0;
  DType activation_dtype = DType::kF32;
  bool has_sinks = false;  // There are kSinks for only so many query heads.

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
    if (c.activation_dtype != DType::kF32 && dtype != DType::kFp8) c.dtype = c.activation_dtype;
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
        key_scales_(Unwrap(UploadArray<float>(backend, kKeyScales))),
        value_scales_(Unwrap(UploadArray<float>(backend, kValueScales))),
        sinks_(Unwrap(UploadArray<float>(backend, kSinks))),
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
               .first_key = c.first_key,
               .key_scales = key_scales_.get(),
               .value_scales = value_scales_.get(),
               .sinks = c.has_sinks ? sinks_.get() : nullptr,
               .has_sinks = c.has_sinks} {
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

  // Returns the whole pool, in the order of `pages`.
  std::vector<std::byte> ExportAll() const {
    std::vector<std::byte> bytes(case_.shape().Bytes(pages.size() * kPageTokens));
    EXPECT_OK(pool->Export(pages, bytes.data()));
    return bytes;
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
  const std::shared_ptr<const float> key_scales_;
  const std::shared_ptr<const float> value_scales_;
  const std::shared_ptr<const float> sinks_;
  const OwnedView key_angles_;
  const AttentionLayer layer_;
  std::unique_ptr<AttentionKernels> kernels_;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CONFORMANCE_ATTENTION_RUNNER_H_
