// The `resize` command, which changes the sizes of a running cluster and follows the change.
#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "coordinator/api/limits.h"

namespace shardwell {
namespace {

constexpr absl::Duration kPollPeriod = absl::Milliseconds(100);

struct Options {
  Client client;
  // A size of 0 was not given.
  int tensor_parallel_size = 0;
  int data_parallel_size = 0;
  bool no_wait = false;
};

std::string DescribeSizes(const v1::ServerStatus& status) {
  return absl::StrFormat("tensor-parallel size %d and data-parallel size %d",
                         status.tensor_parallel_size(), status.data_parallel_size());
}

// Returns what group `index` is doing. A group that has been removed has no full size, or no entry.
std::string DescribeGroup(const v1::ServerStatus& status, int index) {
  if (index >= status.groups_size() || status.groups(index).full_size() == 0) return "removed";
  const v1::GroupStatus& group = status.groups(index);
  return absl::StrFormat("%s at size %d", group.state(), group.size());
}

// Prints a line for each group that has changed since the last call. `shown` holds what was last
// said of each.
void PrintProgress(const v1::ServerStatus& status, std::vector<std::string>& shown) {
  shown.resize(std::max<size_t>(shown.size(), status.groups_size()));
  for (int i = 0; i < shown.size(); ++i) {
    std::string description = DescribeGroup(status, i);
    if (description != shown[i]) PrintLineF("group %d: %s", i, description);
    shown[i] = std::move(description);
  }
  std::fflush(stdout);
}

// Waits until the resize that `status` shows has ended. Returns an error unless it reached its
// sizes.
absl::Status Follow(Client& client, v1::ServerStatus status, int groups_before) {
  const std::string wanted = DescribeSizes(status);
  std::vector<std::string> shown(groups_before);
  PrintProgress(status, shown);
  while (status.resizing()) {
    if (status.draining()) return absl::UnavailableError("the server is stopping");
    absl::SleepFor(kPollPeriod);
    absl::StatusOr<v1::ServerStatus> next = client.GetStatus();
    if (!next.ok()) return Annotate(next.status(), "cannot follow the resize, which has begun");
    status = *std::move(next);
    PrintProgress(status, shown);
  }
  if (!status.resize_failure().empty())
    return absl::FailedPreconditionError(status.resize_failure());
  if (DescribeSizes(status) != wanted) {
    return absl::FailedPreconditionError(
        absl::StrCat("another resize or a restart has left the server at ", DescribeSizes(status)));
  }
  for (int i = 0; i < status.groups_size(); ++i) {
    const v1::GroupStatus& group = status.groups(i);
    if (group.size() >= group.full_size()) continue;
    return absl::FailedPreconditionError(
        absl::StrFormat("group %d has only %d of its %d ranks; it grows once it has the workers", i,
                        group.size(), group.full_size()));
  }
  PrintLineF("resized to %s", wanted);
  return absl::OkStatus();
}

absl::Status Resize(Options& options) {
  v1::ResizeRequest request;
  if (options.tensor_parallel_size > 0)
    request.set_tensor_parallel_size(options.tensor_parallel_size);
  if (options.data_parallel_size > 0) request.set_data_parallel_size(options.data_parallel_size);
  if (!request.has_tensor_parallel_size() && !request.has_data_parallel_size())
    return Invalid("give --tensor-parallel-size, --data-parallel-size or both");
  RETURN_IF_ERROR(options.client.Open());
  // The answer to Resize lacks the groups that are removed at once. If this call fails, so will
  // that one, and with the more useful error.
  const int groups_before = options.client.GetStatus().value_or(v1::ServerStatus()).groups_size();
  absl::StatusOr<v1::ServerStatus> status = options.client.Resize(request);
  if (absl::IsUnimplemented(status.status()))
    return absl::UnimplementedError("the server is of a release that cannot resize; upgrade it");
  if (!status.ok()) return Annotate(status.status(), "cannot resize");
  PrintLineF("resizing to %s", DescribeSizes(*status));
  if (options.no_wait) return absl::OkStatus();
  return Follow(options.client, *std::move(status), groups_before);
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.Section("Sizes (one that is left out stays as it is)");
  flags.Add("-tp,--tensor-parallel-size", &options->tensor_parallel_size, 1, kMaxParallelSize,
            "The ranks in each group");
  flags.Add("-dp,--data-parallel-size", &options->data_parallel_size, 1, kMaxParallelSize,
            "The number of groups");
  flags.Section("Request");
  options->client.AddFlags(flags);
  options->client.AddAdminKeyFlag(flags);
  flags.Add("--no-wait", &options->no_wait,
            "Exit once the server has accepted the resize; `shardwell status` then shows it");
  return [options] { return Resize(*options); };
}

}  // namespace

const Command kResize{"resize",
                      "Change the ranks and groups of a server that has --enable-admin-api",
                      "shardwell resize --tensor-parallel-size 2 --data-parallel-size 2", Define};

}  // namespace shardwell
