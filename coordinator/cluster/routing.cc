#include "coordinator/cluster/routing.h"

#include <algorithm>
#include <utility>

namespace shardwell {
namespace {

// Costs are in prompt tokens to compute.
//
// A group's load counts as a share of the mean, since one more stream matters among four and not
// among a hundred. So a prefix that everyone wants spreads to a second group once the first has a
// few streams, while a long conversation stays where it is.
constexpr double kCostOfMeanLoad = 1024;
constexpr double kLoadThatIsLight = 4;
// Others' prompts only delay this request, while computing its own again delays everyone.
constexpr double kCostOfBacklog = 0.25;
// For each sequence that must end before this one can start.
constexpr double kCostOfQueueing = 2048;

}  // namespace

size_t ChooseRoute(std::span<const RouteOption> options) {
  double mean = 0;
  for (const RouteOption& option : options) mean += option.sequences;
  mean /= static_cast<double>(options.size());
  const auto order = [mean](const RouteOption& option) {
    const double cost = kCostOfMeanLoad * option.sequences / (mean + kLoadThatIsLight) +
                        kCostOfBacklog * static_cast<double>(option.backlog) +
                        kCostOfQueueing * std::max(0, option.sequences + 1 - option.capacity) -
                        option.cached_tokens;
    return std::pair(cost, option.last_turn);
  };
  return std::ranges::min_element(options, {}, order) - options.begin();
}

}  // namespace shardwell
