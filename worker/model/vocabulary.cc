#include "worker/model/vocabulary.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/accelerator.h"

namespace shardwell {

// As in transformers, a tied model may store either table. If it stores both, both are used.
absl::Status Vocabulary::Load(const TensorNames::Root& root, TensorLoader& loader) {
  const auto table = [this](std::string module) {
    return SplitOutputs(std::move(module), config_.vocab_size, config_.hidden_size,
                        sharding_.Share(config_.vocab_size));
  };
  const Slice lm_head = table(root.lm_head);
  const Slice embedding = table(root.prefix + "embed_tokens");
  const bool has_lm_head = loader.HasMatrix(lm_head.module);
  const bool has_both = has_lm_head && loader.HasMatrix(embedding.module);
  const bool tied = config_.tied_embeddings && !has_both;
  lm_head_slice_ = tied && !has_lm_head ? embedding : lm_head;
  if (gives_logits_) {
    ASSIGN_OR_RETURN(
        lm_head_,
        loader.LoadMatrix({*lm_head_slice_},
                          {.role = MatrixRole::kVocabulary, .makes_logits = true, .embeds = tied}));
    if (tied) embedding_ = lm_head_;
  }
  if (embedding_ == nullptr) {
    ASSIGN_OR_RETURN(embedding_,
                     loader.LoadMatrix({tied ? *lm_head_slice_ : embedding},
                                       {.role = MatrixRole::kVocabulary, .embeds = true}));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Matrix>> Vocabulary::LoadRowsOf(std::span<const TokenId> tokens,
                                                               TensorLoader& loader) const {
  std::vector<Slice> slices;
  for (const TokenId token : tokens) {
    slices.push_back(*lm_head_slice_);
    slices.back().rows = {token, token + 1};
  }
  return loader.LoadMatrix(slices, {.role = MatrixRole::kVocabulary, .makes_logits = true});
}

absl::Status Vocabulary::Allocate(int max_tokens) {
  if (!gives_logits_) return absl::OkStatus();
  const BackendTraits traits = backend_.traits();
  const int rows = std::min(traits.logit_rows, max_tokens);
  // A group of one writes its logits straight to logits_.
  const int largest_share = sharding_.size > 1 ? CeilDiv(config_.vocab_size, sharding_.size) : 1;
  ASSIGN_OR_RETURN(gathered_states_,
                   AllocateView(backend_, rows, config_.hidden_size, traits.activation_dtype));
  ASSIGN_OR_RETURN(own_logits_, AllocateView(backend_, samples_shares() ? 2 * rows : rows,
                                             largest_share, DType::kF32));
  ASSIGN_OR_RETURN(chosen_rows_, backend_.Allocate(rows * sizeof(int32_t)));
  ASSIGN_OR_RETURN(logits_, AllocateView(backend_, rows, config_.vocab_size, DType::kF32));
  return absl::OkStatus();
}

// A rank gives zeros for the tokens that it does not hold, so the sum is each token's embedding.
absl::Status Vocabulary::Embed(const Pass& pass, Residual& residual) const {
  backend_.Embed(*embedding_, sharding_.Share(config_.vocab_size), pass.batch, residual.stream());
  residual.StartFromStream(config_.embedding_scale);
  return pass.collective.AllReduce(residual.stream());
}

absl::StatusOr<View> Vocabulary::Logits(View hidden_states, const int32_t* rows, int count,
                                        Collective& collective) {
  const View logits = logits_.view.Rows({0, count});
  RETURN_IF_ERROR(Project(hidden_states, rows, *lm_head_, logits, collective));
  return logits;
}

View Vocabulary::ProjectShare(View hidden_states, const int32_t* rows, const Matrix& projection,
                              View out) {
  const View gathered = gathered_states_.view.Rows({0, out.rows});
  backend_.CopyRows(hidden_states, {.count = out.rows, .from = rows}, gathered);
  View own = out;
  if (sharding_.size > 1) {
    own = own_logits_.view.Rows({0, out.rows}).Columns({0, sharding_.Share(out.cols).size()});
    // AllGather needs one stride on all ranks, and sends whole rows, so the stride is kept small.
    own.stride = RoundUp(CeilDiv(out.cols, sharding_.size), backend_.traits().row_alignment);
  }
  backend_.MatMul(gathered, projection, own);
  if (config_.logit_cap > 0) backend_.CapLogits(config_.logit_cap, own);
  return own;
}

absl::Status Vocabulary::Project(View hidden_states, const int32_t* rows, const Matrix& projection,
                                 View out, Collective& collective) {
  const View own = ProjectShare(hidden_states, rows, projection, out);
  if (sharding_.size == 1) return absl::OkStatus();
  return collective.AllGather(own, out, sharding_.SharesOf(out.cols));
}

absl::Status Vocabulary::SampleRows(View hidden_states, const int32_t* rows,
                                    std::span<const SampleRow> sample_rows, std::span<Sample> out,
                                    Collective& collective) {
  const auto count = static_cast<int>(sample_rows.size());
  if (!samples_shares()) {
    ASSIGN_OR_RETURN(const View logits, Logits(hidden_states, rows, count, collective));
    return backend_.SampleRows(logits, sample_rows, out);
  }
  const View own = ProjectShare(hidden_states, rows, *lm_head_, logits_.view.Rows({0, count}));
  const LogitShare share{own, sharding_.Share(config_.vocab_size).begin, sharding_.size};
  ASSIGN_OR_RETURN(const std::vector<int32_t> undecided,
                   backend_.accelerator().SampleShares(share, collective, sample_rows, out));
  if (undecided.empty()) return absl::OkStatus();
  return GatherAndSample(own, undecided, sample_rows, out, collective);
}

absl::Status Vocabulary::GatherAndSample(View own, std::span<const int32_t> chosen,
                                         std::span<const SampleRow> sample_rows,
                                         std::span<Sample> out, Collective& collective) {
  const auto count = static_cast<int>(chosen.size());
  if (count < own.rows) {
    auto* from = static_cast<int32_t*>(chosen_rows_.get());
    backend_.Upload(chosen.data(), from, chosen.size_bytes());
    const View compact = own.Rows({own.rows, own.rows + count});
    backend_.CopyRows(own, {.count = count, .from = from}, compact);
    own = compact;
  }
  const View logits = logits_.view.Rows({0, count});
  RETURN_IF_ERROR(collective.AllGather(own, logits, sharding_.SharesOf(logits.cols)));
  std::vector<SampleRow> rows;
  for (const int32_t row : chosen) rows.push_back(sample_rows[row]);
  std::vector<Sample> samples(count);
  RETURN_IF_ERROR(backend_.SampleRows(logits, rows, samples));
  for (int i = 0; i < count; ++i) out[chosen[i]] = std::move(samples[i]);
  return absl::OkStatus();
}

absl::Status Vocabulary::WarmUpGather(int count, Collective& collective) {
  if (!gives_logits_) return absl::OkStatus();
  const Shares shares = sharding_.SharesOf(config_.vocab_size);
  const Range rows{0, std::min(count, logits_.view.rows)};
  const View own = own_logits_.view.Rows(rows).Columns({0, shares.Of(sharding_.rank).size()});
  return collective.AllGather(own, logits_.view.Rows(rows), shares);
}

}  // namespace shardwell
