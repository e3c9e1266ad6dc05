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

// The state that one step's jobs share.
struct Batch {
  // Answers queries until none is left. The job that answers the last one merges the answers.
  void Work() {
    for (size_t i = next++; i < queries.size(); i = next++) {
      const MaskQuery& query = queries[i];
      if (query.source) answers[i] = query.source(query.first, query.output, query.drafts);
      // A sequence that has ended gets empty masks, which allow every token.
      answers[i].resize(query.drafts.size() + 1);
      if (++answered == queries.size()) MergeAnswers();
    }
  }

  // Writes the answers into `merged`, with each distinct mask only once.
  void MergeAnswers() {
    absl::flat_hash_map<std::string_view, uint32_t> indexes;
    for (const std::vector<std::string>& answer : answers) {
      for (const std::string& mask : answer) {
        const auto [entry, is_new] = indexes.try_emplace(mask, indexes.size());
        if (is_new) merged.add_masks(mask);
        merged.add_mask_indexes(entry->second);
      }
    }
  }

  const std::vector<MaskQuery> queries;
  const std::function<void(rank::Masks)> done;
  int jobs_left;  // Only calls into the cluster touch this, so it needs no lock.
  std::vector<std::vector<std::string>> answers{queries.size()};
  std::atomic<size_t> next = 0;
  std::atomic<size_t> answered = 0;
  rank::Masks merged;
};

}  // namespace

void MakeMasks(std::vector<MaskQuery> queries, const ClusterOptions& options,
               std::function<void(rank::Masks)> done) {
  const int jobs = std::min(kMaskJobs, static_cast<int>(queries.size()));
  const auto batch = std::make_shared<Batch>(std::move(queries), std::move(done), jobs);
  for (int i = 0; i < jobs; ++i) {
    options.run_in_background([batch] { batch->Work(); },
                              [batch] {
                                if (--batch->jobs_left == 0) batch->done(std::move(batch->merged));
                              });
  }
}

}  // namespace shardwell
