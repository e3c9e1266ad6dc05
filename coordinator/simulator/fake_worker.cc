#include "coordinator/simulator/fake_worker.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/mix.h"
#include "coordinator/cluster/rank_pools.h"
#include "model/pool_pages.h"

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
  registration.set_placement_group(host_.placement_group);
  registration.set_memory_domain(host_.name);
  return registration;
}

void FakeWorker::EndEpoch() {
  std::erase_if(tasks_, [](const auto& task) {
    return task->has_plan() || task->has_join() || task->has_load_adapter() ||
           task->has_adapter_chunk();
  });
  exports_.clear();
  restores_.clear();
  collective_.clear();
  slow_poison_slot_.reset();
  asked_for_masks_ = false;
  masks_.reset();
}

void FakeWorker::Handle(SharedMessage message) {
  if (message->has_abort()) EndEpoch();
  if (message->has_restore() || (message->has_prefetch() && world_.host_blocks > 0)) {
    const int delay = world_.Below(world_.store_fails ? 2000 : 30);
    restores_.emplace(world_.clock.now + absl::Milliseconds(delay), std::move(message));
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
    SendFingerprint(files_, files_check_);
  }
  FinishRestores();
}

// As Rendezvous::PrepareNccl does, this fails if NCCL is confined to the host and may have to reach
// another. The worker then reports that it is broken.
bool FakeWorker::PrepareNccl(bool one_host) {
  if (host_.device == "cpu" || size_ == 1) return true;
  if (!nccl_on_one_host_) nccl_on_one_host_ = one_host;
  if (one_host || !*nccl_on_one_host_) return true;
  rank::Failure& failure = *outbox.emplace_back().mutable_failure();
  failure.set_kind(rank::Failure::BROKEN);
  failure.set_message("its NCCL is set up for one host");
  return false;
}

bool FakeWorker::TryFinish(const rank::CoordinatorMessage& task) {
  if (task.has_seat()) return TryLoad(task.seat());
  if (task.has_plan()) return TryStep(task.plan());
  if (task.has_welcome()) {
    Prepare(task.welcome().assign());
  } else if (task.has_unload() && !IsSuperseded()) {
    rank_.reset();
    const uint64_t ticket = task.unload().ticket();
    if (ticket != 0) outbox.emplace_back().mutable_unloaded()->set_ticket(ticket);
  } else if (task.has_check_weights()) {
    CheckWeights(task.check_weights());
  } else if (task.has_use_weights()) {
    UseFiles(staged_, task.use_weights().check());
  } else if (task.has_load_adapter()) {
    ExpectAdapter(task.load_adapter());
  } else if (task.has_adapter_chunk()) {
    FakeAdapterSlot& slot = adapters_[task.adapter_chunk().slot()];
    slot.bytes += task.adapter_chunk().data();
    AdvanceAdapter(slot);
  } else if (task.has_unique_id_request()) {
    if (!PrepareNccl(task.unique_id_request().one_host())) return true;
    rank::UniqueId& id = *outbox.emplace_back().mutable_unique_id();
    id.set_epoch(task.unique_id_request().epoch());
    id.set_id("id");
  } else if (task.has_join() && size_ < joins_from_size) {
    outbox.emplace_back().mutable_failure()->set_epoch(task.join().epoch());
  } else if (task.has_join()) {
    if (!PrepareNccl(task.join().one_host())) return true;
    last_join_ = task.join();
    collective_ = task.join().group_id();
    if (!ArriveAtBarrier(0)) return false;
    outbox.emplace_back().mutable_joined()->set_epoch(task.join().epoch());
  } else if (task.has_abort()) {
    outbox.emplace_back().mutable_left()->set_epoch(task.abort().epoch());
  }
  return true;
}

void FakeWorker::Prepare(const rank::Assign& assign) {
  if (world_.checkpoints[assign.model()].deleted) {
    rank::Failure& failure = *outbox.emplace_back().mutable_failure();
    failure.set_kind(rank::Failure::UNFIT);
    return failure.set_message("there is no such folder");
  }
  UseFiles(Open(assign.model()), /*check=*/0);
  rank::Prepared& prepared = *outbox.emplace_back().mutable_prepared();
  prepared.set_device(host_.device);
  prepared.set_accelerated(host_.device != "cpu");
  prepared.set_files(StampOf(files_));
  prepared.set_memory_bytes(host_.memory - lent_memory);
  prepared.set_host_memory_bytes(host_.host_memory);
  if (rank_) {
    prepared.set_held_rank(*rank_);
    prepared.set_held_size(size_);
  }
  host_tiers_.Announce();
}

// Returns whether a later Seat or Unload follows the first task, which is one too.
bool FakeWorker::IsSuperseded() const {
  return std::any_of(tasks_.begin() + 1, tasks_.end(),
                     [](const auto& task) { return task->has_seat() || task->has_unload(); });
}

