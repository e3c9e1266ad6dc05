#ifndef SHARDWELL_WORKER_DIAGNOSTICS_PRODUCT_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_PRODUCT_CHECK_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/host_matrix.h"
#include "worker/model/tensor_loader.h"

namespace shardwell {

// Multiplies made-up rows by one of the rank's own matrices of each shape. The reference backend is
// too slow for a whole matrix, so it gets a sample of each one's outputs.
class ProductCheck {
 public:
  static constexpr int kSmallBatch = 13;
  static constexpr int kLargestBatch = 70;

  // The references must outlive the check, and so must the matrices that it samples.
  ProductCheck(Backend& gpu, Backend& reference) : gpu_(gpu), reference_(reference) {}

  // A MatrixObserver. It keeps a sample of the matrix, if its shape is new.
  absl::Status Sample(const LoadedMatrix& loaded);

  // Call with no feature on. It keeps the results for CompareWithPlain.
  absl::Status ComparePlainWithReference();
  // With batches of up to `most_rows` rows.
  absl::Status CompareWithPlain(int most_rows = kLargestBatch) const;

 private:
  struct Product {
    std::string name;  // Of its shape.
    const Matrix* matrix = nullptr;
    int outputs = 0;
    int inputs = 0;
    int experts = 0;  // That the check uses; 0 for one matrix.
    std::vector<int> sampled_outputs;
    std::unique_ptr<Matrix> sample;  // On the reference backend.
    DType out_dtype = DType::kF32;
    std::optional<HostMatrix> plain;
  };

  absl::Status ComparePlainWithReference(Product& product);
  absl::Status CompareWithPlain(const Product& product, int most_rows) const;

  Backend& gpu_;
  Backend& reference_;
  std::vector<Product> products_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_PRODUCT_CHECK_H_
