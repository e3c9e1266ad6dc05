// The scheduler of the fibres that stand for a thread block's threads, and their shared memory.
#include "kernels/cuda/runtime/emulator/simt.h"

#include <algorithm>
#include <array>
#include <boost/context/detail/fcontext.hpp>
#include <cstring>
#include <numeric>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/runtime/elements.h"

namespace shardwell::cuda::simt {

Position position;

namespace {

// This uses Boost's low-level contexts, because these fibres outlive the threads that resume them.
// boost::context::fiber keeps the address of a thread's exception state across a switch.
namespace context = boost::context::detail;

constexpr int kMaxThreads = 1024;
// Every GPU from sm_80 on gives a thread block at least this much shared memory.
constexpr int kMaxSharedBytes = 99 << 10;
// Memory that is filled with this byte reads as NaN in every floating-point type.
constexpr int kPoison = 0xFF;
// The size is not a multiple of an OS page, or the tops of all stacks would share a few cache sets.
constexpr size_t kStackBytes = (size_t{64} << 10) + 448;

// The warp instruction or the barrier at which a thread waits. If neither is set, the thread has
// finished the kernel.
struct YieldReason {
  WarpInstruction instruction = nullptr;
  int barrier_line = 0;

  friend bool operator==(const YieldReason&, const YieldReason&) = default;
};

// An asynchronous copy to shared memory that has not been awaited. A null `from` writes zeros.
struct PendingCopy {
  std::byte* to;
  const void* from;
  int64_t group;
};

// One thread of the thread block.
struct Thread {
  std::vector<std::byte> stack;
  context::fcontext_t fiber = nullptr;
  YieldReason yield_reason;
  std::vector<PendingCopy> copies;
  // The number of groups of copies that the thread has committed.
  int64_t groups = 0;
};

// The state of the emulated multiprocessor. Its fibres run one kernel after another and never end,
// so no stack is ever unwound.
struct Machine {
  alignas(128) std::byte shared[kMaxSharedBytes];
  Thread threads[kMaxThreads];
  void* operands[kMaxThreads];
  context::fcontext_t scheduler;
  std::span<const int> to_resume;  // The threads that run next, one after another.
  Grid grid;
  absl::Status fault;
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): without memory, a test may just end.
Machine& machine = *new Machine();

void RecordFault(std::string_view what) {
  machine.fault.Update(absl::InternalError(absl::StrCat("block ", position.block, ": ", what)));
}

// Saves the context that a switch has just left, at the address that the switch passed along.
void SaveContext(context::transfer_t from) {
  *static_cast<context::fcontext_t*>(from.data) = from.fctx;
}

// Saves the current context in `own`, and switches to the next thread to resume, or to the
// scheduler after the last. Going straight from thread to thread halves the switches, which take
// most of the emulator's time.
void SwitchToNext(context::fcontext_t& own) {
  context::fcontext_t next = machine.scheduler;
  if (!machine.to_resume.empty()) {
    position.thread = machine.to_resume.front();
    machine.to_resume = machine.to_resume.subspan(1);
    next = machine.threads[position.thread].fiber;
  }
  SaveContext(context::jump_fcontext(next, static_cast<void*>(&own)));
}

void Yield(YieldReason yield_reason) {
  Thread& thread = machine.threads[position.thread];
  thread.yield_reason = yield_reason;
  SwitchToNext(thread.fiber);
}

// The body of every fibre. It runs its thread of the current kernel, once for each thread block.
void RunKernels(context::transfer_t from) {
  SaveContext(from);
  while (true) {
    machine.grid.program->run(machine.grid.params, machine.shared);
    if (!machine.threads[position.thread].copies.empty()) RecordFault("a copy was never awaited");
    FinishCopies();
    Yield({});
  }
}

// Creates the fibres of the first `count` threads, unless they exist.
void StartFibers(int count) {
  for (Thread& thread : std::span(machine.threads, count)) {
    if (thread.fiber != nullptr) continue;
    thread.stack.resize(kStackBytes);
    thread.fiber =
        context::make_fcontext(thread.stack.data() + kStackBytes, kStackBytes, RunKernels);
  }
}

// Runs each `ready` lane of the warp that starts at thread `first`, until the lane next yields.
template <typename Ready>
void ResumeLanes(int first, std::span<const int> lane_order, Ready ready) {
  std::array<int, kLanes> threads{};
  size_t count = 0;
  for (const int lane : lane_order) {
    if (ready(machine.threads[first + lane])) threads[count++] = first + lane;
  }
  if (count == 0) return;
  machine.to_resume = std::span(threads).first(count);
  SwitchToNext(machine.scheduler);
}

bool YieldedAtSamePlace(std::span<const Thread> threads) {
  return std::ranges::all_of(
      threads, [&](const Thread& t) { return t.yield_reason == threads[0].yield_reason; });
}

// Runs a warp from the start of the kernel or from a barrier, until each lane is at a barrier or
// has finished. After a fault, the threads still run to their end.
void RunWarp(int warp, bool starting, std::span<const int> lane_order) {
  const int first = warp * kLanes;
  const std::span<const Thread> lanes(&machine.threads[first], kLanes);
  ResumeLanes(first, lane_order, [starting](const Thread& thread) {
    return starting || thread.yield_reason.barrier_line != 0;
  });
  const auto waits = [](const Thread& thread) {
    return thread.yield_reason.instruction != nullptr;
  };
  while (std::ranges::any_of(lanes, waits)) {
    if (YieldedAtSamePlace(lanes)) {
      lanes[0].yield_reason.instruction(&machine.operands[first]);
    } else {
      RecordFault("a warp's lanes are not at the same instruction");
    }
    ResumeLanes(first, lane_order, waits);
  }
}

std::vector<int> Shuffled(int count, std::minstd_rand& random) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  return order;
}

// Runs one thread block to its end, with a new random order of warps and lanes after each barrier.
void RunBlock(std::minstd_rand& random) {
  const std::span<const Thread> threads(machine.threads, machine.grid.threads);
  const auto waits = [](const Thread& thread) { return thread.yield_reason.barrier_line != 0; };
  std::memset(machine.shared, kPoison, machine.grid.shared_bytes);
  for (bool starting = true; starting || std::ranges::any_of(threads, waits); starting = false) {
    const std::vector<int> lane_order = Shuffled(kLanes, random);
    for (int warp : Shuffled(machine.grid.threads / kLanes, random)) {
      RunWarp(warp, starting, lane_order);
    }
    if (!YieldedAtSamePlace(threads)) RecordFault("its threads are not at the same barrier");
  }
}

}  // namespace

