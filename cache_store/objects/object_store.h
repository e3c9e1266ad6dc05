// Where shards are kept: files by relative path, which appear whole or not at all.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_OBJECT_STORE_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_OBJECT_STORE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace shardwell {

struct ObjectInfo {
  std::string path;
  uint64_t size = 0;
  absl::Time modified;
};

// One version of a file. What is put or deleted meanwhile does not change it.
class StoredObject {
 public:
  explicit StoredObject(ObjectInfo info) : info_(std::move(info)) {}
  virtual ~StoredObject() = default;

  const ObjectInfo& info() const { return info_; }
  // Reads exactly `size` bytes; DATA_LOSS if they are not there.
  virtual absl::Status ReadAt(uint64_t offset, void* out, size_t size) const = 0;

 private:
  const ObjectInfo info_;
};

// An object whose first `bytes` are in memory.
std::unique_ptr<StoredObject> ObjectInMemory(ObjectInfo info, std::string bytes);

// Any number of threads and processes may use one store at once. A call may be slow, or hang.
class ObjectStore {
 public:
  virtual ~ObjectStore() = default;

  // NOT_FOUND if there is none. The caller reads no further than `max_bytes`.
  virtual absl::StatusOr<std::unique_ptr<StoredObject>> Get(const std::string& path,
                                                            uint64_t max_bytes) = 0;
  // Creates or replaces the file, with the concatenation of `parts`.
  virtual absl::Status Put(const std::string& path, std::span<const std::string_view> parts) = 0;
  // A file that is gone already is no error.
  virtual absl::Status Delete(const std::string& path) = 0;
  // Visits every file under `folder`, at any depth and in any order. With no folder, it may leave
  // out what is in no namespace.
  virtual absl::Status List(const std::string& folder,
                            absl::FunctionRef<void(ObjectInfo)> visit) = 0;
  // Makes the file's time now, where the store can.
  virtual void Touch(const std::string& path) = 0;

  // How many calls at once keep it busy.
  virtual int parallelism() const = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_OBJECT_STORE_H_
