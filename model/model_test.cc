// Tests the reading of config.json and generation_config.json.
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/testing/testing.h"
#include "model/config_digest.h"
#include "model/config_overrides.h"
#include "model/generation_config.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

// Returns the config.json of a small Llama. A field in `more` replaces one of the same name.
std::string ConfigText(std::string_view more) {
  return absl::StrCat(
      R"({"model_type": "llama", "vocab_size": 10, "hidden_size": 64, "intermediate_size": 8,
          "num_attention_heads": 8, "num_hidden_layers": 2, )",
      more, "}");
}

absl::StatusOr<ModelConfig> ConfigWith(std::string_view more) {
  return ParseModelConfig(ConfigText(more));
}

TEST(ModelConfigTest, RefusesWhatItDoesNotKnowByName) {
  EXPECT_THAT(ConfigWith(R"("model_type": "gpt2")"), FailsWith("`gpt2` is not supported"));
  EXPECT_THAT(ConfigWith(R"("model_type": "xlm-roberta")"), FailsWith("an encoder model"));
  EXPECT_THAT(ConfigWith(R"("is_causal": false)"), FailsWith("`is_causal`"));
  EXPECT_THAT(ConfigWith(R"("quantization_config": {"quant_method": "hqq"})"), FailsWith("hqq"));
  EXPECT_THAT(ConfigWith(R"("hidden_act": "relu")"), FailsWith("`relu`"));
  EXPECT_THAT(ConfigWith(R"("rope_scaling": {"type": "dynamic"})"), FailsWith("`dynamic`"));
  EXPECT_THAT(ConfigWith(R"("rope_parameters": {"rope_type": "longrope"})"), FailsWith("longrope"));
  EXPECT_THAT(ConfigWith(R"("partial_rotary_factor": 0.5)"), FailsWith("partial_rotary_factor"));
  EXPECT_THAT(ConfigWith(R"("torch_dtype": "float8_e4m3fn")"), FailsWith("float8_e4m3fn"));
}

TEST(ModelConfigTest, TheArchitectureDeclaresTheTask) {
  const auto task_of = [](std::string_view name, std::string_view more = "") {
    return ParseDeclaredTask(
        ConfigText(absl::StrCat(more, R"("architectures": [")", name, R"("])")));
  };
  constexpr std::string_view kClassifier = "LlamaForSequenceClassification";
  EXPECT_EQ(Unwrap(task_of("LlamaForCausalLM")).task, ModelTask::kGenerate);
  EXPECT_EQ(Unwrap(task_of("FSDPLlamaModel")).task, ModelTask::kEmbed);
  EXPECT_EQ(Unwrap(task_of(kClassifier)).task, ModelTask::kClassify);
  EXPECT_EQ(Unwrap(task_of(kClassifier)).labels, 2);
  EXPECT_EQ(Unwrap(task_of(kClassifier, R"("id2label": {"0": "fits"}, )")).labels, 1);
  EXPECT_THAT(task_of(kClassifier, R"("num_labels": 0, )"), FailsWith("0 labels"));
}

TEST(ModelConfigTest, TheModelTypeDecidesUnlessTheArchitectureIsAnotherModel) {
  const auto named = [](std::string_view name, std::string_view more = "") {
    return ConfigWith(absl::StrCat(more, R"("architectures": [")", name, R"("])"));
  };
  constexpr std::string_view kOwnCode = R"("auto_map": {"AutoModelForCausalLM": "own.Model"}, )";
  for (const char* name : {"FSDPLlamaForCausalLM", "LLaMAForCausalLM", "PeftModelForCausalLM"}) {
    EXPECT_EQ(Unwrap(named(name)).model_type, "llama");
  }
  EXPECT_EQ(Unwrap(named("LlamaForCausalLM", kOwnCode)).model_type, "llama");
  for (const char* name : {"Qwen2Model", "FSDPLlamaForTokenClassification", "LlamaForRewardModel",
                           "LlamaForCausalLMEagle3", "AutoModelForCausalLMWithValueHead"}) {
    EXPECT_THAT(named(name), FailsWith(absl::StrCat("`", name, "` is not supported")));
  }
  EXPECT_THAT(named("Qwen2ForCausalLM"), FailsWith("with model type `llama`"));
  EXPECT_THAT(named("OwnForCausalLM", kOwnCode), FailsWith("own code"));
  EXPECT_THAT(
      ConfigWith(R"("model_type": "mistral3", "text_config": {"model_type": "ministral3"})"),
      FailsWith("`ministral3` is not supported"));
}

