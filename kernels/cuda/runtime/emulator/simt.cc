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

// Not boost::context::fiber, which keeps the address of a thread's exception state across a switch.
// These fibres outlive the threads that resume them.
namespace context = boost::context::detail;

constexpr int kMaxThreads = 1024;
constexpr int kMaxSharedBytes = 99 << 10;  // The least that a GPU from sm_80 on gives a block.
constexpr int kPoison = 0xFF;
// Not a multiple of a page, or the tops of all stacks would share a few cache sets.
constexpr size_t kStackBytes = (size_t{64} << 10) + 448;

// Why a thread gave way. It has ended if both are empty.
struct Stop {
  WarpInstruction instruction = nullptr;
  int barrier_line = 0;

  friend bool operator==(const Stop&, const Stop&) = default;
};

struct Copy {
  std::byte* to;
  const void* from;
  int64_t group;
};

struct Thread {
  std::vector<std::byte> stack;
  context::fcontext_t fiber = nullptr;
  Stop stop;
  std::vector<Copy> copies;
  int64_t groups = 0;
};

// Fibres run one kernel after another, and never end, so no stack is ever unwound.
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

void Fault(std::string_view what) {
  machine.fault.Update(absl::InternalError(absl::StrCat("block ", position.block, ": ", what)));
}

// Every switch passes the place where the context that it leaves is to be kept.
void KeepContext(context::transfer_t from) {
  *static_cast<context::fcontext_t*>(from.data) = from.fctx;
}

// Leaves `own` for the next thread to resume, or for the scheduler after the last. Going straight
// from thread to thread halves the switches, which take most of the emulator's time.
void SwitchToNext(context::fcontext_t& own) {
  context::fcontext_t next = machine.scheduler;
  if (!machine.to_resume.empty()) {
    position.thread = machine.to_resume.front();
    machine.to_resume = machine.to_resume.subspan(1);
    next = machine.threads[position.thread].fiber;
  }
  KeepContext(context::jump_fcontext(next, static_cast<void*>(&own)));
}

void GiveWay(Stop stop) {
  Thread& thread = machine.threads[position.thread];
  thread.stop = stop;
  SwitchToNext(thread.fiber);
}

void RunKernels(context::transfer_t from) {
  KeepContext(from);
  while (true) {
    machine.grid.program->run(machine.grid.params, machine.shared);
    if (!machine.threads[position.thread].copies.empty()) Fault("a copy was never awaited");
    FinishCopies();
    GiveWay({});
  }
}

void StartFibers(int count) {
  for (Thread& thread : std::span(machine.threads, count)) {
    if (thread.fiber != nullptr) continue;
    thread.stack.resize(kStackBytes);
    thread.fiber =
        context::make_fcontext(thread.stack.data() + kStackBytes, kStackBytes, RunKernels);
  }
}

// Runs each lane of a warp that is `ready` until it next gives way.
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

bool StoppedAlike(std::span<const Thread> threads) {
  return std::ranges::all_of(threads, [&](const Thread& t) { return t.stop == threads[0].stop; });
}

// Until no lane is at a warp instruction. After a fault, the threads still run to their end.
void RunWarp(int warp, bool starting, std::span<const int> lane_order) {
  const int first = warp * kLanes;
  const std::span<const Thread> lanes(&machine.threads[first], kLanes);
  ResumeLanes(first, lane_order, [starting](const Thread& thread) {
    return starting || thread.stop.barrier_line != 0;
  });
  const auto waits = [](const Thread& thread) { return thread.stop.instruction != nullptr; };
  while (std::ranges::any_of(lanes, waits)) {
    StoppedAlike(lanes) ? lanes[0].stop.instruction(&machine.operands[first])
                        : Fault("a warp's lanes are not at the same instruction");
    ResumeLanes(first, lane_order, waits);
  }
}

std::vector<int> Shuffled(int count, std::minstd_rand& random) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  return order;
}

void RunBlock(std::minstd_rand& random) {
  const std::span<const Thread> threads(machine.threads, machine.grid.threads);
  const auto waits = [](const Thread& thread) { return thread.stop.barrier_line != 0; };
  std::memset(machine.shared, kPoison, machine.grid.shared_bytes);
  for (bool starting = true; starting || std::ranges::any_of(threads, waits); starting = false) {
    const std::vector<int> lane_order = Shuffled(kLanes, random);
    for (int warp : Shuffled(machine.grid.threads / kLanes, random)) {
      RunWarp(warp, starting, lane_order);
    }
    if (!StoppedAlike(threads)) Fault("its threads are not at the same barrier");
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

void Barrier(int line) { GiveWay({.barrier_line = line}); }

void MeetWarp(WarpInstruction instruction, void* operands) {
  machine.operands[position.thread] = operands;
  GiveWay({.instruction = instruction});
}

uint32_t SharedAddressOf(const void* shared) {
  return static_cast<uint32_t>(static_cast<const std::byte*>(shared) - machine.shared);
}

std::byte* SharedChunkAt(uint32_t address) {
  if (address % sizeof(Chunk) == 0 && address + sizeof(Chunk) <= machine.grid.shared_bytes) {
    return &machine.shared[address];
  }
  Fault("a shared address is misaligned or out of range");
  return machine.shared;
}

void StartCopy(uint32_t to, const void* from) {
  if (reinterpret_cast<uintptr_t>(from) % sizeof(Chunk) != 0)
    Fault("a copy's source is misaligned");
  std::byte* target = SharedChunkAt(to);
  std::memset(target, kPoison, sizeof(Chunk));
  Thread& thread = machine.threads[position.thread];
  thread.copies.push_back({target, from, thread.groups});
}

void GroupCopies() { ++machine.threads[position.thread].groups; }

void FinishCopyGroups(int left) {
  static constexpr Chunk kZeros{};
  Thread& thread = machine.threads[position.thread];
  std::erase_if(thread.copies, [&](const Copy& copy) {
    const bool lands = copy.group < thread.groups - left;
    if (lands) std::memcpy(copy.to, copy.from != nullptr ? copy.from : &kZeros, sizeof(Chunk));
    return lands;
  });
}

void FinishCopies() {
  GroupCopies();
  FinishCopyGroups(0);
}

}  // namespace shardwell::cuda::simt
