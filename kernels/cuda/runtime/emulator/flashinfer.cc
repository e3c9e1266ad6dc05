// The emulator's stand-ins for FlashInfer's prefill and MLA kernels. Their bounds follow the
// kernels' source, in flashinfer/attention/hopper/ and flashinfer/attention/mla_hopper.cuh.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>
#include <vector>

#include "base/status.h"
#include "base/types.h"
#include "kernels/cuda/runtime/emulator/defect.h"
#include "kernels/cuda/runtime/emulator/emulator.h"

namespace shardwell::cuda::emulator {
namespace {

// The kernels move 16 bytes at a time, which are this many elements.
constexpr int kVector = 8;
constexpr size_t kVectorBytes = 16;

using Row = std::vector<float>;

Row Read(const void* data, int64_t first, int count) {
  return ReadAsFloats(data, first, count, DType::kBF16);
}

void Write(const Row& row, void* data, int64_t first) {
  Convert(row.data(), DType::kF32, static_cast<uint16_t*>(data) + first, DType::kBF16, row.size());
}

float Dot(const Row& a, const Row& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

struct Weighted {
  Row values;
  float lse;  // The base-2 logarithm of the softmax's denominator.
};

// Returns the sum of `values` weighted by the base-2 softmax of `scores`. As on the tensor cores, a
// masked value is multiplied by zero, so it had better be finite.
Weighted Softmax(std::span<const float> scores, std::span<const Row> values, int dim) {
  float highest = -INFINITY;
  for (const float score : scores) highest = std::fmax(highest, score);
  Weighted result{Row(dim), -INFINITY};
  if (std::ranges::all_of(scores, [](float score) { return score == -INFINITY; })) return result;
  float sum = 0;
  for (size_t key = 0; key < scores.size(); ++key) {
    const float weight = std::exp2(scores[key] - highest);
    sum += weight;
    for (int d = 0; d < dim; ++d) result.values[d] += weight * values[key][d];
  }
  for (float& value : result.values) value /= sum;
  result.lse = highest + std::log2(sum);
  return result;
}

absl::Status RunPrefillItem(const PrefillCall& call, int item) {
  const PrefillWork& work = call.work;
  const int dim = call.head_dim;
  const int tile_keys = PrefillCall::TileKeys(dim);
  const int head = work.head_indices[item];
  const int qo_len = work.qo_lens[item];
  const int kv_len = work.kv_lens[item];
  const int first_row = work.qo_tile_indices[item] * PrefillCall::kTileTokens;
  const int end_row = first_row + PrefillCall::kTileTokens;
  if (work.batch_indices[item] < 0 || head >= call.query_heads || kv_len < qo_len ||
      work.qo_indptr[item] + qo_len > call.tokens) {
    return absl::InternalError("an item of the prefill kernel is out of bounds");
  }
  const int past = kv_len - qo_len;
  const int first_tile = std::max((first_row + past - call.window_left) / tile_keys - 1, 0);
  const int end_tile = CeilDiv(std::min(kv_len, end_row + past), tile_keys);
  const int kv_head = head / (call.query_heads / call.kv_heads);
  const auto read = [&](const void* pool, int key) {
    const int64_t page = call.kv_indices[work.kv_indptr[item] + key / kPageTokens];
    return Read(pool, ((page * call.kv_heads + kv_head) * kPageTokens + key % kPageTokens) * dim,
                dim);
  };
  const int first_key = first_tile * tile_keys;
  std::vector<Row> keys;
  std::vector<Row> values;
  for (int key = first_key; key < std::min(kv_len, end_tile * tile_keys); ++key) {
    keys.push_back(read(call.keys, key));
    const bool takes_tile_0 = key / tile_keys == first_tile && first_tile + 1 < end_tile;
    values.push_back(read(call.values, takes_tile_0 ? key % tile_keys : key));
  }
  for (int row = first_row; row < std::min(qo_len, end_row); ++row) {
    const int64_t token = work.qo_indptr[item] + row;
    const Row query = Read(call.queries, token * call.query_stride + int64_t{head} * dim, dim);
    Row scores(keys.size(), -INFINITY);
    for (int i = 0; i < keys.size(); ++i) {
      const int age = past + row - (first_key + i);
      if (age < 0 || age > call.window_left) continue;
      scores[i] = Dot(query, keys[i]) * call.sm_scale * std::numbers::log2e_v<float>;
    }
    Write(Softmax(scores, values, dim).values, call.out,
          token * call.out_stride + int64_t{head} * dim);
  }
  return absl::OkStatus();
}

absl::Status RunMlaItem(const MlaCall& call, int item) {
  constexpr int kDim = MlaCall::kLatentDim;
  constexpr int kRope = MlaCall::kRopeDim;
  const MlaWork& work = call.work;
  const int first_row = work.q_start[item];
  const int end_row = first_row + call.cluster_blocks * MlaCall::kTileRows;
  const int past = work.kv_len[item] - work.q_len[item];
  const int first_key = work.kv_start[item];
  if (first_key % MlaCall::kTileKeys != 0 || work.kv_end[item] > work.kv_len[item] || past < 0) {
    return absl::InternalError("an item of the MLA kernel has keys that it cannot take");
  }
  const int end_key =
      RoundUp(std::min(work.kv_end[item], past + end_row / call.heads), MlaCall::kTileKeys);
  std::vector<Row> latents;
  std::vector<Row> rotated;
  for (int key = first_key; key < std::min(end_key, work.kv_len[item]); ++key) {
    const int64_t page = call.kv_indices[work.kv_indptr[item] + key / kPageTokens];
    const int64_t in_page = key % kPageTokens;
    latents.push_back(Read(call.latents, page * call.page_stride + in_page * kDim, kDim));
    rotated.push_back(Read(call.rotated_keys, page * call.page_stride + in_page * kRope, kRope));
  }
  for (int row = first_row; row < std::min(end_row, work.q_len[item] * call.heads); ++row) {
    const uint32_t token = work.q_indptr[item] + row / call.heads;
    const uint32_t head = row % call.heads;
    const uint32_t at = token * call.query_stride + head * kDim;
    const Row query = Read(call.queries, at, kDim);
    const Row rope = Read(call.rotated_queries, token * call.rotated_stride + head * kRope, kRope);
    Row scores(latents.size(), -INFINITY);
    for (int i = 0; i < latents.size(); ++i) {
      if (first_key + i > past + row / call.heads || first_key + i >= work.kv_end[item]) continue;
      scores[i] = (Dot(query, latents[i]) + Dot(rope, rotated[i])) * call.sm_scale *
                  std::numbers::log2e_v<float>;
    }
    const Weighted result = Softmax(scores, latents, kDim);
    if (work.partial_indptr[item] == -1) {
      Write(result.values, call.queries, at);
    } else {
      const int64_t partial = work.partial_indptr[item] + row - first_row;
      Write(result.values, call.partial_out, partial * kDim);
      call.partial_lse[partial] = result.lse;
    }
  }
  return absl::OkStatus();
}

void MergeMlaRows(const MlaCall& call, int block) {
  constexpr int kDim = MlaCall::kLatentDim;
  const MlaWork& work = call.work;
  for (int row = work.merge_start[block]; row < work.merge_end[block]; ++row) {
    Row lses;
    std::vector<Row> parts;
    for (int64_t partial = work.merge_partial_start[block] + row - work.merge_start[block];
         partial < work.merge_partial_end[block]; partial += work.merge_partial_stride[block]) {
      lses.push_back(call.partial_lse[partial]);
      parts.push_back(Read(call.partial_out, partial * kDim, kDim));
    }
    Write(Softmax(lses, parts, kDim).values, call.queries,
          row / call.heads * call.query_stride + row % call.heads * kDim);
  }
}

}  // namespace

// With the defect, the last item is left undone.
absl::Status RunLibraryKernel(const PrefillCall& call) {
  if (!PrefillCall::HasHeadDim(call.head_dim) || call.query_heads % call.kv_heads != 0 ||
      call.query_stride % kVector != 0 || call.out_stride % kVector != 0 || call.window_left < 0) {
    return absl::InternalError("the prefill kernel does not take this shape");
  }
  RETURN_IF_ERROR(CheckOperands({call.queries, call.out, call.keys, call.values}, kVectorBytes));
  ASSIGN_OR_RETURN(const bool skips_item, ApplyDefect("prefill"));
  const int32_t* starts = call.work.work_indptr;
  for (int block = kMultiprocessors - 1; block >= 0; --block) {
    for (int item = starts[block]; item < starts[block + 1]; ++item) {
      if (skips_item && item + 1 == starts[kMultiprocessors]) continue;
      RETURN_IF_ERROR(RunPrefillItem(call, item));
    }
  }
  return absl::OkStatus();
}

// With the defect, the first thread block merges nothing.
absl::Status RunLibraryKernel(const MlaCall& call) {
  const int blocks = call.clusters * call.cluster_blocks;
  if (blocks > kMultiprocessors) {
    return absl::InternalError("too many blocks in cooperative launch");
  }
  if (call.query_stride % kVector != 0 || call.rotated_stride % kVector != 0 ||
      call.page_stride % kVector != 0) {
    return absl::InternalError("the MLA kernel does not take these strides");
  }
  RETURN_IF_ERROR(CheckOperands(
      {call.queries, call.rotated_queries, call.latents, call.rotated_keys, call.partial_out},
      kVectorBytes));
  ASSIGN_OR_RETURN(const bool skips_merge, ApplyDefect("mla"));
  const int32_t* starts = call.work.work_indptr;
  for (int cluster = call.clusters - 1; cluster >= 0; --cluster) {
    for (int item = starts[cluster]; item < starts[cluster + 1]; ++item) {
      RETURN_IF_ERROR(RunMlaItem(call, item));
    }
  }
  for (int block = skips_merge ? 1 : 0; block < blocks; ++block) MergeMlaRows(call, block);
  return absl::OkStatus();
}

}  // namespace shardwell::cuda::emulator
