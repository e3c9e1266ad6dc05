// The part of the GPU self-check that covers matrix products (GEMMs).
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

// Multiplies random rows by one of the rank's own weight matrices of each kind: each shape and
// encoding, with and without an input order. The reference backend is too slow for a whole matrix,
// so it computes only a sample of each one's outputs.
class ProductCheck {
 public:
  // The largest batch that checks the small-batch GEMM, and the largest of all, in rows.
  static constexpr int kSmallBatch = 13;
  static constexpr int kLargestBatch = 70;

  // One matrix of a kind.
  struct Product {
    std::string name;  // Describes the kind, for errors and to recognize it again.
    const Matrix* matrix = nullptr;
    int outputs = 0;
    int inputs = 0;
    int experts = 0;       // The number of experts that the check uses, or 0 for a dense matrix.
    int held_experts = 0;  // The number that the matrix has.
    bool is_fp8 = false;
    bool is_gated = false;  // Whether it gives the gates and the ups of an MLP.
    std::vector<int> sampled_outputs;
    std::unique_ptr<Matrix> sample;  // The weights of sampled_outputs, on the reference backend.
    DType out_dtype = DType::kF32;
    bool embeds = false;              // Whether its rows are also checked as embeddings.
    std::optional<HostMatrix> plain;  // The plain path's result for the largest batch.
  };

  // The references must outlive the check, and so must the matrices that it samples.
  ProductCheck(Backend& gpu, Backend& reference) : gpu_(gpu), reference_(reference) {}

  // Loads a sample of the matrix onto the reference backend, unless one of its kind has been seen.
  // It serves as a MatrixObserver.
  absl::Status Sample(const LoadedMatrix& loaded);

  // Runs the plain path, compares it with the reference backend, and keeps the results for
  // CompareWithPlain. Call it first, with every GPU feature off.
  absl::Status ComparePlainWithReference();
  // Multiplies batches of up to `max_rows` rows with the features that are on, and compares them
  // with the plain path's results.
  absl::Status CompareWithPlain(int max_rows = kLargestBatch) const;

  const std::vector<Product>& products() const { return products_; }

 private:
  absl::Status ComparePlainWithReference(Product& product);
  absl::Status CompareEmbeddings(const Product& product) const;
  absl::Status CompareWithPlain(const Product& product, int max_rows) const;

  Backend& gpu_;
  Backend& reference_;
  std::vector<Product> products_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_PRODUCT_CHECK_H_
