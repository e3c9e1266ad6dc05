// Ranks for tests of the scheduler. The KV of a position is a hash of all the tokens up to it, and
// the next token is a hash of all the KV that the page tables lead to: a wrong, stale or
// overwritten page changes the output.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_FAKE_RANKS_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_FAKE_RANKS_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "coordinator/scheduler/sequence.h"
#include "proto/step.pb.h"

namespace shardwell {

inline constexpr int kFakeVocab = 50;

// What a sequence must generate, worked out with no pages at all.
std::vector<TokenId> ExpectedOutput(const SequenceSpec& spec, int window = 0);

class FakeRanks {
 public:
  struct Cell {
    uint64_t kv = 0;
    bool foreign = false;
  };
  using Page = std::array<Cell, kPageTokens>;
  using Store = std::map<std::pair<std::string, bool>, std::vector<Page>>;

  FakeRanks(int pages, uint64_t seed, int window = 0,
            std::shared_ptr<Store> store = std::make_shared<Store>())
      : window_(window),
        pools_{std::vector<Page>(pages), std::vector<Page>(pages)},
        store_(std::move(store)),
        random_(seed) {}

  // Drafts are right or wrong at random, but alike on all ranks. A token's logprob is 1 if it
  // follows from foreign KV, and such KV must be saved as inexact.
  rank::StepResult Execute(const rank::StepPlan& plan);

  // Stores what the pages of the plan's saves hold now, which may be many steps later.
  void Export(const rank::StepPlan& plan);

  // Loads the stored blocks among the first `limit`, up to the first that is missing. Writes
  // rubbish to the other pages, as a rank that got further than its neighbours does.
  rank::Restored Restore(const rank::Restore& restore, int limit);

  // From now on, one restored block in `period` is foreign: another numerics id's.
  void MixInForeignBlocks(int period) { foreign_period_ = period; }

  // From now on, one save of window pages in `period` is dropped.
  void DropWindowSaves(int period) { drop_period_ = period; }

  int saves() const { return saves_; }

 private:
  struct Slot {
    rank::SlotInit state;
    std::vector<uint32_t> pages[2];  // By whether they are window pages, like pools_.
    bool foreign = false;            // Its current row reads some.
  };

  Cell& At(const Slot& slot, int position, bool window);
  uint64_t Kv(const Slot& slot, int position, bool window) { return At(slot, position, window).kv; }
  bool ReadsForeign(const Slot& slot);
  void Write(const Slot& slot, int position, TokenId token);
  TokenId Sample(const Slot& slot, int length);
  rank::RowResult Run(const rank::Row& row);

  const int window_;
  std::vector<Page> pools_[2];
  std::map<int, Slot> slots_;
  const std::shared_ptr<Store> store_;
  std::mt19937_64 random_;
  int saves_ = 0;
  int drop_period_ = 0;
  int foreign_period_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_FAKE_RANKS_H_
