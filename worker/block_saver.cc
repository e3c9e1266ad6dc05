#include "worker/block_saver.h"

#include <memory>

namespace shardwell {

bool BlockSaver::Save(const rank::Block& block) {
  if (queued_ >= max_queued_) return false;
  ++queued_;
  auto payload = std::make_unique_for_overwrite<std::byte[]>(block_bytes_);
  pool_.Export(block.pages(), payload.get());
  writer_.Post([this, block, payload = std::move(payload)] {
    write_(block, {payload.get(), block_bytes_});
    --queued_;
  });
  return true;
}

}  // namespace shardwell
