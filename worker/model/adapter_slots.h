// The LoRA adapters that a rank holds.
//
// An adapter is cut as its modules are. A rank that computes some of a module's outputs has all of
// A and those rows of B, so it gives them the bits that a single rank would. A rank that multiplies
// some of the inputs has those columns of A and all of B, and its result joins the sum over the
// ranks. So adapters need no collective of their own.
#ifndef SHARDWELL_WORKER_MODEL_ADAPTER_SLOTS_H_
#define SHARDWELL_WORKER_MODEL_ADAPTER_SLOTS_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "model/adapter_targets.h"
#include "worker/model/slice.h"

namespace shardwell {

// Add the matrices as the model loads, and then call Allocate. It is used on the backend's thread.
class AdapterSlots {
 public:
  // The modules' names all start with `root_prefix`.
  AdapterSlots(int slots, int max_rank, std::string root_prefix);

  // These add a matrix, and return its index in the LoraLayout. The first has the rows of all the
  // slices in order, and the second a head for each slice.
  int AddMatrix(std::span<const Slice> slices);
  int AddHeads(std::span<const Slice> heads);

  // `backend` must outlive this.
  absl::Status Allocate(Backend& backend, int max_tokens);

  // Puts this rank's share of a packed adapter into a slot. After an error the slot is empty.
  absl::Status Load(int slot, std::string_view packed);
  bool Holds(int slot) const { return slot >= 0 && slot < is_full_.size() && is_full_[slot]; }

  const LoraLayout& layout() const { return layout_; }
  // The modules of all the matrices.
  const AdapterTargets& targets() const { return targets_; }
  // Returns how many weights the slots have room for, without a backend's padding.
  int64_t capacity() const;
  // This is valid after Allocate.
  LoraKernels& kernels() const { return *kernels_; }

 private:
  // Adds a part that is so far made of one slice.
  void AddPart(Slice slice, const LoraPart& part);
  int EndMatrix();

  const std::string root_prefix_;
  LoraLayout layout_;
  // The slices of each part. They are of one module, whose name lacks the root's prefix.
  std::vector<std::vector<Slice>> part_slices_;
  AdapterTargets targets_;
  std::vector<bool> is_full_;
  std::unique_ptr<LoraKernels> kernels_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_ADAPTER_SLOTS_H_
