// Checks what a coordinator sends, so that no message can take a rank outside its memory. What
// depends on earlier plans is the StepRunner's to check.
#ifndef SHARDWELL_WORKER_PROTOCOL_CHECKS_H_
#define SHARDWELL_WORKER_PROTOCOL_CHECKS_H_

#include "absl/status/status.h"
#include "model/model_config.h"
#include "proto/rank.pb.h"

namespace shardwell {

absl::Status CheckAssign(const rank::Assign& assign, const ModelConfig& config);

// For a message of an epoch that this worker cannot take part in.
absl::Status UnfitForEpoch();

// For a rank that was given `assign`, and answered `loaded`.
class PlanChecker {
 public:
  PlanChecker(const rank::Assign& assign, const rank::Loaded& loaded);

  absl::Status Check(const rank::StepPlan& plan) const;
  absl::Status Check(const rank::Restore& restore, bool prefetch) const;

 private:
  bool IsPool(uint32_t pool) const { return pool < loaded_.pools_size(); }
  bool IsPage(uint32_t page, uint32_t pool) const;
  bool ArePages(const google::protobuf::RepeatedField<uint32_t>& pages, uint32_t pool) const;
  bool AreTokens(const google::protobuf::RepeatedField<int32_t>& tokens) const;
  bool IsValid(const rank::Sampling& sampling) const;
  bool IsValid(const rank::SlotInit& init) const;
  bool IsValid(const rank::Row& row) const;
  bool IsValid(const rank::Block& block, int least_pages) const;

  const rank::Loaded loaded_;
  const int length_;
  const int vocab_;
  const int max_drafts_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_PROTOCOL_CHECKS_H_
