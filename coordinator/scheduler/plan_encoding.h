// Writes the pages of a pool into the messages of proto/step.proto.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_PLAN_ENCODING_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_PLAN_ENCODING_H_

#include <cstddef>
#include <span>

#include "absl/log/check.h"
#include "coordinator/scheduler/page_group.h"
#include "proto/step.pb.h"

namespace shardwell {

// Makes `row` replace its slot's page table for `pool` with `pages`, from entry `first_page` on.
// A row has an update for each pool, so call this for each in order.
inline void AddPageTable(int pool, size_t first_page, std::span<const PageLease> pages,
                         rank::Row& row) {
  CHECK_EQ(pool, row.page_tables_size());
  rank::PageTableUpdate& update = *row.add_page_tables();
  update.set_first_page(static_cast<int>(first_page));
  for (const PageLease& page : pages) update.add_pages(page.group().index());
}

// Returns the instruction to copy one page of `pool` onto another.
inline rank::PageCopy MakePageCopy(int pool, PageGroup from, PageGroup to) {
  rank::PageCopy copy;
  copy.set_from(from.index());
  copy.set_to(to.index());
  copy.set_pool(pool);
  return copy;
}

// Names the pages of `pool` that `block` is saved from, or restored to.
inline void SetBlockPages(int pool, std::span<const PageLease> pages, rank::Block& block) {
  for (const PageLease& page : pages) block.add_pages(page.group().index());
  block.set_pool(pool);
}

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_PLAN_ENCODING_H_
