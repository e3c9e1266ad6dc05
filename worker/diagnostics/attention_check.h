#ifndef SHARDWELL_WORKER_DIAGNOSTICS_ATTENTION_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_ATTENTION_CHECK_H_

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/host_matrix.h"
#include "worker/model/decoder.h"

namespace shardwell {

// Attends with one class of the rank's heads, over made-up keys and values, in a batch that has
// more pieces of work than the GPU has blocks. The reference backend gets a sample of its tokens.
class AttentionCheck {
 public:
  // The references must outlive the check.
  AttentionCheck(Backend& gpu, const Decoder& decoder, int cache_class);

  // Call with no feature on. It keeps the results for CompareWithPlain.
  absl::Status ComparePlainWithReference(Backend& reference);
  absl::Status CompareWithPlain() const;

 private:
  struct Sequence {
    Range run;
    int first_page = 0;  // Its other pages follow that one around the pool.
  };

  void MakeInputs(std::span<const Range> runs);
  absl::StatusOr<std::unique_ptr<KvPool>> FillPool(Backend& backend) const;
  absl::StatusOr<HostMatrix> Attend(Backend& backend, std::span<const Sequence> sequences,
                                    const HostMatrix& queries) const;
  absl::Status CompareSample(Backend& reference) const;

  Backend& gpu_;
  const ModelConfig& config_;
  const int cache_class_;
  const std::vector<Range> groups_;
  KvShape shape_;  // With one layer.
  std::vector<Sequence> sequences_;
  int pages_ = 0;
  std::vector<std::byte> kv_;  // Of all the pages, in the canonical order.
  HostMatrix queries_{0, 0};
  HostMatrix plain_{0, 0};
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_ATTENTION_CHECK_H_
