// What every part of the model is given during one forward pass.
#ifndef SHARDWELL_WORKER_MODEL_PASS_H_
#define SHARDWELL_WORKER_MODEL_PASS_H_

#include <cstdint>
#include <span>

#include "kernels/backend.h"
#include "kernels/collective.h"
#include "worker/model/kv_cache.h"

namespace shardwell {

struct Pass {
  Backend& backend;
  Collective& collective;
  const KvCache& cache;
  BatchView batch;
  // The batch's page tables in each pool. They are laid out like BatchView::page_tables.
  std::span<const uint32_t* const> page_tables;
  // Decoder::Forward sets this if any token has an adapter.
  LoraKernels* lora = nullptr;

  // The rows that the batch's tokens take in a scratch view.
  Range rows() const { return {0, batch.tokens}; }

  // Returns the batch as the layers of a cache class see it, with the page tables of their pool.
  BatchView BatchFor(int cache_class) const {
    BatchView view = batch;
    view.page_tables = page_tables[cache.shares()[cache_class].cache_class.pool];
    return view;
  }
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_PASS_H_
