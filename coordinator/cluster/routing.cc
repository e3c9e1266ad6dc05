#include "coordinator/cluster/routing.h"

#include <algorithm>
#include <utility>

namespace shardwell {
namespace {

// Costs are measured in prompt tokens to compute.
//
// A group's load counts as a share of the mean, since one more stream matters among four and not
// among a hundred. So a prefix that everyone wants spreads to a second group once the first has a
// few streams, while a long conversation stays where it is.
constexpr double kCostOfMeanLoad = 1024;
// This many sequences are added to the mean, so that a nearly idle cluster favours prefix hits.
constexpr double kLightLoad = 4;
// A token of backlog costs less than a token of cache miss: other prompts only delay this request,
// while computing its own prefix again delays everyone.
constexpr double kCostOfBacklog = 0.25;
// This is the cost of each sequence that must end before the request can start.
constexpr double kCostOfQueueing = 2048;
// This is the cost of loading an adapter. It keeps an adapter's requests together until their group
// has a few more than the others.
constexpr double kCostOfAdapter = 256;
// These are the costs of restoring a token from the group's own host tier, and from another's. The
// second is far above the time that it takes, since the token then takes room in two groups.
constexpr double kCostOfHostToken = 0.1;
constexpr double kCostOfPeerToken = 0.5;

// Returns how much less the request's prompt costs the group than if nothing were cached.
double SavingOf(const RouteOption& option) {
  const int local_tokens = std::max(option.cached_tokens, option.host_tokens);
  return option.cached_tokens + (1 - kCostOfHostToken) * (local_tokens - option.cached_tokens) +
         (1 - kCostOfPeerToken) * std::max(option.peer_tokens - local_tokens, 0);
}

}  // namespace

size_t ChooseRoute(std::span<const RouteOption> options) {
  double mean = 0;
  for (const RouteOption& option : options) mean += option.sequences;
  mean /= static_cast<double>(options.size());
  const auto order = [mean](const RouteOption& option) {
    const double cost = kCostOfMeanLoad * option.sequences / (mean + kLightLoad) +
                        kCostOfBacklog * static_cast<double>(option.backlog) +
                        kCostOfQueueing * std::max(0, option.sequences + 1 - option.capacity) +
                        (option.lacks_adapter ? kCostOfAdapter : 0) +
                        (option.lacks_adapter_slot ? kCostOfQueueing : 0) - SavingOf(option);
    return std::pair(cost, option.last_assignment);
  };
  return std::ranges::min_element(options, {}, order) - options.begin();
}

}  // namespace shardwell