absl::Status Run(const Grid& grid, uint64_t seed) {
  if (grid.blocks < 1 || grid.threads % kLanes != 0 || grid.threads > kMaxThreads ||
      grid.shared_bytes > kMaxSharedBytes) {
    return absl::InternalError("not every GPU could make this launch");
  }
  StartFibers(grid.threads);
  machine.grid = grid;
  machine.fault = absl::OkStatus();
  position.blocks = grid.blocks;
  std::minstd_rand random(seed);
  for (int block : Shuffled(grid.blocks, random)) {
    position.block = block;
    if (machine.fault.ok() && block != grid.skipped_block) RunBlock(random);
  }
  return machine.fault;
}

void Barrier(int line) { Yield({.barrier_line = line}); }

void MeetWarp(WarpInstruction instruction, void* operands) {
  machine.operands[position.thread] = operands;
  Yield({.instruction = instruction});
}

uint32_t SharedAddressOf(const void* shared) {
  return static_cast<uint32_t>(static_cast<const std::byte*>(shared) - machine.shared);
}

std::byte* SharedChunkAt(uint32_t address) {
  if (address % sizeof(Chunk) == 0 && address + sizeof(Chunk) <= machine.grid.shared_bytes) {
    return &machine.shared[address];
  }
  RecordFault("a shared address is misaligned or out of range");
  return machine.shared;
}

void StartCopy(uint32_t to, const void* from) {
  if (reinterpret_cast<uintptr_t>(from) % sizeof(Chunk) != 0)
    RecordFault("a copy's source is misaligned");
  std::byte* target = SharedChunkAt(to);
  std::memset(target, kPoison, sizeof(Chunk));
  Thread& thread = machine.threads[position.thread];
  thread.copies.push_back({target, from, thread.groups});
}

void GroupCopies() { ++machine.threads[position.thread].groups; }

void FinishCopyGroups(int left) {
  static constexpr Chunk kZeros{};
  Thread& thread = machine.threads[position.thread];
  std::erase_if(thread.copies, [&](const PendingCopy& copy) {
    const bool is_due = copy.group < thread.groups - left;
    if (is_due) std::memcpy(copy.to, copy.from != nullptr ? copy.from : &kZeros, sizeof(Chunk));
    return is_due;
  });
}

void FinishCopies() {
  GroupCopies();
  FinishCopyGroups(0);
}

}  // namespace shardwell::cuda::simt
