// The ObjectStore that keeps its files in a directory.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_DIRECTORY_STORE_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_DIRECTORY_STORE_H_

#include <memory>
#include <string>

#include "cache_store/objects/object_store.h"

namespace shardwell {

// Returns a store in `directory`, which is created by the first write. The store needs atomic
// renames but no locks, so it works on NFS. New files and folders are private to their owner, or to
// their group if `shared` is true. A listing follows no symbolic link below `directory`.
std::unique_ptr<ObjectStore> OpenDirectoryStore(std::string directory, bool shared = false);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_DIRECTORY_STORE_H_
