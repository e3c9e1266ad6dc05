// The flags outrank the files of sentence-transformers, and those outrank config.json.
#include "coordinator/runner_flags.h"

#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/json.h"
#include "base/status.h"
#include "coordinator/sentence_modules.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

// The key of config.json under which vLLM takes the texts of a reranker's label tokens.
constexpr char kLabelsKey[] = "classifier_from_token";

// What the flags ask for. Each member is absent if they leave it to the model.
struct Wanted {
  std::optional<bool> pools;
  std::optional<bool> reranks;
  std::optional<rank::Pooling> pooling;
  std::optional<bool> use_activation;
  std::optional<int> dimensions;
};

// Takes vLLM's names and those of sentence-transformers.
std::optional<rank::Pooling> ParsePooling(std::string name) {
  absl::AsciiStrToLower(&name);
  if (name == "last" || name == "lasttoken") return rank::LAST_TOKEN;
  if (name == "mean") return rank::MEAN;
  if (name == "cls") return rank::FIRST_TOKEN;
  return std::nullopt;
}

absl::Status ReadPoolerConfig(const std::string& text, Wanted& out) {
  if (text.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  if (!json.is_object()) return Invalid("it must be a JSON object");
  for (const auto& [key, value] : SortedMembers(json)) {
    if (value->is_null()) continue;
    if (key == "pooling_type" || key == "seq_pooling_type") {
      std::string name;
      RETURN_IF_ERROR(ReadValue(*value, key, &name));
      out.pooling = ParsePooling(name);
      if (!out.pooling) return InvalidField(key, name, " is not supported; use LAST, MEAN or CLS");
    } else if (key == "use_activation" || key == "normalize" || key == "activation") {
      RETURN_IF_ERROR(ReadValue(*value, key, &out.use_activation.emplace()));
    } else if (key == "dimensions") {
      RETURN_IF_ERROR(ReadValue(*value, key, &out.dimensions.emplace()));
    } else {
      return InvalidField(key, "is not supported; give pooling_type, use_activation or dimensions");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Wanted> ReadFlags(const CoordinatorOptions& options) {
  Wanted wanted;
  // --task is the older name of --convert, and has the values generate, embedding and score.
  const std::string& convert = options.convert;
  if (convert == "embed" || convert == "embedding" || convert == "classify") {
    wanted = {.pools = true, .reranks = convert == "classify"};
  } else if (convert == "generate" || convert == "score") {
    wanted.pools = convert == "score";
  } else if (convert != "auto" && convert != "none") {
    return Invalid("--convert ", convert, " is not supported; use auto, embed or classify");
  }
  if (const std::string& runner = options.runner; runner == "generate" || runner == "pooling") {
    if (wanted.pools == (runner == "generate"))
      return Invalid("--convert ", convert, " cannot go with --runner ", runner);
    wanted.pools = runner == "pooling";
  } else if (runner != "auto") {
    return Invalid("--runner ", runner, " is not supported; use auto, generate or pooling");
  }
  RETURN_IF_ERROR(Annotate(ReadPoolerConfig(options.pooler_config, wanted), "--pooler-config"));
  return wanted;
}

absl::Status CheckCanGenerate(const DeclaredTask& declared, const ModelConfig& config,
                              const CoordinatorOptions& options) {
  if (!options.pooler_config.empty()) return Invalid("--pooler-config needs --runner pooling");
  if (declared.task == ModelTask::kGenerate) return absl::OkStatus();
  if (declared.task == ModelTask::kEmbed && config.tied_embeddings) return absl::OkStatus();
  return Invalid("--runner generate: a ", declared.architecture,
                 " has no output projection to generate with; use --runner pooling");
}

// Returns the tokens whose logits are a reranker's labels, or none if the model names no such
// tokens.
absl::StatusOr<std::vector<TokenId>> FindLabelTokens(const std::string& config_json,
                                                     const SentenceModules& modules,
                                                     const ServedModel& model) {
  ASSIGN_OR_RETURN(const Json config, ParseJson(config_json));
  std::vector<TokenId> ids;
  for (const Json& entry : AsList(MemberOrNull(config, kLabelsKey))) {
    std::string text;
    RETURN_IF_ERROR(ReadValue(entry, kLabelsKey, &text));
    const std::optional<TokenId> id = model.FindToken(text);
    if (!id) return InvalidField(kLabelsKey, "has ", QuoteJson(text), ", which is not one token");
    ids.push_back(*id);
  }
  if (ids.empty()) ids = modules.label_tokens;
  for (const TokenId id : ids) {
    if (id < 0 || id >= model.info.vocab_size())
      return Invalid("the reranker's label token ", id, " is not in the vocabulary");
  }
  return ids;
}

bool Reranks(const Wanted& wanted, const std::vector<TokenId>& label_tokens,
             const DeclaredTask& declared) {
  return wanted.reranks.value_or(!label_tokens.empty() || declared.task == ModelTask::kClassify);
}

// Most rerankers still have the chat template of the model that they were made from, which would
// leave the pair out of the prompt.
bool HasTemplateForPairs(const ServedModel& model, const CoordinatorOptions& options) {
  if (!model.chat_template.ok()) return false;
  const auto names_role = [&source = model.chat_template->source()](std::string_view role) {
    return absl::StrContains(source, absl::StrCat("\"", role, "\"")) ||
           absl::StrContains(source, absl::StrCat("'", role, "'"));
  };
  return !options.chat_template.empty() || (names_role("query") && names_role("document"));
}

// Sets what the ranks' labels are, and how the pairs become prompts.
absl::Status SetUpReranker(const std::vector<TokenId>& label_tokens, const DeclaredTask& declared,
                           bool has_template, PoolerConfig& pooler, rank::Pooler& ranks) {
  if (label_tokens.empty() && declared.task != ModelTask::kClassify) {
    return Invalid(
        "--convert classify: the model has no `score` matrix; name the tokens whose logits to "
        R"(compare, as in --hf-overrides '{"classifier_from_token": ["no", "yes"]}')");
  }
  pooler.is_reranker = true;
  pooler.width = label_tokens.empty() ? declared.labels : static_cast<int>(label_tokens.size());
  if (pooler.width > 2) {
    return Invalid("the model has ", pooler.width,
                   " labels, and a reranker has one or two; classification is not supported, but "
                   "--convert embed gives its embeddings");
  }
  ranks.mutable_label_tokens()->Assign(label_tokens.begin(), label_tokens.end());
  if (label_tokens.empty()) ranks.set_labels(pooler.width);
  if (has_template) {
    pooler.pair_format = PoolerConfig::PairFormat::kTemplate;
    return absl::OkStatus();
  }
  if (label_tokens.empty()) pooler.pair_format = PoolerConfig::PairFormat::kJoinedTokens;
  LOG(WARNING) << "the reranker has no template for pairs, so each prompt is just the query and "
                  "then the document; give --chat-template, unless clients write its format";
  return absl::OkStatus();
}

absl::Status SetUpEmbedder(const Wanted& wanted, const SentenceModules& modules,
                           const ModelConfig& config, PoolerConfig& pooler) {
  pooler.width = config.hidden_size;
  pooler.dimensions = wanted.dimensions.value_or(pooler.width);
  if (pooler.dimensions < 1 || pooler.dimensions > pooler.width)
    return Invalid("--pooler-config: `dimensions` must be 1 to the model's ", pooler.width);
  if (!modules.pooling_mode) return absl::OkStatus();
  pooler.use_activation = modules.has_normalize;
  const std::optional<rank::Pooling> pooling = ParsePooling(*modules.pooling_mode);
  if (pooling) pooler.pooling = *pooling;
  if (pooling || wanted.pooling) return absl::OkStatus();
  return Invalid("the pooling mode `", *modules.pooling_mode,
                 "` of sentence-transformers is not supported; only lasttoken, mean and cls are");
}

absl::Status CheckCanPool(const SentenceModules& modules, const CoordinatorOptions& options,
                          const rank::Assign& assign) {
  if (!modules.others.empty()) {
    return Invalid("modules.json: the module ", modules.others[0],
                   " is not supported; only Transformer, Pooling, Normalize and LogitScore are");
  }
  if (assign.speculation().max_drafts() == 0 && options.prefill_groups == 0)
    return absl::OkStatus();
  return Invalid(options.prefill_groups > 0 ? "--prefill-groups" : "--speculative-config",
                 " is for generating, and cannot go with --runner pooling");
}

}  // namespace

absl::Status CheckRunnerFlags(const CoordinatorOptions& options) {
  return ReadFlags(options).status();
}

absl::Status ChooseRunnerFromConfig(const CoordinatorOptions& options, const ModelConfig& config,
                                    rank::Assign& assign) {
  ASSIGN_OR_RETURN(const Wanted wanted, ReadFlags(options));
  ASSIGN_OR_RETURN(const DeclaredTask declared, ParseDeclaredTask(assign.config_json()));
  if (!wanted.pools.value_or(declared.task != ModelTask::kGenerate))
    return CheckCanGenerate(declared, config, options);
  RETURN_IF_ERROR(CheckCanPool(SentenceModules(), options, assign));
  ASSIGN_OR_RETURN(const Json json, ParseJson(assign.config_json()));
  std::vector<TokenId> label_tokens(AsList(MemberOrNull(json, kLabelsKey)).size());
  std::iota(label_tokens.begin(), label_tokens.end(), 0);
  rank::Pooler& ranks = *assign.mutable_pooler();
  if (!Reranks(wanted, label_tokens, declared)) return absl::OkStatus();
  PoolerConfig unused;
  return SetUpReranker(label_tokens, declared, /*has_template=*/true, unused, ranks);
}

absl::Status ChooseRunner(const ModelFiles& files, const CoordinatorOptions& options,
                          const ModelConfig& config, ServedModel& model, rank::Assign& assign) {
  ASSIGN_OR_RETURN(const Wanted wanted, ReadFlags(options));
  ASSIGN_OR_RETURN(const DeclaredTask declared, ParseDeclaredTask(assign.config_json()));
  SentenceModules modules;
  if (wanted.pools.value_or(true)) {
    ASSIGN_OR_RETURN(modules, SentenceModules::Read(files));
  }
  const bool pools = wanted.pools.value_or(declared.task != ModelTask::kGenerate ||
                                           modules.pooling_mode || !modules.label_tokens.empty());
  model.info.set_runner(pools ? "pooling" : "generate");
  if (!pools) return CheckCanGenerate(declared, config, options);

  RETURN_IF_ERROR(CheckCanPool(modules, options, assign));
  ASSIGN_OR_RETURN(const std::vector<TokenId> label_tokens,
                   FindLabelTokens(assign.config_json(), modules, model));
  PoolerConfig& pooler = model.pooler.emplace();
  rank::Pooler& ranks = *assign.mutable_pooler();
  const bool reranks = Reranks(wanted, label_tokens, declared);
  RETURN_IF_ERROR(reranks ? SetUpReranker(label_tokens, declared,
                                          HasTemplateForPairs(model, options), pooler, ranks)
                          : SetUpEmbedder(wanted, modules, config, pooler));
  pooler.pooling = wanted.pooling.value_or(pooler.pooling);
  pooler.use_activation = wanted.use_activation.value_or(pooler.use_activation);
  LOG(INFO) << "runner: pooling, by " << rank::Pooling_Name(pooler.pooling) << ", for "
            << (reranks ? "a reranker's scores"
                        : absl::StrCat(pooler.use_activation ? "normalised " : "", "embeddings of ",
                                       pooler.dimensions, " dimensions"));
  return absl::OkStatus();
}

}  // namespace shardwell
