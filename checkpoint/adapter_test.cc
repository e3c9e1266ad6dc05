// Tests how PEFT's files are read. tests/models compares real adapters' logits with PEFT's own.
#include "checkpoint/adapter.h"

#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/testing/testing.h"
#include "checkpoint/adapter_format.h"
#include "checkpoint/model_files.h"
#include "checkpoint/safetensors.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

constexpr std::string_view kModel = R"({
    "model_type": "llama", "vocab_size": 10, "hidden_size": 4, "intermediate_size": 3,
    "num_attention_heads": 2, "num_hidden_layers": 2})";
constexpr std::string_view kUp = "model.layers.1.mlp.up_proj";

// An adapter's folder. Each tensor has the values 1, 2, 3 and so on.
class AdapterTest : public testing::Test {
 protected:
  void AddModule(std::string_view module, int rank, int outputs, int inputs) {
    shapes_[absl::StrCat("base_model.model.", module, ".lora_A.weight")] = {rank, inputs};
    shapes_[absl::StrCat("base_model.model.", module, ".lora_B.weight")] = {outputs, rank};
  }

  absl::StatusOr<std::shared_ptr<const PackedAdapter>> Read(std::string_view settings = "",
                                                            float first_value = 1) {
    SafetensorsHeader header;
    std::string data;
    for (const auto& [name, shape] : shapes_) {
      std::vector<float> values(shape[0] * shape[1]);
      std::iota(values.begin(), values.end(), first_value);
      const size_t begin = data.size();
      data.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
      header.tensors[name] = {"F32", shape, begin, data.size()};
    }
    CHECK_OK(WriteFileAtomically(folder_ + "/adapter_model.safetensors",
                                 SerializeSafetensorsHeader(header) + data));
    CHECK_OK(WriteFileAtomically(
        folder_ + "/adapter_config.json",
        absl::StrCat("\xEF\xBB\xBF", R"({"peft_type": "LORA", "r": 2, "lora_alpha": 6,)", "\r\n",
                     settings, R"("use_qalora": false, "loftq_config": {}})")));
    return ReadAdapter({folder_}, Unwrap(ParseModelConfig(kModel)));
  }

  const std::string folder_ = MakeTempDirectory();
  std::map<std::string, std::vector<int64_t>> shapes_;
};

std::vector<float> FloatsIn(std::string_view bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

TEST_F(AdapterTest, PacksEachModuleWithItsOwnRankAndScale) {
  AddModule(kUp, 2, 3, 4);
  AddModule("model.layers.0.self_attn.q_proj", 4, 4, 4);
  // The first pattern of `alpha_pattern` matches no whole part of a name.
  const auto adapter = Unwrap(Read(R"("rank_pattern": {"layers.0.self_attn.[qk]_proj": 4},
      "alpha_pattern": {"proj": 1, "q_proj": 10, ".*q_proj": 1}, "use_rslora": true,)"));
  EXPECT_EQ(adapter->rank, 4);
  const AdapterModules modules = Unwrap(UnpackAdapter(adapter->bytes));
  ASSERT_EQ(modules.size(), 2);
  EXPECT_EQ(modules.at("layers.0.self_attn.q_proj").scale, 5);
  const AdapterModule& up = modules.at("layers.1.mlp.up_proj");
  EXPECT_FLOAT_EQ(up.scale, 6 / std::sqrt(2.0F));
  EXPECT_THAT(FloatsIn(up.a), ElementsAre(1, 2, 3, 4, 5, 6, 7, 8));
  EXPECT_THAT(FloatsIn(up.b), ElementsAre(1, 3, 5, 2, 4, 6));
  for (size_t size = 0; size < adapter->bytes.size(); ++size) {
    EXPECT_FALSE(UnpackAdapter(std::string_view(adapter->bytes).substr(0, size)).ok());
  }
}

TEST_F(AdapterTest, TheDigestCoversWhatIsComputedAndNothingElse) {
  AddModule(kUp, 2, 3, 4);
  const std::string digest = Unwrap(Read())->digest;
  EXPECT_NE(Unwrap(Read("", /*first_value=*/2))->digest, digest);
  EXPECT_NE(Unwrap(Read(R"("lora_alpha": 7,)"))->digest, digest);
  shapes_.clear();
  AddModule("layers.1.mlp.up_proj", 2, 3, 4);
  EXPECT_EQ(Unwrap(Read(R"("lora_dropout": 0.1,)"))->digest, digest);
}

TEST_F(AdapterTest, RefusesSettingsByName) {
  AddModule(kUp, 2, 3, 4);
  const std::map<std::string, std::string> settings = {
      {"peft_type", R"("IA3")"},         {"use_dora", "true"},
      {"bias", R"("lora_only")"},        {"modules_to_save", R"(["lm_head"])"},
      {"layer_replication", "[[0, 1]]"}, {"alora_invocation_tokens", "[5]"},
      {"future_config", R"({"a": 1})"},  {"init_lora_weights", R"("pissa_niter_4")"},
      {"rank_pattern", R"({"(": 1})"},   {"lora_alpha", "1e300"}};
  for (const auto& [name, value] : settings) {
    EXPECT_THAT(Read(absl::StrCat("\"", name, "\": ", value, ",")), FailsWith(name));
  }
  EXPECT_THAT(Read(R"("r": 513,)"), FailsWith("from 1 to 512"));
  EXPECT_THAT(Read(R"("r": 3,)"), FailsWith("call for [3, 4]"));
  EXPECT_THAT(Read(R"("alpha_pattern": {"(.*)*(.*)*[xy]{2}": 4},)"),
              FailsWith("too long to match"));
  EXPECT_OK(Read(R"("alpha_pattern": {".*l.*e.*[xy]{2}": 4},)"));
  EXPECT_THAT(Read("", NAN), FailsWith("not finite"));
}

TEST_F(AdapterTest, RefusesTensorsByName) {
  EXPECT_THAT(Read(), FailsWith("no tensor changes"));
  const std::map<std::string, std::string> modules = {
      {"lm_head", "changes `lm_head`"},
      {"model.layers.0.mlp.experts.3.up_proj", "routed experts"},
      {"model.layers.2.mlp.up_proj", "the served model lacks"},
      {"model.layers.0.mlp.down_proj", "has shape [2, 4]"}};
  for (const auto& [module, reason] : modules) {
    shapes_.clear();
    AddModule(module, 2, 3, 4);
    EXPECT_THAT(Read(), FailsWith(reason));
  }
  shapes_.clear();
  AddModule(kUp, 2, 3, 4);
  shapes_.erase(shapes_.begin());
  EXPECT_THAT(Read(), FailsWith("`lora_A` is missing"));
}

}  // namespace
}  // namespace shardwell
