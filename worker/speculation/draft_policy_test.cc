#include "worker/speculation/draft_policy.h"

#include "base/testing/testing.h"
#include "kernels/reference/reference_backend.h"
#include "model/parse_config.h"
#include "worker/model/decoder.h"

namespace shardwell {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr double kCpu = 3.8;
constexpr double kGpu = 128;

// Returns the policy for a model of Llama-3-8B's shape, whose weights are never loaded.
DraftPolicy PolicyFor(bool mtp, double balanced_rows) {
  constexpr std::string_view kJson =
      R"({"model_type": "llama", "vocab_size": 32000, "hidden_size": 4096,
      "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8, "num_hidden_layers": 32,
      "num_nextn_predict_layers": 1})";
  ModelConfig config = Unwrap(ParseModelConfig(kJson));
  if (mtp) CHECK_OK(AddMtpModule(kJson, config));
  const std::unique_ptr<Backend> backend = MakeReferenceBackend();
  const Decoder decoder(config, Sharding(config, 0, 1), *backend);
  return DraftPolicy(
      {decoder.cost(), mtp ? decoder.mtp()->cost() : Cost(), config.routing, balanced_rows});
}

Acceptance After(int accepted) {
  Acceptance acceptance;
  for (int step = 0; step < 50; ++step) acceptance.Record(4, accepted);
  return acceptance;
}

std::vector<int> Lengths(const DraftPolicy& policy, int streams, const Acceptance& acceptance) {
  return policy.Choose(std::vector(streams, DraftOffer{200, 1, 4, &acceptance}));
}

TEST(DraftPolicyTest, LengthsFollowAcceptanceDownToZero) {
  const DraftPolicy policy = PolicyFor(/*mtp=*/true, kCpu);
  EXPECT_THAT(Lengths(policy, 1, After(4)), ElementsAre(4));
  EXPECT_THAT(Lengths(policy, 1, After(1)), ElementsAre(1));
  EXPECT_THAT(Lengths(policy, 1, After(0)), ElementsAre(0));
  const Acceptance good = After(4);
  const Acceptance bad = After(0);
  EXPECT_THAT(policy.Choose({{{200, 1, 4, &bad}, {200, 1, 2, &good}}}), ElementsAre(0, 2));
}

TEST(DraftPolicyTest, LengthsFollowLoadDownToZero) {
  EXPECT_THAT(Lengths(PolicyFor(/*mtp=*/false, kCpu), 32, After(4)), Each(0));
  EXPECT_THAT(Lengths(PolicyFor(/*mtp=*/false, kGpu), 32, After(4)), Each(4));
  const Acceptance good = After(4);
  EXPECT_THAT(PolicyFor(/*mtp=*/false, kCpu).Choose({{{200, 1, 4, &good}, {0, 500}}}), Each(0));
}

TEST(DraftPolicyTest, AnMtpModuleThatIsAlwaysWrongIsTriedNowAndThen) {
  const DraftPolicy policy = PolicyFor(/*mtp=*/true, kCpu);
  Acceptance acceptance = After(0);
  int drafted = 0;
  for (int step = 0; step < 1000; ++step) {
    const int length = Lengths(policy, 1, acceptance)[0];
    acceptance.Record(length, 0);
    drafted += length;
  }
  EXPECT_GT(drafted, 10);
  EXPECT_LT(drafted, 120);
}

}  // namespace
}  // namespace shardwell
