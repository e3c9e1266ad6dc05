// A stand-in for a group's ranks, for tests of the scheduler. The KV of a position is a hash of all
// the tokens up to it, and the next token is a hash of all the KV that the page tables lead to. So
// a wrong, stale or overwritten page changes the output. The model may also have a recurrent state,
// which hashes its prefix, so that a token that it skips or takes twice changes the output too.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_FAKE_RANKS_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_FAKE_RANKS_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/types.h"
#include "coordinator/scheduler/sequence.h"
#include "proto/step.pb.h"

namespace shardwell {

inline constexpr int kFakeVocab = 50;

// The pool of the fake model's sliding-window layers, which it has only if its window is not 0.
inline constexpr int kFakeWindowPool = 1;
// The pool of its states, if it has those instead. A state is the first cell of its page.
inline constexpr int kFakeStatePool = 1;

// Returns the tokens that the fake model must generate for `spec`, computed with no pages at all.
// `weights` is as in FakeRanks::UseWeights. A pooled vector has one value, which is the token that
// would have been sampled.
std::vector<TokenId> ExpectedOutput(const SequenceSpec& spec, int window = 0, int weights = 0);

// Gives `spec`, which has no output yet, the adapter that has these bytes.
void SetFakeAdapter(SequenceSpec& spec, const std::string& bytes);

// Makes `spec` a pooled sequence.
void SetPooling(SequenceSpec& spec, rank::Pooling pooling);

// Constrains `spec` with a fake grammar, whose mask is a hash of the output so far. Like a real
// one, it crashes unless each call goes on from the tokens that earlier calls have passed.
void SetFakeGrammar(SequenceSpec& spec);

// Makes `token` the only stop token of `spec`.
void SetStopToken(SequenceSpec& spec, TokenId token);

// Executes plans, exports and restores on the fake model. The test decides when each happens.
class FakeRanks {
 public:
  // The KV of one token.
  struct Cell {
    uint64_t kv = 0;
    // Whether this KV may differ from what the group would compute, because it was restored from a
    // block of another numerics id, or was computed from such KV.
    bool inexact = false;
  };
  using Page = std::array<Cell, kPageTokens>;
  // The pages of each stored block, by its key and its pool.
  using Store = std::map<std::pair<std::string, int>, std::vector<Page>>;

  // Each pool has `pages` pages.
  FakeRanks(int pages, uint64_t seed, int window = 0,
            std::shared_ptr<Store> store = std::make_shared<Store>())
      : window_(window),
        pools_{std::vector<Page>(pages), std::vector<Page>(pages)},
        store_(std::move(store)),
        random_(seed) {}

  // Returns the request that rank 0 would send for the plan, which has no rows if it needs no
  // masks. Call it just before Execute. It names no drafts, so constrained rows verify none.
  rank::MaskRequest RequestMasks(const rank::StepPlan& plan) const;

  // Runs a plan's copies and rows. Drafts are right or wrong at random, but alike on all ranks. A
  // token's logprob is 1 if it was sampled from inexact KV, and 0 otherwise.
  rank::StepResult Execute(const rank::StepPlan& plan, const rank::Masks& masks = {});

  // Stores what the pages of the plan's saves hold at this moment, which may be many steps after
  // the plan. It crashes if a block with inexact KV is not marked as inexact.
  void Export(const rank::StepPlan& plan);

  // Loads the restore's blocks in order, until one is missing or `max_blocks` are loaded. It writes
  // garbage to the pages of the others, as a rank that got further than its peers would. Under
  // `takes_last`, it tries at most `max_blocks` candidates.
  rank::Restored Restore(const rank::Restore& restore, int max_blocks);

  // Each number stands for other weights, which give other KV and other tokens. So does each
  // adapter.
  void UseWeights(int weights) { weights_ = weights; }
  void LoadAdapter(int slot, std::string_view bytes);

  // Gives the model a recurrent state. Its window must be 0.
  void UseRecurrentState() { recurrent_ = true; }

  // Makes one restored block in `period` inexact, at random. A period of 0 means none.
  void MixInInexactBlocks(int period) { inexact_period_ = period; }

  // Drops one save of the second pool in `period`, at random. A period of 0 means none.
  void DropSecondPoolSaves(int period) { drop_period_ = period; }

  // Returns the number of blocks that were exported, other than those offered again after a hit.
  int saves() const { return saves_; }

 private:
  static constexpr int kPools = 2;

  struct Slot {
    rank::SlotInit state;
    // The page tables, indexed by pool.
    std::array<std::vector<uint32_t>, kPools> tables;
    // Whether the row that is being run reads inexact KV.
    bool inexact = false;
  };

  uint64_t VariantOf(const Slot& slot) const;
  Cell& CellAt(const Slot& slot, int pool, int position);
  bool ReadsInexactKv(const Slot& slot);
  void WriteKv(const Slot& slot, int position, TokenId token);
  Cell& StateAt(uint32_t page) { return pools_[kFakeStatePool].at(page)[0]; }
  // Writes a token's KV. A recurrent model takes it through the state, and takes the row's
  // snapshots.
  void Apply(const Slot& slot, const rank::Row& row, int position, TokenId token);
  rank::Restored RestoreLast(const rank::Restore& restore, int max_blocks);
  bool RestoresInexact(const std::vector<Page>& stored);
  TokenId Sample(const Slot& slot, int length, std::string_view mask);
  rank::RowResult RunRow(const rank::Row& row, std::string_view mask);

  const int window_;
  std::array<std::vector<Page>, kPools> pools_;
  std::map<int, Slot> slots_;
  const std::shared_ptr<Store> store_;
  std::mt19937_64 random_;
  int weights_ = 0;
  std::map<int, uint64_t> adapters_;  // A hash of the adapter in each slot.
  bool recurrent_ = false;
  int saves_ = 0;
  int drop_period_ = 0;
  int inexact_period_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_FAKE_RANKS_H_
