// How a waiting sequence finds its prefix, in the pool and in the store, and starts to run.
#include <algorithm>

#include "absl/log/check.h"
#include "coordinator/scheduler/scheduler.h"

namespace shardwell {
namespace {

void Shorten(PageTable& pages, size_t size) {
  while (pages.size() > size) pages.pop_back();
}

rank::PageCopy CopyOf(const PageLease& from, const PageLease& to, bool window) {
  rank::PageCopy copy;
  copy.set_from(from.group().index());
  copy.set_to(to.group().index());
  copy.set_window(window);
  return copy;
}

}  // namespace

void Scheduler::Admit(Step& step, int& budget, Work& work) {
  while (!waiting_.empty() && budget > 0 &&
         running_.size() + store_.restores() < options_.max_sequences) {
    Sequence& sequence = *waiting_.begin()->second;
    // Prompt logprobs need the logits of every position.
    const bool cacheable = !sequence.spec.sampling.has_prompt_logprobs();
    PageTable hit =
        cacheable ? cache_.Match(sequence.spec.salt, sequence.spec.tokens) : PageTable();
    const size_t usable = windows_.Usable(hit, sequence.length());
    const size_t blocks = hit.size() / kPagesPerBlock;
    const StoreSearch& search = sequence.search;
    const size_t window_end = std::min(blocks, search.window_end) * kPagesPerBlock;
    const bool searches = options_.use_store && cacheable;
    if (searches && !search.asked_for_blocks && blocks < sequence.length() / kBlockTokens) {
      if (!TryRestore(sequence, hit, work)) return;
    } else if (searches && search.window_tries > 0 && usable < window_end) {
      Shorten(hit, window_end);
      if (!TryRestoreWindow(sequence, hit, usable, work)) return;
    } else {
      Shorten(hit, usable);
      if (!TryStart(sequence, std::move(hit), step)) return;
      // Drafts wait for the next step.
      PlannedRow row = NextRow(sequence, budget, 0).value();
      row.drafts = 0;
      CHECK(Reserve(sequence, row));
      budget -= row.tokens;
      step.rows.push_back(row);
    }
    waiting_.erase(waiting_.begin());
  }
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
  WindowTable window{.first = windows_.FirstPageAfterHit(hit.size(), sequence.length())};
  if (windows_.Reach(window, running_.size()) < hit.size()) return false;
  windows_.Grow(window, hit.size());
  --sequence.search.window_tries;
  work.restores.push_back(store_.BeginWindowRestore(sequence.spec, std::move(hit), usable,
                                                    std::move(window), sequence.keys));
  work.restores.back().set_epoch(options_.epoch);
  return true;
}

// The last token is always computed, for its logits, and a shared page is never written: so if a
// page has the sequence's last tokens, the sequence gets a copy.
std::optional<Scheduler::Tail> Scheduler::TakeTailToCopy(const Sequence& sequence, PageTable& hit,
                                                         WindowTable& window) {
  const auto tail_of = [this](const PageTable& pages, const WindowTable& its_window, size_t index) {
    Tail tail{pages[index].Share()};
    if (windows_.used()) tail.window_page = its_window.at(index).Share();
    return tail;
  };
  if (hit.size() * kPageTokens == sequence.length()) {
    Tail tail = tail_of(hit, window, hit.size() - 1);
    hit.pop_back();
    if (windows_.used()) window.pages.pop_back();
    return tail;
  }
  const SequenceSpec& spec = sequence.spec;
  const auto leader = spec.fork_of ? sequences_.find(*spec.fork_of) : sequences_.end();
  if (leader == sequences_.end() || sequence.length() != spec.prompt_length ||
      hit.size() != spec.prompt_length / kPageTokens) {
    return std::nullopt;
  }
  const std::optional<Residence>& home = leader->second.home;
  if (!home || home->computed < spec.prompt_length || home->window.first > hit.size())
    return std::nullopt;
  return tail_of(home->pages, home->window, hit.size());
}

bool Scheduler::TryStart(Sequence& sequence, PageTable hit, Step& step) {
  WindowTable window = windows_.Share(hit, sequence.length());
  std::optional<Tail> tail = TakeTailToCopy(sequence, hit, window);
  const size_t shared = hit.size();
  const size_t size = PagesFor(sequence.length());
  const size_t window_end = std::min(size, window.first + windows_.Span());
  // A page is left for each running sequence, or the newcomer would be preempted at once.
  const auto fits = [&] {
    const PageCounts counts = allocator_.counts();
    return size - shared + running_.size() <= counts.free + counts.cached &&
           window_end <= windows_.Reach(window, running_.size());
  };
  if (!fits()) tail.reset();
  if (!fits() || !cache_.Grow(hit, size)) return false;
  windows_.Grow(window, window_end);

  int computed = static_cast<int>(shared * kPageTokens);
  if (tail) {
    step.copies.push_back(CopyOf(tail->page, hit.back(), false));
    step.pinned.push_back(std::move(tail->page));
    if (auto& page = tail->window_page) {
      step.copies.push_back(CopyOf(*page, window.at(shared), true));
      step.pinned.push_back(*std::move(page));
    }
    computed = sequence.length() - 1;
  }
  sequence.home = {.slot = free_slots_.back(),
                   .pages = std::move(hit),
                   .window = std::move(window),
                   .published = shared,
                   .computed = computed};
  free_slots_.pop_back();
  running_.emplace(sequence.order(), &sequence);
  if (!sequence.cached_tokens) CountHit(sequence, computed);
  return true;
}

void Scheduler::CountHit(Sequence& sequence, int computed) {
  const int cached = std::min(computed, sequence.spec.prompt_length);
  sequence.cached_tokens = cached;
  if (sequence.spec.fork_of) return;
  const int from_store = std::min(sequence.restored_tokens, cached);
  counters_.prompt_tokens += sequence.spec.prompt_length;
  counters_.store_hit_tokens += from_store;
  counters_.radix_hit_tokens += cached - from_store;
}

}  // namespace shardwell
