#include "kernels/cuda/collective/nccl_collective.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/collective/guarded_communicator.h"

namespace shardwell::cuda {
namespace {

// Up to this many bytes from all ranks together, a second round of latency costs more than moving
// every value to every rank.
constexpr size_t kMaxGatheredBytes = size_t{2} << 20;

class NcclCollective final : public Collective {
 public:
  NcclCollective(Queue& queue, const CollectiveTools& tools, const GroupPlace& place,
                 bool deterministic, std::unique_ptr<Communicator> communicator)
      : queue_(queue),
        tools_(tools),
        rank_(place.rank),
        size_(place.size),
        deterministic_(deterministic),
        nccl_(queue, std::move(communicator), place.timeout) {}

  absl::Status AllReduce(View values) override {
    const size_t total = values.rows * values.stride;
    const size_t element = SizeOf(values.dtype);
    if (!deterministic_ && queue_.uses(GpuFeature::kNcclAllReduce)) {
      return nccl_.Run({CollectiveKind::kAllReduce, values.data, values.data, total, values.dtype});
    }
    const size_t most_per_rank = CollectiveTools::kScratchBytes / element / size_ / kOctet * kOctet;
    for (size_t at = 0; at < total;) {
      std::byte* rest = static_cast<std::byte*>(values.data) + at * element;
      const size_t left = total - at;
      const size_t part = std::min(left / size_ / kOctet * kOctet, most_per_rank);
      if (queue_.uses(GpuFeature::kNcclAllToAll) && part > 0 &&
          left * element * size_ > kMaxGatheredBytes) {
        RETURN_IF_ERROR(SumScattered(rest, part, values.dtype));
        at += part * size_;
      } else {
        RETURN_IF_ERROR(SumGathered(rest, std::min(left, most_per_rank), values.dtype));
        at += std::min(left, most_per_rank);
      }
    }
    return absl::OkStatus();
  }

  absl::Status AllGather(View own, View all, std::span<const Range> columns) override {
    const auto height =
        static_cast<int>(CollectiveTools::kScratchBytes / (size_ * own.stride * sizeof(float)));
    if (height == 0) return Invalid("a row of ", all.cols, " logits is too long to gather");
    auto* scratch = static_cast<uint32_t*>(tools_.scratch.get());
    for (int row = 0; row < all.rows; row += height) {
      const int rows = std::min(height, all.rows - row);
      const size_t count = rows * own.stride;
      RETURN_IF_ERROR(
          nccl_.Run({CollectiveKind::kAllGather, own.At(row, 0), scratch, count, DType::kF32}));
      for (size_t rank = 0; rank < size_; ++rank) {
        queue_.CopyRows({.from = scratch + rank * count,
                         .from_stride = own.stride,
                         .to = static_cast<uint32_t*>(all.At(row, columns[rank].begin)),
                         .to_stride = all.stride,
                         .moves = {rows},
                         .words = columns[rank].size()});
      }
    }
    return absl::OkStatus();
  }

  void Abort() override { nccl_.Abort(); }

 private:
  // Every rank sums everything.
  absl::Status SumGathered(std::byte* values, size_t count, DType dtype) {
    RETURN_IF_ERROR(
        nccl_.Run({CollectiveKind::kAllGather, values, tools_.scratch.get(), count, dtype}));
    SumScratch(values, count, dtype);
    return absl::OkStatus();
  }

  // Each rank sums one part of `count` values, and shares the result.
  absl::Status SumScattered(std::byte* values, size_t count, DType dtype) {
    std::byte* own = values + rank_ * count * SizeOf(dtype);
    RETURN_IF_ERROR(
        nccl_.Run({CollectiveKind::kAllToAll, values, tools_.scratch.get(), count, dtype}));
    SumScratch(own, count, dtype);
    return nccl_.Run({CollectiveKind::kAllGather, own, values, count, dtype});
  }

  void SumScratch(void* out, size_t count, DType dtype) {
    queue_.Launch(dtype == DType::kF32 ? tools_.sum_floats : tools_.sum_activations,
                  BlocksFor(CeilDiv<int64_t>(static_cast<int64_t>(count), kOctet)),
                  {tools_.scratch.get(), out, static_cast<int>(size_), static_cast<int>(count)});
  }

  Queue& queue_;
  const CollectiveTools& tools_;
  const size_t rank_;
  const size_t size_;
  const bool deterministic_;
  GuardedCommunicator nccl_;
};

}  // namespace

absl::Status CollectiveTools::Init(Device& device, DType activations) {
  RETURN_IF_ERROR(sum_activations.Find(device, VariantOf(activations)));
  RETURN_IF_ERROR(sum_floats.Find(device, VariantOf(DType::kF32)));
  ASSIGN_OR_RETURN(scratch, device.Allocate(kScratchBytes));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Collective>> JoinNccl(Queue& queue, const CollectiveTools& tools,
                                                     const GroupPlace& place, bool deterministic) {
  auto communicator = queue.device().Connect(place.unique_id, place.rank, place.size);
  if (!communicator.ok()) return NcclFailure(communicator.status().message());
  return std::make_unique<NcclCollective>(queue, tools, place, deterministic,
                                          *std::move(communicator));
}

}  // namespace shardwell::cuda