// Returns the pools and limits of a rank of this size, or nothing if it does not fit the memory.
std::optional<rank::Loaded> FakeWorker::DescribeRank(int size) const {
  rank::Loaded loaded = world_.description;
  if (!world_.memory) return loaded;
  PoolDemand demand{.sequences = loaded.max_sequences(),
                    .step_tokens = loaded.max_batched_tokens(),
                    .length = kFakeContext,
                    .state_fraction = FakeMemory::kStateFraction};
  for (const RankPool& pool : PoolsOf(loaded)) {
    demand.pools.push_back(
        {pool.options.retention, pool.options.window, FakeMemory::kPageBytes / size});
  }
  loaded.set_weight_bytes(FakeMemory::kWeightBytes / size);
  const int64_t given = world_.memory->given_bytes;
  const int64_t left = host_.memory - stolen_memory - loaded.weight_bytes();
  if (left < std::max(given, demand.MinBytes())) return std::nullopt;
  const std::vector<int> pages = DivideAmongPools(demand, given > 0 ? given : left);
  for (int i = 0; i < loaded.pools_size(); ++i) {
    rank::Pool& pool = *loaded.mutable_pools(i);
    pool.set_pages(given > 0 ? pages[i] : std::min(pages[i], pool.pages()));
    pool.set_page_bytes(demand.pools[i].page_bytes);
  }
  for (int other = 1; other <= kMaxFakeSize; ++other) {
    rank::Footprint& footprint = *loaded.add_footprints();
    footprint.set_bytes(FakeMemory::kWeightBytes / other);
    footprint.mutable_page_bytes()->Resize(loaded.pools_size(), FakeMemory::kPageBytes / other);
  }
  return loaded;
}

bool FakeWorker::TryLoad(const rank::Seat& seat) {
  if (!load_ends_at_ && IsSuperseded()) return true;
  if (rank_ != seat.rank() || size_ != seat.size()) {
    rank_.reset();
    if (!load_ends_at_) load_ends_at_ = world_.clock.now + world_.load_time;
    if (world_.clock.now < *load_ends_at_ || stuck) return false;
    load_ends_at_.reset();
    const std::optional<rank::Loaded> description = DescribeRank(seat.size());
    if (const std::string error = LoadError(seat); !description || !error.empty()) {
      rank::Failure& failure = *outbox.emplace_back().mutable_failure();
      failure.set_kind(description ? rank::Failure::UNFIT : rank::Failure::OUT_OF_MEMORY);
      failure.set_ticket(seat.ticket());
      failure.set_message(description ? error : "out of memory");
      return true;
    }
    description_ = *description;
    rank_ = seat.rank();
    size_ = seat.size();
    ++loads_;
    adapters_.clear();
    if (world_.host_blocks > 0) OpenHostTier(seat);
    if (!world_.null_model) {
      const std::vector<RankPool> pools = PoolsOf(description_);
      const PoolOptions& last = pools.back().options;
      model_.emplace(std::max(pools[kPrefixPool].options.pages, last.pages), world_.random(),
                     last.window, transfers_);
      model_->UseWeights(files_.weights);
      if (!IsPaged(last.retention)) model_->UseRecurrentState();
    }
  }
  AnswerSeat(seat);
  return true;
}

void FakeWorker::OpenHostTier(const rank::Seat& seat) {
  rank::BlockSource source;
  source.set_address(absl::StrCat(pid_));
  source.set_numerics_id(NumericsId(seat));
  source.set_rank(seat.rank());
  source.set_size(seat.size());
  world_.workers[source.address()] = this;
  host_tiers_.Open(std::move(source));
}

// As on a real GPU, the size changes the bits, and so does doing without cuBLASLt.
std::string FakeWorker::NumericsId(const rank::Seat& seat) const {
  return absl::StrCat(host_.device, host_.device != "cpu" && !world_.any_size ? size_ : 1,
                      seat.disabled_gpu_features().starts_with("cublaslt") ? "-tiled" : "");
}

void FakeWorker::AnswerSeat(const rank::Seat& seat) {
  if (world_.host_blocks > 0) {
    const int64_t page_bytes = std::max<int64_t>(description_.pools(kPrefixPool).page_bytes(), 1);
    outbox.emplace_back().mutable_store_status()->set_host_bytes(page_bytes * kPagesPerBlock *
                                                                 world_.host_blocks);
  }
  rank::Loaded& loaded = *outbox.emplace_back().mutable_loaded() = description_;
  last_seat_ = seat;
  loaded.set_ticket(seat.ticket());
  loaded.mutable_gemm_choices()->insert(host_.gemm_choices.begin(), host_.gemm_choices.end());
  loaded.set_numerics_id(NumericsId(seat));
  loaded.set_needs_unique_id(host_.device != "cpu" && size_ > 1);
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
      slot = {row.init().computed(), row.init().tokens_size(), row.init().max_length(),
              row.init().sampling().pooling() != rank::NO_POOLING};
    }
    rank::RowResult& out = *result.add_rows();
    slot.computed = std::min(slot.computed + row.tokens(), slot.length);
    if (slot.computed < slot.length || slot.length == slot.max_length) continue;
    if (slot.is_pooled) {
      out.add_pooled(0);
    } else {
      out.add_tokens(0);
    }
    ++slot.length;
  }
  return result;
}

}  // namespace shardwell
