// Each rank has two message buffers in shared memory, and writes them in turn. That needs no lock:
// a rank starts round n + 1 only after it has seen all the others send in round n, so they have
// finished reading the message of round n - 1 that it overwrites.
#include "kernels/cpu/shared_memory_exchange.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/file.h"
#include "base/host.h"
#include "base/status.h"
#include "kernels/cpu/spin.h"

namespace shardwell {
namespace {

// One rank's part of the shared memory. It starts as all zeros.
struct Mailbox {
  // The number of messages that the rank has sent. Other ranks wait on it as a futex.
  alignas(64) std::atomic<uint32_t> rounds;
  // The number of ranks that are asleep on `rounds`, and need to be woken.
  alignas(64) std::atomic<uint32_t> sleepers;
  alignas(64) float buffers[2][Exchange::kMaxFloats];
};

class SharedMemoryExchange final : public Exchange {
 public:
  SharedMemoryExchange(ExchangeOptions options, std::string name, Mailbox* mailboxes)
      : options_(std::move(options)),
        name_(std::move(name)),
        mailboxes_(mailboxes),
        messages_(options_.size) {}

  ~SharedMemoryExchange() override {
    Unlink();
    munmap(mailboxes_, sizeof(Mailbox) * options_.size);
  }

  float* Outbox() override { return mailboxes_[options_.rank].buffers[round_ % 2]; }

  absl::StatusOr<std::span<const float* const>> Swap(int /*count*/) override {
    Mailbox& own = mailboxes_[options_.rank];
    own.rounds = round_ + 1;
    if (own.sleepers > 0) syscall(SYS_futex, &own.rounds, FUTEX_WAKE, INT_MAX);
    for (int rank = 0; rank < options_.size; ++rank) {
      RETURN_IF_ERROR(AwaitMessage(rank));
      messages_[rank] = mailboxes_[rank].buffers[round_ % 2];
    }
    ++round_;
    // Every rank has mapped the file, since all have sent a message.
    Unlink();
    return messages_;
  }

  void Abort() override { aborted_ = true; }

 private:
  // Waits until `rank` has sent this round's message, by spinning briefly and then sleeping.
  absl::Status AwaitMessage(int rank) {
    Mailbox& theirs = mailboxes_[rank];
    const auto arrived = [&] { return theirs.rounds != round_; };
    if (cpu::SpinUntil(arrived)) return absl::OkStatus();
    const auto deadline = std::chrono::steady_clock::now() + options_.timeout;
    while (!arrived()) {
      if (aborted_) return absl::AbortedError("the collective was aborted");
      if (std::chrono::steady_clock::now() > deadline) {
        return absl::DeadlineExceededError(absl::StrCat("rank ", rank, " did not answer"));
      }
      // The sleep ends every 10 ms, to check for an abort and for the deadline.
      const timespec poll_interval{.tv_nsec = 10'000'000};
      ++theirs.sleepers;
      syscall(SYS_futex, &theirs.rounds, FUTEX_WAIT, round_, &poll_interval);
      --theirs.sleepers;
    }
    return absl::OkStatus();
  }

  void Unlink() {
    if (name_.empty()) return;
    shm_unlink(name_.c_str());
    name_.clear();
  }

  const ExchangeOptions options_;
  // The name of the shared memory file, or empty once it has been unlinked.
  std::string name_;
  Mailbox* const mailboxes_;
  std::vector<const float*> messages_;
  uint32_t round_ = 0;
  std::atomic<bool> aborted_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Exchange>> OpenSharedMemoryExchange(const ExchangeOptions& options) {
  const std::string name = "/shardwell-" + options.group_id;
  const size_t bytes = sizeof(Mailbox) * options.size;
  const UniqueFd fd(shm_open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  // The memory is reserved at once, since running out of it later would raise SIGBUS.
  int error = fd.get() < 0 ? errno : posix_fallocate(fd.get(), 0, static_cast<off_t>(bytes));
  if (error == 0) {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
    if (data != MAP_FAILED) {
      return std::make_unique<SharedMemoryExchange>(options, name, static_cast<Mailbox*>(data));
    }
    error = errno;
  }
  shm_unlink(name.c_str());
  return absl::ErrnoToStatus(
      error, absl::StrCat("the ranks need ", bytes, " bytes in a writable /dev/shm"));
}

std::string SharedMemoryDomain() {
  struct stat info{};
  stat("/dev/shm", &info);
  return absl::StrCat(BootId(), "-", info.st_dev, "-", info.st_ino, "-", geteuid());
}

}  // namespace shardwell
