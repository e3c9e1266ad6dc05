// The conformance suite: each backend against the reference, within a tolerance, and against
// itself, bit for bit. CUDA is whatever library $SHARDWELL_CUDA_LIBRARY names: the emulator under
// Bazel, and the real one under tools/gpu-check.
#ifndef SHARDWELL_KERNELS_CONFORMANCE_CONFORMANCE_H_
#define SHARDWELL_KERNELS_CONFORMANCE_CONFORMANCE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/gpu_features.h"
#include "kernels/testing.h"

namespace shardwell {

struct Subject {
  std::string name;
  int64_t instruction_set = 0;  // Highway's target for the CPU backend; 0 for CUDA.
  DType cuda_dtype = DType::kBF16;
  bool deterministic = true;
  GpuFeatures features = GpuFeatures::All();
};

void PrintTo(const Subject& subject, std::ostream* out);

class Conformance : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override;
  void TearDown() override;

  DType activations() const { return backend_->traits().activations; }
  // That its weights and KV may have.
  std::vector<DType> StoredTypes() const;

  std::unique_ptr<Backend> reference_;
  std::unique_ptr<Backend> backend_;
  // Must give the same bits as backend_: on the CPU, it has one thread and backend_ three.
  std::unique_ptr<Backend> twin_;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CONFORMANCE_CONFORMANCE_H_
