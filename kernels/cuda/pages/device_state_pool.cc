// A state lies in the pool in its canonical order, so one plain copy exports or imports it.
#include "kernels/cuda/pages/device_state_pool.h"

#include <utility>

#include "absl/synchronization/mutex.h"

namespace shardwell::cuda {
namespace {

class DeviceStatePool final : public StatePool {
 public:
  DeviceStatePool(Queue& queue, Buffer memory, size_t page_floats)
      : StatePool(std::move(memory), page_floats), queue_(queue) {}

  absl::Status CreateStreams() {
    for (TransferChannel* channel : {&exports_, &imports_}) {
      ASSIGN_OR_RETURN(channel->stream, queue_.device().CreateStream(/*urgent=*/true));
    }
    return absl::OkStatus();
  }

  void CopyPage(uint32_t from, uint32_t to) override {
    queue_.CopyRows({.from = reinterpret_cast<const uint32_t*>(Page(from)),
                     .to = reinterpret_cast<uint32_t*>(Page(to)),
                     .moves = {1},
                     .words = static_cast<int>(page_bytes() / sizeof(uint32_t))});
  }

  absl::Status Export(std::span<const uint32_t> pages, std::byte* out) const override {
    for (size_t i = 0; i < pages.size(); ++i) {
      RETURN_IF_ERROR(Transfer(exports_, Page(pages[i]), out + i * page_bytes()));
    }
    return absl::OkStatus();
  }

  absl::Status Import(std::span<const uint32_t> pages, int /*skipped_pages*/,
                      const std::byte* in) override {
    for (size_t i = 0; i < pages.size(); ++i) {
      RETURN_IF_ERROR(Transfer(imports_, in + i * page_bytes(), Page(pages[i])));
    }
    return absl::OkStatus();
  }

 private:
  // Exports and imports each have their own stream. The mutex lets one transfer at a time use it.
  struct TransferChannel {
    absl::Mutex mutex;
    std::unique_ptr<Stream> stream;
  };

  // Copies one page, and waits for the copy.
  absl::Status Transfer(TransferChannel& channel, const void* from, void* to) const {
    const absl::MutexLock lock(channel.mutex);
    RETURN_IF_ERROR(channel.stream->Copy({to, page_bytes(), from, page_bytes(), page_bytes()}));
    return AwaitTransfers(*channel.stream);
  }

  Queue& queue_;
  mutable TransferChannel exports_;
  TransferChannel imports_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<StatePool>> CreateDeviceStatePool(Queue& queue, size_t page_floats,
                                                                 int pages) {
  ASSIGN_OR_RETURN(Buffer memory, queue.device().Allocate(page_floats * sizeof(float) * pages));
  auto pool = std::make_unique<DeviceStatePool>(queue, std::move(memory), page_floats);
  RETURN_IF_ERROR(pool->CreateStreams());
  return pool;
}

}  // namespace shardwell::cuda
