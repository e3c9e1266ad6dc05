// The emulator's stand-in for NCCL. The ranks map one sparse file, whose path is the unique id, and
// which has a mailbox for each rank. Each collective is one round: every rank posts its message in
// its own mailbox, reads all the mailboxes, and then counts the round as read.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <span>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/host.h"
#include "base/mix.h"
#include "base/status.h"
#include "kernels/cuda/runtime/emulator/defect.h"
#include "kernels/cuda/runtime/emulator/emulator.h"

namespace shardwell::cuda::emulator {
namespace {

// Where the two buffers of a call lie in symmetric memory, counted as if all its buffers followed
// each other. They are -1 for a call that takes no kernel for such memory.
struct Placement {
  int64_t from = -1;
  int64_t to = -1;

  bool symmetric() const { return from >= 0; }
  friend bool operator==(const Placement&, const Placement&) = default;
};

struct Mailbox {
  // The last round in which the rank posted, and the last in which it finished reading. Joining
  // counts as round 1.
  std::atomic<int64_t> posted;
  std::atomic<int64_t> read;
  // The sizes of the rank's symmetric buffers, and where in them its message is from and goes to.
  std::atomic<int> windows;
  size_t window_bytes[8];
  Placement placement;
  std::byte message[size_t{128} << 20];
};

// One rank's mapping of the shared file. It owns the mapping.
class MailboxGroup {
 public:
  MailboxGroup(std::string path, std::span<Mailbox> boxes, int rank)
      : path_(std::move(path)), mailboxes_(boxes), rank_(rank) {
    mailboxes_[rank].read = 1;
    mailboxes_[rank].posted = 1;
  }

  ~MailboxGroup() {
    unlink(path_.c_str());
    munmap(mailboxes_.data(), mailboxes_.size_bytes());
  }

  // Returns whether all ranks have joined. Once they have, the file's name is removed.
  bool Joined() {
    if (joined_ || !AllReached(&Mailbox::posted, 1)) return joined_;
    unlink(path_.c_str());
    joined_ = true;
    return true;
  }

  void Register(const void* memory, size_t bytes) {
    Mailbox& own = mailboxes_[rank_];
    CHECK_LT(windows_.size(), std::size(own.window_bytes));
    own.window_bytes[windows_.size()] = bytes;
    windows_.emplace_back(static_cast<const std::byte*>(memory), bytes);
    ++own.windows;
  }

  // Returns whether all ranks have registered as many buffers as this one.
  absl::StatusOr<bool> Registered() const {
    for (const Mailbox& box : mailboxes_) {
      if (box.windows < windows_.size()) return false;
      if (!std::equal(box.window_bytes, box.window_bytes + windows_.size(),
                      mailboxes_[rank_].window_bytes)) {
        return absl::InternalError("the ranks' symmetric buffers differ in size");
      }
    }
    return true;
  }

  // An all-to-all has no kernel for symmetric memory. An all-gather needs only its result there. If
  // it is from elsewhere, or in place, it counts as being from the start of its result.
  Placement PlacementOf(const CollectiveCall& call) const {
    const size_t part_bytes = call.count * SizeOf(call.dtype);
    const bool gathers = call.kind == CollectiveKind::kAllGather;
    const int64_t from = OffsetOf(call.from, part_bytes);
    const int64_t to = OffsetOf(call.to, gathers ? part_bytes * mailboxes_.size() : part_bytes);
    if (call.kind == CollectiveKind::kAllToAll || to < 0) return {};
    if (gathers && (from < 0 || from == to + rank_ * part_bytes)) return {to, to};
    return from < 0 ? Placement() : Placement{from, to};
  }