TEST(ModelConfigTest, NumbersThatAreNotFiniteMatterOnlyWhereTheyAreRead) {
  const Digest plain = DigestOf(Unwrap(ConfigWith(R"("unread": 0)")));
  for (const char* number : {"Infinity", "-Infinity", "NaN", R"({"__float__": "Infinity"})"}) {
    const std::string unread = absl::StrCat(R"("rope_parameters": {"unread": )", number, "}");
    EXPECT_EQ(DigestOf(Unwrap(ConfigWith(unread))), plain);
    EXPECT_THAT(ConfigWith(absl::StrCat(R"("rope_theta": )", number)), FailsWith("`rope_theta`"));
  }
}

TEST(ConfigOverridesTest, RopeIsOverriddenInEitherSpelling) {
  constexpr std::string_view kOld =
      R"("rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 2})";
  constexpr std::string_view kNew =
      R"("rope_parameters": {"rope_theta": 500, "rope_type": "linear", "factor": 2})";
  // Each has the overrides, and the fields of a config that was edited to the same effect.
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"({"rope_theta": 9})",
       R"("rope_theta": 9, "rope_scaling": {"type": "linear", "factor": 2})"},
      {R"({"rope_scaling": null})", R"("rope_theta": 500)"},
      {R"({"rope_scaling": {"type": "yarn", "factor": 4}})",
       R"("rope_theta": 500, "rope_scaling": {"type": "yarn", "factor": 4})"},
      {R"({"rope_parameters": {"rope_type": "yarn", "factor": 4}})",
       R"("rope_theta": 500, "rope_scaling": {"type": "yarn", "factor": 4})"},
      {R"({"rope_parameters": {"rope_theta": 9}})", R"("rope_theta": 9)"}};
  for (const std::string_view saved : {kOld, kNew}) {
    for (const auto& [overrides, edited] : cases) {
      const std::string text = Unwrap(OverrideConfig(ConfigText(saved), overrides));
      EXPECT_EQ(DigestOf(Unwrap(ParseModelConfig(text))), DigestOf(Unwrap(ConfigWith(edited))))
          << saved << " with " << overrides;
    }
  }
}

TEST(ConfigOverridesTest, ATextConfigIsMergedAtEveryDepth) {
  const auto gemma = [](std::string_view fields) {
    return absl::StrCat(R"({"model_type": "gemma3", "text_config": {"head_dim": 8, )", fields,
                        "}}");
  };
  const auto digest = [](std::string_view text) {
    return DigestOf(Unwrap(ParseModelConfig(text)));
  };
  const Digest edited = digest(gemma(
      R"("rope_theta": 9, "rope_local_base_freq": 7, "rope_scaling": {"type": "linear", "factor": 4})"));
  for (const char* saved :
       {R"("rope_local_base_freq": 7, "rope_scaling": {"rope_type": "linear", "factor": 2})",
        R"("rope_parameters": {"sliding_attention": {"rope_theta": 7}, "full_attention":
           {"rope_theta": 500, "rope_type": "linear", "factor": 2}})"}) {
    for (const char* overrides :
         {R"({"text_config": {"rope_theta": 9, "rope_scaling": {"factor": 4}}})",
          R"({"text_config": {"rope_parameters": {"full_attention":
             {"rope_theta": 9, "factor": 4}}}})"}) {
      EXPECT_EQ(digest(Unwrap(OverrideConfig(gemma(saved), overrides))), edited) << overrides;
    }
  }
}

