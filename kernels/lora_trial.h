// Runs a backend's LoRA on made-up adapters and inputs, so that its results can be compared with
// another backend's, or with its own in another batch.
#ifndef SHARDWELL_KERNELS_LORA_TRIAL_H_
#define SHARDWELL_KERNELS_LORA_TRIAL_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/accelerator.h"
#include "kernels/backend.h"
#include "kernels/host_matrix.h"

namespace shardwell {

// The trial has one matrix. A weight goes by its part and its column in the view, and so is the
// same whichever other columns the part has. Both 16-bit types hold all values exactly.
class LoraTrial {
 public:
  struct Shape {
    std::vector<LoraPart> parts;
    int slots = 0;
    int max_rank = 0;
    int max_tokens = 0;
    bool gives_floats = false;  // Whether the outputs are float32, and not activations.
  };

  // `backend` must outlive the trial.
  static absl::StatusOr<LoraTrial> Create(Backend& backend, const Shape& shape);

  // Loads the made-up adapter with this number. Adapter n leaves part n alone, if there is one.
  absl::Status Load(int slot, int adapter, int rank, DType dtype = DType::kF32);

  // Runs a batch whose row r has the inputs of token number tokens[r], and the adapter in slots[r].
  // It returns the outputs, which also start from values of that token. With `from_graph`, it
  // replays one graph of max_tokens rows, whatever the batch is.
  absl::StatusOr<HostMatrix> Run(std::span<const int> tokens, std::span<const int32_t> slots,
                                 bool from_graph = false);

 private:
  LoraTrial(Backend& backend, const Shape& shape) : backend_(backend), parts_(shape.parts) {}

  Backend& backend_;
  std::vector<LoraPart> parts_;
  std::unique_ptr<LoraKernels> kernels_;
  OwnedView in_;
  OwnedView out_;
  std::unique_ptr<Graph> graph_;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_LORA_TRIAL_H_
