// Tests the reading of config.json and generation_config.json.
#include <string>

#include "absl/strings/str_cat.h"
#include "base/testing/testing.h"
#include "model/config_digest.h"
#include "model/generation_config.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

// A small Llama. A field in `more` replaces one of the same name.
absl::StatusOr<ModelConfig> ConfigWith(std::string_view more) {
  return ParseModelConfig(absl::StrCat(
      R"({"model_type": "llama", "vocab_size": 10, "hidden_size": 64, "intermediate_size": 8,
          "num_attention_heads": 8, "num_hidden_layers": 2, )",
      more, "}"));
}

TEST(ModelConfigTest, RefusesWhatItDoesNotKnowByName) {
  EXPECT_THAT(ConfigWith(R"("model_type": "gpt2")"), FailsWith("`gpt2` is not supported"));
  EXPECT_THAT(ConfigWith(R"("architectures": ["LlamaForSequenceClassification"])"),
              FailsWith("LlamaForSequenceClassification"));
  EXPECT_THAT(ConfigWith(R"("quantization_config": {"quant_method": "awq"})"), FailsWith("awq"));
  EXPECT_THAT(ConfigWith(R"("hidden_act": "relu")"), FailsWith("`relu`"));
  EXPECT_THAT(ConfigWith(R"("rope_scaling": {"type": "dynamic"})"), FailsWith("`dynamic`"));
  EXPECT_THAT(ConfigWith(R"("rope_parameters": {"rope_type": "longrope"})"), FailsWith("longrope"));
  EXPECT_THAT(ConfigWith(R"("partial_rotary_factor": 0.5)"), FailsWith("partial_rotary_factor"));
  EXPECT_THAT(ConfigWith(R"("torch_dtype": "float8_e4m3fn")"), FailsWith("float8_e4m3fn"));
}

TEST(ModelConfigTest, RefusesImpossibleShapes) {
  EXPECT_THAT(ConfigWith(R"("num_key_value_heads": 3)"), FailsWith("multiple"));
  EXPECT_THAT(ConfigWith(R"("num_attention_heads": 0)"), FailsWith("`num_attention_heads` is 0"));
  EXPECT_THAT(ConfigWith(R"("vocab_size": "10")"), FailsWith("must be an integer"));
  EXPECT_THAT(ConfigWith(R"("head_dim": 7)"), FailsWith("even"));
  EXPECT_THAT(ParseModelConfig("[]"), FailsWith("config.json: `model_type` is missing"));
}

TEST(ModelConfigTest, MistralSlidesUnlessTheWindowIsNull) {
  EXPECT_EQ(Unwrap(ConfigWith(R"("model_type": "mistral")")).attention[0].window, 4096);
  EXPECT_EQ(
      Unwrap(ConfigWith(R"("model_type": "mistral", "sliding_window": null)")).attention[0].window,
      0);
}

constexpr std::string_view kGemma =
    R"("model_type": "gemma4_text", "hidden_size_per_layer_input": 0, )";

TEST(ModelConfigTest, OnlyASharedProjectionGetsTheKeyOnlyLayout) {
  for (const bool shared : {false, true}) {
    const ModelConfig config = Unwrap(ConfigWith(absl::StrCat(
        kGemma, R"("num_hidden_layers": 8, "num_global_key_value_heads": 1, "attention_k_eq_v": )",
        shared ? "true" : "false")));
    const AttentionConfig& full = config.attention[0];
    EXPECT_THAT(full.layers, ElementsAre(5, 7));
    EXPECT_EQ(full.layout(), shared ? CacheLayout::kK : CacheLayout::kKV);
    EXPECT_EQ(full.kv_heads, shared ? 1 : 4);
    EXPECT_EQ(full.rope.inverse_frequencies.size(), 64);
    EXPECT_EQ(config.attention[1].layout(), CacheLayout::kKV);
  }
}

TEST(ModelConfigTest, RefusesGemmasAndExpertsThatItCannotRun) {
  const auto gemma = [](std::string_view more) { return ConfigWith(absl::StrCat(kGemma, more)); };
  EXPECT_THAT(gemma(R"("hidden_size_per_layer_input": 256)"), FailsWith("per_layer_input"));
  EXPECT_THAT(gemma(R"("enable_moe_block": true)"), FailsWith("enable_moe_block"));
  EXPECT_THAT(gemma(R"("num_kv_shared_layers": 1)"), FailsWith("num_kv_shared_layers"));
  EXPECT_THAT(gemma(R"("per_layer_config": {"9": {}})"), FailsWith("numbers of layers"));
  EXPECT_THAT(gemma(R"("per_layer_config": {"1": {"sliding_window": 2}})"),
              FailsWith("`sliding_window`"));
  EXPECT_THAT(gemma(R"("num_hidden_layers": 3, "per_layer_config": {"1": {"head_dim": 8}})"),
              FailsWith("layer 1 has other heads"));
  EXPECT_THAT(ConfigWith(R"("model_type": "gemma4")"), FailsWith("`text_config` is missing"));
  EXPECT_THAT(ConfigWith(R"("model_type": "qwen3_moe", "num_experts": 4)"),
              FailsWith("`num_experts_per_tok` is 8"));
  EXPECT_THAT(ConfigWith(R"("model_type": "glm4_moe", "n_group": 3)"), FailsWith("must divide"));
}

TEST(ModelConfigTest, DigestFollowsMeaningNotSpelling) {
  const auto digest = [](std::string_view more) { return DigestOf(Unwrap(ConfigWith(more))); };
  EXPECT_EQ(digest(R"("rope_theta": 500)"), digest(R"("rope_parameters": {"rope_theta": 5e2})"));
  EXPECT_NE(digest(R"("rope_theta": 500)"), digest(R"("rope_theta": 501)"));
  EXPECT_NE(digest(R"("rms_norm_eps": 1e-5)"), digest(R"("rms_norm_eps": 1e-6)"));
}

TEST(GenerationConfigTest, KeepsEveryEos) {
  const GenerationConfig config = Unwrap(ParseGenerationConfig(
      R"({"eos_token_id": 2})", R"({"eos_token_id": [7, 2, 9], "top_k": 20})"));
  EXPECT_THAT(config.eos_token_ids, ElementsAre(7, 2, 9));
  EXPECT_EQ(config.top_k, 20);
}

}  // namespace
}  // namespace shardwell