  // Takes `call` as far as it can go without waiting. Returns true once it is done or aborted.
  absl::StatusOr<bool> Advance(const CollectiveCall& call, Placement placement) {
    const size_t part_bytes = call.count * SizeOf(call.dtype);
    if (aborted) {
      // The kernels that are queued behind an aborted call still run, on whatever it has left.
      const size_t parts = call.kind == CollectiveKind::kAllReduce ? 1 : mailboxes_.size();
      auto* out = static_cast<std::byte*>(call.to);
      for (size_t i = 0; i < parts * part_bytes; ++i) out[i] = static_cast<std::byte>(Mix(1, i));
      return true;
    }
    Mailbox& own = mailboxes_[rank_];
    const bool scatters = call.kind == CollectiveKind::kAllToAll;
    if (own.posted == own.read) {
      const size_t bytes = scatters ? part_bytes * mailboxes_.size() : part_bytes;
      if (bytes > sizeof(own.message)) return absl::InternalError("the message is too large");
      // The previous message must stay until every rank has read it.
      if (!AllReached(&Mailbox::read, own.read)) return false;
      std::memcpy(own.message, call.from, bytes);
      own.placement = placement;
      ++own.posted;
    }
    if (!AllReached(&Mailbox::posted, own.posted)) return false;
    if (std::ranges::count(mailboxes_, placement, &Mailbox::placement) != mailboxes_.size()) {
      return absl::InternalError("the ranks' buffers are at different places of symmetric memory");
    }
    if (call.kind == CollectiveKind::kAllReduce) {
      Reduce(call);
    } else {
      for (size_t rank = 0; rank < mailboxes_.size(); ++rank) {
        std::memcpy(static_cast<std::byte*>(call.to) + rank * part_bytes,
                    mailboxes_[rank].message + (scatters ? rank_ * part_bytes : 0), part_bytes);
      }
    }
    ++own.read;
    return true;
  }

  std::atomic<bool> aborted = false;

 private:
  bool AllReached(std::atomic<int64_t> Mailbox::* counter, int64_t round) const {
    return std::ranges::all_of(mailboxes_,
                               [&](const Mailbox& box) { return box.*counter >= round; });
  }

  // Like NCCL, this finds a buffer by the first byte alone, so running past its end is fatal.
  int64_t OffsetOf(const void* data, size_t bytes) const {
    const auto* at = static_cast<const std::byte*>(data);
    int64_t before = 0;
    for (const std::span<const std::byte> window : windows_) {
      if (at >= window.data() && at < window.data() + window.size()) {
        CHECK_LE(at - window.data() + bytes, window.size())
            << "a message overruns symmetric memory";
        return before + (at - window.data());
      }
      before += std::ssize(window);
    }
    return -1;
  }

  // Sums the ranks' messages, rounding after each term. As in a ring all-reduce, the sum of each
  // slice of the message starts at a different rank.
  void Reduce(const CollectiveCall& call) const {
    const size_t element_bytes = SizeOf(call.dtype);
    for (size_t i = 0; i < call.count; ++i) {
      std::byte* out = static_cast<std::byte*>(call.to) + i * element_bytes;
      float sum = 0;
      for (size_t step = 0; step < mailboxes_.size(); ++step) {
        const Mailbox& box =
            mailboxes_[(i * mailboxes_.size() / call.count + step) % mailboxes_.size()];
        float term = 0;
        Convert(box.message + i * element_bytes, call.dtype, &term, DType::kF32, 1);
        sum += term;
        Convert(&sum, DType::kF32, out, call.dtype, 1);
        Convert(out, call.dtype, &sum, DType::kF32, 1);
      }
    }
  }

  const std::string path_;
  const std::span<Mailbox> mailboxes_;
  const size_t rank_;
  bool joined_ = false;
  std::vector<std::span<const std::byte>> windows_;  // The symmetric buffers.
};

class EmulatedCommunicator final : public Communicator {
 public:
  explicit EmulatedCommunicator(std::shared_ptr<MailboxGroup> group) : group_(std::move(group)) {}

  absl::StatusOr<bool> Settled() override {
    return group_->Joined() ? group_->Registered() : false;
  }

