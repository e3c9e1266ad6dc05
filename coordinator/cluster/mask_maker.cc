#include "coordinator/cluster/mask_maker.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace shardwell {
namespace {

struct Batch {
  // Answers queries until none is left. Whoever answers the last one joins the answers.
  void Work() {
    for (size_t i = next++; i < queries.size(); i = next++) {
      const MaskQuery& query = queries[i];
      if (query.source) answers[i] = query.source(query.first, query.output, query.drafts);
      answers[i].resize(query.drafts.size() + 1);
      if (++answered == queries.size()) Join();
    }
  }

  void Join() {
    absl::flat_hash_map<std::string_view, uint32_t> places;
    for (const std::vector<std::string>& answer : answers) {
      for (const std::string& mask : answer) {
        const auto [place, is_new] = places.try_emplace(mask, places.size());
        if (is_new) joined.add_masks(mask);
        joined.add_uses(place->second);
      }
    }
  }

  const std::vector<MaskQuery> queries;
  const std::function<void(rank::Masks)> done;
  int jobs_left;
  std::vector<std::vector<std::string>> answers{queries.size()};
  std::atomic<size_t> next = 0;
  std::atomic<size_t> answered = 0;
  rank::Masks joined;
};

}  // namespace

void MakeMasks(std::vector<MaskQuery> queries, const ClusterOptions& options,
               std::function<void(rank::Masks)> done) {
  const int jobs = std::min(kMaskJobs, static_cast<int>(queries.size()));
  const auto batch = std::make_shared<Batch>(std::move(queries), std::move(done), jobs);
  for (int i = 0; i < jobs; ++i) {
    options.run_aside([batch] { batch->Work(); },
                      [batch] {
                        if (--batch->jobs_left == 0) batch->done(std::move(batch->joined));
                      });
  }
}

}  // namespace shardwell
