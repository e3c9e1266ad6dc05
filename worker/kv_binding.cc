#include "worker/kv_binding.h"

#include <algorithm>
#include <bit>

#include "absl/log/check.h"
#include "base/status.h"

namespace shardwell {
namespace {

// With more, the device takes far longer over a pass than the host takes to launch it.
constexpr int kMaxGraphTokens = 512;

int BucketFor(int tokens, int limit) {
  if (tokens > kMaxGraphTokens) return 0;
  const auto power = static_cast<int>(std::bit_ceil<unsigned>(tokens));
  return std::min(tokens <= 8 ? power : RoundUp(tokens, std::max(8, power / 16)), limit);
}

}  // namespace

absl::Status GpuKvBinding::Allocate(Backend& backend, const BatchLimits& limits) {
  backend_ = &backend;
  limits_ = limits;
  const size_t tokens = limits.tokens;
  const size_t stride = CeilDiv(limits.length, kPageTokens);
  ASSIGN_OR_RETURN(lengths_,
                   backend.Allocate(sizeof(int32_t) * (3 * tokens + limits.sequences + 1)));
  ASSIGN_OR_RETURN(page_tables_, backend.Allocate(sizeof(uint32_t) * stride * limits.sequences));
  const auto* lengths = static_cast<const int32_t*>(lengths_.get());
  view_ = {.token_ids = lengths,
           .positions = lengths + tokens,
           .token_sequences = lengths + 2 * tokens,
           .sequence_starts = lengths + 3 * tokens,
           .page_tables = static_cast<const uint32_t*>(page_tables_.get()),
           .table_stride = stride};
  uploaded_.resize(limits.sequences);
  return absl::OkStatus();
}

void GpuKvBinding::Bind(std::span<const BoundSequence> sequences) {
  CHECK_LE(sequences.size(), uploaded_.size());
  std::vector<int32_t> ids;
  std::vector<int32_t> positions;
  std::vector<int32_t> rows;
  std::vector<int32_t> starts = {0};
  runs_.clear();
  for (int row = 0; row < sequences.size(); ++row) {
    const BoundSequence& sequence = sequences[row];
    UpdatePages(row, sequence.pages);
    for (int i = 0; i < sequence.tokens.size(); ++i) {
      ids.push_back(sequence.tokens[i]);
      positions.push_back(sequence.past_length + i);
      rows.push_back(row);
    }
    starts.push_back(static_cast<int32_t>(ids.size()));
    runs_.push_back(
        {sequence.past_length, sequence.past_length + static_cast<int>(sequence.tokens.size())});
  }
  CHECK_LE(starts.back(), limits_.tokens);
  const int padded = std::max(starts.back(), BucketFor(starts.back(), limits_.tokens));
  ids.resize(padded);
  positions.resize(padded);
  rows.resize(padded, kNoSequence);
  auto* to = static_cast<int32_t*>(lengths_.get());
  for (const auto* values : {&ids, &positions, &rows}) {
    backend_->Upload(values->data(), to, values->size() * sizeof(int32_t));
    to += limits_.tokens;
  }
  backend_->Upload(starts.data(), to, starts.size() * sizeof(int32_t));
  view_.sequences = static_cast<int>(sequences.size());
  view_.tokens = starts.back();
  view_.single_tokens = view_.tokens == view_.sequences;
  bound_ = true;
}

void GpuKvBinding::Forget() {
  Unbind();
  for (std::vector<uint32_t>& pages : uploaded_) pages.clear();
}

void GpuKvBinding::UpdatePages(int row, std::span<const uint32_t> pages) {
  CHECK_LE(pages.size(), view_.table_stride);
  std::vector<uint32_t>& uploaded = uploaded_[row];
  const size_t same = std::ranges::mismatch(pages, uploaded).in1 - pages.begin();
  const std::span<const uint32_t> delta = pages.subspan(same);
  if (delta.empty()) return;
  backend_->Upload(delta.data(),
                   static_cast<uint32_t*>(page_tables_.get()) + row * view_.table_stride + same,
                   delta.size_bytes());
  uploaded.resize(same);
  uploaded.insert(uploaded.end(), delta.begin(), delta.end());
  uploaded_pages_ += delta.size();
}

const BatchView& GpuKvBinding::view() const {
  CHECK(bound_) << "the binding is unbound";
  return view_;
}

int GpuKvBinding::bucket() const { return BucketFor(view().tokens, limits_.tokens); }

}  // namespace shardwell