// Checks that `rope` overrides the fields `saved` to the same effect as the fields `edited` have,
// in a text model and in a multimodal one.
void ExpectGemmaRope(std::string_view family, std::string_view saved, std::string_view rope,
                     std::string_view edited) {
  const auto text = [&](std::string_view fields) {
    return absl::StrCat(R"({"model_type": ")", family, R"(_text", "vocab_size": 10,
        "hidden_size": 64, "intermediate_size": 8, "num_attention_heads": 8,
        "num_hidden_layers": 6, "hidden_size_per_layer_input": 0, )",
                        fields, "}");
  };
  const auto multimodal = [&](std::string_view fields) {
    return absl::StrCat(R"({"model_type": ")", family, R"(", "text_config": )", text(fields), "}");
  };
  const auto digest = [](std::string_view config, std::string_view overrides = "") {
    return DigestOf(Unwrap(ParseModelConfig(Unwrap(OverrideConfig(config, overrides)))));
  };
  SCOPED_TRACE(absl::StrCat(saved, " with ", rope));
  EXPECT_NE(digest(text(saved)), digest(text(edited)));
  EXPECT_EQ(digest(text(saved), rope), digest(text(edited)));
  EXPECT_EQ(digest(multimodal(saved), rope), digest(multimodal(edited)));
  EXPECT_EQ(digest(multimodal(saved), absl::StrCat(R"({"text_config": )", rope, "}")),
            digest(multimodal(edited)));
}

std::string RopeByLayerType(std::string_view full_attention) {
  return absl::StrCat(R"("rope_parameters": {"sliding_attention": {"rope_theta": 7},
      "full_attention": {"rope_theta": 500, )",
                      full_attention, "}}");
}

TEST(ConfigOverridesTest, GemmasScalingIsThatOfItsFullAttentionLayers) {
  const std::string gemma3[] = {
      R"("rope_theta": 500, "rope_local_base_freq": 7,
         "rope_scaling": {"rope_type": "linear", "factor": 8})",
      RopeByLayerType(R"("rope_type": "linear", "factor": 8)")};
  const std::string proportional = R"("rope_type": "proportional", "partial_rotary_factor": 0.25)";
  const std::string gemma4 = RopeByLayerType(proportional + R"(, "factor": 8)");
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const auto set = [&](const char* value) {
      return absl::StrCat("{\"", key, "\": ", value, "}");
    };
    for (const std::string& saved : gemma3) {
      for (const char* value : {R"({"type": "linear", "factor": 16})", R"({"factor": 16})",
                                R"({"full_attention": {"rope_type": "linear", "factor": 16}})"}) {
        ExpectGemmaRope("gemma3", saved, set(value),
                        RopeByLayerType(R"("rope_type": "linear", "factor": 16)"));
      }
      ExpectGemmaRope("gemma3", saved, set("null"), RopeByLayerType(R"("rope_type": "default")"));
    }
    ExpectGemmaRope("gemma4", gemma4, set(R"({"factor": 16})"),
                    RopeByLayerType(proportional + R"(, "factor": 16)"));
    ExpectGemmaRope("gemma4", gemma4, set("null"), RopeByLayerType(proportional));
    EXPECT_THAT(OverrideConfig(R"({"model_type": "gemma4_text"})", set(R"({"factor": 2})")),
                FailsWith("no `rope_parameters` to change"));
    EXPECT_THAT(OverrideConfig(R"({"model_type": "gemma3_text"})", set("2")),
                FailsWith("must be a JSON object"));
  }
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

// A digest is part of the namespace of stored blocks. These are those of the release 0e33c64.
TEST(ModelConfigTest, DigestsOfReleasedFamiliesNeverChange) {
  const std::pair<std::string_view, std::string_view> released[] = {
      {R"("model_type": "llama", "attention_bias": true, "rope_scaling": {"rope_type":
          "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4})",
       "fa4da796d956579dc0d29051d800735fea7952448404415b89a8286db80acea8"},
      {R"("model_type": "mistral")",
       "27f4bb2a95d5588a2400c007aec2e3caa9b74d78f156db853dda50ae930e0795"},
      {R"("model_type": "qwen2", "num_key_value_heads": 2, "use_sliding_window": true,
          "max_window_layers": 1)",
       "d14550c4cac430b4cc130a4518d8488c669f1055fb07aac12c53aaab5c8ecdc6"},
      {R"("model_type": "qwen3", "num_key_value_heads": 2, "tie_word_embeddings": true)",
       "72b0b454a85436a2f378a0d3b6437e49c3e8984f546c209ada4347a5c5c18845"},
      {R"("model_type": "qwen3_moe")",
       "421c9f77408e01284465efed3e284d3bec4332745fc724d4002d580c4ad72f97"},
      {R"("model_type": "glm4_moe", "n_group": 4, "routed_scaling_factor": 2.5)",
       "f9e830ad240f2e27b7ea2b538ab9de63dcf727ed4fceab0b01d172a20b344afb"},
      {R"("model_type": "gemma4_unified_text", "attention_k_eq_v": true,
          "final_logit_softcapping": 30)",
       "92b8837d54ae9572dc69b48c1b2345f6487116de61e7de86ddf900e214f30b63"},
  };
  for (const auto& [fields, digest] : released) {
    EXPECT_EQ(ToHex(DigestOf(Unwrap(ConfigWith(fields)))), digest) << fields;
  }
}

