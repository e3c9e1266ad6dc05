// Loads generation_config.json, the tokenizer and the chat template, and applies the flags that
// override them.
#include "coordinator/model_text.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "coordinator/generation_flags.h"
#include "coordinator/text_files.h"
#include "model/parse_config.h"
#include "text/chat/deepseek_prompts.h"

namespace shardwell {
namespace {

// Returns the defaults for requests: the model's own, as the flags change them.
absl::StatusOr<GenerationConfig> LoadSamplingDefaults(const ModelFiles& files,
                                                      const CoordinatorOptions& options,
                                                      std::string_view config_json) {
  ASSIGN_OR_RETURN(const auto text, files.ReadIfPresent("generation_config.json", kMaxConfigBytes));
  ASSIGN_OR_RETURN(GenerationConfig defaults,
                   ParseGenerationConfig(config_json, text.value_or("{}")));
  ASSIGN_OR_RETURN(const auto warnings, ApplyGenerationFlags(options, defaults));
  for (const std::string& warning : warnings) LOG(WARNING) << warning;
  return defaults;
}

// Returns the files that hold the tokenizer and the templates. As in vLLM, their revision is the
// model's unless --tokenizer-revision gives another.
absl::StatusOr<ModelFiles> OpenTokenizerFiles(const ModelFiles& model_files,
                                              const CoordinatorOptions& options) {
  const std::string& name = options.tokenizer.empty() ? options.model : options.tokenizer;
  const std::string& revision =
      options.tokenizer_revision.empty() ? options.revision : options.tokenizer_revision;
  if (name == options.model && revision == options.revision) return model_files;
  absl::StatusOr<ModelFiles> files =
      ModelFiles::Open({name, revision, model_files.pinned().download_directory}, "tokenizer.json");
  RETURN_IF_ERROR(
      Annotate(files.status(), options.tokenizer.empty() ? "--tokenizer-revision" : "--tokenizer"));
  return files;
}

// Loads the tokenizer, and works out which token ids are valid and which may be sampled.
// `model.defaults` must have been loaded.
absl::Status LoadVocabulary(const TextFiles& text, const ModelConfig& config, ServedModel& model) {
  int vocab_size = config.vocab_size;
  if (text.tokenizer_json) {
    ASSIGN_OR_RETURN(model.tokenizer,
                     Tokenizer::FromJson(*text.tokenizer_json, text.tokenizer_config));
    vocab_size = std::min(vocab_size, model.tokenizer->size());
    if (vocab_size == 0) return Invalid("tokenizer.json has no tokens");
    for (TokenId id = 0; id < vocab_size; ++id) {
      if (!model.tokenizer->Has(id)) model.unused_ids.push_back(id);
    }
  }
  model.info.set_vocab_size(vocab_size);
  model.unsampled_ids.insert(model.unused_ids.begin(), model.unused_ids.end());
  for (TokenId id : model.defaults.suppressed_ids) {
    if (id >= 0 && id < vocab_size) model.unsampled_ids.insert(id);
  }
  return absl::OkStatus();
}

// Decides which tokens end a sequence: those that the configs or the tokenizer name. Harmony's are
// known, since some checkpoints leave out <|call|>, or name the token that only ends a message.
void ChooseEosTokens(ServedModel& model) {
  std::vector<TokenId>& ids = model.defaults.eos_token_ids;
  const auto add = [&ids](std::optional<TokenId> id) {
    if (id && std::ranges::count(ids, *id) == 0) ids.push_back(*id);
  };
  if (model.tokenizer) add(model.tokenizer->eos_id());
  if (model.answer_format.is_harmony) {
    for (const std::string_view text : kHarmonyStopTokens) add(model.FindToken(text));
    if (const auto end = model.FindToken(kHarmonyMessageEnd)) std::erase(ids, *end);
  }
  for (const TokenId id : ids) {
    if (id >= 0 && id < model.info.vocab_size()) model.info.add_eos_token_ids(id);
  }
}

// Returns the template that --chat-template gives. As in vLLM, the flag holds either a path or the
// template itself.
absl::StatusOr<std::string> ReadTemplateFlag(const std::string& flag) {
  if (!Exists(flag) && (absl::StrContains(flag, "{{") || absl::StrContains(flag, "{%")))
    return flag;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(flag, jinja::kMaxTemplateBytes));
  if (!absl::StrContains(text, "messages"))
    return Invalid(flag, " is no chat template: it never names `messages`");
  return std::string(WithoutByteOrderMark(text));
}

// Loads the template from --chat-template if that is given, and otherwise from the model's files.
// `built_in` is used if those have none.
absl::StatusOr<ChatTemplate> LoadTemplate(const TextFiles& text, const CoordinatorOptions& options,
                                          std::string_view built_in) {
  ASSIGN_OR_RETURN(TemplateSources sources, text.templates);
  if (!options.chat_template.empty()) {
    ASSIGN_OR_RETURN(sources.main, ReadTemplateFlag(options.chat_template));
  }
  if (sources.main.empty()) sources.main = built_in;
  return ChatTemplate::Load({.special_tokens = text.tokenizer_config.named_tokens,
                             .main = std::move(sources.main),
                             .tool_use = std::move(sources.tool_use),
                             .default_variables = options.default_chat_template_kwargs});
}

// Loads the chat template, and chooses the parsers for tool calls and reasoning. A bad template is
// an error only if a flag gave the template or its variables.
absl::Status LoadChat(const TextFiles& text, const CoordinatorOptions& options,
                      const ModelConfig& config, ServedModel& model) {
  const bool writes_dsml = config.model_type == "deepseek_v32" || model.FindToken(kDsmlToken);
  model.chat_template = LoadTemplate(text, options, writes_dsml ? DeepSeekV32Template() : "");
  if (!options.chat_template.empty())
    RETURN_IF_ERROR(Annotate(model.chat_template.status(), "--chat-template"));
  if (!options.default_chat_template_kwargs.empty()) RETURN_IF_ERROR(model.chat_template.status());
  LOG_IF(WARNING, !model.chat_template.ok() && !absl::IsNotFound(model.chat_template.status()))
      << model.chat_template.status().message()
      << "; chats are refused unless --chat-template gives another";
  const AnswerFormat& answer_format = model.answer_format;
  ASSIGN_OR_RETURN(
      model.answer_format,
      ChooseAnswerFormat(options.tool_call_parser, options.reasoning_parser,
                         model.chat_template.ok() ? model.chat_template->source() : ""));
  v1::ModelInfo& info = model.info;
  info.set_has_chat_template(model.chat_template.ok());
  info.set_tool_call_parser(answer_format.tools != nullptr ? answer_format.tools->name : "none");
  info.set_reasoning_parser(answer_format.reasoning != nullptr ? answer_format.reasoning->name
                                                               : "none");
  LOG_IF(INFO, model.chat_template.ok()) << "chat: --tool-call-parser " << info.tool_call_parser()
                                         << " --reasoning-parser " << info.reasoning_parser();
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadTextProcessing(const ModelFiles& files, const CoordinatorOptions& options,
                                std::string_view config_json, const ModelConfig& config,
                                ServedModel& model) {
  ASSIGN_OR_RETURN(model.defaults, LoadSamplingDefaults(files, options, config_json));
  ASSIGN_OR_RETURN(const ModelFiles tokenizer_files, OpenTokenizerFiles(files, options));
  ASSIGN_OR_RETURN(
      const TextFiles text,
      TextFiles::Read(tokenizer_files, {.use_tokenizer_class = UsesTokenizerClass(config),
                                        .read_templates = options.chat_template.empty()}));
  if (!text.tokenizer_json && (options.load_format != "dummy" || !options.tokenizer.empty())) {
    return Invalid(
        tokenizer_files.pinned().model,
        " has no tokenizer.json, the only kind of tokenizer that is supported; transformers' "
        "save_pretrained writes one, and --tokenizer can name a model that has it");
  }
  RETURN_IF_ERROR(LoadVocabulary(text, config, model));
  RETURN_IF_ERROR(LoadChat(text, options, config, model));
  ChooseEosTokens(model);
  return absl::OkStatus();
}

}  // namespace shardwell
