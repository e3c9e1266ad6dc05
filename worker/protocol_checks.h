// Checks what a coordinator sends, so that no message can make a rank read or write outside its
// memory. The StepRunner makes the checks that depend on earlier plans.
#ifndef SHARDWELL_WORKER_PROTOCOL_CHECKS_H_
#define SHARDWELL_WORKER_PROTOCOL_CHECKS_H_

#include "absl/status/status.h"
#include "model/model_config.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Checks that the assignment's limits are in range for this model.
absl::Status CheckAssign(const rank::Assign& assign, const ModelConfig& config);
// Checks that the model has a rank such as the seat names.
absl::Status CheckSeat(const rank::Seat& seat, const rank::Assign& assign,
                       const ModelConfig& config);

// Checks that the part of the weights that the request names is one of its parts.
absl::Status CheckParts(const rank::CheckWeights& request);
// Checks an adapter's slot and size against the limits of any rank.
absl::Status CheckLoadAdapter(const rank::LoadAdapter& order);

// Returns the error for a message of an epoch that this worker cannot take part in.
absl::Status UnfitForEpoch();

// Checks that the slots, pages, tokens and keys in a message are within a rank's limits.
// Thread-safe.
class PlanChecker {
 public:
  // `loaded` is the rank's answer to `assign`.
  PlanChecker(const rank::Assign& assign, const rank::Loaded& loaded);

  absl::Status Check(const rank::StepPlan& plan) const;
  // A prefetch may name no pages, while each block of a restore must name at least one.
  absl::Status Check(const rank::Restore& restore, bool prefetch) const;

 private:
  bool IsPool(uint32_t pool) const { return pool < loaded_.pools_size(); }
  bool IsStatePool(uint32_t pool) const;
  bool IsPage(uint32_t page, uint32_t pool) const;
  bool ArePages(const google::protobuf::RepeatedField<uint32_t>& pages, uint32_t pool) const;
  bool AreTokens(const google::protobuf::RepeatedField<int32_t>& tokens) const;
  bool IsValid(const rank::Sampling& sampling) const;
  bool IsValid(const rank::SlotInit& init) const;
  // Checks the pages of a row's running state and snapshots, and the snapshots' order.
  bool AreStatesValid(const rank::Row& row) const;
  bool IsValid(const rank::Row& row) const;
  int PagesPerBlock(uint32_t pool) const { return IsStatePool(pool) ? 1 : kPagesPerBlock; }
  bool IsValid(const rank::Block& block, int min_pages) const;

  const rank::Loaded loaded_;
  const int max_model_len_;
  const int sampled_vocab_;
  const int max_drafts_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_PROTOCOL_CHECKS_H_
