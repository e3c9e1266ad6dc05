#include "coordinator/model_text.h"

#include <algorithm>
#include <string>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "base/file.h"
#include "base/json.h"
#include "base/status.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

// Gemma 3 lists six thousand added tokens there.
constexpr size_t kMaxTokenizerConfigBytes = 64 << 20;

absl::StatusOr<GenerationConfig> LoadDefaults(const ModelFiles& files,
                                              const CoordinatorOptions& options,
                                              std::string_view config_json) {
  ASSIGN_OR_RETURN(const auto text, files.ReadIfPresent("generation_config.json", kMaxConfigBytes));
  ASSIGN_OR_RETURN(GenerationConfig defaults,
                   ParseGenerationConfig(config_json, text.value_or("{}")));
  if (options.generation_config == "vllm") {
    defaults = {.eos_token_ids = defaults.eos_token_ids, .suppressed_ids = defaults.suppressed_ids};
  } else if (options.generation_config != "auto") {
    return Invalid("--generation-config ", options.generation_config,
                   " is not supported; use auto or vllm");
  }
  RETURN_IF_ERROR(Annotate(ReadGeneration(options.override_generation_config, defaults),
                           "--override-generation-config"));
  return defaults;
}

absl::Status LoadVocabulary(const ModelFiles& files, const rank::Assign& assign,
                            const ModelConfig& config, ServedModel& model) {
  ASSIGN_OR_RETURN(const auto tokenizer, files.ReadIfPresent("tokenizer.json", kMaxTokenizerBytes));
  int vocab = config.vocab_size;
  if (tokenizer) {
    ASSIGN_OR_RETURN(model.tokenizer, Tokenizer::FromJson(*tokenizer));
    vocab = std::min(vocab, model.tokenizer->size());
    if (vocab == 0) return Invalid("tokenizer.json has no tokens");
    for (TokenId id = 0; id < vocab; ++id) {
      if (!model.tokenizer->Has(id)) model.unused_ids.push_back(id);
    }
  } else if (!assign.dummy_weights()) {
    return Invalid(files.pinned().model,
                   " has no tokenizer.json, the only kind of tokenizer that "
                   "is supported; transformers' save_pretrained writes one");
  }
  model.info.set_vocab_size(vocab);
  model.unsampled_ids.insert(model.unused_ids.begin(), model.unused_ids.end());
  for (TokenId id : model.defaults.suppressed_ids) {
    if (id >= 0 && id < vocab) model.unsampled_ids.insert(id);
  }
  for (TokenId id : model.defaults.eos_token_ids) {
    if (id >= 0 && id < vocab) model.info.add_eos_token_ids(id);
  }
  return absl::OkStatus();
}

// As in vLLM, the flag may hold the template itself.
absl::StatusOr<std::string> GivenTemplate(const std::string& flag) {
  if (!Exists(flag) && (absl::StrContains(flag, "{{") || absl::StrContains(flag, "{%")))
    return flag;
  ASSIGN_OR_RETURN(std::string text, ReadFile(flag, jinja::kMaxTemplateBytes));
  // An editor's byte order mark would open every prompt.
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (!absl::StrContains(text, "messages"))
    return Invalid(flag, " is no chat template: it never names `messages`");
  return text;
}

absl::StatusOr<ChatTemplate> LoadTemplate(const ModelFiles& files,
                                          const CoordinatorOptions& options) {
  const auto read = [&files](const char* name, size_t limit, std::string& out) -> absl::Status {
    ASSIGN_OR_RETURN(const auto text, files.ReadIfPresent(name, limit));
    out = text.value_or("");
    return absl::OkStatus();
  };
  ChatTemplate::Files texts{.default_variables = options.default_chat_template_kwargs};
  RETURN_IF_ERROR(read("tokenizer_config.json", kMaxTokenizerConfigBytes, texts.tokenizer_config));
  if (!options.chat_template.empty()) {
    ASSIGN_OR_RETURN(texts.main, GivenTemplate(options.chat_template));
  } else {
    RETURN_IF_ERROR(read("chat_template.jinja", jinja::kMaxTemplateBytes, texts.main));
    if (!texts.main.empty())
      RETURN_IF_ERROR(read("additional_chat_templates/tool_use.jinja", jinja::kMaxTemplateBytes,
                           texts.tool_use));
  }
  return ChatTemplate::Load(std::move(texts));
}

absl::Status LoadChat(const ModelFiles& files, const CoordinatorOptions& options,
                      ServedModel& model) {
  model.chat = LoadTemplate(files, options);
  if (!options.chat_template.empty())
    RETURN_IF_ERROR(Annotate(model.chat.status(), "--chat-template"));
  if (!options.default_chat_template_kwargs.empty()) RETURN_IF_ERROR(model.chat.status());
  LOG_IF(WARNING, !model.chat.ok() && !absl::IsNotFound(model.chat.status()))
      << model.chat.status().message()
      << "; chats are refused unless --chat-template gives another";
  const AnswerFormat& answers = model.answers;
  ASSIGN_OR_RETURN(model.answers,
                   ChooseAnswerFormat(options.tool_call_parser, options.reasoning_parser,
                                      model.chat.ok() ? model.chat->source() : ""));
  v1::ModelInfo& info = model.info;
  info.set_has_chat_template(model.chat.ok());
  info.set_tool_call_parser(answers.tools != nullptr ? answers.tools->name : "none");
  info.set_reasoning_parser(answers.reasoning != nullptr ? answers.reasoning->name : "none");
  LOG_IF(INFO, model.chat.ok()) << "chat: --tool-call-parser " << info.tool_call_parser()
                                << " --reasoning-parser " << info.reasoning_parser();
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadText(const ModelFiles& files, const CoordinatorOptions& options,
                      const rank::Assign& assign, const ModelConfig& config, ServedModel& model) {
  ASSIGN_OR_RETURN(model.defaults, LoadDefaults(files, options, assign.config_json()));
  RETURN_IF_ERROR(LoadVocabulary(files, assign, config, model));
  return LoadChat(files, options, model);
}

}  // namespace shardwell
