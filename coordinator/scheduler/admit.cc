// How a waiting sequence starts to run, on the prefix that the pool has.
#include <algorithm>

#include "absl/log/check.h"
#include "coordinator/scheduler/scheduler.h"

namespace shardwell {
namespace {

// The number of the first inexact page, or else `end`. `pages` are numbered from `first`.
size_t FirstInexact(const PageTable& pages, size_t first, size_t end) {
  size_t page = first;
  while (page < end && !pages[page - first].inexact()) ++page;
  return std::min(page, end);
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
    PageTable hit;
    const Search search = SearchBeyondPool(sequence, hit, work);
    if (search == Search::kNeedsPages) return;
    if (search == Search::kDone) {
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

// The last token is always computed, for its logits, and a shared page is never written: so if a
// page has the sequence's last tokens, the sequence gets a copy.
std::optional<Scheduler::Tail> Scheduler::TakeTailToCopy(const Sequence& sequence, PageTable& hit,
                                                         WindowTable& window) {
  const auto tail_of = [this](const PageTable& pages, const WindowTable& its_window, size_t index) {
    Tail tail{.page = pages[index].Share(), .inexact = pages[index].inexact()};
    if (!windows_.used()) return tail;
    tail.window_page = its_window.at(index).Share();
    tail.inexact |= its_window.at(index).inexact();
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
  Tail tail = tail_of(home->pages, home->window, hit.size());
  tail.inexact = home->inexact;
  return tail;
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
                   .computed = computed,
                   .inexact = tail && tail->inexact};
  free_slots_.pop_back();
  running_.emplace(sequence.order(), &sequence);
  OnStart(sequence);
  return true;
}

void Scheduler::OnStart(Sequence& sequence) {
  Residence& home = *sequence.home;
  size_t exact = FirstInexact(home.pages, 0, home.published);
  if (windows_.used()) exact = FirstInexact(home.window.pages, home.window.first, exact);
  home.inexact |= exact < home.published;
  if (home.inexact) {
    sequence.inexact_tokens =
        std::max(sequence.inexact_tokens, home.computed - static_cast<int>(exact * kPageTokens));
  }
  const size_t whole = sequence.length() / kBlockTokens;
  for (size_t block = home.published / kPagesPerBlock; block < whole; ++block) {
    computing_.Claim(sequence.keys.Key(sequence.spec, block), sequence.order());
  }
  home.claimed_blocks = whole;
  if (sequence.cached_tokens) return;
  CountHit(sequence, home.computed);
  if (options_.use_store && !sequence.spec.fork_of) OfferReusedBlocks(sequence);
}

// The store may have dropped or collected them, and what follows them is of no use without them.
void Scheduler::OfferReusedBlocks(Sequence& sequence) {
  const Residence& home = *sequence.home;
  const auto offer = [&](size_t first, std::span<const PageLease> pages, bool window) {
    rank::Block block = sequence.keys.Describe(sequence.spec, first / kPagesPerBlock);
    block.set_reused(true);
    store_.QueueSave(std::move(block), pages, window);
  };
  for (size_t p = 0; p + kPagesPerBlock <= home.published; p += kPagesPerBlock) {
    offer(p, {&home.pages[p], kPagesPerBlock}, false);
    if (windows_.used() && p >= home.window.first) {
      offer(p, {&home.window.at(p), kPagesPerBlock}, true);
    }
  }
}

void Scheduler::CountHit(Sequence& sequence, int computed) {
  const int cached = std::min(computed, sequence.spec.prompt_length);
  sequence.cached_tokens = cached;
  if (sequence.spec.resumed) {
    counters_.resumed_tokens += sequence.length();
    counters_.recomputed_tokens += sequence.length() - computed;
  }
  if (sequence.spec.resumed || sequence.spec.fork_of) return;
  const int restored = std::min(sequence.restored_tokens, cached);
  const int from_host = std::min(sequence.host_tokens, restored);
  counters_.prompt_tokens += sequence.spec.prompt_length;
  counters_.radix_hit_tokens += cached - restored;
  counters_.host_hit_tokens += from_host;
  counters_.store_hit_tokens += restored - from_host;
}

}  // namespace shardwell
