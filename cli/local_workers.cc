// Starts, watches and restarts the worker processes of one host.
#include "cli/local_workers.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <iterator>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/escape.h"
#include "base/status.h"
#include "cli/command.h"
#include "cli/spawn.h"

namespace shardwell {
namespace {

constexpr absl::Duration kMaxFrozenTime = absl::Seconds(30);
// A worker that has run for this long is restarted without the delay that earlier failures built
// up.
constexpr absl::Duration kHealthyUptime = absl::Minutes(1);
// The least time from one start of a worker to the next. It doubles with each failure, up to 32
// seconds, for a worker that exits with an error code.
constexpr absl::Duration kMinRestartPeriod = absl::Seconds(1);
constexpr int kMaxDoublings = 5;
// After this many refusals in a row, a worker is not expected to be accepted.
constexpr int kMaxRefusals = 3;

// These bytes report readiness. Any other byte on the pipe belongs to the text of an error.
constexpr char kNotReady = 0;
constexpr char kReady = 1;
constexpr size_t kMaxErrorBytes = 2048;

void Report(int fd, std::string_view bytes) {
  PLOG_IF(WARNING, write(fd, bytes.data(), bytes.size()) < 0) << "cannot report to the supervisor";
}

}  // namespace

LocalWorkers::LocalWorkers(const std::vector<std::string>& flags, const DeviceChoice& devices,
                           int threads, std::function<void(const std::string&)> on_failure)
    : on_failure_(std::move(on_failure)), slots_(devices.workers) {
  for (int i = 0; i < devices.workers; ++i) {
    std::vector<std::string>& arguments = slots_[i].arguments;
    arguments = {"shardwell",    "worker",
                 "--device",     devices.ForRank(i),
                 "--threads",    absl::StrCat(threads),
                 "--parent-pid", absl::StrCat(getpid())};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    arguments.emplace_back("--ready-fd");
  }
}

LocalWorkers::~LocalWorkers() {
  std::erase_if(slots_, [](const Slot& slot) { return slot.pid == 0; });
  for (const Slot& slot : slots_) kill(slot.pid, SIGKILL);
  for (const Slot& slot : slots_) waitpid(slot.pid, nullptr, 0);
}

void LocalWorkers::Poll() {
  for (Slot& slot : slots_) {
    if (slot.pid != 0) Watch(slot);
    if (slot.pid == 0 && !terminated_ && absl::Now() >= slot.next_start) Start(slot);
  }
}

absl::Status LocalWorkers::Spawn(Slot& slot) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    return absl::ErrnoToStatus(errno, "cannot start a worker");
  }
  slot.reports = UniqueFd(ends[0]);
  ASSIGN_OR_RETURN(slot.pid, SpawnSelf(slot.arguments, UniqueFd(ends[1])));
  return absl::OkStatus();
}

void LocalWorkers::Start(Slot& slot) const {
  const absl::Status status = Spawn(slot);
  slot.started = absl::Now();
  slot.next_start = slot.started + kMinRestartPeriod;
  slot.frozen_at.reset();
  slot.reported_error.clear();
  if (status.ok()) return;
  RecordFailure(slot, std::string(status.message()), /*refused=*/false);
  LOG(WARNING) << slot.failures.last;
}

void LocalWorkers::RecordFailure(Slot& slot, std::string description, bool refused) const {
  ++slot.recent_failures;
  slot.failures = {.count = slot.failures.count + 1,
                   .refusals = refused ? slot.failures.refusals + 1 : 0,
                   .last = std::move(description)};
  if (on_failure_) on_failure_(slot.failures.last);
}

void LocalWorkers::ReadReports(Slot& slot) {
  for (char report = 0; read(slot.reports.get(), &report, 1) == 1;) {
    if (report == kReady || report == kNotReady) {
      slot.ready = report == kReady;
    } else {
      slot.reported_error += report;
    }
  }
}

void LocalWorkers::Watch(Slot& slot) const {
  if (absl::Now() - slot.started > kHealthyUptime) {
    slot.recent_failures = 0;
    slot.failures.refusals = 0;
  }
  ReadReports(slot);
  int status = 0;
  while (waitpid(slot.pid, &status, WNOHANG | WUNTRACED | WCONTINUED) == slot.pid) {
    if (WIFEXITED(status) || WIFSIGNALED(status)) return OnExit(slot, status);
    slot.frozen_at = WIFSTOPPED(status) ? std::optional(absl::Now()) : std::nullopt;
  }
  if (slot.frozen_at && absl::Now() - *slot.frozen_at > kMaxFrozenTime) kill(slot.pid, SIGKILL);
}

void LocalWorkers::OnExit(Slot& slot, int status) const {
  const pid_t pid = std::exchange(slot.pid, 0);
  ReadReports(slot);
  slot.ready = false;
  if (status == 0) {
    slot.failures.refusals = 0;
    if (keep_clean_exits_) slot.next_start = absl::InfiniteFuture();
    return;
  }
  if (WIFEXITED(status))
    slot.next_start =
        slot.started + kMinRestartPeriod * (1 << std::min(slot.recent_failures, kMaxDoublings));
  const std::string ending =
      absl::StrCat("the worker with pid ", pid, " ended: ",
                   WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                       : absl::StrCat("exit code ", WEXITSTATUS(status)));
  const bool refused = WIFEXITED(status) && WEXITSTATUS(status) == kExitError;
  RecordFailure(slot, slot.reported_error.empty() ? ending : ending + ": " + slot.reported_error,
                refused);
  // The worker or the coordinator has logged the error already.
  LOG_IF(WARNING, !terminated_ && !refused) << ending << "; starting another";
}

void LocalWorkers::Terminate() {
  terminated_ = true;
  for (const Slot& slot : slots_) {
    if (slot.pid != 0) kill(slot.pid, SIGTERM);
  }
}

bool LocalWorkers::running() const {
  return std::ranges::any_of(slots_, [](const Slot& slot) { return slot.pid != 0; });
}

int LocalWorkers::ready() const {
  const auto is_ready = [](const Slot& slot) { return slot.ready && !slot.frozen_at; };
  return static_cast<int>(std::ranges::count_if(slots_, is_ready));
}

std::vector<WorkerFailures> LocalWorkers::failures() const {
  std::vector<WorkerFailures> failures;
  std::ranges::transform(slots_, std::back_inserter(failures), &Slot::failures);
  return failures;
}

bool LocalWorkers::all_refused() const {
  return std::ranges::all_of(slots_, [](const Slot& slot) {
    return slot.pid == 0 && slot.failures.refusals >= kMaxRefusals;
  });
}

void ReportReady(int fd, bool ready) { Report(fd, {ready ? &kReady : &kNotReady, 1}); }

void ReportError(int fd, const absl::Status& error) {
  Report(fd, EscapeControlCharacters(error.message().substr(0, kMaxErrorBytes)));
}

}  // namespace shardwell
