// The final hidden states of tokens: the model's output before it is projected to logits.
#ifndef SHARDWELL_WORKER_MODEL_HIDDEN_STATES_H_
#define SHARDWELL_WORKER_MODEL_HIDDEN_STATES_H_

#include <cstdint>

#include "base/status.h"
#include "kernels/backend.h"

namespace shardwell {

// One buffer in the backend's memory with a row for each token of the last pass. For an MTP module
// it also has a row of zeros, and a row for each slot, which lasts from step to step. They all lie
// in one buffer so that one operation can gather any of them.
class HiddenStates {
 public:
  enum class Row : int32_t {};

  // The rows that only an MTP module has.
  static constexpr Row kZeros{0};
  static Row SlotRow(int slot) { return Row{1 + slot}; }
  // The row of the token at index `token` in the last pass's batch.
  Row PassRow(int token) const { return Row{first_pass_row_ + token}; }

  absl::Status Allocate(Backend& backend, int hidden_size, const BatchLimits& limits,
                        bool for_mtp) {
    first_pass_row_ = for_mtp ? 1 + limits.sequences : 0;
    ASSIGN_OR_RETURN(rows_, AllocateView(backend, first_pass_row_ + limits.tokens, hidden_size,
                                         backend.traits().activation_dtype));
    return absl::OkStatus();
  }

  View all() const { return rows_.view; }
  // Returns the rows of the first `tokens` tokens of the last pass.
  View OfPass(int tokens) const {
    return rows_.view.Rows({first_pass_row_, first_pass_row_ + tokens});
  }

 private:
  int first_pass_row_ = 0;
  OwnedView rows_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_HIDDEN_STATES_H_
