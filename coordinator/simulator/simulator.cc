#include "coordinator/simulator/simulator.h"

#include <algorithm>
#include <cmath>

#include "absl/log/check.h"
#include "base/status.h"
#include "base/testing/mutate.h"

namespace shardwell {
namespace {

constexpr int kTimeSlicesPerTick = 10;

// Returns the sizes that every worker reports when it has loaded.
rank::Loaded DescribeRank(const Simulator::Options& options) {
  rank::Loaded loaded;
  loaded.set_max_sequences(options.max_sequences);
  loaded.set_max_batched_tokens(options.max_batched_tokens);
  loaded.set_saves_blocks(options.use_store || options.host_blocks > 0);
  loaded.add_pools()->set_pages(options.pages);
  if (options.window > 0) {
    rank::Pool& pool = *loaded.add_pools();
    pool.set_retention(rank::Pool::LAST_WINDOW);
    pool.set_window(options.window);
    pool.set_pages(options.pages);
  }
  if (options.states > 0) {
    rank::Pool& pool = *loaded.add_pools();
    pool.set_retention(rank::Pool::SNAPSHOT);
    pool.set_pages(options.states);
  }
  return loaded;
}

}  // namespace

Simulator::Simulator(const Options& options, uint64_t seed)
    : options_(options),
      world_{.random = std::mt19937_64(seed),
             .null_model = options.null_model,
             .memory = options.memory,
             .any_size = options.any_size,
             .has_store = options.use_store,
             .host_blocks = options.host_blocks} {
  world_.description = DescribeRank(options);
  RestartCoordinator();
}

void Simulator::RestartCoordinator() {
  CHECK(streams_ended());
  for (SimulatedProcess& process : processes_) process.id.reset();
  ClusterOptions options{.sizes = {options_.size, options_.groups},
                         .prefill = options_.prefill,
                         .max_groups = options_.max_groups,
                         .reserved_spares = options_.reserved_spares,
                         .min_size = options_.min_size,
                         .timeouts = options_.timeouts,
                         .remote_spares = options_.remote_spares,
                         .single_host_groups = options_.single_host_groups};
  options.assignment.set_state_memory_fraction(FakeMemory::kStateFraction);
  options.make_masks = [this](std::vector<MaskJob> jobs) {
    for (MaskJob& job : jobs) MakeMasks(std::move(job));
  };
  options.check_size = [](int size) {
    return size <= kMaxFakeSize ? absl::OkStatus() : Invalid("the model has too few heads");
  };
  options.assignment.set_kv_cache_bytes(options_.memory.value_or(FakeMemory{}).given_bytes);
  options.assignment.set_max_model_len(kFakeContext);
  options.assignment.set_sampled_vocab(kFakeVocab);
  options.assignment.mutable_speculation()->set_max_drafts(options_.max_drafts);
  options.assignment.mutable_lora()->set_slots(options_.adapter_slots);
  const auto ignore = [](const auto& /*news*/) {};
  cluster_.emplace(
      options, world_.clock,
      Cluster::Events{ignore, ignore, ignore, [this](const absl::Status& why, bool /*lasting*/) {
                        faults_.emplace_back(why.message());
                      }});
}

void Simulator::SetPoolPages(int pages) {
  Options options = options_;
  options.pages = pages;
  world_.description = DescribeRank(options);
}

SimulatedProcess& Simulator::Start(FakeHost host) {
  return processes_.emplace_back(world_, std::move(host), static_cast<int>(processes_.size()));
}

void Simulator::Kill(SimulatedProcess& process) {
  process.alive = false;
  process.worker.reachable = false;
  if (!process.partitioned) Disconnect(process);
}

void Simulator::Terminate(SimulatedProcess& process) {
  process.worker.outbox.emplace_back().mutable_leaving();
}

SimulatedProcess* Simulator::Holder(int group, int rank) {
  const Member* holder = cluster_->groups()[group].seats()[rank].holder;
  for (SimulatedProcess& process : processes_) {
    if (holder != nullptr && process.id == holder->id) return &process;
  }
  return nullptr;
}

absl::Time Simulator::RandomArrivalTime() {
  return world_.clock.now + absl::Milliseconds(world_.Below(options_.max_delay_ms + 1));
}

void Simulator::Connect(SimulatedProcess& process) {
  process.closed = false;
  process.to_worker.clear();
  process.to_coordinator.clear();
  process.id = cluster_->Attach({.send =
                                     [this, &process](SharedMessage message) {
                                       process.to_worker.emplace_back(RandomArrivalTime(),
                                                                      std::move(message));
                                     },
                                 .close = [&process] { process.closed = true; }},
                                process.worker.Connect());
}

void Simulator::Disconnect(SimulatedProcess& process) {
  if (!process.id) return;
  const WorkerId id = *process.id;
  process.id.reset();
  cluster_->Detach(id);
}

// Does what a worker's process would in one slice of time: it attaches if it has no stream, reads
// the messages that have arrived, works, and sends its answers.
void Simulator::RunWorker(SimulatedProcess& process) {
  const absl::Time now = world_.clock.now;
  if (!process.partitioned && (process.closed || !process.id)) {
    if (process.worker.hanging()) return Kill(process);
    Disconnect(process);
    Connect(process);
  }
  for (auto& to_worker = process.to_worker;
       !process.partitioned && !to_worker.empty() && to_worker.front().first <= now;
       to_worker.pop_front()) {
    const rank::CoordinatorMessage& message = *to_worker.front().second;
    if (message.has_dismiss()) {
      process.dismissal = message.dismiss().error();
      if (message.dismiss().then() == rank::Dismiss::WAIT) return Disconnect(process);
      return Kill(process);
    }
    process.worker.Handle(to_worker.front().second);
  }
  process.worker.Run();
  if (process.worker.poisoned) return Kill(process);
  if (now >= process.next_heartbeat) {
    process.next_heartbeat = now + options_.timeouts.heartbeat / 5;
    process.worker.outbox.emplace_back().mutable_heartbeat();
  }
  for (rank::WorkerMessage& message : process.worker.outbox) {
    if (process.corrupts_messages && world_.Below(8) == 0) {
      process.to_coordinator.emplace_back(RandomArrivalTime(), message);
    }
    if (process.corrupts_messages && world_.Below(8) == 0) Mutate(message, world_.random);
    process.to_coordinator.emplace_back(RandomArrivalTime(), std::move(message));
  }
  process.worker.outbox.clear();
}

// Gives the cluster the worker's messages that have arrived, and returns whether any was not a
// heartbeat. What was sent before a freeze, or before the coordinator closed the stream, still
// arrives.
bool Simulator::Deliver(SimulatedProcess& process) {
  bool any = false;
  for (auto& to_coordinator = process.to_coordinator;
       process.id && !to_coordinator.empty() && to_coordinator.front().first <= world_.clock.now;
       to_coordinator.pop_front()) {
    any |= !to_coordinator.front().second.has_heartbeat();
    Timed([&] { cluster_->Deliver(*process.id, std::move(to_coordinator.front().second)); });
  }
  return any;
}

bool Simulator::AdvanceTime() {
  world_.clock.now += kTimeSlice;
  bool heard = false;
  for (SimulatedProcess& process : processes_) {
    process.worker.reachable = process.alive && !process.frozen && !process.partitioned;
    if (process.alive && !process.frozen) RunWorker(process);
    if (process.alive && !process.partitioned) heard |= Deliver(process);
  }
  while (!mask_events_.empty() && mask_events_.begin()->first <= world_.clock.now) {
    mask_events_.extract(mask_events_.begin()).mapped()();
  }
  if (++time_slices_ % kTimeSlicesPerTick == 0) Timed([this] { cluster_->Tick(); });
  return heard;
}

// A slow job is overdue when its patience ends, and may be done before or after that.
void Simulator::MakeMasks(MaskJob job) {
  const absl::Time now = world_.clock.now;
  const bool is_slow =
      options_.slow_mask_period > 0 && world_.Below(options_.slow_mask_period) == 0;
  if (is_slow) {
    ++slow_masks_;
    mask_events_.emplace(now + job.patience, job.overdue);
  }
  const int milliseconds = is_slow ? world_.Below(options_.max_mask_ms + 1) : 0;
  mask_events_.emplace(now + absl::Milliseconds(milliseconds), [job = std::move(job), is_slow] {
    const MaskQuery& query = job.query;
    job.done(query.wanted.expired() ? std::vector<std::string>()
                                    : query.source(query.first, query.output, query.drafts),
             is_slow ? MaskCost::kSlow : MaskCost::kQuick);
  });
}

void Simulator::Timed(absl::FunctionRef<void()> call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  busy_ += std::chrono::steady_clock::now() - start;
}

void Simulator::RunFor(absl::Duration time) {
  for (const absl::Time end = world_.clock.now + time; world_.clock.now < end;) AdvanceTime();
}

bool Simulator::RunUntil(absl::FunctionRef<bool()> done) {
  for (const absl::Time end = world_.clock.now + absl::Minutes(10); !done(); AdvanceTime()) {
    if (world_.clock.now > end) return false;
  }
  return true;
}

SequenceTokens Simulator::RandomPrompt(int length) {
  std::vector<TokenId> prompt(length);
  for (TokenId& token : prompt) token = world_.Below(kFakeVocab);
  return SequenceTokens(prompt);
}

std::vector<SimulatedStream*> Simulator::Submit(SequenceSpec spec, int choices) {
  std::vector<SequenceSpec> specs;
  std::vector<SimulatedStream*> streams;
  for (int choice = 0; choice < choices; ++choice) {
    spec.id = SequenceId{streams_.size()};
    spec.sampling.set_choice(choice);
    if (spec.sampling.constrained()) SetFakeGrammar(spec);
    specs.push_back(spec);
    streams.push_back(
        &streams_.emplace_back(SimulatedStream{.spec = spec, .last_token = world_.clock.now}));
    if (const Reloader& reloader = cluster_->reloader(); !reloader.updating()) {
      streams.back()->weight_version = reloader.version();
    }
    spec.fork_of = specs[0].id;
    spec.sampling.clear_prompt_logprobs();
  }
  open_streams_ += choices;
  const auto listener = [this, streams](const absl::StatusOr<SequenceOutput>& output) {
    if (output.ok()) return Receive(*output);
    for (SimulatedStream* stream : streams) End(*stream, output.status());
  };
  const auto phases = [first = streams[0]](Phase phase, std::optional<int> /*group*/) {
    first->phases.push_back(phase);
  };
  cluster_->Submit(std::move(specs), listener, phases);
  return streams;
}

void Simulator::Receive(const SequenceOutput& output) {
  SimulatedStream& stream = streams_[static_cast<size_t>(output.id)];
  CHECK(!stream.end) << "output after the end";
  if (const auto leader = stream.spec.fork_of) {
    const SimulatedStream& first = streams_[static_cast<size_t>(*leader)];
    CHECK(first.end || !first.tokens.empty()) << "a fork came before its leader";
  }
  if (stream.tokens.empty()) stream.cached_tokens = output.cached_tokens;
  stream.tokens.insert(stream.tokens.end(), output.tokens.begin(), output.tokens.end());
  if (!output.pooled.empty())
    stream.tokens.push_back(static_cast<TokenId>(std::lrint(output.pooled[0])));
  CHECK_EQ(stream.weight_version.value_or(output.weight_version), output.weight_version);
  stream.weight_version = output.weight_version;
  stream.prompt_logprobs += static_cast<int>(output.prompt_logprobs.size());
  stream.inexact_tokens = output.inexact_tokens;
  stream.last_token = world_.clock.now;
  if (output.finish != Finish::kNone) End(stream, absl::OkStatus());
}

void Simulator::End(SimulatedStream& stream, const absl::Status& status) {
  if (stream.end) return;
  stream.end = status;
  --open_streams_;
}

void Simulator::Cancel(SimulatedStream& stream) {
  End(stream, absl::CancelledError());
  cluster_->Cancel(stream.spec.id);
}

}  // namespace shardwell
