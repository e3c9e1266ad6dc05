// Tests the metrics of statuses that a real server is slow to reach.
#include "coordinator/api/metrics.h"

#include "base/memory_budget.h"
#include "base/testing/testing.h"
#include "proto/shardwell.pb.h"

namespace shardwell {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class MetricsTest : public ::testing::Test {
 protected:
  MetricsTest() { status_.set_model("m"); }

  v1::GroupStatus& AddGroup(const char* state) {
    v1::GroupStatus& group = *status_.add_groups();
    group.set_state(state);
    group.add_ranks()->mutable_store()->set_peer_hits(3);
    return group;
  }
  std::string Scrape() const { return metrics_.ToPrometheusText(status_, MemoryBudget(1)); }

  Metrics metrics_;
  v1::ServerStatus status_;
};

TEST_F(MetricsTest, ARemovedGroupHasNoSeriesAndTheNextKeepsItsNumber) {
  AddGroup("removed");
  AddGroup("ready").set_prefills(true);
  const std::string text = Scrape();
  EXPECT_THAT(text, Not(HasSubstr(R"(group="0")")));
  EXPECT_THAT(text, HasSubstr("shardwell_group_prefills{group=\"1\",model_name=\"m\"} 1\n"));
  EXPECT_THAT(text,
              HasSubstr("peer_hit_blocks_total{group=\"1\",rank=\"0\",model_name=\"m\"} 3\n"));
}

TEST_F(MetricsTest, GatewaysSeeTheAdaptersThatHaveOpenRequests) {
  status_.set_max_loras(4);
  for (const auto& [name, open_requests] : {std::pair{"a", 1}, {"idle", 0}, {"b\"", 2}}) {
    v1::LoraAdapter& adapter = *status_.add_lora_adapters();
    adapter.set_name(name);
    adapter.set_open_requests(open_requests);
  }
  EXPECT_THAT(Scrape(),
              HasSubstr(R"(vllm:lora_requests_info{max_lora="4",running_lora_adapters="a,b\"",)"));
}

TEST_F(MetricsTest, PeersAreAnExternalCacheAndHandOffsAreNoHits) {
  status_.set_radix_hit_tokens(1);
  status_.set_host_hit_tokens(2);
  status_.set_peer_hit_tokens(4);
  status_.set_store_hit_tokens(8);
  status_.set_handed_off_tokens(16);
  const std::string text = Scrape();
  for (const char* line : {"vllm:prefix_cache_hits_total{model_name=\"m\"} 1\n",
                           "vllm:external_prefix_cache_hits_total{model_name=\"m\"} 14\n",
                           "shardwell_cache_hit_tokens_total{tier=\"peer\",model_name=\"m\"} 4\n",
                           "shardwell_handed_off_tokens_total{model_name=\"m\"} 16\n"}) {
    EXPECT_THAT(text, HasSubstr(line));
  }
}

}  // namespace
}  // namespace shardwell