// The expected digest was computed with Python's hashlib, from the description in config_digest.h.
TEST(ModelConfigTest, LaterFieldsEnterTheDigestByTheirNames) {
  const ModelConfig gemma3 = Unwrap(
      ConfigWith(R"("model_type": "gemma3_text", "head_dim": 2, "sliding_window_pattern": 2)"));
  EXPECT_EQ(ToHex(DigestOf(gemma3)),
            "06c5dd73e211823f70cce4071556839079bf31dcb704a97568aecb59e1643d9a");
}

TEST(ModelConfigTest, AnMtpModuleAddsACacheClassAndLeavesTheDigestAlone) {
  constexpr std::string_view kFields = R"("model_type": "qwen2", "num_key_value_heads": 2,
      "use_sliding_window": true, "max_window_layers": 1, "num_nextn_predict_layers": 1)";
  ModelConfig config = Unwrap(ConfigWith(kFields));
  const Digest without = DigestOf(config);
  ASSERT_OK(AddMtpModule(ConfigText(kFields), config));
  EXPECT_EQ(DigestOf(config), without);
  std::vector<std::tuple<std::string, int, bool>> classes;
  for (const CacheClass& c : CacheClassesOf(config))
    classes.emplace_back(c.name, c.pool, c.needed_for_hit);
  EXPECT_THAT(classes, ElementsAre(std::tuple("full", 0, true), std::tuple("window", 1, true),
                                   std::tuple("draft", 0, false)));
}

TEST(ModelConfigTest, ReadsPythonsNumbersAndRefusesThemWhereTheyMakeNoSense) {
  EXPECT_OK(ConfigWith(R"("time_step_limit": [0.0, Infinity])"));
  EXPECT_THAT(ConfigWith(R"("rms_norm_eps": NaN)"), FailsWith("`rms_norm_eps`"));
  EXPECT_THAT(ConfigWith(R"("rope_theta": Infinity)"), FailsWith("`rope_theta`"));
}

TEST(ModelConfigTest, RefusesGemma3sThatItCannotRun) {
  const auto gemma3 = [](std::string_view more) {
    return ConfigWith(absl::StrCat(R"("model_type": "gemma3_text", )", more));
  };
  EXPECT_THAT(gemma3(R"("use_bidirectional_attention": true)"), FailsWith("bidirectional"));
  EXPECT_THAT(gemma3(R"("attn_logit_softcapping": 50)"), FailsWith("attn_logit_softcapping"));
  EXPECT_THAT(gemma3(R"("query_pre_attn_scalar": 0)"), FailsWith("query_pre_attn_scalar"));
  EXPECT_THAT(gemma3(R"("sliding_window_pattern": 0)"), FailsWith("sliding_window_pattern"));
  EXPECT_THAT(gemma3(R"("rope_scaling": "linear")"), FailsWith("must be a JSON object"));
}

TEST(CacheLayoutTest, FollowsTheProjection) {
  static_assert(sizeof(CacheLayout) == 1);
  EXPECT_EQ(static_cast<int>(CacheLayout::kKV), 0);
  EXPECT_EQ(static_cast<int>(CacheLayout::kK), 1);
  EXPECT_EQ(LayoutFor(AttentionProjection::kFull), CacheLayout::kKV);
  EXPECT_EQ(LayoutFor(AttentionProjection::kSharedKV), CacheLayout::kK);
  EXPECT_EQ(TensorCount(CacheLayout::kKV), 2 * TensorCount(CacheLayout::kK));
}

TEST(GenerationConfigTest, KeepsEveryEos) {
  const GenerationConfig config = Unwrap(ParseGenerationConfig(
      R"({"eos_token_id": 2})", R"({"eos_token_id": [7, 2, 9], "top_k": 20})"));
  EXPECT_THAT(config.eos_token_ids, ElementsAre(7, 2, 9));
  EXPECT_EQ(config.top_k, 20);
}

}  // namespace
}  // namespace shardwell
