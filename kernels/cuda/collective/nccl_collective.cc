// All-reduce and all-gather over NCCL, including the all-reduce that sums in rank order.
#include "kernels/cuda/collective/nccl_collective.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/collective/guarded_communicator.h"

namespace shardwell::cuda {
namespace {

// A sum uses a single all-gather if all ranks together hold at most this many bytes. Up to that
// size, the latency of a second collective costs more than sending every value to every rank.
constexpr size_t kMaxGatheredBytes = size_t{2} << 20;

class NcclCollective final : public Collective {
 public:
  NcclCollective(Queue& queue, const CollectiveResources& tools, const JoinOptions& place,
                 bool deterministic, std::unique_ptr<Communicator> communicator)
      : queue_(queue),
        tools_(tools),
        rank_(place.rank),
        size_(place.size),
        deterministic_(deterministic),
        nccl_(queue, std::move(communicator), place.timeout) {}

  absl::Status AllReduce(View values) override {
    const size_t total = values.rows * values.stride;
    const size_t element_bytes = SizeOf(values.dtype);
    if (!deterministic_ && queue_.uses(GpuFeature::kNcclAllReduce)) {
      return nccl_.Run({CollectiveKind::kAllReduce, values.data, values.data, total, values.dtype});
    }
    // The scratch memory holds one part from each rank. Parts are whole multiples of the kOctet
    // elements that a thread of the sum kernel takes.
    const size_t max_count_per_rank =
        CollectiveResources::kScratchBytes / element_bytes / size_ / kOctet * kOctet;
    for (size_t done = 0; done < total;) {
      std::byte* next = static_cast<std::byte*>(values.data) + done * element_bytes;
      const size_t remaining = total - done;
      const size_t scatter_count =
          std::min(remaining / size_ / kOctet * kOctet, max_count_per_rank);
      if (queue_.uses(GpuFeature::kNcclAllToAll) && scatter_count > 0 &&
          remaining * element_bytes * size_ > kMaxGatheredBytes) {
        RETURN_IF_ERROR(AllReduceByAllToAll(next, scatter_count, values.dtype));
        done += scatter_count * size_;
      } else {
        RETURN_IF_ERROR(
            AllReduceByAllGather(next, std::min(remaining, max_count_per_rank), values.dtype));
        done += std::min(remaining, max_count_per_rank);
      }
    }
    return absl::OkStatus();
  }

  absl::Status AllGather(View own, View all, const Shares& columns) override {
    // NCCL puts each rank's rows after the previous rank's. So the rows are gathered into scratch
    // memory, as many at a time as fit, and then copied to each rank's columns of `all`.
    const auto max_rows = static_cast<int>(CollectiveResources::kScratchBytes /
                                           (size_ * own.stride * SizeOf(own.dtype)));
    if (max_rows == 0) return Invalid("a row of ", all.cols, " values is too long to gather");
    for (int row = 0; row < all.rows; row += max_rows) {
      const int rows = std::min(max_rows, all.rows - row);
      const View gathered{tools_.scratch.get(), columns.ranks * rows, columns.widest(), own.stride,
                          own.dtype};
      RETURN_IF_ERROR(nccl_.Run({CollectiveKind::kAllGather, own.At(row, 0), gathered.data,
                                 rows * own.stride, own.dtype}));
      queue_.Launch(own.dtype == DType::kF32 ? tools_.join_floats : tools_.join_activations,
                    BlocksForOctets(gathered), {gathered, columns, all.Rows({row, row + rows})});
    }
    return absl::OkStatus();
  }

  // Only the device knows how many rows each rank has, and a graph needs messages of a fixed size.
  // So all the rows are summed. Each has one term that is not zero, which makes the sum exact.
  absl::Status AllGatherExperts(View rows, const Routes& routes,
                                const Shares& /*experts*/) override {
    queue_.Launch(tools_.clear_other_experts, BlocksForOctets(rows), {rows, routes});
    return AllReduce(rows);
  }

  absl::Status RegisterSymmetricMemory() override {
    if (!tools_.symmetric.status.ok())
      return absl::InternalError(tools_.symmetric.status.message());
    for (const auto& [memory, bytes] : tools_.symmetric.allocations) {
      if (const Buffer buffer = memory.lock()) RETURN_IF_ERROR(nccl_.Register(buffer.get(), bytes));
    }
    return absl::OkStatus();
  }

  void Abort() override { nccl_.Abort(); }

 private:
  // Sums `count` values in place. Every rank gathers all ranks' values and sums them itself.
  absl::Status AllReduceByAllGather(std::byte* values, size_t count, DType dtype) {
    RETURN_IF_ERROR(
        nccl_.Run({CollectiveKind::kAllGather, values, tools_.scratch.get(), count, dtype}));
    SumScratch(values, count, dtype);
    return absl::OkStatus();
  }

  // Sums `size_` parts of `count` values each, in place. Rank r receives and sums part r, and then
  // all ranks gather the sums.
  absl::Status AllReduceByAllToAll(std::byte* values, size_t count, DType dtype) {
    std::byte* own = values + rank_ * count * SizeOf(dtype);
    RETURN_IF_ERROR(
        nccl_.Run({CollectiveKind::kAllToAll, values, tools_.scratch.get(), count, dtype}));
    SumScratch(own, count, dtype);
    return nccl_.Run({CollectiveKind::kAllGather, own, values, count, dtype});
  }

  // Adds up the `size_` arrays of `count` values in the scratch memory, in rank order, into `out`.
  void SumScratch(void* out, size_t count, DType dtype) {
    queue_.Launch(dtype == DType::kF32 ? tools_.sum_floats : tools_.sum_activations,
                  BlocksFor(CeilDiv<int64_t>(static_cast<int64_t>(count), kOctet)),
                  {tools_.scratch.get(), out, static_cast<int>(size_), static_cast<int>(count)});
  }

  Queue& queue_;
  const CollectiveResources& tools_;
  const size_t rank_;
  const size_t size_;
  const bool deterministic_;
  GuardedCommunicator nccl_;
};

}  // namespace

absl::StatusOr<Buffer> SymmetricMemory::Allocate(Device& device, size_t bytes) {
  if (!is_supported) return device.Allocate(bytes);
  absl::StatusOr<Buffer> buffer = device.AllocateSymmetric(bytes);
  status.Update(buffer.status());
  if (!buffer.ok()) return device.Allocate(bytes);
  allocations.push_back({*buffer, bytes});
  return buffer;
}

absl::Status CollectiveResources::Init(Device& device, DType activation_dtype) {
  RETURN_IF_ERROR(sum_activations.Find(device, VariantOf(activation_dtype)));
  RETURN_IF_ERROR(sum_floats.Find(device, VariantOf(DType::kF32)));
  RETURN_IF_ERROR(join_activations.Find(device, VariantOf(activation_dtype)));
  RETURN_IF_ERROR(join_floats.Find(device, VariantOf(DType::kF32)));
  RETURN_IF_ERROR(clear_other_experts.Find(device, VariantOf(activation_dtype)));
  ASSIGN_OR_RETURN(scratch, symmetric.Allocate(device, kScratchBytes));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Collective>> JoinNccl(Queue& queue, const CollectiveResources& tools,
                                                     const JoinOptions& place, bool deterministic) {
  auto communicator = queue.device().Connect(place.unique_id, place.rank, place.size);
  if (!communicator.ok()) return NcclFailure(communicator.status().message());
  return std::make_unique<NcclCollective>(queue, tools, place, deterministic,
                                          *std::move(communicator));
}

}  // namespace shardwell::cuda
