#include "worker/block_saver.h"

#include <utility>

namespace shardwell {

BlockSaver::BlockSaver(const KvPool& pool, size_t block_bytes, std::byte* buffers, size_t count,
                       Write write)
    : pool_(pool), block_bytes_(block_bytes), write_(std::move(write)) {
  while (count > 0) free_.push_back(buffers + --count * block_bytes);
}

bool BlockSaver::Save(const rank::Block& block, size_t spare) {
  const absl::MutexLock lock(mutex_);
  if (free_.size() <= spare) return false;
  exporter_.Post([this, block, buffer = free_.back()] {
    const absl::Status exported = pool_.Export(block.pages(), buffer);
    writer_.Post([this, block, buffer, exported] {
      write_(block, exported.ok() ? Payload(std::span(buffer, block_bytes_)) : Payload(exported));
      const absl::MutexLock freeing(mutex_);
      free_.push_back(buffer);
    });
  });
  free_.pop_back();
  return true;
}

}  // namespace shardwell
