// Implements Communicator with NCCL. It uses only calls that NCCL has had since 2.27, so that any
// build of NCCL for CUDA 13 will do.
#include <nccl.h>

#include <cstring>
#include <deque>

#include "base/status.h"
#include "kernels/cuda/runtime/native/native.h"

namespace shardwell::cuda {
namespace {

// Converts a result of NCCL to a status. ncclInProgress is what a non-blocking call returns when it
// has started well, so it is OK.
absl::Status FromNccl(ncclResult_t result, std::string_view call) {
  if (result == ncclSuccess || result == ncclInProgress) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("NCCL: ", call, ": ", ncclGetErrorString(result), " ",
                                             ncclGetLastError(nullptr)));
}

ncclDataType_t NcclTypeOf(DType dtype) {
  if (dtype == DType::kF32) return ncclFloat32;
  return dtype == DType::kF16 ? ncclFloat16 : ncclBfloat16;
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(int ordinal, int size) : ordinal_(ordinal), size_(size) {}

  absl::Status Init(const ncclUniqueId& id, int rank) {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return FromNccl(ncclCommInitRankConfig(&comm_, size_, id, rank, &config), "joining");
  }

  absl::StatusOr<bool> Settled() override {
    ncclResult_t state = ncclSuccess;
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    RETURN_IF_ERROR(FromNccl(ncclCommGetAsyncError(comm_, &state), "ncclCommGetAsyncError"));
    RETURN_IF_ERROR(FromNccl(state, "the communicator"));
    return state == ncclSuccess;
  }

  absl::Status Start(const CollectiveCall& call, Stream& stream) override {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    const ncclDataType_t type = NcclTypeOf(call.dtype);
    cudaStream_t handle = HandleOf(stream);
    if (call.kind == CollectiveKind::kAllReduce) {
      return FromNccl(ncclAllReduce(call.from, call.to, call.count, type, ncclSum, comm_, handle),
                      "ncclAllReduce");
    }
    if (call.kind == CollectiveKind::kAllGather) {
      return FromNccl(ncclAllGather(call.from, call.to, call.count, type, comm_, handle),
                      "ncclAllGather");
    }
    // An all-to-all is a group of one send and one receive for each peer. The group is ended even
    // after an error.
    absl::Status status = FromNccl(ncclGroupStart(), "ncclGroupStart");
    for (int peer = 0; peer < size_ && status.ok(); ++peer) {
      const size_t offset = peer * call.count * SizeOf(call.dtype);
      status.Update(FromNccl(ncclSend(static_cast<const char*>(call.from) + offset, call.count,
                                      type, peer, comm_, handle),
                             "ncclSend"));
      status.Update(FromNccl(
          ncclRecv(static_cast<char*>(call.to) + offset, call.count, type, peer, comm_, handle),
          "ncclRecv"));
    }
    status.Update(FromNccl(ncclGroupEnd(), "ncclGroupEnd"));
    return status;
  }

  // NCCL's abort releases the windows. It writes the handle later, so that must stay in place.
  absl::Status Register(void* memory, size_t bytes) override {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    return FromNccl(ncclCommWindowRegister(comm_, memory, bytes, &windows_.emplace_back(),
                                           NCCL_WIN_COLL_SYMMETRIC),
                    "ncclCommWindowRegister");
  }

  void Abort() override {
    SetCurrentDevice(ordinal_).IgnoreError();
    ncclCommAbort(comm_);
  }

 private:
  const int ordinal_;
  const int size_;
  ncclComm_t comm_ = nullptr;
  std::deque<ncclWindow_t> windows_;
};

}  // namespace

int NcclVersion() {
  int version = 0;
  ncclGetVersion(&version);
  return version;
}

absl::StatusOr<Buffer> AllocateNcclMemory(int ordinal, size_t bytes) {
  void* data = nullptr;
  RETURN_IF_ERROR(SetCurrentDevice(ordinal));
  RETURN_IF_ERROR(FromNccl(ncclMemAlloc(&data, bytes), "ncclMemAlloc"));
  // Unlike cudaFree, ncclMemFree does not wait for the GPU's work.
  return Buffer(data, [ordinal](void* owned) {
    if (!SetCurrentDevice(ordinal).ok()) return;
    FromCuda(cudaDeviceSynchronize(), "cudaDeviceSynchronize").IgnoreError();
    ncclMemFree(owned);
  });
}

absl::StatusOr<std::string> NewNcclUniqueId() {
  ncclUniqueId id{};
  RETURN_IF_ERROR(FromNccl(ncclGetUniqueId(&id), "ncclGetUniqueId"));
  return std::string(id.internal, sizeof(id.internal));
}

absl::StatusOr<std::unique_ptr<Communicator>> ConnectNccl(int ordinal, const std::string& unique_id,
                                                          int rank, int size) {
  ncclUniqueId id{};
  if (unique_id.size() != sizeof(id.internal)) return Invalid("that is not an NCCL unique id");
  std::memcpy(id.internal, unique_id.data(), sizeof(id.internal));
  auto communicator = std::make_unique<NcclCommunicator>(ordinal, size);
  RETURN_IF_ERROR(communicator->Init(id, rank));
  return communicator;
}

}  // namespace shardwell::cuda
