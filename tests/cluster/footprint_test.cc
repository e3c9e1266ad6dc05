// Compares what a rank foresees of other sizes with what the ranks of those sizes really take.
#include <algorithm>
#include <vector>

#include "absl/log/check.h"
#include "base/testing/testing.h"
#include "tests/cluster/in_process.h"
#include "worker/rank_loader.h"

namespace shardwell {
namespace {

constexpr int kLargestSize = 4;

// Loads every rank of every size in turn, and returns their descriptions by size, from size 1.
std::vector<std::vector<rank::Loaded>> LoadAllRanks(const rank::Assign& assign) {
  BlockNetwork network("", Trust());
  RankLoader loader({"cpu", 1}, network, [](const rank::WorkerMessage& /*message*/) {});
  EXPECT_OK(loader.Prepare(assign).status());
  std::vector<std::vector<rank::Loaded>> by_size(kLargestSize);
  for (int size = 1; size <= kLargestSize; ++size) {
    for (int index = 0; index < size; ++index) {
      rank::Seat seat;
      seat.set_rank(index);
      seat.set_size(size);
      seat.set_host_ranks(size);
      CHECK_OK(loader.Load(seat));
      by_size[size - 1].push_back(loader.rank()->description());
    }
  }
  return by_size;
}

void ExpectFootprintsAreRight(const rank::Assign& assign) {
  const std::vector<std::vector<rank::Loaded>> by_size = LoadAllRanks(assign);
  for (int size = 1; size <= kLargestSize; ++size) {
    int64_t weight_bytes = 0;
    std::vector<int64_t> page_bytes(by_size[0][0].pools_size());
    for (const rank::Loaded& loaded : by_size[size - 1]) {
      weight_bytes = std::max(weight_bytes, loaded.weight_bytes());
      for (int pool = 0; pool < page_bytes.size(); ++pool) {
        page_bytes[pool] = std::max(page_bytes[pool], loaded.pools(pool).page_bytes());
      }
    }
    for (const std::vector<rank::Loaded>& foreseers : by_size) {
      const rank::Footprint& footprint = foreseers.back().footprints(size - 1);
      EXPECT_NEAR(footprint.bytes(), weight_bytes, 0.05 * weight_bytes) << "size " << size;
      EXPECT_THAT(footprint.page_bytes(), testing::ElementsAreArray(page_bytes)) << "size " << size;
    }
  }
}

TEST(FootprintTest, ARankOfAnySizeForeseesTheWeightsAndPagesOfEveryOther) {
  rank::Assign assign = TinyCluster(1, 1, /*store=*/"").assignment;
  assign.clear_speculation();
  assign.set_config_json(R"({
      "model_type": "qwen3_moe", "vocab_size": 301, "hidden_size": 128, "intermediate_size": 200,
      "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 32, "num_hidden_layers": 3,
      "num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 64,
      "mlp_only_layers": [0]})");
  for (const bool expert_parallel : {false, true}) {
    assign.set_expert_parallel(expert_parallel);
    ExpectFootprintsAreRight(assign);
  }
}

TEST(FootprintTest, ItForeseesTheWeightsAndStatesOfAHybridModel) {
  rank::Assign assign = TinyCluster(1, 1, /*store=*/"").assignment;
  assign.clear_speculation();
  assign.set_config_json(R"({
      "model_type": "qwen3_5_text", "vocab_size": 301, "hidden_size": 256, "intermediate_size": 100,
      "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 32, "num_hidden_layers": 4,
      "linear_num_key_heads": 3, "linear_num_value_heads": 9, "linear_key_head_dim": 32,
      "linear_value_head_dim": 16})");
  ExpectFootprintsAreRight(assign);
}

}  // namespace
}  // namespace shardwell
