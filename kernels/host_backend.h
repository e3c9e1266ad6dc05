// What the backends that compute in host memory share.
#ifndef SHARDWELL_KERNELS_HOST_BACKEND_H_
#define SHARDWELL_KERNELS_HOST_BACKEND_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace shardwell {

// Zeroed, aligned to a cache line or better, and resident only once it is touched.
absl::StatusOr<Buffer> AllocateHost(size_t bytes);

// The same, on huge pages where the kernel grants them: streaming through 4 KiB pages spends much
// of its time on TLB misses.
absl::StatusOr<Buffer> AllocateHugeHost(size_t bytes);

// Each operation is done when its call returns.
class HostBackend : public Backend {
 public:
  BackendTraits traits() const final { return {}; }
  Accelerator& accelerator() final;
  absl::Status Await() final { return absl::OkStatus(); }
  absl::StatusOr<Buffer> Allocate(size_t bytes) final { return AllocateHost(bytes); }
  absl::StatusOr<Buffer> AllocateTransfer(size_t bytes) final { return AllocateHost(bytes); }

  void Upload(const void* host, void* device, size_t bytes) final {
    std::copy_n(static_cast<const char*>(host), bytes, static_cast<char*>(device));
  }

  absl::Status Download(const void* device, void* host, size_t bytes) final {
    std::copy_n(static_cast<const char*>(device), bytes, static_cast<char*>(host));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Matrix>> LoadMatrix(const MatrixSource& source) final;
  absl::StatusOr<std::unique_ptr<Matrix>> LoadExperts(std::span<const MatrixSource> sources) final;
  void Route(const Routing& routing, const float* bias, View logits, const Routes& routes) final;
  void MatMulExperts(View in, const Matrix& experts, const Routes& routes, View out) final;
  void SpreadLogits(View in, const int32_t* columns, View out) final;

 protected:
  using Matrices = std::vector<std::unique_ptr<Matrix>>;

  // The sources are all of one shape. A backend gets them together so that it can share them out
  // among its threads.
  virtual absl::StatusOr<Matrices> LoadMatrices(std::span<const MatrixSource> sources) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_HOST_BACKEND_H_
