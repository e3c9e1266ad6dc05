#include "coordinator/simulator/fake_worker.h"

#include <algorithm>
#include <utility>

#include "base/mix.h"
#include "coordinator/cluster/rank_pools.h"

namespace shardwell {

rank::Register FakeWorker::Connect() {
  EndEpoch();
  tasks_.clear();
  outbox.clear();
  load_ends_at_.reset();
  fingerprint_due_at_.reset();
  rank::Register registration;
  registration.set_protocol(rank::PROTOCOL_VERSION);
  registration.set_host(host_.name);
  registration.set_pid(pid_);
  registration.set_build(host_.build);
  registration.set_memory_domain(host_.name);
  return registration;
}

void FakeWorker::EndEpoch() {
  std::erase_if(tasks_, [](const auto& task) { return task->has_plan() || task->has_join(); });
  exports_.clear();
  restores_.clear();
  collective_.clear();
  slow_poison_slot_.reset();
  asked_for_masks_ = false;
  masks_.reset();
}

void FakeWorker::Handle(SharedMessage message) {
  if (message->has_abort()) EndEpoch();
  if (message->has_restore()) {
    const int delay = world_.Below(world_.store_fails ? 2000 : 30);
    restores_.emplace(world_.clock.now + absl::Milliseconds(delay), message->restore());
  } else if (message->has_masks()) {
    masks_ = message->masks();
  } else if (!message->has_heartbeat() && !message->has_prefetch()) {
    tasks_.push_back(std::move(message));
  }
}

void FakeWorker::Run() {
  const absl::Time now = world_.clock.now;
  while (!hanging_ && !poisoned && !tasks_.empty() && TryFinish(*tasks_.front())) {
    tasks_.pop_front();
  }
  FinishExports();
  if (fingerprint_due_at_ && now >= *fingerprint_due_at_) {
    fingerprint_due_at_.reset();
    outbox.emplace_back().mutable_fingerprint()->set_weights(host_.weights);
  }
  for (; !restores_.empty() && restores_.begin()->first <= now;
       restores_.erase(restores_.begin())) {
    const rank::Restore& restore = restores_.begin()->second;
    rank::Restored& restored = *outbox.emplace_back().mutable_restored();
    if (model_) {
      const int max_blocks = world_.store_fails ? world_.Below(3) : restore.blocks_size();
      restored = model_->Restore(restore, max_blocks);
    }
    restored.set_id(restore.id());
    restored.set_epoch(restore.epoch());
  }
}

// An export may end with its step, or several steps later.
void FakeWorker::FinishExports() {
  for (; !exports_.empty() && !holds_exports && world_.Below(4) > 0; exports_.pop_front()) {
    const rank::StepPlan& plan = exports_.front();
    if (model_) model_->Export(plan);
    rank::Exported& exported = *outbox.emplace_back().mutable_exported();
    exported.set_epoch(plan.epoch());
    exported.set_step(plan.step());
  }
}

bool FakeWorker::TryFinish(const rank::CoordinatorMessage& task) {
  if (task.has_seat()) return TryLoad(task.seat());
  if (task.has_plan()) return TryStep(task.plan());
  if (task.has_welcome()) {
    size_ = task.welcome().assign().size();
    rank::Prepared& prepared = *outbox.emplace_back().mutable_prepared();
    prepared.set_device(host_.device);
    prepared.set_accelerated(host_.device != "cpu");
    prepared.set_files(host_.name + host_.weights);
    if (rank_) prepared.set_held_rank(*rank_);
    fingerprint_due_at_ = world_.clock.now + absl::Milliseconds(world_.Below(200));
  } else if (task.has_unique_id_request()) {
    rank::UniqueId& id = *outbox.emplace_back().mutable_unique_id();
    id.set_epoch(task.unique_id_request().epoch());
    id.set_id("id");
  } else if (task.has_join()) {
    last_join_ = task.join();
    collective_ = task.join().group_id();
    if (!ArriveAtBarrier(0)) return false;
    outbox.emplace_back().mutable_joined()->set_epoch(task.join().epoch());
  } else if (task.has_abort()) {
    outbox.emplace_back().mutable_left()->set_epoch(task.abort().epoch());
  }
  return true;
}

bool FakeWorker::TryLoad(const rank::Seat& seat) {
  if (rank_ != seat.rank()) {
    rank_.reset();
    if (!load_ends_at_) load_ends_at_ = world_.clock.now + world_.load_time;
    if (world_.clock.now < *load_ends_at_ || stuck) return false;
    load_ends_at_.reset();
    rank_ = seat.rank();
    ++loads_;
    auto& store =
        world_.stores.try_emplace(*rank_, std::make_shared<FakeRanks::Store>()).first->second;
    if (!world_.null_model) {
      const std::vector<RankPool> pools = PoolsOf(world_.description);
      model_.emplace(pools[kPrefixPool].options.pages, world_.random(), pools.back().options.window,
                     store);
    }
  }
  rank::Loaded& loaded = *outbox.emplace_back().mutable_loaded() = world_.description;
  last_seat_ = seat;
  loaded.set_ticket(seat.ticket());
  loaded.mutable_gemm_choices()->insert(host_.gemm_choices.begin(), host_.gemm_choices.end());
  // As on a real GPU, doing without cuBLASLt changes the bits.
  loaded.set_numerics_id(host_.device +
                         (seat.disabled_gpu_features().starts_with("cublaslt") ? "-tiled" : ""));
  loaded.set_needs_unique_id(host_.device != "cpu" && size_ > 1);
  return true;
}

// Records that this rank has reached `step`, and returns whether every rank of its collective has.
bool FakeWorker::ArriveAtBarrier(uint64_t step) {
  if (isolated && size_ > 1) return false;
  std::map<int, uint64_t>& reached = world_.arrivals[collective_];
  reached[*rank_] = step;
  return reached.size() == size_ &&
         std::ranges::all_of(reached, [step](const auto& entry) { return entry.second >= step; });
}

// Returns whether the plan needs no masks, or they have come. Rank 0 asks for them.
bool FakeWorker::HasMasksFor(const rank::StepPlan& plan) {
  if (!model_ || masks_) return true;
  rank::MaskRequest request = model_->RequestMasks(plan);
  if (request.rows().empty()) return true;
  if (rank_ == 0 && !asked_for_masks_)
    *outbox.emplace_back().mutable_mask_request() = std::move(request);
  asked_for_masks_ = true;
  return false;
}

bool FakeWorker::TryStep(const rank::StepPlan& plan) {
  hanging_ = stuck;
  poisoned = rank_ == size_ - 1 && std::ranges::any_of(plan.rows(), [this](const rank::Row& row) {
               return row.has_init() ? row.init().sampling().seed() == kPoisonSeed
                                     : row.slot() == slow_poison_slot_;
             });
  if (fails_steps && !hanging_) {
    outbox.emplace_back().mutable_failure()->set_epoch(plan.epoch());
    return true;
  }
  if (hanging_ || poisoned || !ArriveAtBarrier(plan.step()) || !HasMasksFor(plan)) return false;
  const rank::Masks masks = masks_.value_or(rank::Masks());
  masks_.reset();
  asked_for_masks_ = false;
  for (const rank::Row& row : plan.rows()) {
    if (row.init().sampling().seed() == kSlowPoisonSeed) slow_poison_slot_ = row.slot();
  }
  if (!plan.saves().empty()) exports_.push_back(plan);
  rank::StepResult& result = *outbox.emplace_back().mutable_result();
  if (model_ || rank_ == 0) result = model_ ? model_->Execute(plan, masks) : RunNullModel(plan);
  result.set_epoch(plan.epoch());
  result.set_step(plan.step());
  for (const rank::RowResult& row : result.rows()) {
    for (const TokenId token : row.tokens()) result.set_digest(Mix(result.digest(), token));
  }
  if (!model_) result.clear_digest();
  if (rank_ != 0) result.clear_rows();
  return true;
}

rank::StepResult FakeWorker::RunNullModel(const rank::StepPlan& plan) {
  rank::StepResult result;
  for (const rank::Row& row : plan.rows()) {
    NullModelSlot& slot = slots_[row.slot()];
    if (row.has_init()) {
      slot = {row.init().computed(), row.init().tokens_size(), row.init().max_length()};
    }
    rank::RowResult& out = *result.add_rows();
    slot.computed = std::min(slot.computed + row.tokens(), slot.length);
    if (slot.computed < slot.length || slot.length == slot.max_length) continue;
    out.add_tokens(0);
    ++slot.length;
  }
  return result;
}

}  // namespace shardwell
