// The StoredObject whose bytes are in memory.
#include "cache_store/objects/object_store.h"

#include <cstring>
#include <utility>

namespace shardwell {
namespace {

class MemoryObject final : public StoredObject {
 public:
  MemoryObject(ObjectInfo info, std::string bytes)
      : StoredObject(std::move(info)), bytes_(std::move(bytes)) {}

  absl::Status ReadAt(uint64_t offset, void* out, size_t size) const override {
    if (offset > bytes_.size() || size > bytes_.size() - offset) {
      return absl::DataLossError("it is truncated");
    }
    std::memcpy(out, bytes_.data() + offset, size);
    return absl::OkStatus();
  }

 private:
  const std::string bytes_;
};

}  // namespace

std::unique_ptr<StoredObject> ObjectInMemory(ObjectInfo info, std::string bytes) {
  return std::make_unique<MemoryObject>(std::move(info), std::move(bytes));
}

}  // namespace shardwell
