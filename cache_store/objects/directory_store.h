#ifndef SHARDWELL_CACHE_STORE_OBJECTS_DIRECTORY_STORE_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_DIRECTORY_STORE_H_

#include <memory>
#include <string>

#include "cache_store/objects/object_store.h"

namespace shardwell {

// A directory, which is made when it is first written to. It needs no lock, only an atomic rename,
// so NFS will do. New files and folders are private to their owner; if `shared`, to their group.
// Listing follows no symbolic link below the directory itself.
std::unique_ptr<ObjectStore> OpenDirectoryStore(std::string directory, bool shared = false);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_DIRECTORY_STORE_H_
