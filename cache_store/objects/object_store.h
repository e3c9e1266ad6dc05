// The interface to the storage that holds shards, which a directory and an S3 bucket implement.
// Files are named by relative paths, and appear whole or not at all.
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

// What a listing says about one file.
struct ObjectInfo {
  std::string path;  // The path is relative to the store.
  uint64_t size = 0;
  absl::Time modified;  // The time of the last Put or effective Touch.
};

// One version of a file, open for reading. A later Put or Delete of its path does not change it.
class StoredObject {
 public:
  explicit StoredObject(ObjectInfo info) : info_(std::move(info)) {}
  virtual ~StoredObject() = default;

  const ObjectInfo& info() const { return info_; }
  // Reads exactly `size` bytes at `offset`. Fails with DATA_LOSS if the file ends before that.
  virtual absl::Status ReadAt(uint64_t offset, void* out, size_t size) const = 0;

 private:
  const ObjectInfo info_;
};

// Returns an object that reads from `bytes`, which may be only the start of the file.
std::unique_ptr<StoredObject> ObjectInMemory(ObjectInfo info, std::string bytes);

// Any number of threads and processes may use one store at once. A call may be slow, or hang.
class ObjectStore {
 public:
  virtual ~ObjectStore() = default;

  // Opens the file, or fails with NOT_FOUND. The caller may read only its first `max_bytes` bytes,
  // but info() gives the whole size.
  virtual absl::StatusOr<std::unique_ptr<StoredObject>> Get(const std::string& path,
                                                            uint64_t max_bytes) = 0;
  // Creates or replaces the file, with the concatenation of `parts`.
  virtual absl::Status Put(const std::string& path, std::span<const std::string_view> parts) = 0;
  // Deletes the file. It is not an error if the file does not exist.
  virtual absl::Status Delete(const std::string& path) = 0;
  // Visits every file under `folder`, at any depth and in any order. An empty `folder` means the
  // whole store, and then files that are outside every namespace may be left out.
  virtual absl::Status List(const std::string& folder,
                            absl::FunctionRef<void(ObjectInfo)> visit) = 0;
  // Sets the file's modification time to the present, if the store supports that.
  virtual void Touch(const std::string& path) = 0;

  // Returns the number of concurrent calls that keep the store busy.
  virtual int parallelism() const = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_OBJECT_STORE_H_