  absl::Status Register(void* memory, size_t bytes) override {
    RETURN_IF_ERROR(ApplyDefect("register").status());
    group_->Register(memory, bytes);
    return absl::OkStatus();
  }

  absl::Status Start(const CollectiveCall& call, Stream& stream) override {
    if (!group_->Joined()) return absl::InternalError("a collective was started before joining");
    constexpr std::string_view kPlaces[] = {"all-reduce", "all-gather", "all-to-all"};
    const Placement placement = group_->PlacementOf(call);
    ASSIGN_OR_RETURN(
        const bool wrong,
        ApplyDefect(placement.symmetric() ? "symmetric" : kPlaces[static_cast<int>(call.kind)]));
    CHECK(!placement.symmetric() || NcclVersion() >= 23007) << "this NCCL's kernel is unsound";
    ASSIGN_OR_RETURN(const bool no_peer_access, ApplyDefect("peer-access"));
    const bool hangs = no_peer_access && IntFromEnvironment("NCCL_P2P_DISABLE", 0) == 0;
    const auto work = [group = group_, call, placement, wrong, hangs]() -> absl::StatusOr<bool> {
      if (hangs) return group->aborted.load();
      ASSIGN_OR_RETURN(const bool done, group->Advance(call, placement));
      if (done && wrong) std::memset(call.to, 0, call.count / 2 * SizeOf(call.dtype));
      return done;
    };
    Enqueue(stream, work, held_by_graphs_);
    return absl::OkStatus();
  }

  void Abort() override {
    group_->aborted = true;
    while (held_by_graphs_.use_count() > 1) absl::SleepFor(absl::Milliseconds(1));
  }

 private:
  const std::shared_ptr<MailboxGroup> group_;
  // Each graph that captured a collective holds a copy, so that Abort can wait for the graphs to be
  // destroyed, as NCCL's does.
  const std::shared_ptr<void> held_by_graphs_ = std::make_shared<int>();
};

// Under NCCL_DEBUG=INFO, prints the NCCL variables once in a process, so that tests can see them.
void LogNcclVariablesOnce() {
  static std::atomic<bool> listed = false;
  const char* level = std::getenv("NCCL_DEBUG");
  if (listed.exchange(true) || level == nullptr || std::string_view(level) != "INFO") return;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::string_view(*variable).starts_with("NCCL_")) {
      std::fprintf(stderr, "[%d] NCCL INFO %s\n", getpid(), *variable);
    }
  }
}

}  // namespace

int NcclVersion() { return static_cast<int>(IntFromEnvironment("SHARDWELL_EMULATOR_NCCL", 23007)); }

std::string NewUniqueId() {
  LogNcclVariablesOnce();
  return std::filesystem::temp_directory_path() / absl::StrCat("shardwell-emulated-", RandomId());
}

absl::StatusOr<std::unique_ptr<Communicator>> Connect(const std::string& unique_id, int rank,
                                                      int size) {
  LogNcclVariablesOnce();
  const size_t bytes = size * sizeof(Mailbox);
  const int file = open(unique_id.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return absl::ErrnoToStatus(errno, unique_id);
  void* boxes = ftruncate(file, static_cast<off_t>(bytes)) == 0
                    ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                    : MAP_FAILED;
  const int error = errno;
  close(file);
  if (boxes == MAP_FAILED) return absl::ErrnoToStatus(error, unique_id);
  auto group = std::make_shared<MailboxGroup>(unique_id,
                                              std::span(static_cast<Mailbox*>(boxes), size), rank);
  while (IntFromEnvironment("NCCL_COMM_BLOCKING", 0) == 1 && !group->Joined()) {
    absl::SleepFor(absl::Milliseconds(1));
  }
  return std::make_unique<EmulatedCommunicator>(std::move(group));
}

}  // namespace shardwell::cuda::emulator
