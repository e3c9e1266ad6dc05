// The checks behind `shardwell doctor`. Each says in words what it found.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_DOCTOR_CHECKS_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_DOCTOR_CHECKS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardwell {

struct GpuSurvey {
  std::string libraries;
  std::vector<std::string> gpus;
};

absl::StatusOr<GpuSurvey> SurveyGpus();

// Runs a small made-up model on `device` and on the reference backend, as prefill and as decode,
// and compares their logprobs.
absl::StatusOr<std::string> CheckKernels(const std::string& device);

// One line of JSON, with what `threads` threads can read from memory and compute in a second.
absl::StatusOr<std::string> DescribeCpuLimits(int threads);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_DOCTOR_CHECKS_H_
