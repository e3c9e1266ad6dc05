#include "cache_store/directory_store.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <vector>

#include "base/file.h"
#include "base/status.h"
#include "cache_store/block_key.h"

namespace shardwell {
namespace {

namespace fs = std::filesystem;

// Counts only namespaces, so a store in a folder with other things in it is not charged for them.
uint64_t BytesIn(const std::string& directory) {
  uint64_t total = 0;
  std::error_code error;
  fs::recursive_directory_iterator it(directory, fs::directory_options::skip_permission_denied,
                                      error);
  for (; !error && it != fs::end(it); it.increment(error)) {
    if (it.depth() == 0 && !IsKey(it->path().filename().string())) {
      it.disable_recursion_pending();
      continue;
    }
    std::error_code not_a_file;
    const uint64_t size = it->file_size(not_a_file);
    if (!not_a_file) total += size;
  }
  return total;
}

}  // namespace

absl::Status DirectoryStore::Load(const ShardKind& kind, const BlockIdentity& block,
                                  std::span<std::byte> payload) const {
  const std::string path = absl::StrCat(options_.directory, "/", ShardPath(kind, block));
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  return Annotate(ReadShard(file, kind, block, payload), path);
}

absl::StatusOr<bool> DirectoryStore::Save(const ShardKind& kind, const BlockIdentity& block,
                                          std::span<const std::byte> payload) {
  const std::string path = absl::StrCat(options_.directory, "/", ShardPath(kind, block));
  const bool replacing = Exists(path);
  if (replacing) {
    std::vector<std::byte> found(payload.size());
    const absl::Status status = Load(kind, block, found);
    if (status.ok() || absl::IsUnimplemented(status)) return false;
  }
  const std::string bytes = EncodeShard(kind, block, payload);
  if (!replacing) RETURN_IF_ERROR(Charge(kind, bytes.size()));
  RETURN_IF_ERROR(MakeDirectories(path.substr(0, path.rfind('/')), 0700));
  RETURN_IF_ERROR(WriteFileAtomically(path, bytes));
  return true;
}

void DirectoryStore::Measure() {
  const absl::MutexLock lock(mutex_);
  MeasureLocked();
}

void DirectoryStore::MeasureLocked() {
  used_bytes_ = BytesIn(options_.directory);
  charged_since_measured_ = 0;
  measured_at_ = std::chrono::steady_clock::now();
}

// Ranks cannot see each other's writes in time, so each charges the cap for all the shards of a
// block when it writes its own.
absl::Status DirectoryStore::Charge(const ShardKind& kind, size_t file_bytes) {
  const absl::MutexLock lock(mutex_);
  // Other ranks' headers may be a little longer, since their numbers are.
  const uint64_t header = (file_bytes - kind.PayloadBytes()) * 17 / 16;
  const uint64_t charge = kind.PayloadBytes() / kind.writer.kv_heads.size() * kind.group_kv_heads +
                          header * kind.writer.tp_size;
  const auto full = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return used_bytes_ + charge > options_.max_bytes;
  };
  if (!measured_at_ ||
      (full() && std::chrono::steady_clock::now() - *measured_at_ > std::chrono::minutes(1))) {
    MeasureLocked();  // Someone may have made room.
  } else if (charged_since_measured_ > options_.max_bytes / 16) {
    // Other servers may have written. Our own group may not have yet, so the estimate only grows.
    const uint64_t estimate = used_bytes_;
    MeasureLocked();
    used_bytes_ = std::max(used_bytes_, estimate);
  }
  if (full()) {
    return absl::ResourceExhaustedError(absl::StrCat(
        options_.directory, " has reached --cache-store-size; raise that, or delete from it"));
  }
  used_bytes_ += charge;
  charged_since_measured_ += charge;
  return absl::OkStatus();
}

}  // namespace shardwell
