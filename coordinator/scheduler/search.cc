// How a waiting sequence gets more of its prefix into the pool: from a sequence that is computing
// it, from a restore that is under way, or by a restore of its own.
#include <algorithm>

#include "coordinator/scheduler/scheduler.h"

namespace shardwell {
namespace {

// How far down the queue blocks are fetched to host memory.
constexpr int kPrefetchDepth = 16;

void Shorten(PageTable& pages, size_t size) {
  while (pages.size() > size) pages.pop_back();
}

// Prompt logprobs need the logits of every position.
bool IsCacheable(const SequenceSpec& spec) { return !spec.sampling.has_prompt_logprobs(); }

}  // namespace

// When it is done, `hit` is what the sequence starts on. One that waits is woken later.
Scheduler::Search Scheduler::SearchBeyondPool(Sequence& sequence, PageTable& hit, Work& work) {
  if (!IsCacheable(sequence.spec)) return Search::kDone;
  hit = cache_.Match(sequence.spec.salt, sequence.spec.tokens);
  if (TryFollow(sequence, hit.size())) return Search::kWaits;
  const size_t blocks = hit.size() / kPagesPerBlock;
  const StoreSearch& search = sequence.search;
  if (options_.use_store && !search.asked_for_blocks && blocks < sequence.length() / kBlockTokens) {
    return TryRestore(sequence, hit, work) ? Search::kWaits : Search::kNeedsPages;
  }
  const size_t usable = windows_.Usable(hit, sequence.length());
  const size_t window_end = std::min(blocks, search.window_end) * kPagesPerBlock;
  if (options_.use_store && search.window_tries > 0 && usable < window_end) {
    Shorten(hit, window_end);
    return TryRestoreWindow(sequence, hit, usable, work) ? Search::kWaits : Search::kNeedsPages;
  }
  Shorten(hit, usable);
  return Search::kDone;
}

// A restore ends in bounded time. A computation is waited for only if that saves a block's work,
// and if its sequence comes first: the first of all must always advance.
bool Scheduler::TryFollow(Sequence& sequence, size_t hit_pages) {
  const size_t whole = sequence.length() / kBlockTokens;
  const auto key = [&](size_t block) { return sequence.keys.Key(sequence.spec, block); };
  size_t end = hit_pages / kPagesPerBlock;
  if (end == whole) return false;
  if (store_.claims(false).OwnerOf(key(end))) {
    store_.claims(false).Follow(key(end), sequence.spec.id);
    return true;
  }
  const Order own = sequence.order();
  while (end < whole && computing_.OwnerOf(key(end)).value_or(own) < own) ++end;
  if (end * kPagesPerBlock < hit_pages + kPagesPerBlock) return false;
  computing_.Follow(key(end - 1), sequence.spec.id);
  return true;
}

bool Scheduler::TryRestore(Sequence& sequence, PageTable& hit, Work& work) {
  const size_t found = hit.size();
  const size_t whole = sequence.spec.tokens.size() / kBlockTokens * kPagesPerBlock;
  const PageCounts counts = allocator_.counts();
  // What is restored must still be there when the sequence starts, so wait until it could start.
  if (PagesFor(sequence.length()) - found + running_.size() > counts.free + counts.cached ||
      !cache_.Grow(hit, whole)) {
    return false;
  }
  sequence.search.asked_for_blocks = true;
  work.restores.push_back(store_.BeginRestore(sequence.spec, std::move(hit), found, sequence.keys));
  work.restores.back().set_epoch(options_.epoch);
  return true;
}

bool Scheduler::TryRestoreWindow(Sequence& sequence, PageTable& hit, size_t usable, Work& work) {
  const std::string& last = sequence.keys.Key(sequence.spec, hit.size() / kPagesPerBlock - 1);
  if (store_.claims(true).OwnerOf(last)) {
    store_.claims(true).Follow(last, sequence.spec.id);
    return true;
  }
  WindowTable window{.first = windows_.FirstPageAfterHit(hit.size(), sequence.length())};
  if (windows_.Reach(window, running_.size()) < hit.size()) return false;
  windows_.Grow(window, hit.size());
  --sequence.search.window_tries;
  work.restores.push_back(store_.BeginWindowRestore(sequence.spec, std::move(hit), usable,
                                                    std::move(window), sequence.keys));
  work.restores.back().set_epoch(options_.epoch);
  return true;
}

// It takes no pages, so it goes on while the pool or the batch is full.
void Scheduler::Prefetch(Work& work) {
  auto it = waiting_.begin();
  for (int i = 0; i < kPrefetchDepth && it != waiting_.end(); ++i, ++it) {
    Sequence& sequence = *it->second;
    const SequenceSpec& spec = sequence.spec;
    if (std::exchange(sequence.search.prefetched, true) || sequence.search.asked_for_blocks ||
        !IsCacheable(spec)) {
      continue;
    }
    size_t block = cache_.Match(spec.salt, spec.tokens).size() / kPagesPerBlock;
    rank::Restore prefetch;
    for (; block < spec.tokens.size() / kBlockTokens; ++block) {
      const std::string& key = sequence.keys.Key(spec, block);
      if (computing_.OwnerOf(key) || store_.claims(false).OwnerOf(key)) continue;
      *prefetch.add_blocks() = sequence.keys.Describe(spec, block);
    }
    if (!prefetch.blocks().empty()) work.prefetches.push_back(std::move(prefetch));
  }
}

}  // namespace shardwell
