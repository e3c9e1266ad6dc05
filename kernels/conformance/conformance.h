// The conformance suite compares each backend with the reference backend, within a tolerance, and
// with itself, bit for bit. The CUDA backend runs on whichever library $SHARDWELL_CUDA_LIBRARY
// names: the emulator under Bazel, and the real one under tools/gpu-check.
#ifndef SHARDWELL_KERNELS_CONFORMANCE_CONFORMANCE_H_
#define SHARDWELL_KERNELS_CONFORMANCE_CONFORMANCE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/gpu_features.h"
#include "kernels/testing.h"

namespace shardwell {

// One configuration of a backend, on which the whole suite runs.
struct BackendConfig {
  std::string name;
  // The Highway targets that the CPU backend may use. Zero selects the CUDA backend, to which the
  // remaining fields apply.
  int64_t instruction_set = 0;
  DType cuda_dtype = DType::kBF16;
  bool deterministic = true;
  GpuFeatures features = GpuFeatures::All();
};

void PrintTo(const BackendConfig& config, std::ostream* out);

// The fixture of every conformance test. It skips the test if the CPU lacks the instruction set.
class Conformance : public testing::TestWithParam<BackendConfig> {
 protected:
  void SetUp() override;
  void TearDown() override;

  DType activation_dtype() const { return backend_->traits().activation_dtype; }
  // Returns the types that the backend accepts for weights and KV.
  std::vector<DType> StoredTypes() const;

  std::unique_ptr<Backend> reference_;
  std::unique_ptr<Backend> backend_;  // The backend under test.
  // Another instance, which must give the same bits as backend_. On the CPU it has one thread where
  // backend_ has three, and on CUDA it does not overlap launches.
  std::unique_ptr<Backend> second_backend_;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CONFORMANCE_CONFORMANCE_H_
