#include "worker/protocol_checks.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "base/limits.h"
#include "base/status.h"
#include "base/types.h"
#include "cache_store/format/block_key.h"
#include "checkpoint/adapter.h"
#include "model/parse_config.h"
#include "worker/tiers/block_identity.h"

namespace shardwell {
namespace {

// This is the most that --max-loras allows.
constexpr int kMaxAdapterSlots = 256;

// Returns whether `value` is in the closed range. NaN is in no range.
bool Within(double value, double low, double high) { return value >= low && value <= high; }

absl::Status Require(bool valid, std::string_view what) {
  return valid ? absl::OkStatus()
               : Invalid("the coordinator sent ", what, " that is out of bounds");
}

absl::Status CheckLoraAndPooler(const rank::Assign& assign, const ModelConfig& config) {
  const rank::Lora& lora = assign.lora();
  RETURN_IF_ERROR(Require(Within(lora.slots(), 0, kMaxAdapterSlots) &&
                              Within(lora.max_rank(), lora.slots() > 0 ? 1 : 0, kMaxAdapterRank),
                          "a setting for adapters"));
  const rank::Pooler& pooler = assign.pooler();
  const auto is_token = [&](TokenId id) { return Within(id, 0, config.vocab_size - 1); };
  return Require(Within(pooler.labels(), 0, kMaxLabels) &&
                     pooler.label_tokens_size() <= kMaxLabels &&
                     std::ranges::all_of(pooler.label_tokens(), is_token) &&
                     !(assign.has_pooler() && assign.speculation().max_drafts() > 0),
                 "a setting for pooling");
}

}  // namespace

absl::Status CheckAssign(const rank::Assign& assign, const ModelConfig& config) {
  RETURN_IF_ERROR(Require(Within(assign.sampled_vocab(), 1, config.vocab_size) &&
                              Within(assign.max_model_len(), 2, config.max_positions) &&
                              Within(assign.max_sequences(), 0, kMaxBatchSequences) &&
                              Within(assign.max_batched_tokens(), 0, kMaxBatchTokens) &&
                              Within(assign.gpu_memory_utilization(), 0, 1) &&
                              Within(assign.state_memory_fraction(), 0, 1),
                          "a limit"));
  RETURN_IF_ERROR(CheckLoraAndPooler(assign, config));
  const rank::Speculation& speculation = assign.speculation();
  return Require(
      Within(speculation.max_drafts(), 0, kMaxDrafts) &&
          Within(speculation.max_match(), 0, speculation.has_mtp() ? 0 : kMaxNgramMatch) &&
          Within(speculation.min_match(), speculation.max_match() > 0 ? 1 : 0,
                 speculation.max_match()),
      "a setting for speculation");
}

absl::Status CheckSeat(const rank::Seat& seat, const rank::Assign& assign,
                       const ModelConfig& config) {
  RETURN_IF_ERROR(Require(seat.size() >= 1 && seat.host_ranks() >= 1, "a number of ranks"));
  RETURN_IF_ERROR(Require(Within(seat.rank(), 0, seat.size() - 1), "a rank"));
  return CheckTensorParallelSize(config, seat.size(), assign.expert_parallel());
}

absl::Status CheckParts(const rank::CheckWeights& request) {
  return Require(request.parts() == 0 || Within(request.part(), 0, request.parts() - 1.0),
                 "a part of the weights");
}

absl::Status CheckLoadAdapter(const rank::LoadAdapter& order) {
  return Require(Within(order.slot(), 0, kMaxAdapterSlots - 1) && IsKey(order.digest()) &&
                     order.bytes() > 0 && order.bytes() <= kMaxAdapterBytes,
                 "an adapter");
}

absl::Status UnfitForEpoch() {
  return Invalid("the coordinator began an epoch that this worker is not fit for");
}

PlanChecker::PlanChecker(const rank::Assign& assign, const rank::Loaded& loaded)
    : loaded_(loaded),
      max_model_len_(assign.max_model_len()),
      sampled_vocab_(assign.sampled_vocab()),
      max_drafts_(assign.speculation().max_drafts()) {}

bool PlanChecker::IsStatePool(uint32_t pool) const {
  return IsPool(pool) && loaded_.pools(static_cast<int>(pool)).retention() == rank::Pool::SNAPSHOT;
}

bool PlanChecker::IsPage(uint32_t page, uint32_t pool) const {
  return IsPool(pool) && page < loaded_.pools(static_cast<int>(pool)).pages();
}

bool PlanChecker::ArePages(const google::protobuf::RepeatedField<uint32_t>& pages,
                           uint32_t pool) const {
  return IsPool(pool) &&
         std::ranges::all_of(pages, [&](uint32_t page) { return IsPage(page, pool); });
}

bool PlanChecker::AreTokens(const google::protobuf::RepeatedField<int32_t>& tokens) const {
  return std::ranges::all_of(tokens, [this](TokenId id) { return id >= 0 && id < sampled_vocab_; });
}

bool PlanChecker::IsValid(const rank::Sampling& sampling) const {
  // The sum is finite only if each of its terms is.
  return std::isfinite(sampling.temperature() + sampling.repetition_penalty() +
                       sampling.presence_penalty() + sampling.frequency_penalty()) &&
         sampling.top_k() >= 0 && Within(sampling.top_p(), 0, 1) &&
         Within(sampling.min_p(), 0, 1) &&
         sampling.bias_tokens_size() == sampling.bias_values_size() &&
         AreTokens(sampling.bias_tokens()) && AreTokens(sampling.stop_tokens()) &&
         rank::Pooling_IsValid(sampling.pooling()) &&
         Within(sampling.logprobs(), 0, kMaxLogprobs) &&
         Within(sampling.prompt_logprobs(), 0, kMaxLogprobs);
}

// max_length may exceed the model's length by one, because scoring a prompt that fills the context
// samples one token past it.
bool PlanChecker::IsValid(const rank::SlotInit& init) const {
  const int length = init.tokens_size();
  return Within(init.prompt_length(), 1, length) && Within(init.computed(), 0, length - 1) &&
         Within(init.max_length(), length + 1, max_model_len_ + 1.0) && AreTokens(init.tokens()) &&
         IsValid(init.sampling());
}

bool PlanChecker::AreStatesValid(const rank::Row& row) const {
  const uint32_t pool = loaded_.pools_size() - 1;
  if (!IsStatePool(pool)) return row.snapshots().empty();
  int last_position = 0;
  for (const rank::Snapshot& snapshot : row.snapshots()) {
    if (snapshot.position() <= last_position || !IsPage(snapshot.page(), pool)) return false;
    last_position = snapshot.position();
  }
  return row.snapshots_size() <= kMaxRowSnapshots && IsPage(row.init().state_page(), pool);
}

bool PlanChecker::IsValid(const rank::Row& row) const {
  if (!AreStatesValid(row)) return false;
  const int table_size = CeilDiv(max_model_len_, kPageTokens);
  for (int pool = 0; pool < row.page_tables_size(); ++pool) {
    const rank::PageTableUpdate& update = row.page_tables(pool);
    if (!Within(update.first_page(), 0, table_size - update.pages_size())) return false;
    if (!ArePages(update.pages(), pool) || IsStatePool(pool)) return false;
  }
  return Within(row.slot(), 0, loaded_.max_sequences() - 1) && row.tokens() >= 1 &&
         Within(row.max_drafts(), 0, max_drafts_) && (!row.has_init() || IsValid(row.init()));
}

bool PlanChecker::IsValid(const rank::Block& block, int min_pages) const {
  return HasValidIdentity(block, max_model_len_) &&
         Within(block.pages_size(), min_pages, PagesPerBlock(block.pool())) &&
         ArePages(block.pages(), block.pool());
}

absl::Status PlanChecker::Check(const rank::StepPlan& plan) const {
  for (const rank::PageCopy& copy : plan.copies()) {
    const bool are_pages = IsPage(copy.from(), copy.pool()) && IsPage(copy.to(), copy.pool());
    RETURN_IF_ERROR(Require(are_pages && copy.from() != copy.to(), "a copy"));
  }
  std::vector<bool> slot_taken(loaded_.max_sequences());
  int64_t tokens = 0;
  for (const rank::Row& row : plan.rows()) {
    RETURN_IF_ERROR(Require(IsValid(row) && !slot_taken[row.slot()], "a row"));
    slot_taken[row.slot()] = true;
    tokens += int64_t{row.tokens()} + row.max_drafts();
  }
  for (const rank::Block& block : plan.saves()) {
    RETURN_IF_ERROR(Require(IsValid(block, PagesPerBlock(block.pool())), "a block to save"));
  }
  return Require(tokens <= loaded_.max_batched_tokens(), "a number of tokens");
}

absl::Status PlanChecker::Check(const rank::Restore& restore, bool prefetch) const {
  const auto is_valid = [&](const rank::Block& block) {
    const auto is_source = [&](uint32_t index) { return index < restore.sources_size(); };
    return IsValid(block, prefetch ? 0 : 1) && std::ranges::all_of(block.sources(), is_source);
  };
  return Require(!restore.blocks().empty() && std::ranges::all_of(restore.blocks(), is_valid),
                 "a block to restore");
}

}  // namespace shardwell
