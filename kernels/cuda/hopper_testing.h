// The fixture for tests of the candidates that need Hopper.
#ifndef SHARDWELL_KERNELS_CUDA_HOPPER_TESTING_H_
#define SHARDWELL_KERNELS_CUDA_HOPPER_TESTING_H_

#include <cstdlib>
#include <memory>

#include "kernels/accelerator.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/runtime/library.h"
#include "kernels/reference/reference_backend.h"
#include "kernels/testing.h"

namespace shardwell::cuda {

// Asks the emulator to pose as Hopper, and so to stand in for the libraries. On a real GPU the
// tests run the libraries themselves, or are skipped if the GPU is of another kind.
class HopperTest : public testing::Test {
 protected:
  void SetUp() override {
    setenv("SHARDWELL_EMULATOR_HOPPER", "1", /*replace=*/1);
    backend_ = Open({});
    if (!backend_->accelerator().AvailableFeatures().Has(GpuFeature::kCutlassExperts)) {
      GTEST_SKIP() << "this GPU is not a Hopper";
    }
  }
  void TearDown() override { unsetenv("SHARDWELL_EMULATOR_HOPPER"); }

  static std::unique_ptr<Backend> Open(const CudaOptions& options) {
    return Unwrap(OpenCudaBackend(*Unwrap(LoadDefaultRuntime()), options));
  }

  // Returns whether `feature` has been chosen since the last call, and switches all features on.
  static bool WasChosen(Backend& backend, GpuFeature feature) {
    const bool was_chosen = backend.accelerator().ChosenFeatures().Has(feature);
    backend.accelerator().UseFeatures(GpuFeatures::All());
    return was_chosen;
  }

  const std::unique_ptr<Backend> reference_ = MakeReferenceBackend();
  std::unique_ptr<Backend> backend_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_HOPPER_TESTING_H_
