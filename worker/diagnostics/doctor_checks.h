// The checks behind `shardwell doctor`. Each returns text for the user to read.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_DOCTOR_CHECKS_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_DOCTOR_CHECKS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardwell {

struct GpuSurvey {
  std::string libraries;          // The versions of the driver, the CUDA runtime, cuBLAS and NCCL.
  std::vector<std::string> gpus;  // A description of each visible GPU.
};

// Loads the CUDA libraries, and lists the GPUs.
absl::StatusOr<GpuSurvey> SurveyGpus();

// Runs a small model with random weights on `device` and on the reference backend, as prefill and
// as decode, and compares their logprobs.
absl::StatusOr<std::string> CheckKernels(const std::string& device);

// Measures the memory bandwidth and the FLOPS of `threads` threads, and returns them as one line of
// JSON.
absl::StatusOr<std::string> DescribeCpuLimits(int threads);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_DOCTOR_CHECKS_H_
