#include "worker/step/kv_binding.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"

namespace shardwell {
namespace {

// Buckets are the powers of two up to 8, then multiples of 8, and from 128 on eight for each
// doubling.
int BucketFor(int tokens, int largest) {
  if (tokens > largest) return 0;
  const auto power = static_cast<int>(std::bit_ceil<unsigned>(tokens));
  return std::min(tokens <= 8 ? power : RoundUp(tokens, std::max(8, power / 16)), largest);
}

}  // namespace

absl::Status GpuKvBinding::Allocate(Backend& backend, const BatchLimits& limits, int pools) {
  backend_ = &backend;
  limits_ = limits;
  largest_bucket_ = std::min(limits.tokens, backend.traits().max_graph_tokens);
  const size_t tokens = limits.tokens;
  const size_t stride = CeilDiv(limits.length, kPageTokens);
  // Three arrays by token, the number of real tokens, and the sequences' starts with their end.
  ASSIGN_OR_RETURN(arrays_,
                   backend.Allocate(sizeof(int32_t) * (3 * tokens + limits.sequences + 2)));
  tables_.resize(pools);
  for (Tables& tables : tables_) {
    ASSIGN_OR_RETURN(tables.memory, backend.Allocate(sizeof(uint32_t) * stride * limits.sequences));
    tables.uploaded.resize(limits.sequences);
    page_tables_.push_back(static_cast<const uint32_t*>(tables.memory.get()));
  }
  const auto* arrays = static_cast<const int32_t*>(arrays_.get());
  view_ = {.token_ids = arrays,
           .positions = arrays + tokens,
           .token_sequences = arrays + 2 * tokens,
           .sequence_starts = arrays + 3 * tokens + 1,
           .page_tables = page_tables_[0],
           .table_stride = stride,
           .unpadded_token_count = arrays + 3 * tokens};
  return absl::OkStatus();
}

void GpuKvBinding::Bind(std::span<const BoundSequence> sequences) {
  CHECK_LE(sequences.size(), limits_.sequences);
  if (IsSameDecodeBatch(sequences)) {
    for (size_t row = 0; row < sequences.size(); ++row) {
      Range& run = runs_[row];
      CHECK_EQ(sequences[row].past_length, run.end) << "the binding's lengths are stale";
      run = {run.end, run.end + 1};
    }
  } else {
    BindLayout(sequences);
  }
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  for (size_t row = 0; row < sequences.size(); ++row) {
    const BoundSequence& sequence = sequences[row];
    for (size_t pool = 0; pool < tables_.size(); ++pool) {
      UpdatePages(tables_[pool], row, sequence.pages[pool]);
    }
    tokens.insert(tokens.end(), sequence.tokens.begin(), sequence.tokens.end());
    for (int at = runs_[row].begin; at < runs_[row].end; ++at) positions.push_back(at);
  }
  UploadByToken(std::move(tokens), 0, view_.token_ids);
  UploadByToken(std::move(positions), 0, view_.positions);
}

bool GpuKvBinding::IsSameDecodeBatch(std::span<const BoundSequence> sequences) const {
  const auto is_same = [](const BoundSequence& sequence, uint64_t id) {
    return id != 0 && sequence.id == id && sequence.tokens.size() == 1;
  };
  return bound() && view_.one_token_per_sequence && std::ranges::equal(sequences, ids_, is_same);
}

void GpuKvBinding::BindLayout(std::span<const BoundSequence> sequences) {
  std::vector<int32_t> token_sequences;
  std::vector<int32_t> starts = {0};
  runs_.clear();
  ids_.clear();
  token_adapters_.clear();
  for (const BoundSequence& sequence : sequences) {
    const auto count = static_cast<int>(sequence.tokens.size());
    token_sequences.insert(token_sequences.end(), sequence.stored, kNoSequence);
    token_sequences.insert(token_sequences.end(), count - sequence.stored,
                           static_cast<int32_t>(runs_.size()));
    starts.push_back(starts.back() + count);
    runs_.push_back({sequence.past_length, sequence.past_length + count});
    ids_.push_back(sequence.id);
    if (sequence.adapter_slot != kNoAdapter) {
      token_adapters_.resize(starts.back() - count, kNoAdapter);
      token_adapters_.resize(starts.back(), sequence.adapter_slot);
    }
  }
  CHECK_LE(starts.back(), limits_.tokens);
  if (!token_adapters_.empty()) token_adapters_.resize(starts.back(), kNoAdapter);
  view_.sequences = static_cast<int>(sequences.size());
  view_.tokens = starts.back();
  view_.one_token_per_sequence = view_.tokens == view_.sequences;
  bound_ = true;
  UploadByToken(std::move(token_sequences), kNoSequence, view_.token_sequences);
  // The number of real tokens lies just before the starts, so one upload brings both.
  starts.insert(starts.begin(), view_.tokens);
  backend_->Upload(starts.data(), const_cast<int32_t*>(view_.unpadded_token_count),
                   std::span(starts).size_bytes());
}

void GpuKvBinding::UploadByToken(std::vector<int32_t> values, int32_t padding, const int32_t* to) {
  values.resize(std::max(view_.tokens, bucket()), padding);
  backend_->Upload(values.data(), const_cast<int32_t*>(to), std::span(values).size_bytes());
}

void GpuKvBinding::Forget() {
  Unbind();
  for (Tables& tables : tables_) {
    for (std::vector<uint32_t>& pages : tables.uploaded) pages.clear();
  }
}

void GpuKvBinding::UpdatePages(Tables& tables, size_t row, std::span<const uint32_t> pages) {
  CHECK_LE(pages.size(), view_.table_stride);
  std::vector<uint32_t>& uploaded = tables.uploaded[row];
  const size_t same = std::ranges::mismatch(pages, uploaded).in1 - pages.begin();
  const std::span<const uint32_t> delta = pages.subspan(same);
  if (delta.empty()) return;
  backend_->Upload(delta.data(),
                   static_cast<uint32_t*>(tables.memory.get()) + row * view_.table_stride + same,
                   delta.size_bytes());
  uploaded.resize(same);
  uploaded.insert(uploaded.end(), delta.begin(), delta.end());
}

const BatchView& GpuKvBinding::view() const {
  CHECK(bound()) << "the binding is unbound";
  return view_;
}

int GpuKvBinding::bucket() const { return BucketFor(view().tokens, largest_bucket_); }

std::vector<int> GpuKvBinding::BucketsUpTo(int tokens) const {
  std::vector<int> buckets;
  for (int next = 1; next <= std::min(tokens, largest_bucket_); next = buckets.back() + 1) {
    buckets.push_back(BucketFor(next, largest_bucket_));
  }
  return buckets;
}

void GpuKvBinding::PadTo(int bucket) {
  CHECK(bucket >= view().tokens && bucket <= largest_bucket_);
  for (const auto& [array, value] : {std::pair(view_.token_ids, 0),
                                     {view_.positions, 0},
                                     {view_.token_sequences, kNoSequence}}) {
    const std::vector<int32_t> padding(bucket - view_.tokens, value);
    backend_->Upload(padding.data(), const_cast<int32_t*>(array) + view_.tokens,
                     std::span(padding).size_bytes());
  }
}

}  // namespace shardwell
