// The part of the GPU self-check that covers overlapped launches and CUDA graphs.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_LAUNCH_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_LAUNCH_CHECK_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/host_matrix.h"
#include "worker/model/decoder.h"
#include "worker/step/kv_binding.h"

namespace shardwell {

// Runs a few short forward passes through all of the rank's layers, with no collectives. Overlapped
// launches and graphs change only how kernels are started, so they must not change any bit of the
// results.
class LaunchCheck {
 public:
  // The references must outlive the check. `limits` are the decoder's.
  LaunchCheck(Backend& gpu, Decoder& decoder, const BatchLimits& limits);

  // Runs the passes, and keeps the results for CompareWithPlain. Call it first, with overlapped
  // launches off.
  absl::Status RunPlain();
  // Runs the passes again, from graphs if `from_graphs`, and requires the same bits.
  absl::Status CompareWithPlain(bool from_graphs);

 private:
  // Runs two prefills and two decodes, and returns the final hidden states of each.
  absl::StatusOr<std::vector<HostMatrix>> RunPasses(bool from_graphs);
  // Prepares a pass over the positions `run`, with random tokens whose embeddings this rank holds.
  void Bind(Range run, uint64_t seed);

  Backend& gpu_;
  Decoder& decoder_;
  const int prefill_tokens_;
  std::vector<std::vector<uint32_t>> pages_;  // The sequence's page table in each pool.
  KvCache cache_;
  GpuKvBinding binding_;
  std::vector<HostMatrix> plain_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_LAUNCH_CHECK_H_
